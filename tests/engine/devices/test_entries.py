"""Whatever is in the shared folder, the queue neither fails nor waits, and it tells little."""

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
import zlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gputui.engine.devices import claims, entries, queue_folder, queue_state
from gputui.engine.devices.choice import DevicesBusy, Request
from gputui.engine.devices.entries import Record
from support import cards as simulated
from support.cards import GIB

TOKEN = "0123456789abcdef"


@pytest.fixture
def cards(monkeypatch, home):
    return simulated.install(monkeypatch, 2)


@pytest.fixture
def forge(cards):
    """Publishes a living entry that holds any text, or the fields given in place of valid ones."""
    descriptors = []

    def forge(text=None, **fields):
        valid = {"token": os.urandom(8).hex(), "since": time.time(), "cards": [cards[0].uuid]}
        text = json.dumps(valid | fields).encode() if text is None else text
        folder = queue_folder.shared()
        name, descriptor = entries.create(folder, Record(token=TOKEN, since=0, cards=()))
        descriptors.append(descriptor)
        os.pwrite(descriptor, (b"%08x %s" % (zlib.crc32(text), text)).ljust(8192) * 2, 0)
        return folder / name, descriptor

    yield forge
    for descriptor in descriptors:
        os.close(descriptor)


def entry_name(number):
    return f"{entries._boot()}-{number:016x}.entry"


def all_cards_can_be_had():
    try:
        with claims.reserve(Request(towers=2))[1] as claim:
            return not claim.problem
    except DevicesBusy:
        return False


def test_an_entry_tells_only_cards_size_and_time_and_the_cpu_is_not_shared(cards):
    before = os.umask(0o077)
    queue_folder.shared().rmdir()
    with claims.reserve(Request(memory=GIB))[1], claims.reserve(Request(cpu=True))[1]:
        os.umask(before)
        (path,) = queue_folder.shared().iterdir()
        assert (path.parent.stat().st_mode, path.stat().st_mode) == (0o41777, 0o100644)
        first, second = path.read_text().splitlines()
        assert first == second
        assert json.loads(first[9:]).keys() == {"token", "since", "cards", "memory"}
    assert not path.exists()


def test_links_pipes_folders_and_huge_files_hold_nothing_and_are_left_alone(forge, monkeypatch):
    real, descriptor = forge()
    assert not all_cards_can_be_had()
    folder, outside = real.parent, real.rename(real.parent.with_suffix(".moved"))
    (folder / entry_name(0)).symlink_to(outside)
    (folder / entry_name(1)).symlink_to(entry_name(1))
    os.mkfifo(folder / entry_name(2))
    (folder / entry_name(3)).mkdir()
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as unbound:
        unbound.bind(entry_name(4))
    os.ftruncate(forge()[1], 2**40)
    (folder / os.fsdecode(b"\xff\n\x1b")).touch()
    names = set(os.listdir(folder))
    assert all_cards_can_be_had()
    assert set(os.listdir(folder)) == names and os.fstat(descriptor).st_nlink == 1


def test_a_file_with_a_lease_is_not_waited_for(cards):
    path = queue_folder.shared() / entry_name(0)
    path.touch()
    lease = (
        "import fcntl, signal, sys; signal.signal(signal.SIGIO, signal.SIG_IGN); "
        "f = open(sys.argv[1], 'r+'); fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_WRLCK); "
        "print(flush=True); input(); print(fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_UNLCK))"
    )
    command = [sys.executable, "-S", "-c", lease, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert all_cards_can_be_had()
        assert holder.communicate(b"\n")[0] == b"0\n"  # waiting would have broken the lease


def test_a_hard_link_neither_hides_nor_doubles_an_entry(forge):
    path, _ = forge()
    os.link(path, path.with_name(entry_name(0)))
    assert len(claims.snapshot().holdings) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"text": b"\xff\0"},
        {"text": b'{"later":' + b"[" * 8000},
        {"text": b'{"token":"\xff"}'},
        {"since": float("nan")},
        {"since": -1},
        {"since": 1e300},
        {"cards": [f"GPU-{number}" for number in range(300)] + ["GPU-00aa-0"]},
        {"cards": ["../x", "GPU-00aa-0"]},
        {"cards": ["cpu"]},
        {"cards": ["cpu"], "count": 1},
        {"count": 0},
        {"count": 3},
        {"count": 10**30},
        {"memory": -GIB},
    ],
)
def test_an_absurd_entry_is_passed_over(forge, fields):
    forge(**fields)
    state = claims.snapshot()
    assert (state.holdings, state.tickets) == ([], []) and all_cards_can_be_had()


def test_the_owner_is_the_files_and_absurd_estimates_are_dropped(forge):
    forge(user=12345, id="12345-a", since=time.time() + 10**6, ends=1e300)
    forge(count=1, seconds=-5)
    state = claims.snapshot()
    (holding,), (ticket,) = state.holdings, state.tickets
    assert (holding.user, holding.ends, ticket.seconds) == (os.geteuid(), None, None)
    assert holding.since <= state.now


NUMBERS = st.none() | st.integers(-2, 3) | st.integers() | st.floats() | st.just(10**400)
FIELDS = ("count", "minimum", "maximum", "memory", "ends", "seconds")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(FIELDS), NUMBERS, max_size=3), st.booleans())
def test_no_numbers_keep_a_run_from_a_card_that_their_entries_do_not_name(forge, fields, yields):
    forge(**fields, yields=yields)
    assert claims.available_now(Request(gpus=[1], queue=True))


def test_thousands_of_files_hide_no_holder_and_only_this_users_dead_ones_go(forge):
    folder, dead = queue_folder.shared(), bytes(16384)
    for number in range(2000):
        (folder / f"junk-{number}").touch()
        (folder / entry_name(number)).write_bytes(dead)
        (folder / entry_name(number)).chmod(0o644)
    forge()
    assert len(claims.snapshot().holdings) == 1 and len(os.listdir(folder)) == 2001


def test_one_users_flood_of_entries_is_planned_for_only_up_to_the_limits(forge, monkeypatch):
    monkeypatch.setattr(queue_state, "MAX_TICKETS", 5)
    for _ in range(queue_state.MAX_SHARES + 5):
        forge(memory=1), forge(count=1, memory=1)
    state = claims.snapshot()
    assert (len(state.holdings), len(state.tickets)) == (queue_state.MAX_SHARES + 1, 5)
    assert state.plan.grants == {}


def test_locks_that_a_reader_takes_make_no_dead_entry_live(forge):
    path, descriptor = forge()
    with path.open() as reader, open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), descriptor)  # its holder is gone
        fcntl.flock(reader, fcntl.LOCK_EX)
        fcntl.fcntl(reader, fcntl.F_OFD_SETLK, entries._FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
        assert all_cards_can_be_had()


@pytest.mark.parametrize("offset", [30, 8192 + 30])
def test_a_holder_stays_in_sight_while_its_entry_is_half_rewritten(forge, offset):
    os.pwrite(forge()[1], b"torn", offset)
    assert not all_cards_can_be_had()


def test_another_hosts_entries_are_not_counted_and_are_deleted_only_when_ancient(forge):
    path = forge()[0].rename(queue_folder.shared() / f"00000000-{TOKEN}.entry")
    assert all_cards_can_be_had() and path.exists()
    os.utime(path, (0, 0))
    assert all_cards_can_be_had() and not path.exists()
