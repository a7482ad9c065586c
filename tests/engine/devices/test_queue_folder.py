import os
import shutil

import pytest

from gputui.engine.devices import claims, queue_folder
from gputui.engine.devices.choice import Request
from gputui.engine.devices.environment import environment
from gputui.engine.doctor import machine
from gputui.engine.events import Notice
from support import cards as simulated
from support.box import Box
from support.runs import events
from support.trainers import FOREVER
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")


def test_the_variable_comes_before_the_administrators_link_and_the_default(tmp_path, monkeypatch):
    monkeypatch.setattr(queue_folder, "SETTING", tmp_path / "setting")
    monkeypatch.delenv(queue_folder.VARIABLE)
    assert queue_folder.shared() == queue_folder.DEFAULT
    queue_folder.SETTING.symlink_to("chosen")
    assert queue_folder.shared() == tmp_path / "chosen"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(queue_folder.VARIABLE, "relative")
    assert environment([])[queue_folder.VARIABLE] == str(tmp_path / "relative")


def test_a_service_with_a_tmp_of_its_own_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr(queue_folder, "DEFAULT", queue_folder.shared())
    monkeypatch.setattr(queue_folder, "_MOUNTS", tmp_path / "mountinfo")
    assert queue_folder.problem() == ""
    queue_folder._MOUNTS.write_text("9 8 8:1 /tmp/systemd-private-1-hub.service-a/tmp /tmp rw\n")
    assert "a /tmp of its own" in queue_folder.problem()


def test_two_homes_of_one_user_share_the_cards_and_each_has_the_cpu(tmp_path, monkeypatch):
    simulated.install(monkeypatch, 2)
    with claims.reserve(Request())[1], claims.reserve(Request(cpu=True))[1]:
        monkeypatch.setenv("GPUTUI_HOME", str(tmp_path / "second"))
        assert [card.label for card in claims.choose(Request())] == ["GPU 1"]
        assert claims.available_now(Request(cpu=True, queue=True))


async def test_workers_put_their_entries_back_and_log_a_folder_that_breaks(
    toy, tmp_path, monkeypatch
):
    Box.install(monkeypatch, tmp_path, 1)
    runs = [await toy.start(FOREVER, devices=Request(queue=True)) for _ in range(2)]
    folder = queue_folder.shared()
    shutil.rmtree(folder.rename(tmp_path / "deleted"))
    await until(lambda: folder.is_dir() and len(os.listdir(folder)) == 2)

    def break_folder():  # the workers may have made it again first
        shutil.rmtree(folder, ignore_errors=True)
        folder.touch()
        return folder.is_file()

    await until(break_folder)
    for run in runs:
        await until(lambda run=run: any("Not a directory" in n.text for n in events(run, Notice)))
    assert [(await run.status()).state for run in runs] == ["running", "queued"]


async def test_a_start_says_that_it_falls_back_and_the_users_own_queue_still_works(
    toy, tmp_path, monkeypatch
):
    Box.install(monkeypatch, tmp_path, 1)
    monkeypatch.setenv(queue_folder.VARIABLE, str(tmp_path / "missing" / "queue"))
    with claims.reserve(Request())[1]:
        run = await toy.start(devices=Request(queue=True))
        assert (await run.status()).state == "queued"
        assert any("in your own queue" in notice for notice in await run.start_notices())
    assert (await run.wait()).state == "done"
    assert sum("No such file" in notice.text for notice in events(run, Notice)) == 1
    assert "in your own queue" in (await run.resume({"train.epochs": 4})).text


@pytest.mark.parametrize(
    ("mode", "words"),
    [(0o1777, "is in"), (0o777, "can delete"), (0o700, "cannot join"), (None, "Not a directory")],
)
def test_the_doctor_tells_what_is_wrong_with_the_folder(mode, words):
    folder = queue_folder.shared()
    if mode:
        folder.chmod(mode)
    else:
        folder.rmdir()
        folder.touch()
    check = machine._examine_queue()
    assert words in check.text and check.state == ("ok" if mode == 0o1777 else "warning")
