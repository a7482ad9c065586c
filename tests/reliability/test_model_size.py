"""A built-in model that cannot fit is refused from its settings alone."""

import itertools
import math
import resource

import pytest

from gputui.engine.config import keys
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.tasks.frames import sizing as frames_sizing
from gputui.engine.tasks.lm import sizing as lm_sizing
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.translation import sizing as translation_sizing
from support.command import gputui
from support.specs import make_spec

GIB = 2**30


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_DATA, (GIB, GIB))


def test_a_vast_model_is_refused_and_no_run_is_made(home, corpus, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    sets = ("--set", "model.name=transformer", "--set", "model.width=16384")
    done = gputui("train", corpus, *sets, "--set", "model.layers=128", expect=2, preexec_fn=capped)
    assert "412,325,249,024 parameters need 4.5 TiB" in " ".join(done.stderr.split())
    assert not list(home.glob("runs/*"))


@pytest.mark.parametrize(
    ("settings", "copies"),
    [
        ({}, 4),
        ({"optimizer.name": "sgd"}, 3),
        ({"optimizer.name": "sgd", "optimizer.momentum": 0}, 2),
        ({"train.mode": "downpour"}, 2),
    ],
)
def test_the_smallest_card_must_hold_weights_gradients_and_slots(home, corpus, settings, copies):
    spec = make_spec(corpus, settings)
    needed = 4 * copies * spec.task.count_parameters(spec)
    roomy = [Device("gpu", 0, memory=needed), Device("gpu", 1, memory=None)]
    spec.check(roomy)
    with pytest.raises(InputError, match="cannot fit.*GPU 2 has.*Lower model.width"):
        spec.check([*roomy, Device("gpu", 2, memory=needed - 1)])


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

    def count(model):
        return sum(math.prod(weight.shape) for weight in model.trainable_weights)

    for config in every(("mlstm", "lstm", "gru", "transformer")):
        assert lm_sizing.count_parameters(config.model) == count(models.build(config)), config.model
    both = (True, False)
    for config in (
        *every(("lstm", "gru", "transformer"), tie=("none", "output", "all")),
        *every(("lstm", "gru"), attention=("additive", "dot"), conditional=both, layer_norm=both),
    ):
        sizes = (31, 31) if config.model.tie == "all" else (23, 31)
        real = count(build_translator(config, sizes))
        assert translation_sizing.count_parameters(config.model, *sizes) == real, config.model
    for config in every(("mlp", "lstm", "gru")):
        real = count(frames.build(config, (3, 5), 4))
        assert frames_sizing.count_parameters(config.model, 15, 4) == real, config.model
