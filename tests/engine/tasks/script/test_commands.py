"""Any command as a run: how it starts, how it ends, and what it cannot do to the worker."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from gputui.engine import client
from gputui.engine.devices.choice import Request
from gputui.engine.errors import InputError
from gputui.engine.events import Notice
from support.command import gputui
from support.runs import events
from support.scripts import BARE_PYTHON, output, start
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

SPAWNS = """
import os, signal, subprocess, sys, time
stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=1); time.sleep(1e4)"
child = subprocess.Popen([sys.executable, "-c", stubborn], start_new_session=True, stdout=-1)
child.stdout.readline()
reader, writer = os.pipe()
if not os.fork():  # a daemon, whose parent goes at once
    os.setsid()
    if not os.fork():
        os.write(writer, b"%d" % os.getpid())
        time.sleep(1e4)
    os._exit(0)
print("pids", os.getpid(), child.pid, int(os.read(reader, 20)), flush=True)
"""
HANGS = SPAWNS + "time.sleep(1e4)"


def python(source):
    return [*BARE_PYTHON, "-c", source]


def notices(run):
    return "\n".join(event.text for event in events(run, Notice))


async def printed_pids(run):
    def line():
        return (run.folder / "output.log").exists() and output(run).endswith("\n") and output(run)

    return [int(word) for word in (await until(line, "the pids")).split()[1:]]


def living(pids):
    return [pid for pid in pids if psutil.pid_exists(pid)]


def test_it_starts_in_the_users_folder_and_environment_on_a_terminal(tmp_path, home):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.customised = True")
    (tmp_path / "show me.py").write_text(
        "import json, os, sys\n"
        "seen = [os.getcwd(), sys.argv[1:], os.isatty(1), sys.customised, dict(os.environ)]\n"
        "json.dump(seen, open('seen.json', 'w'))"
    )
    shell = {name: value for name, value in os.environ.items() if name != "KERAS_BACKEND"}
    shell |= {"MINE": "a b", "HF_TOKEN": "hush-hush", "CUDA_VISIBLE_DEVICES": ""}
    shell["PYTHONPATH"] = os.pathsep.join([str(tmp_path / "site"), shell.get("PYTHONPATH", "")])
    arguments = ["--name", "$HOME; *", ""]
    gputui("run", "--cpu", "--", sys.executable, "show me.py", *arguments, cwd=tmp_path, env=shell)

    *facts, environment = json.loads((tmp_path / "seen.json").read_text())
    assert facts == [str(tmp_path), arguments, True, True]
    assert environment["MINE"] == "a b" and environment["HF_TOKEN"] == "hush-hush"
    assert "KERAS_BACKEND" not in environment
    status = json.loads(gputui("status", "show-me", "--json").stdout)
    assert (status["state"], status["exit_code"], status["task"]) == ("done", 0, "script")
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"a b" in stored and b"hush-hush" not in stored


async def test_a_resume_has_the_first_environment_and_adds_the_resume_args(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "first")
    monkeypatch.setenv("MY_API_KEY", "secret")
    command = ["sh", "-c", 'echo "$MINE $#:$1"; test -n "$1"', "sh"]
    run = await start(command, tmp_path, {"script.resume_args": "'--from here' x"})
    assert (await run.wait()).state == "failed"
    monkeypatch.setenv("MINE", "second")
    monkeypatch.delenv("MY_API_KEY")
    await run.resume()
    assert (await run.wait()).state == "done"
    assert output(run).split("\n")[:2] == ["first 0:", "first 2:--from here"]
    assert "MY_API_KEY is not set" in notices(run)


@pytest.mark.parametrize(
    ("source", "code", "reason"),
    [
        ("try: 1 / 0\nexcept Exception: raise ValueError('bad\\nmore')", 1, "ValueError: bad"),
        ("def f(:", 1, "SyntaxError: invalid syntax"),
        ("input()", 1, "EOFError: EOF when reading a line"),
        ("print('no data'); raise SystemExit(3)", 3, "exit code 3: no data"),
        ("import os; os.kill(os.getpid(), 11)", 139, "killed by SIGSEGV (Segmentation fault)"),
    ],
)
async def test_a_failure_has_the_exceptions_line_as_its_reason(tmp_path, source, code, reason):
    status = await (await start(python(source), tmp_path)).wait()
    assert (status.state, status.exit_code, status.reason) == ("failed", code, reason)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([], "say what to run"),
        (["no-such-program"], "command not found: 'no-such-program'"),
        (["train.py"], "try `gputui run -- python train.py`"),
        (["python train.py"], "sh -c"),
    ],
)
async def test_a_command_that_cannot_start_makes_no_run(tmp_path, command, message):
    (tmp_path / "train.py").touch()
    with pytest.raises(InputError, match=message):
        await start(command, tmp_path)
    assert not await client.list_runs()


async def test_what_it_cannot_do_is_refused_and_a_stop_ends_every_process(tmp_path):
    run = await start(python(HANGS), tmp_path, {"script.kill_timeout": 0.1})
    pids = await printed_pids(run)
    for refused, reason in [
        (run.pause, "cannot pause: no optimiser step"),
        (
            lambda: run.set({"script.lr_scale": 0.5}),
            "cannot change the learning rate: no optimiser",
        ),
        (lambda: run.set({"optimizer.lr": 0.5}), "a script run has no use for optimizer.lr"),
        (lambda: run.move(Request(towers=2, cpu=True)), "a move would stop the script"),
        (lambda: run.fork("other"), "checkpoints of its own"),
        (run.rollback, "checkpoints of its own"),
        (lambda: run.export_weights(tmp_path / "w.npz"), "checkpoints of its own"),
    ]:
        with pytest.raises(InputError, match=reason):
            await refused()
    assert (await run.status()).state == "running" and living(pids) == pids

    assert "loses all that the script has not saved" in gputui("stop", run.name).stderr
    assert (await run.status()).state == "stopped" and not living(pids)


@pytest.mark.parametrize("victim", ["worker", "reaper"])
async def test_no_process_outlives_a_kill(tmp_path, victim):
    run = await start(python(HANGS), tmp_path)
    pids = await printed_pids(run)
    worker = psutil.Process((await run.status()).pid)
    (worker if victim == "worker" else worker.children()[0]).send_signal(signal.SIGKILL)
    status = await run.wait()  # the run's lock, like its claim on a card, lasts until all have gone
    assert status.state == ("crashed" if victim == "worker" else "failed")
    assert not living(pids)


async def test_what_a_command_leaves_running_is_killed(tmp_path):
    run = await start(python(SPAWNS), tmp_path)
    assert (await run.wait()).state == "done"
    assert not living(await printed_pids(run))
    assert "killed what the command left running" in notices(run)
    assert not (run.folder / "agent").exists()


async def test_a_script_that_saves_on_sigterm_is_given_the_time(tmp_path):
    source = (
        "import signal, sys, time\n"
        "signal.signal(15, lambda *_: (open('saved', 'w'), sys.exit(0)))\n"
        "print('pids', flush=True); time.sleep(1e4)"
    )
    run = await start(python(source), tmp_path)
    await printed_pids(run)
    await run.stop()
    assert (await run.status()).state == "stopped" and (tmp_path / "saved").exists()


async def test_it_records_its_code_and_says_what_changed_in_the_queue(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *words], cwd=project, text=True).strip()

    (project := tmp_path / "project").mkdir()
    (project / "model.py").write_text("WIDTH = 1\n")
    git("init", "--quiet"), git("add", "model.py"), git("commit", "--quiet", "-m", "first")
    (project / "model.py").write_text("WIDTH = 2\n")
    (project / "train.py").write_text("import model; print(model.WIDTH)\n")

    first = await start(python("import time; time.sleep(1e4)"), tmp_path)
    queued = Request(cpu=True, queue=True)
    run = await start([*BARE_PYTHON, "train.py"], project, devices=queued)
    assert (await run.status()).state == "queued"
    assert git("rev-parse", "HEAD") in (run.folder / "run.json").read_text()
    assert b"+WIDTH = 2" in next((run.folder / "data").iterdir()).read_bytes()
    (project / "model.py").write_text("WIDTH = 3\n")
    await first.stop()

    assert (await run.wait()).state == "done" and output(run) == "3\n"
    assert "changed while the run was queued, and runs as it is now: model.py\n" in notices(run)
    assert "changed" not in notices(first)
    git("checkout", "--quiet", "model.py"), (project / "train.py").unlink()
    git("apply", str(run.folder / "source" / "start1.patch"))
    assert (project / "model.py").read_text() == "WIDTH = 3\n" and (project / "train.py").exists()
