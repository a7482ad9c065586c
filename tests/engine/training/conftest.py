"""Jobs run in the tests' own process here, so that TensorFlow is loaded once for them all."""

import pytest

from gputui.engine.devices.device import cpus
from gputui.engine.training.config import TrainingConfig
from support.specs import make_spec


@pytest.fixture(scope="session", autouse=True)
def device_names(no_cards):
    from gputui.engine.training.tf import runtime

    return runtime.open_devices(cpus(4), TrainingConfig())


@pytest.fixture
def job_for(device_names, corpus, tmp_path):
    """Makes a `Driven` job from settings, on some towers, perhaps taking up another's state."""
    from gputui.engine.training.tf.assembly import build_job_on
    from support.jobs import Driven

    def job_for(settings=None, towers=1, after=None, prepare=None):
        spec = make_spec(corpus, settings)
        job = build_job_on(device_names[:towers], spec, cpus(towers), tmp_path)
        if prepare:
            prepare(job)
        return Driven(job, spec, after)

    return job_for
