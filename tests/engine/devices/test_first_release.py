"""Runs of the first release and of today keep out of each other's way."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from gputui.engine import files
from gputui.engine.devices import choice, claims, first_release_workers, queue_folder
from gputui.engine.devices.choice import DevicesBusy, Request
from gputui.engine.devices.claims import DeviceClaim
from support import box, users
from support.box import Box
from support.runs import kill_workers
from support.trainers import table
from support.waiting import until

REPOSITORY = Path(__file__).parents[3]


def install_cards(monkeypatch, folder):
    """Every process on the machine sees a worker's command line, so the UUIDs are this test's."""
    monkeypatch.setattr(first_release_workers, "_RESCAN_SECONDS", 0)
    cards = Box.install(monkeypatch, folder, 2)
    for index in range(2):
        cards.change(index, uuid=f"GPU-{os.urandom(8).hex()}")
    return cards.uuids


@pytest.fixture
def uuids(home, tmp_path, monkeypatch):
    return install_cards(monkeypatch, tmp_path)


def locked(name, text=b""):
    """Opens and locks a file as the first release does."""
    file = (files.make_private_folder(queue_folder.own()) / name).open("w+b", buffering=0)
    file.write(text)
    fcntl.flock(file, fcntl.LOCK_SH)
    return file


def old_ticket(request):
    return locked("ticket-000000001", msgspec.json.encode(choice.resolve(request)))


def labels(request):
    return [card.label for card in claims.available_now(request)]


def test_a_locked_card_is_held_and_an_old_ticket_keeps_its_turn(uuids):
    with locked(uuids[0]):
        assert labels(Request()) == ["GPU 1"]
        with old_ticket(Request(towers=2)):
            assert labels(Request(queue=True)) == []
    assert labels(Request(towers=2)) == ["GPU 0", "GPU 1"]


def test_an_old_client_that_is_stopped_in_its_turn_holds_up_nobody(uuids):
    with locked(".turn"), claims.reserve(Request())[1] as claim:
        assert claim.keys == (uuids[0],)


def test_old_descriptors_are_published_when_their_worker_restarts_into_this_version(uuids):
    with locked(uuids[0]) as card, old_ticket(Request(towers=2)) as ticket:
        os.utime(ticket.fileno(), (0, since := int(os.fstat(ticket.fileno()).st_mtime) - 100))
        held = DeviceClaim({uuids[0]: os.dup(card.fileno())})
        waiting = DeviceClaim({"ticket-000000001": os.dup(ticket.fileno())})
    with held, waiting:
        held.refresh(), waiting.refresh()
        state = claims.snapshot()
        assert [(h.id, h.cards) for h in state.holdings] == [(held.entry_id, (uuids[0],))]
        assert [(t.id, t.since) for t in state.tickets] == [(waiting.entry_id, since)]
        assert len(os.listdir(queue_folder.shared())) == 2


@contextlib.contextmanager
def worker_like(**arguments):
    """Starts a process whose command line ends like a worker's."""
    words = ["-P", "-m", "gputui.engine.worker", "/run", json.dumps(arguments)]
    command = [sys.executable, "-S", "-c", "print(flush=True); input()", *words]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_a_command_line_holds_its_cards_unless_it_has_left_them_or_is_of_this_version(uuids):
    claim = {"descriptors": dict.fromkeys(uuids, 5)}
    with worker_like(claim=claim):
        assert claims.unavailable() == set(uuids)
    with worker_like(
        claim=claim, retreat={"devices": [{"kind": "gpu", "index": 0, "uuid": uuids[0]}]}
    ):
        assert claims.unavailable() == {uuids[1]}
    with worker_like(claim=claim | {"record": None}), worker_like(claim=7):
        assert claims.unavailable() == set()


async def test_an_old_ticket_whose_worker_is_stopped_keeps_no_card(uuids):
    claim = {"descriptors": {"ticket-000000001": 5}}
    with old_ticket(Request(towers=2)), worker_like(claim=claim) as worker:
        assert claims.unavailable() == set(uuids)
        worker.send_signal(signal.SIGSTOP)
        await until(lambda: not claims.unavailable())


@pytest.mark.soak
@pytest.mark.parametrize("owner", ["the same user", "another user"])
async def test_real_workers_of_the_release_hold_their_cards(home, monkeypatch, owner):
    archive = ["git", "-C", REPOSITORY, "archive", "1a23daa", "src", "engine", "tui", "themes"]
    release = subprocess.run([*archive, "sample_data"], capture_output=True)
    if release.returncode or not users.are_available():
        pytest.skip("this needs root, and the repository's history")
    with users.public_folder() as folder, contextlib.ExitStack() as stack:
        subprocess.run(["tar", "-xC", folder], input=release.stdout, check=True)
        stack.callback(kill_workers, folder)
        uuids, is_own = install_cards(monkeypatch, folder), owner == "the same user"
        (folder / "points.npy").write_bytes(table())
        # The worker stays in its start-up, in which a real one is not yet seen by NVML.
        (folder / "src" / "cupy.py").write_text("import signal\nwhile True: signal.pause()")
        variables = {"PYTHONPATH": f"{folder}/src:{box.PATH}"}
        if not is_own:
            variables |= {"HOME": f"{folder}/home", "GPUTUI_HOME": f"{folder}/home"}

        def cluster(*flags):
            words = ["-m", "gputui", "cluster", folder / "points.npy", "-k", 2, "--detach", *flags]
            command = users.command(users.ALICE, *words)
            if is_own:
                command = [sys.executable, "-P", *map(str, words)]
            return subprocess.run(command, env=os.environ | variables, capture_output=True)

        assert cluster().returncode == 0
        state = claims.snapshot()
        user = os.geteuid() if is_own else users.ALICE
        assert [(h.user, h.cards) for h in state.holdings] == [(user, (uuids[0],))]
        with claims.reserve(Request())[1] as claim:
            assert claim.keys == (uuids[1],)
            if is_own:
                assert b"too few" in cluster().stderr
                assert cluster("--queue").returncode == 0
        if is_own:
            with pytest.raises(DevicesBusy):  # the old ticket has the card, or is about to
                claims.reserve(Request())
            await until(lambda: len(claims.snapshot().holdings) == 2)
        kill_workers(home if is_own else folder)
        await until(lambda: not claims.unavailable())
