"""Lets TensorFlow and k-means compute on the CPU while their run holds simulated cards.

With `VARIABLES` set as well as `support.box`'s, each card is a logical CPU device of TensorFlow, or
a tower of the k-means CPU backend. Everything else about the run believes in the cards.
"""

import importlib.machinery
import sys

VARIABLES = {"SIMULATED_CARDS_COMPUTE": "1", "GPUTUI_TRY_ANYWAY": "1"}
FLOAT32 = {"train.precision": "float32", "train.compile_update": False}
"""Settings in place of those defaults for a card that are slow or inexact on a CPU."""


def _patch_runtime(runtime):
    runtime._cards = lambda devices, *_: runtime._logical_cpus(len(devices))


def _patch_kmeans(spec):
    build = spec.KMeansSpec.build_job

    def build_job(task, run, context):
        from gputui.engine.devices.device import cpus

        return build(task, run, context._replace(devices=cpus(len(context.devices))))

    spec.KMeansSpec.build_job = build_job


_PATCHES = {
    "gputui.engine.training.tf.runtime": _patch_runtime,
    "gputui.engine.tasks.kmeans.spec": _patch_kmeans,
}


class _PatchOnImport:
    """Waits for a module to be imported, since a worker loads no framework until it needs one."""

    def find_spec(self, name, path, target=None):
        if name not in _PATCHES:
            return None
        found = importlib.machinery.PathFinder.find_spec(name, path)
        execute = found.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            _PATCHES[name](module)

        found.loader.exec_module = execute_and_patch
        return found


def attach():
    sys.meta_path.insert(0, _PatchOnImport())
