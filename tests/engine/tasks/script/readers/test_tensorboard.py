"""Which event files are taken for a script's, and what is read from them."""

import os
import subprocess
import sys
import time

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from gputui.engine.tasks.script.readers.event_files import EventFileFinder
from gputui.engine.tasks.script.readers.tensorboard import TensorBoardReader

NO_PID = "events.out.tfevents.1700000000.box"


def write(path, step, wall_time=None, **scalars):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = [
        Summary.Value(tag=tag, **{"simple_value" if isinstance(v, float) else "tensor": v})
        for tag, v in scalars.items()
    ]
    event = Event(wall_time=wall_time or time.time(), step=step, summary=Summary(value=values))
    with path.open("ab") as file:
        RecordWriter(file).write(event.SerializeToString())


def read(reader):
    return [(reading.step.number, reading.figures) for reading in reader.read(last=True)]


@pytest.fixture
def script(tmp_path):
    """A reader below a process whose child has a file open, outside the script's folder."""
    source = "import sys; f = open(sys.argv[1], 'ab'); import os; print(os.getpid()); input()"
    command = ["sh", "-c", '"$@"; :', "sh", sys.executable, "-uSc", source, tmp_path / NO_PID]
    (agents := tmp_path / "runs" / "one" / "agent").mkdir(parents=True)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reaper:
        pid = int(reaper.stdout.readline())
        finder = EventFileFinder(
            folder=tmp_path / "work", agent_folder=agents, reaper_pid=reaper.pid
        )
        yield TensorBoardReader(finder), pid
        reaper.stdin.write(b"\n")


def test_only_the_scripts_own_new_files_are_read(tmp_path, script):
    reader, pid = script
    work = tmp_path / "work" / "logs"
    write(tmp_path / NO_PID, 1, open_elsewhere=1.0)
    write(work / f"{NO_PID}.{pid}.0", 2, by_pid=1.0)
    write(work / "closed" / NO_PID, 3, no_other_writer=1.0)
    write(work / f"{NO_PID}.{os.getpid()}.0", 4, another_run=1.0)
    write(work / "copied" / NO_PID, 5, wall_time=1e9, old=1.0)
    write(work / "theirs" / NO_PID, 6, open_in_another_run=1.0)
    with (work / "theirs" / NO_PID).open("ab"):
        assert [step for step, _ in read(reader)] == [1, 2, 3]
    assert not read(reader)


def test_scalars_are_read_in_both_forms_as_their_records_become_whole(tmp_path, script):
    reader, _ = script
    path, other = tmp_path / NO_PID, tmp_path / "other"
    write(path, 1, **{"Loss/train": 0.1, "weights": make_tensor_proto([1.0, 2.0])})
    write(path, 1, lr=make_tensor_proto(0.3), epoch=1.0, text=make_tensor_proto("x" * 10**5))
    write(path, 1, lr=make_tensor_proto(0.3), epoch=1.0, text=make_tensor_proto("x"))
    write(other, 2, loss=0.5)
    with path.open("ab", buffering=0) as file:
        file.write(other.read_bytes()[:20])
        assert read(reader) == [(1, {"loss_train": 0.1, "lr": 0.3})]
        file.write(other.read_bytes()[20:])
        assert read(reader) == [(2, {"loss": 0.5})]
        file.write(b"\xff" * 40)
    assert not read(reader)
    assert "is damaged" in reader.notices[0]


def test_a_folder_names_the_figures_of_keras_and_of_add_scalars(tmp_path, script):
    reader, _ = script
    write(tmp_path / "work" / "train" / NO_PID, 0, epoch_loss=1.0)
    write(tmp_path / "work" / "validation" / NO_PID, 0, epoch_loss=2.0)
    write(tmp_path / "work" / "Acc_test" / NO_PID, 0, Acc=3.0)
    assert [found for _, found in read(reader)] == [{"loss": 1}, {"val_loss": 2}, {"acc_test": 3}]
