"""The replay in `benchmarks/card/` must be the step that TensorFlow takes, or it proves nothing."""

import json
import re
import subprocess

import decoders
import keras
import pack
import pytest
import recorder
import tensorflow as tf

from gputui.engine.io import cache
from gputui.engine.training.tf.accumulator import GradientAccumulator
from support.scripts import FRAMEWORKS_PYTHON, needs_frameworks

pytestmark = pytest.mark.soak

# An epoch has 18 steps, so the carried state is also reset on the way.
SMALL = pack.CHECKED | {"valid.fraction": 0.2, "optimizer.lr": 0.003, "model.dropout": 0.2}


def run(script, recording, folder):
    recording.save(folder / "recording")
    command = [FRAMEWORKS_PYTHON, pack.ROOT / "benchmarks/card" / script, folder / "recording"]
    done = subprocess.run([*command, "cpu"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@needs_frameworks
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"train.precision": "float32"}, 1e-4),
        (pack.LONG_ROWS | {"train.precision": "bfloat16"}, 5e-3),
        ({"train.precision": "float32", "train.accumulate": 2, "optimizer.name": "muon"}, 1e-4),
    ],
)
def test_jax_follows_tensorflows_losses_for_20_steps(corpus, tmp_path, settings, tolerance):
    recording = recorder.record(
        recorder.gpu_defaults(corpus, SMALL | settings), run_tensorflow=True
    )
    replayed, expected = run("replay.py", recording, tmp_path), recording.expected

    assert (len(expected["losses"]), len(expected["validations"])) == (20, 2)
    assert expected["losses"][-1] < expected["losses"][0] - 1
    assert replayed["losses"] == pytest.approx(expected["losses"], abs=tolerance)
    assert replayed["validations"] == pytest.approx(expected["validations"], abs=tolerance)


@needs_frameworks
def test_the_pytorch_peer_trains_the_same_model(corpus, tmp_path):
    spec = recorder.gpu_defaults(corpus, SMALL | pack.WITHOUT_DROPOUT)
    recording = recorder.record(spec, run_tensorflow=True)
    losses = run("peer.py", recording, tmp_path)["losses"]
    assert losses == pytest.approx(recording.expected["losses"], abs=3e-3)


@needs_frameworks
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-3)])
def test_jax_and_transformers_follow_the_decoders_losses(corpus, tmp_path, precision, tolerance):
    architecture, settings = pack.DECODER_CHECKS[precision]
    settings = pack.DECODER_CHECKED | settings | {"valid.fraction": 0.2}
    spec = decoders.fine_tuning(corpus, architecture, settings, recorder.H100)
    recording = recorder.record(spec, run_tensorflow=True)
    replayed, expected = run("replay.py", recording, tmp_path / "jax"), recording.expected

    assert spec.config.train.precision == precision
    assert expected["losses"][-1] < expected["losses"][0] - 0.1
    assert replayed["losses"] == pytest.approx(expected["losses"], abs=tolerance)
    assert replayed["validations"] == pytest.approx(expected["validations"], abs=tolerance)
    losses = run("peer.py", recording, tmp_path / "torch")["losses"]
    assert losses == pytest.approx(expected["losses"], abs=tolerance + 1e-3)


def test_tensorflow_lowers_the_pass_alike_for_a_cpu_and_for_a_gpu(corpus):
    """A function with variables cannot be lowered for an absent GPU, so this one takes tensors."""
    spec = recorder.gpu_defaults(corpus, SMALL | pack.LONG_ROWS)
    objective = spec.task.build_objective(spec, cache.folder())
    model, accumulator = objective.model, GradientAccumulator(objective, spec.config)

    @tf.function(jit_compile=True, autograph=False)
    def one_pass(values, batch, state):
        with keras.StatelessScope(list(zip(model.variables, values, strict=True))) as scope:
            weights = [scope.get_current_value(weight) for weight in model.trainable_weights]
            return accumulator.gradients(weights, batch, state, 1.0)

    batch = spec.task.open_batches(objective, spec, cache.folder()).plan(0)[0]
    arrays = ([v.numpy() for v in model.variables], batch, objective.blank_state(len(batch.reset)))
    lowered = one_pass.experimental_get_compiler_ir(*tf.nest.map_structure(tf.constant, arrays))
    on_cpu, on_gpu = (
        re.findall(r"stablehlo\..*(?= loc\()", lowered(stage="stablehlo", **platform))
        for platform in ({}, {"platform_name": "GPU"})
    )
    assert any("dot" in line for line in on_cpu) and any("rng" in line for line in on_cpu)
    assert on_cpu == on_gpu
