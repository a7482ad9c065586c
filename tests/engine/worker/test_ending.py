"""The end command, while signals that were meant for the worker are still arriving."""

import signal

import psutil

from gputui.engine import process_tree
from support.runs import reaches
from support.trainers import FOREVER
from support.waiting import until


async def test_a_late_stop_signal_spares_the_end_command_which_can_itself_be_signalled(
    toy, home, tmp_path
):
    told = tmp_path / "told"
    command = f"echo $GPUTUI_STATE > {told}; kill -TERM $$; echo survived >> {told}"
    run = await toy.start(FOREVER | {"end.command": command})
    worker = psutil.Process((await reaches(run, "running")).pid)

    def has_gone():
        process_tree.send_signal([worker], signal.SIGTERM)
        return not worker.is_running()

    await until(has_gone)
    assert told.read_text() == "stopped\n"
