import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from support.marks import slow
from support.runs import TINY, kill_workers, prose
from support.trainers import Trainer, table

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules are loaded, which varies by worker.
providers._get_local_constants = lambda: providers._local_constants

# Under nohup, or in a script's background, every command under test would inherit deafness to
# these. A handler that does nothing protects this process alike, and is not inherited.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

# With TensorFlow loaded, each full garbage collection goes through millions of objects.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def no_workers_left(tmp_path_factory):
    """Covers the runs that fixtures share between tests."""
    yield
    kill_workers(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def users_cards():
    """CUDA_VISIBLE_DEVICES as the tests were started with it."""
    return os.environ.get("CUDA_VISIBLE_DEVICES")


@pytest.fixture(scope="session", autouse=True)
def no_cards(tmp_path_factory, users_cards):
    """Tests stay off a shared box's GPUs, and out of the user's own runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        # Tiny models gain nothing from threads, and two test processes already fill two cores.
        patch.setenv("TF_NUM_INTRAOP_THREADS", "1")
        patch.setenv("GPUTUI_HOME", str(tmp_path_factory.mktemp("shared-home")))
        patch.setenv("GPUTUI_QUEUE_FOLDER", str(tmp_path_factory.mktemp("shared-queue")))
        yield


@pytest.fixture
def home(tmp_path, tmp_path_factory, monkeypatch):
    """An empty GPUTUI_HOME for one test, on a host whose queue is empty too."""
    path = tmp_path / "home"
    monkeypatch.setenv("GPUTUI_HOME", str(path))
    monkeypatch.setenv("GPUTUI_QUEUE_FOLDER", str(tmp_path_factory.mktemp("queue")))
    yield path
    kill_workers(path)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """6,000 bytes that tests must not change."""
    path = tmp_path_factory.mktemp("corpus") / "prose.txt"
    path.write_bytes(prose())
    return path


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """Registers the toy task here and in every command and worker, and returns its `Trainer`."""
    path = tmp_path_factory.mktemp("toy") / "table.npy"
    path.write_bytes(table())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUTUI_TASKS", "support.toy_task")
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        yield Trainer("toy", "data.table", path, {"train.batch_size": 8, "toy.delay": 0.002})


@pytest.fixture(scope="module", params=["toy", *slow("lm")])
def trainer(request, toy, corpus, tmp_path_factory):
    """Runs a test with the toy, and under `make soak` with a real language model."""
    path = tmp_path_factory.mktemp("trainer-home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUTUI_HOME", str(path))  # both tasks' runs may then have the same names
        patch.setenv("GPUTUI_QUEUE_FOLDER", str(tmp_path_factory.mktemp("trainer-queue")))
        yield toy if request.param == "toy" else Trainer("lm", "data.train", corpus, TINY)
    kill_workers(path)
