"""A built-in model that cannot fit is refused from its settings alone."""

import itertools
import math
import re
import resource

import pytest

from gputui.engine.config import keys
from gputui.engine.tasks.frames import memory as frames_memory
from gputui.engine.tasks.frames.data.stored import FrameSchema, Target
from gputui.engine.tasks.lm import memory as lm_memory
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.translation import memory as translation_memory
from support.command import gputui

GIB = 2**30


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_DATA, (GIB, GIB))


def test_a_vast_model_is_refused_and_no_run_is_made(home, corpus, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    sets = ("--set", "model.name=transformer", "--set", "model.width=16384")
    done = gputui("train", corpus, *sets, "--set", "model.layers=128", expect=2, preexec_fn=capped)
    assert re.search(
        r"412,325,249,024 parameters .* needs about 4\.6 TiB", " ".join(done.stderr.split())
    )
    assert not list(home.glob("runs/*"))


@pytest.mark.soak
def test_the_counts_are_those_of_the_real_models():
    from gputui.engine.tasks.frames import models as frames
    from gputui.engine.tasks.lm import models
    from gputui.engine.tasks.translation.models import build_translator

    def every(names, **choices):
        sizes = {"model.width": 12, "model.embedding": 7, "model.heads": 2, "vocab.joint": True}
        choices = {"name": names, "layers": (1, 3), **choices}
        for values in itertools.product(*choices.values()):
            chosen = {f"model.{key}": value for key, value in zip(choices, values, strict=True)}
            yield keys.build(LMConfig, sizes | chosen | {"frames.buffer": "sequences"})

    def schema(frame, outputs, buffer):
        target = Target("regression", outputs, math.prod(outputs))
        return FrameSchema(target.kind, buffer, frame, 1, (), (), (), all_targets={"": target})

    def count(model):
        return sum(math.prod(weight.shape) for weight in model.trainable_weights)

    for config in every(("mlstm", "lstm", "gru", "transformer")):
        assert lm_memory.count_parameters(config.model) == count(models.build(config)), config.model
    both = (True, False)
    for config in (
        *every(("lstm", "gru", "transformer"), tie=("none", "output", "all")),
        *every(("lstm", "gru"), attention=("additive", "dot"), conditional=both, layer_norm=both),
    ):
        sizes = (31, 31) if config.model.tie == "all" else (23, 31)
        real = count(build_translator(config, sizes))
        assert translation_memory.count_parameters(config.model, *sizes) == real, config.model
    for config in every(("mlp", "lstm", "gru")):
        real = count(frames.build(config, schema((3, 5), (4,), "sequences")))
        assert frames_memory.count_parameters(config.model, 15, 4) == real, config.model
    shapes = [((9, 12), (4,)), ((3, 8, 8), (8, 8, 2)), ((8, 8, 3), (8, 8)), ((8, 8, 1), (2, 3))]
    for config, (frame, outputs) in itertools.product(every(("cnn",)), shapes):
        model = frames.build(config, schema(frame, outputs, "shuffled"))
        assert model.output_shape == (None, *outputs)
        assert frames_memory.cnn_workload(config, frame, outputs).parameters == count(model)
