import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from gputui.engine.config import keys
from gputui.engine.io import cache
from gputui.engine.tasks.tokens import base
from gputui.engine.tasks.tokens.architecture import RopeScaling
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.tasks.tokens.cross_entropy import summed_cross_entropy
from gputui.engine.tasks.tokens.decoder import Decoder
from gputui.engine.tasks.tokens.generation import Generator
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.runtime import prepare_keras
from support import tiny_models
from support.scripts import FRAMEWORKS_PYTHON, needs_frameworks
from support.tiny_models import FAMILIES, VOCABULARY

pytestmark = pytest.mark.usefixtures("device_names")

ORACLE = Path(tiny_models.__file__).with_name("logits_oracle.py")
IDS = np.random.default_rng(0).integers(VOCABULARY, size=(2, 40))
POSITIONS = np.tile(np.arange(40), (2, 1))


def decoder_of(architecture, pretrained, settings):
    config = keys.build(TokenConfig, settings)
    prepare_keras(config)
    return Decoder(architecture, config, pretrained)


def tiny_decoder(family, settings=None):
    """A decoder with random weights, those of any adapter included."""
    architecture = tiny_models.tiny_architecture(family)
    pretrained = tiny_models.random_weights(architecture.weight_shapes())
    decoder = decoder_of(architecture, pretrained.items(), settings or {})
    adapter = {w.name: w for w in decoder.weights if "lora_" in w.name}
    for name, value in tiny_models.random_weights({n: w.shape for n, w in adapter.items()}).items():
        adapter[name].assign(value / 4)
    return decoder


def logits(decoder, ids=IDS, positions=POSITIONS, shared=0):
    features = decoder.features(tf.constant(ids), tf.constant(positions), [shared])
    return features.numpy() @ decoder.output_table.numpy().T


def assert_equals_transformers(models, folder):
    np.save(folder / "ids.npy", IDS)
    subprocess.run([FRAMEWORKS_PYTHON, ORACLE, folder, *models], check=True)
    for index, model in enumerate(models):
        pinned, _ = base.prepare(str(model))
        pretrained = base.read_weights(pinned, cache.folder())
        ours = logits(decoder_of(pinned.architecture, pretrained, {"lora.rank": 4}))
        assert np.abs(ours - np.load(folder / f"{index}.npy")).max() < 1e-3, model


@needs_frameworks
def test_before_training_the_logits_of_every_family_are_those_of_transformers(home, tmp_path):
    models = [tiny_models.write_tiny_model(tmp_path / family, family) for family in FAMILIES]
    biased = dict.fromkeys(("qkv_bias", "attention_output_bias", "mlp_bias"), True)
    scaled = RopeScaling(kind="linear", factor=4.0)
    models.append(tiny_models.write_tiny_model(tmp_path / "biased", rope_scaling=scaled, **biased))
    assert_equals_transformers(models, tmp_path)


@pytest.mark.soak
@needs_frameworks
def test_before_training_the_logits_of_real_models_are_those_of_transformers(home, tmp_path):
    models = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
    assert_equals_transformers(models, tmp_path)


@pytest.mark.parametrize("family", ["mistral", "gpt2"])
@pytest.mark.parametrize("shared", [0, 9])
def test_a_packed_example_has_the_logits_that_it_has_alone(family, shared):
    decoder = tiny_decoder(family, {"lora.rank": 2})
    places = np.split(np.arange(shared, 40), [3, 4])
    positions = np.concatenate([np.arange(shared), *(shared + p - p[0] for p in places)])
    packed = logits(decoder, IDS[:1], positions[None], shared)
    for own in places:
        example = np.concatenate([np.arange(shared), own])
        alone = logits(decoder, IDS[:1, example], POSITIONS[:1, : len(example)])
        np.testing.assert_allclose(packed[:, example], alone, atol=2e-5)


@pytest.mark.parametrize("family", ["mistral", "gpt2"])
def test_the_cache_gives_the_tokens_of_a_whole_pass_with_the_adapter_or_without(family):
    tuned, prompt = tiny_decoder(family, {"lora.rank": 2}), IDS[0, :20].tolist()
    generator, answers = Generator(tuned), []
    for decoder in (tuned, tiny_decoder(family)):
        options = {"temperature": 0, "seed": 0, "adapter": decoder is tuned}
        answers.append(list(generator.stream(prompt, 20, **options)))
        likeliest = logits(decoder, [prompt + answers[-1]], POSITIONS[:1]).argmax(-1)
        assert answers[-1] == likeliest[0, 19:-1].tolist()
    assert answers[0] != answers[1]


def test_generation_ends_at_a_stop_token_and_at_the_last_position():
    generator = Generator(tiny_decoder("gpt2"))
    text = list(generator.stream([5] * 250, 100, temperature=5.0, seed=1))
    assert len(text) == 7
    stopped = generator.stream([5] * 250, 100, temperature=5.0, seed=1, stop_tokens=[text[3]])
    assert list(stopped) == text[:3]


@pytest.mark.parametrize("rank", [0, 2])
def test_recomputation_changes_no_gradient_even_with_dropout(rank):
    def gradients(recompute):
        settings = {"lora.rank": rank, "model.dropout": 0.3, "train.recompute": recompute}
        decoder = tiny_decoder("qwen3", settings)
        with tf.GradientTape() as tape:
            features = decoder.features(tf.constant(IDS), tf.constant(POSITIONS), training=True)
            loss = tf.reduce_sum(tf.sin(features))
        trained = [w.value for w in decoder.trainable_weights if w.name != "lm_head.weight"]
        return map(tf.convert_to_tensor, tape.gradient(loss, trained))

    for kept, recomputed in zip(gradients(False), gradients(True), strict=True):
        np.testing.assert_allclose(recomputed, kept, atol=1e-4)


def test_a_lora_checkpoint_leaves_out_the_base_which_is_held_in_half_precision():
    decoder = tiny_decoder("llama", {"lora.rank": 2, "train.precision": "bfloat16"})
    prepare_keras(TokenConfig())
    saved = {name.removeprefix("weights/"): w.dtype for name, w in weights.named(decoder).items()}
    assert saved == dict.fromkeys(decoder.architecture.adapter_shapes(2, ()), "float32")
    assert {weight.dtype for weight in decoder.non_trainable_weights} == {"bfloat16"}
    assert weights.statistics(decoder) == []


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("trained_share", [0.0, 0.4, 1.0])
def test_the_chunked_loss_and_its_gradients_are_those_of_all_logits(compiled, trained_share):
    random = np.random.default_rng(0)
    features, table = (tf.constant(random.normal(size=(n, 8)), tf.float32) for n in (23, 50))
    targets = tf.constant(random.integers(50, size=23))
    mask = tf.constant(random.random(23) < trained_share, tf.float32)

    def with_gradients(loss_of):
        with tf.GradientTape() as tape:
            tape.watch([features, table])
            loss = 0.5 * loss_of()
        return loss, *tape.gradient(loss, [features, table])

    def whole():
        all_logits = tf.matmul(features, table, transpose_b=True)
        return tf.reduce_sum(
            tf.nn.sparse_softmax_cross_entropy_with_logits(targets, all_logits) * mask
        )

    def chunked():
        return summed_cross_entropy(features, table, targets, mask, chunk=5, table_is_trained=True)

    ours = tf.function(lambda: with_gradients(chunked), jit_compile=compiled, autograph=False)()
    for got, expected in zip(ours, with_gradients(whole), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)
