import errno
import fcntl
import json
import os
import pty
import shutil
import termios
import threading
from types import SimpleNamespace

import pynvml
import pytest
from typer.testing import CliRunner

from gputui.engine.devices import choice, claims
from gputui.engine.devices.choice import Request
from gputui.engine.doctor import driver, filesystem, machine, probe_runner, terminal
from gputui.engine.doctor.checks import Check, Probe
from gputui.engine.errors import InputError
from gputui.tui.cli import doctor, root
from support import cards, probes
from support.command import gputui

pytestmark = pytest.mark.usefixtures("home")


async def examined(*given):
    return [check async for check in machine.examine(*given)]


def states(checks, name):
    return [(check.state, *check.devices) for check in checks if check.name == name]


def fault(checks):
    (found,) = [check for check in checks if check.state in ("failed", "warning")]
    assert found.fix
    return found


@pytest.fixture
def asked(monkeypatch):
    """The probes that the doctor asks for, none of which is run."""
    asked = []

    async def run(probe, timeout, variables=None):
        asked.append((probe.kind, *(device.label for device in probe.devices)))
        return [Check(probe.kind, "ok", "right")]

    monkeypatch.setattr(probe_runner, "run", run)
    return asked


@pytest.mark.soak
def test_a_box_with_no_gpu_passes_on_two_cpu_towers(home):
    report = json.loads(gputui("doctor", "--json", timeout=600).stdout)
    passed = {c["name"]: c["devices"] for c in report["checks"] if c["state"] == "ok"}
    assert report["ok"] and {"home", "locking", "k-means"} <= passed.keys()
    assert passed["tensorflow"] == passed["all-reduce"] == ["CPU 0", "CPU 1"]
    assert list(home.iterdir()) == []


@pytest.mark.soak
async def test_a_card_that_the_real_libraries_cannot_use_fails_each_check(monkeypatch):
    cards.install(monkeypatch, 1)
    failed = {check.name: check for check in await examined() if check.state == "failed"}
    assert failed["tensorflow"].text.endswith("can use 0 of the 1 GPUs given to it (GPU 0)")
    assert "gpu extra" in failed["tensorflow"].fix and "gpu extra" in failed["k-means"].fix


@pytest.mark.gpu
async def test_real_cards_pass(monkeypatch, users_cards):
    cards.reveal(monkeypatch, users_cards)
    if not any(choice.idle(card, ()) for card in choice.visible()):
        pytest.skip("needs an idle GPU")
    checks = await examined()
    assert [check for check in checks if check.state == "failed"] == []
    assert ("ok",) in states(checks, "libraries")


async def test_a_library_that_does_not_load_is_named(monkeypatch, tmp_path):
    (tmp_path / "libcudnn.so.9").write_bytes(b"cut short")
    monkeypatch.setattr("gputui.engine.devices.environment.cuda_libraries", lambda: [tmp_path])
    cards.install(monkeypatch, 1)
    found = fault(await probe_runner.run(Probe("libraries", choice.visible()), 120))
    assert "libcudnn.so.9: file too short" in found.text and "gpu extra" in found.fix


async def test_busy_cards_are_left_alone_unless_named(monkeypatch, asked):
    cards.install(monkeypatch, 4)[1].processes = 1
    with claims.book(Request(gpus=[2]))[1]:  # a run of the user's own, which is still starting
        checks = await examined()
    assert states(checks, "cards") == [("skipped", "GPU 1", "GPU 2")]
    assert {label for _, *labels in asked for label in labels} == {"GPU 0", "GPU 3"}
    assert asked[-1] == ("tensorflow", "GPU 0", "GPU 3")
    assert claims.unavailable() == set()

    asked.clear()
    assert states(await examined(["1"]), "all-reduce") == [("skipped",)]
    assert asked == [(kind, "GPU 1") for kind in ("libraries", "tensorflow", "k-means")]
    with pytest.raises(InputError, match="cannot use GPU '7'"):
        await examined(["7"])


async def test_a_card_that_aborts_hides_nothing_of_the_others(monkeypatch, tmp_path):
    first, second = (card.uuid for card in cards.install(monkeypatch, 2))
    faults = {f"tensorflow/{first}": "abort", f"k-means/{second}": "raise"}
    log = probes.install(monkeypatch, tmp_path / "log", faults)
    checks = await examined()
    assert states(checks, "tensorflow") == [("failed", "GPU 0"), ("ok", "GPU 1")]
    assert states(checks, "all-reduce") == [("skipped",)]
    assert [(c.text, c.fix) for c in checks if c.state == "failed"] == [
        ("trying: the process died (Aborted): a library's chatter", "mend it"),
        ("trying: RuntimeError: no kernel image", "mend it"),
    ]
    assert sorted(seen for kind, seen in log() if kind == "k-means") == [first, second]


