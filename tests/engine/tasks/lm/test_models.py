import keras
import numpy as np
import pytest
import tensorflow as tf

from gputui.engine.config import keys
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.lm import features
from gputui.engine.tasks.lm.batches import ByteBatch
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.models.mlstm import MLSTM
from gputui.engine.tasks.lm.objective import LanguageObjective
from gputui.engine.training.tf.layers import rnn_layer
from support.marks import slow

pytestmark = pytest.mark.usefixtures("device_names")

TEXT = np.random.default_rng(0).integers(256, size=(2, 17))


def shake(layer):
    """Move every weight off its start, where zeros would hide mistakes."""
    random = np.random.default_rng(1)
    for weight in layer.weights:
        weight.assign(weight.numpy() + random.normal(0, 0.3, weight.shape))


@pytest.fixture(scope="module", params=["mlstm", "transformer", *slow("lstm", "gru")])
def language(request):
    sizes = {"model.width": 16, "model.layers": 2, "model.heads": 2, "model.context": 5}
    language = LanguageObjective(
        RunSpec(keys.build(LMConfig, {"model.name": request.param} | sizes), None)
    )
    shake(language.model)
    return language


def logits(language, text, state=None):
    state = state or [tf.constant(part) for part in language.blank_state(len(text))]
    values, state = language.model(tf.constant(text), state)
    return values.numpy(), state


def test_two_windows_of_8_predict_as_one_of_16(language):
    first, state = logits(language, TEXT[:, :8])
    second, _ = logits(language, TEXT[:, 8:16], state)
    whole, _ = logits(language, TEXT[:, :16])
    np.testing.assert_allclose(np.hstack([first, second]), whole, atol=1e-4)
    assert np.abs(second - logits(language, TEXT[:, 8:16])[0]).max() > 1e-2


def test_no_prediction_looks_ahead_or_at_another_row(language):
    changed = TEXT.copy()
    changed[0, 9] ^= 1
    moved = np.abs(logits(language, TEXT)[0] - logits(language, changed)[0]).max(axis=2) > 1e-6
    assert not moved[0, :9].any() and not moved[1].any()
    assert moved[0, 9:11].all()


def test_a_reset_clears_its_own_row_alone(language):
    def losses(state, reset):
        window = ByteBatch(TEXT[:, :-1], TEXT[:, 1:], np.ones((2, 16), "f"), np.array(reset))
        return language.loss(window, state, False)[0].numpy()

    state = logits(language, TEXT)[1]
    blank, carried = losses(language.blank_state(2), [False] * 2), losses(state, [False] * 2)
    assert (blank != carried).all()
    np.testing.assert_allclose(losses(state, [True, False]), [blank[0], carried[1]], rtol=1e-6)


def test_sampling_at_zero_takes_the_likeliest_byte_and_otherwise_follows_its_seed(language):
    text = b"prompt" + language.generate(b"prompt", 10, 0.0, (0, 0))
    likeliest = logits(language, np.array([list(text)]))[0][0].argmax(axis=1)
    assert list(text[6:]) == list(likeliest[5:-1])
    first, again, other = (language.generate(b"", 30, 1.0, (seed, 0)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("window", [6, 17], ids=["unrolled", "in a loop"])
def test_the_mlstm_and_its_written_out_gradient_match_the_formula(window):
    keras.config.set_dtype_policy("float32")
    layer = MLSTM(5)
    layer.build((None, None, 3))
    shake(layer)
    random = np.random.default_rng(2)
    x, h0, c0, aim = (
        tf.constant(random.normal(size=shape), tf.float32)
        for shape in [(2, window, 3), (2, 5), (2, 5), (2, window, 5)]
    )

    def by_formula():
        pairs = zip(layer.directions, layer.gains, strict=True)
        wx, wh, wmx, wmh = (gain.value * v.value / tf.norm(v.value, axis=0) for v, gain in pairs)
        h, c, outputs = h0, c0, []
        for byte in tf.unstack(x, axis=1):
            m = (byte @ wmx) * (h @ wmh)
            i, f, o, u = tf.split(byte @ wx + m @ wh + layer.bias.value, 4, axis=1)
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(u)
            h = tf.sigmoid(o) * tf.tanh(c)
            outputs.append(h)
        return tf.stack(outputs, axis=1), h, c

    def with_gradients(forward):
        sources = [x, h0, c0, *(weight.value for weight in layer.weights)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs, h, c = forward()
            loss = tf.reduce_sum(outputs * aim) + tf.reduce_sum(h * c)
        return [outputs, h, c, *tape.gradient(loss, sources)]

    ours = with_gradients(lambda: layer(x, initial_state=[h0, c0]))
    for got, expected in zip(ours, with_gradients(by_formula), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_our_gru_gives_what_keras_gives():
    keras.config.set_dtype_policy("float32")
    ours = rnn_layer("gru", 5, "ours", use_cudnn=False)
    theirs = keras.layers.GRU(5, return_sequences=True)
    for layer in (ours, theirs):
        layer.build((None, None, 3))
    shake(ours)
    theirs.set_weights(ours.get_weights())
    x = tf.constant(np.random.default_rng(2).normal(size=(2, 6, 3)), tf.float32)
    np.testing.assert_allclose(ours(x)[0], theirs(x), atol=1e-6)


def test_a_lines_features_are_its_last_cell_state_or_its_mean_output(language):
    lines = [bytes(TEXT[0, :size].astype("u1")) * 2 for size in (17, 0, 3)]
    ((numbers, rows),) = features.embed(language, lines)
    for number, row in zip(numbers, rows, strict=True):
        text = tf.constant([list(b"\n" + lines[number])])
        blank = [tf.constant(part) for part in language.blank_state(1)]
        if language.model.POOLS_LAST_STATE:
            expected = language.model(text, blank)[1][-1][0]
        else:
            expected = language.model.features(text, blank)[0][0].numpy().mean(axis=0)
        np.testing.assert_allclose(row, expected, atol=1e-4)
