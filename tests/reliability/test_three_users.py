"""Real Unix users and real workers share simulated cards."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gputui.engine.devices import claims, queue_folder
from gputui.engine.devices.choice import DevicesBusy, Request
from support import race, users
from support.box import Box
from support.marks import slow
from support.runs import kill_workers
from support.users import ALICE, BOB, USERS
from support.waiting import DEADLINE

HOLD = """
import os, sys
from gputui.engine.devices import claims
from gputui.engine.devices.choice import Request
os.umask(0o077)
claim = claims.reserve(Request(queue=True, towers=int(sys.argv[1])))[1]
print("waits" if claim.ticket else "holds", claim.problem, flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
"""

HAMMER = """
import fcntl, os, sys, time
from gputui.engine.devices import claims
from gputui.engine.devices.choice import DevicesBusy, Request
if sys.argv[2] == "blind":
    claims._confirm = lambda *_: True
print(flush=True), input()
taken = 0
while taken < 300 and not os.path.exists(f"{sys.argv[1]}/collided"):
    try:
        (card,), claim = claims.reserve(Request())
    except DevicesBusy:
        continue
    with claim, open(f"{sys.argv[1]}/{card.uuid}") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(os.open(f"{sys.argv[1]}/collided", os.O_CREAT))
        time.sleep(0.002)
    taken += 1
"""


class Host:
    """A machine with simulated cards, on which each user has a private home."""

    def __init__(self, folder, box):
        self.folder, self.processes = folder, []
        for uuid in box.uuids:
            (folder / uuid).touch(0o644)

    def start(self, uid, *words, **variables):
        home = self.folder / f"home-{uid}"
        own = {"HOME": str(home), "GPUTUI_HOME": str(home / "gputui")}
        self.processes.append(
            subprocess.Popen(
                users.command(uid, *words),
                env=os.environ | own | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        return self.processes[-1]

    def claim(self, uid, towers=1):
        """Returns a process that has claimed cards, and what it says of its claim."""
        process = self.start(uid, "-c", HOLD, towers)
        return process, process.stdout.readline().strip()

    def race(self, starts, variables=lambda uid: {}):
        shares = [len(range(turn, starts, len(USERS))) for turn in range(len(USERS))]
        racers = [
            self.start(uid, "-m", "support.race", self.folder, share, **variables(uid))
            for uid, share in zip(USERS, shares, strict=True)
        ]
        outputs = [racer.communicate(timeout=DEADLINE + 5 * starts)[0] for racer in racers]
        assert [racer.returncode for racer in racers] == [0, 0, 0]
        return [json.loads(line) for output in outputs for line in output.splitlines()]


def ask(process, expression):
    print(expression, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


@pytest.fixture
def host(home, monkeypatch):
    if not users.are_available():
        pytest.skip("only root can become another user, in a mount namespace of its own")
    with users.public_folder() as folder:
        monkeypatch.setenv("GPUTUI_QUEUE_FOLDER", str(folder / "queue"))
        host = Host(folder, Box.install(monkeypatch, folder, race.CARDS))
        yield host
        for process in host.processes:
            with process:
                process.kill()
        kill_workers(folder)


def locked_files(folder):
    """Asks the kernel which of the folder's files have any lock."""
    locks = Path("/proc/locks").read_text()
    return [path for path in folder.iterdir() if f":{path.stat().st_ino} " in locks]


@pytest.mark.parametrize("starts", [6, *slow(200)])
def test_users_who_race_and_are_killed_never_share_a_card_or_starve(host, starts):
    runs = host.race(starts)
    assert len(runs) == starts and list(host.folder.glob("*.collided")) == []
    assert [run for run in runs if not run["killed"] and run["state"] != "done"] == []
    assert {run["entries"] for run in runs if run["killed"]} == {1}  # and each lost its lock

    files = {run["name"]: host.folder / f"{run['name']}.began" for run in runs}
    started = [run for run in runs if files[run["name"]].exists()]
    for run in started:
        run["began"] = files[run["name"]].stat().st_mtime
        assert run["killed"] or len(set(files[run["name"]].read_text().split())) == run["towers"]
    overtaken = max(
        sum(run["arrived"] < later["arrived"] < later["began"] < run["began"] for later in started)
        for run in started
    )
    crashed = sum(run["state"] == "crashed" for run in runs)
    print(f"{len(started)} began, {crashed} were killed, none was overtaken more than {overtaken}")
    assert overtaken <= 2 * race.AT_ONCE * len(USERS)

    assert locked_files(host.folder / "queue") == []
    with claims.reserve(Request(towers=race.CARDS))[1]:
        assert len(locked_files(host.folder / "queue")) == 1


@pytest.mark.soak
def test_the_race_does_find_a_card_held_twice_if_each_user_has_a_queue(host):
    host.race(18, lambda uid: {"GPUTUI_QUEUE_FOLDER": str(host.folder / f"queue-{uid}")})
    assert list(host.folder.glob("*.collided"))


@pytest.mark.soak
@pytest.mark.parametrize("mode", ["looking again", "blind"])
def test_only_the_second_look_keeps_claims_of_the_same_instant_apart(host, mode):
    hammers = [host.start(uid, "-c", HAMMER, host.folder, mode) for uid in USERS * 2]
    for hammer in hammers:
        hammer.stdout.readline()
    for hammer in hammers:
        print(file=hammer.stdin, flush=True)
    exit_codes = {hammer.wait(DEADLINE) for hammer in hammers}
    assert (host.folder / "collided").exists() == (mode == "blind")
    assert mode == "blind" or exit_codes == {0}


def test_a_free_card_goes_to_the_user_who_holds_the_fewest_and_a_refusal_names_both(host):
    with claims.reserve(Request(towers=2))[1]:
        alice, _ = host.claim(ALICE, towers=2)
        with claims.reserve(Request(queue=True))[1] as earlier:
            bob, answer = host.claim(BOB, towers=2)
            assert answer == "waits"
            with pytest.raises(DevicesBusy, match=f"by root; GPU 2, GPU 3 in use by user {ALICE}"):
                claims.reserve(Request())
            alice.kill()
            alice.wait()
            assert claims.try_dequeue(earlier, claims.queued_for(earlier)) == ([], 2)
            with pytest.raises(DevicesBusy, match=f"GPU 2, GPU 3 kept for user {BOB}"):
                claims.reserve(Request())
            assert ask(bob, "len(claims.try_dequeue(claim, claim.wanted)[0])") == "2"


def test_another_user_can_neither_change_an_entry_nor_make_a_dead_one_live(host):
    host.claim(ALICE)  # the folder is hers
    bob, _ = host.claim(BOB)
    (entry,) = [path for path in queue_folder.shared().iterdir() if path.stat().st_uid == BOB]
    meddle = f"""
import contextlib, fcntl, os
for attempt in (os.unlink, lambda path: open(path, "r+"), lambda path: os.chmod(path, 0o666)):
    with contextlib.suppress(PermissionError):
        attempt({str(entry)!r})
        print("possible", end=" ")
file = open({str(entry)!r})
fcntl.flock(file, fcntl.LOCK_EX)
print("refused", flush=True)
fcntl.lockf(file, fcntl.LOCK_SH)
print("locked", flush=True)
input()
"""
    carol = host.start(users.CAROL, "-c", meddle)
    assert carol.stdout.readline() == "refused\n"
    bob.kill()
    assert carol.stdout.readline() == "locked\n"
    assert [holding.user for holding in claims.snapshot().holdings] == [ALICE]
    assert entry.exists()


@pytest.mark.parametrize("fault", ["closed", "link"])
def test_a_folder_that_another_user_has_spoilt_is_reported_and_passed_over(host, fault):
    folder = queue_folder.shared()
    if fault == "closed":
        folder.mkdir(0o700)
    else:
        (host.folder / "elsewhere").mkdir()
        (host.folder / "elsewhere").chmod(0o1777)
        folder.symlink_to("elsewhere")
    os.lchown(folder, ALICE, ALICE)
    bob, answer = host.claim(BOB, towers=race.CARDS)
    cause = "Permission denied" if fault == "closed" else "it is a link that another user has made"
    assert answer == f"holds the host's queue in {folder} cannot be used ({cause})"
    assert ask(bob, "claims.snapshot().problem") == answer.removeprefix("holds ")
    assert ask(bob, "bool(claims.reserve(Request(queue=True))[1].ticket)") == "True"
    assert list(folder.iterdir()) == []