async def test_a_sum_that_hangs_is_ended_and_the_way_round_is_found(monkeypatch, tmp_path):
    cards.install(monkeypatch, 2)
    probes.install(monkeypatch, tmp_path / "log", {"all-reduce": "hang"}, cure="GPUTUI_NO_NCCL")
    hear, last = probe_runner._hear, {}

    async def impatient_once_it_hangs(process, errors, timeout):
        summing = getattr(last.get(process), "check", "") == "all-reduce"
        hangs = summing and len(last) < 3  # the third has the cure
        last[process] = await hear(process, errors, 0.01 if hangs else timeout)
        return last[process]

    monkeypatch.setattr(probe_runner, "_hear", impatient_once_it_hangs)
    found = await machine._all_reduce(choice.visible(), 120)
    assert (found.name, found.state) == ("all-reduce", "failed") and "no answer in" in found.text
    assert found.fix.startswith("export GPUTUI_NO_NCCL=1")
    assert [process.returncode is not None for process in last] == [True] * 3


def test_the_exit_code_and_the_json_follow_the_findings(monkeypatch, tmp_path, asked):
    def run(*words):
        return CliRunner().invoke(root.app, ["doctor", *words])

    cards.absent(monkeypatch)
    monkeypatch.setattr(driver, "_PCI", tmp_path)
    monkeypatch.setattr(terminal, "examine", lambda _: [])
    calm = run()
    assert calm.exit_code == 0 and "no NVIDIA GPU here" in calm.stdout
    assert asked == [("tensorflow", "CPU 0", "CPU 1"), ("k-means", "CPU 0")]

    cards.absent(monkeypatch, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    broken = run("--json")
    report = json.loads(broken.stdout)
    (failed,) = [check for check in report["checks"] if check["state"] == "failed"]
    assert (broken.exit_code, report["ok"], failed["name"]) == (1, False, "driver")
    assert "reboot" in failed["fix"]


async def test_a_driver_that_hangs_is_a_finding(monkeypatch, asked):
    over = threading.Event()
    cards.install(monkeypatch, 1)
    monkeypatch.setattr(pynvml, "nvmlInit", over.wait)
    checks = await examined((), 0.01)
    over.set()
    assert Check("driver", "failed", "NVML: no answer in 0.01 s", driver.MEND) in checks


def test_each_fault_of_the_driver_is_told_apart(monkeypatch, tmp_path):
    cards.install(monkeypatch, 1, "470.82", 11040)
    assert "need CUDA 12" in fault(driver.examine()[0]).fix and driver.examine()[1] == []
    cards.install(monkeypatch, 2, "535.10", 12020)[0].capability = (8, 0)
    assert fault(driver.examine()[0]).devices == ("GPU 1",)
    cards.install(monkeypatch, 2)[1].lost = True
    assert states(driver.examine()[0], "driver") == [("ok",), ("failed", "GPU 1")]
    cards.install(monkeypatch, 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,5,0")
    assert "up to '5'" in fault(driver.examine()[0]).text

    cards.absent(monkeypatch)
    (tmp_path / "slot").mkdir()
    (tmp_path / "slot/vendor").write_text("0x10de\n")
    (tmp_path / "slot/class").write_text("0x030200\n")
    monkeypatch.setattr(driver, "_PCI", tmp_path)
    assert "no driver shows it" in fault(driver.examine()[0]).text


def test_each_fault_of_the_home_is_told_apart(monkeypatch, home):
    def free(count):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=count))

    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    free(2**20)
    assert (fault(filesystem.examine()).name, fault(filesystem.examine()).state) == (
        "disk",
        "failed",
    )
    free(2**40)
    assert [check.state for check in filesystem.examine()] == ["ok"] * 3
    for flock, words in [(no_locks, "cannot be locked"), (lambda *_: None, "keeps nobody out")]:
        with monkeypatch.context() as patch:
            patch.setattr(fcntl, "flock", flock)
            assert words in fault(filesystem.examine()).text
    assert list(home.iterdir()) == []

    home.chmod(0o777)
    assert fault(filesystem.examine()).fix == f"chmod 700 {home}"
    (home / "file").touch()
    monkeypatch.setenv("GPUTUI_HOME", str(home / "file" / "below"))
    assert "Not a directory" in fault(filesystem.examine()).text


@pytest.mark.parametrize(
    ("variables", "size", "state", "words"),
    [
        ({}, (24, 80), "ok", "80x24"),
        ({}, (20, 60), "warning", "60x20"),
        ({"TERM": "dumb"}, (24, 80), "failed", "cannot show"),
        ({"TERM": "vt100"}, (24, 80), "warning", "16 colours"),
        ({"LC_ALL": "C"}, (24, 80), "warning", "not UTF-8"),
    ],
)
def test_the_terminal_is_judged(monkeypatch, variables, size, state, words):
    usual = {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8", "COLORTERM": ""}
    for name, value in (usual | variables).items():
        monkeypatch.setenv(name, value)
    ours, theirs = pty.openpty()
    with open(ours), open(theirs), open(os.devnull) as other:
        termios.tcsetwinsize(theirs, size)
        (found,) = terminal.examine(doctor.terminal_support, (other.fileno(), theirs))
        assert terminal.examine(doctor.terminal_support, (other.fileno(),))[0].state == "skipped"
    assert found.state == state and words in found.text
