"""Prepares a run of a user's model as the client does, but with the probe in this process."""

from dataclasses import replace

from gputui.engine.client import run_request
from gputui.engine.config import keys
from gputui.engine.io import cache


def prepare_probed(settings, devices, command="train"):
    """Returns the spec, and the notices of what was taken. TensorFlow's devices must be open."""
    from gputui.engine.training.tf.probe import probe

    requested = run_request.for_command(command, keys.check(settings))
    while True:
        spec, task = requested.prepare(devices, None), requested.task
        info = probe(spec, cache.folder(), overridden=task.overrides_optimizer(requested.values))
        if not (more := task.data_settings(spec.config, info)):
            return requested.adopt(spec, info, devices)
        requested = replace(requested, values=requested.values | more)
