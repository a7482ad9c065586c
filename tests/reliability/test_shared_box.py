"""Other users cannot get at a run, and a run's name cannot get at other folders."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from gputui.engine import client
from gputui.engine.devices import claims
from gputui.engine.devices.choice import Request
from gputui.engine.doctor import filesystem
from gputui.engine.errors import InputError
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import ControlCommand
from gputui.engine.runs.names import check_name
from gputui.tui import last_seen
from support.specs import make_spec

VIEW = SimpleNamespace(status=SimpleNamespace(created=1.0), history=SimpleNamespace(seq=1))


def make(name, corpus, exact=True):
    with RunFolder.create(name, make_spec(corpus), exact=exact) as (folder, _):
        return folder


def claim(_):
    with claims.reserve(Request())[1], claims.reserve(Request(queue=True))[1]:
        pass


WRITERS = {
    "a run": lambda corpus: make("mine", corpus),
    "claims": claim,
    "seen": lambda corpus: last_seen.save(corpus, VIEW),
    "doctor": lambda _: filesystem.examine(),
}


@pytest.fixture
def scratch(monkeypatch):
    """A folder that all can enter, unlike pytest's own, and a umask that holds nothing back."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        monkeypatch.setenv("GPUTUI_HOME", f"{name}/user/home")
        before = os.umask(0)
        yield Path(name)
        os.umask(before)


@pytest.mark.parametrize("home_exists", [False, True])
@pytest.mark.parametrize("first", WRITERS)
def test_all_in_the_home_is_private_whatever_the_umask(scratch, corpus, first, home_exists):
    home = scratch / "user" / "home"
    if home_exists:
        home.mkdir(0o755, parents=True)
    for name in dict.fromkeys([first, *WRITERS]):
        WRITERS[name](corpus)
    made = [*home.iterdir(), home / "runs" / "mine", *([] if home_exists else [home, home.parent])]
    assert {"runs", "cache", "devices", "seen"} <= {path.name for path in made}
    assert [path for path in made if path.stat().st_mode & 0o077] == []


def possible_for_nobody(attempts):
    """The names of those attempts that the system lets another user make."""
    nobody, (ours, theirs) = pwd.getpwnam("nobody"), os.pipe()
    if not (child := os.fork()):
        try:
            os.setgroups([])
            os.setgid(nobody.pw_gid)
            os.setuid(nobody.pw_uid)
            for name, attempt in attempts.items():
                try:
                    attempt()
                except PermissionError:
                    continue
                os.write(theirs, f"{name}\n".encode())
            os._exit(0)
        finally:
            os._exit(1)
    os.close(theirs)
    with open(ours) as said:
        possible = said.read().splitlines()
    assert os.waitpid(child, 0)[1] == 0
    return possible


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_can_neither_read_nor_command_a_run(scratch, corpus):
    for write in WRITERS.values():
        write(corpus)
    home, folder = scratch / "user" / "home", RunFolder.find("mine")
    (scratch / "public").touch()
    attempts = {
        str(path): path.read_bytes if path.is_file() else lambda path=path: os.listdir(path)
        for path in [scratch / "public", *home.rglob("*")]
    }
    attempts["stop it"] = lambda: folder.inbox.put(ControlCommand("stop"))
    attempts["take its lock"] = lambda: os.open(folder.path / "lock", os.O_RDONLY)
    attempts["swap the runs"] = lambda: (home / "runs").rename(home / "theirs")
    attempts["swap the home"] = lambda: home.rename(home.with_name("theirs"))
    assert possible_for_nobody(attempts) == [str(scratch / "public")]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("./\\~-\0\n a", max_size=5), st.booleans())
@example("../up", False)
@example("/tmp", True)
@example("..", False)
def test_a_name_is_refused_or_stays_in_the_runs_folder(home, corpus, name, chosen):
    try:
        if chosen:
            check_name(name)
    except InputError:
        return
    folder = make(name, corpus, exact=chosen)
    assert folder.path.resolve().parent == home / "runs"
    assert RunFolder.find(folder.name).path == folder.path


async def remove(run):
    await (await client.open_run(str(run))).remove()


def listing(folder):
    return sorted(folder.rglob("*"))


async def test_remove_refuses_the_folders_above_a_run(home, corpus, monkeypatch):
    folder = make("mine", corpus)
    monkeypatch.chdir(folder.path)
    before = listing(home)
    for name in ("..", "mine/..", "../..", home, home / "runs", "data", "*"):
        with pytest.raises(InputError, match="no run named"):
            await remove(name)
    assert listing(home) == before


@pytest.mark.parametrize("place", ["project", "home/runs/project"])
async def test_remove_refuses_a_folder_that_merely_has_a_run_json(home, corpus, tmp_path, place):
    project = tmp_path / place
    (project / "data").mkdir(parents=True)
    (project / "data" / "survey.csv").touch()
    shutil.copy(make("mine", corpus).path / "run.json", project)
    before = listing(project)
    with pytest.raises(InputError, match="not a whole run"):
        await remove(project)
    assert listing(project) == before


async def test_remove_refuses_a_project_that_a_run_was_unpacked_into(home, corpus, tmp_path):
    project = shutil.copytree(make("mine", corpus).path, tmp_path / "project")
    (project / "thesis.tex").touch()
    (home / "runs" / "link").symlink_to(project)
    for name in (project, "link"):
        with pytest.raises(InputError, match="thesis.tex"):
            await remove(name)
    assert (project / "thesis.tex").exists()


async def test_remove_refuses_a_run_that_another_was_moved_into(home, corpus):
    outer = make("outer", corpus)
    shutil.move(make("inner", corpus).path, outer.path)
    with pytest.raises(InputError, match="holds inner"):
        await remove("outer")


async def test_remove_follows_no_link_out_of_a_run(home, corpus, tmp_path):
    folder, elsewhere = make("mine", corpus), tmp_path / "elsewhere"
    shutil.move(folder.data, elsewhere)
    for name in ("data", "notes"):
        (folder.path / name).symlink_to(elsewhere)
    before = listing(elsewhere)
    await remove("mine")
    assert before and listing(elsewhere) == before and not folder.path.exists()


async def test_removing_a_run_that_was_moved_and_linked_frees_its_name(home, corpus, tmp_path):
    folder = make("mine", corpus)
    folder.path.symlink_to(shutil.move(folder.path, tmp_path / "larger-disk"))
    await remove("mine")
    assert not (tmp_path / "larger-disk").exists()
    assert make("mine", corpus).name == "mine"
