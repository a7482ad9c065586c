"""Jobs run in the tests' own process here, so that TensorFlow is loaded once for them all."""

import pytest

from gputui.engine.devices.device import cpus
from gputui.engine.training.config import TrainingConfig
from support.specs import make_spec


@pytest.fixture(scope="session")
def device_names(no_cards):
    """Opens four CPU towers. A test that uses TensorFlow needs this before its first operation."""
    from gputui.engine.training.tf import runtime

    return runtime.open_devices(cpus(4), TrainingConfig())


@pytest.fixture
def make_job(device_names, corpus, tmp_path):
    """Makes a `JobDriver` job from settings, on some towers, perhaps taking up another's state."""
    from gputui.engine.training.tf.assembly import build_job_on
    from support.jobs import JobDriver

    def make_job(settings=None, towers=1, after=None, prepare=None):
        spec = make_spec(corpus, settings)
        job = build_job_on(device_names[:towers], spec, cpus(towers), tmp_path)
        if prepare:
            prepare(job)
        return JobDriver(job, spec, after)

    return make_job
