import json
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from gputui.engine.tasks.lm import models
from gputui.engine.tasks.lm.config import LMConfig, LMModelConfig
from gputui.engine.tasks.lm.export import export_language_model
from gputui.engine.tasks.translation.beam_search import search
from gputui.engine.tasks.translation.config import (
    BeamConfig,
    TranslationConfig,
    TranslationModelConfig,
)
from gputui.engine.tasks.translation.data import END, PAD, START, SubwordVocabulary, WordVocabulary
from gputui.engine.tasks.translation.ensemble import Ensemble
from gputui.engine.tasks.translation.export import export_translator
from gputui.engine.tasks.translation.models import build_translator
from gputui.engine.training.tf.export_folder import export_keras
from support import export_user
from support.marks import slow
from support.pairs import sources, translated

PAGE = Path(__file__).parents[4] / "docs" / "reference" / "files.md"
BEAM = BeamConfig(width=1, longest=1.5, shortest=0.5, slack=1)
TINY = {"width": 8, "embedding": 6, "heads": 2, "layers": 2, "dropout": 0.3}

LANGUAGE = ["mlstm", "lstm", "gru", "transformer"]
TRANSLATION = {
    "attending-gru": {"name": "gru", "layers": 1, "tie": "output"},
    "attending-lstm": {"name": "lstm", "attention": "dot", "layers": 1, "tie": "all"},
    "plain-lstm": {"name": "lstm", "conditional": False, "layer_norm": False},
    "encoder-decoder": {"name": "transformer"},
}
SENTENCEPIECE = "encoder-decoder"
EXAMPLES = ["mlstm", "mlstm", SENTENCEPIECE, "attending-gru"]
"""The export in which each example on the page is run."""


def randomised(model):
    """Untrained blocks are the identity, and untrained gains and biases are all alike."""
    random = np.random.default_rng(0)
    model.set_weights([x + random.normal(0, 0.3, x.shape) for x in model.get_weights()])
    return model


def padded(rows):
    return keras.utils.pad_sequences(rows, padding="post", value=PAD)


def export_language(name, folder):
    config = LMConfig(model=LMModelConfig(name=name, context=5, **TINY))
    model = randomised(models.build(config))
    export_language_model(config, model, folder)
    text = np.random.default_rng(1).integers(0, 256, (3, 18), np.int32)
    text[0] = list(b"To be, or not to b")
    np.savez(folder / "given.npz", bytes=text)
    blank = [tf.zeros((3, *shape)) for shape in model.state_shapes]
    return {"logits": model(tf.constant(text), blank)[0].numpy()}


def export_translation(name, folder):
    config = TranslationConfig(model=TranslationModelConfig(**TINY | TRANSLATION[name]), beam=BEAM)
    lines = sources(50)
    sides = [lines, [f"{translated(line)} más" for line in lines]]
    if config.model.tie == "all":
        sides = [sides[0] + sides[1]] * 2
    vocabularies = tuple(
        map((SubwordVocabulary if name == SENTENCEPIECE else WordVocabulary).learn, sides)
    )
    model = randomised(build_translator(config, tuple(map(len, vocabularies))))
    export_translator(config, model, vocabularies, folder)

    ids = vocabularies[0].encode(["uno dos tres", "cinco", "dos dos seis cuatro uno"])
    source = padded([[*row, END] for row in ids])
    target = padded([[START, 4, 5, 6, 4], [START], [START, 7, 5]])
    np.savez(folder / "given.npz", source=source, target=target)
    features = model(tf.constant(source), tf.constant(target))
    found = [best[0].tokens for best in search(Ensemble([model]), ids, BEAM)]
    return {
        "logits": np.stack([model.logits(row) for row in features]),
        "translations": padded(found),
        "vocabularies": vocabularies,
    }


def export_classifier(name, folder):
    layers = [keras.layers.Dense(5), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((4,), name="features"), *layers])
    export_keras(model, folder, {"task": "frames", "classes": list("abcde")})
    features = np.random.default_rng(2).normal(size=(3, 4)).astype(np.float32)
    np.savez(folder / "given.npz", features=features)
    return {"output": model(features).numpy()}


EXPORTS = {
    **dict.fromkeys(LANGUAGE, export_language),
    **dict.fromkeys(TRANSLATION, export_translation),
    "classifier": export_classifier,
}
QUICK = ["mlstm", SENTENCEPIECE, "classifier"]
"""One model of each task. They are exported together, and the others only under `make soak`."""


def cases(*names):
    return [name if name in QUICK else slow(name)[0] for name in names]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Returns a model's export folder and our own outputs, exporting it on the first call."""
    exports = {}

    def export(name):
        if name not in exports:
            root = tmp_path_factory.mktemp("exports")
            exports.update(export_and_use(root, QUICK if name in QUICK else [name]))
        return exports[name]

    return export


def export_and_use(root, names):
    """Exports these models, and has one process without gputui use them all."""
    exports = {}
    for name in names:
        (root / name).mkdir()
        exports[name] = root / name, EXPORTS[name](name, root / name)
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for number, (name, code) in enumerate(zip(EXAMPLES, examples, strict=False)):
        if name in names:
            (root / name / f"example{number}.py").write_text(code)
    command = [sys.executable, "-P", export_user.__file__, root]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return exports


def about(folder):
    return json.loads((folder / "about.json").read_text())


def printed_by_example(folder, number):
    return (folder / f"example{number}.out").read_text("utf-8").split()


@pytest.mark.parametrize("name", cases(*EXPORTS))
def test_both_formats_give_our_outputs_where_gputui_cannot_be_imported(export, name):
    folder, ours = export(name)
    theirs = np.load(folder / "found.npz")
    assert {key.split()[0] for key in theirs} == {"keras", "saved"}
    for key, array in theirs.items():
        expected = ours[key.split()[-1]]
        assert array.shape == expected.shape and expected.std() > 0.1, key
        np.testing.assert_allclose(array, expected, rtol=0, atol=1e-4, err_msg=key)


def test_the_examples_in_the_docs_print_what_our_models_predict(export):
    folder, ours = export("mlstm")
    likeliest = [str(ours["logits"][0, -1].argmax())]
    assert printed_by_example(folder, 0) == printed_by_example(folder, 1) == likeliest
    folder, ours = export(SENTENCEPIECE)
    translation = ours["vocabularies"][1].decode(ours["translations"][0])
    assert printed_by_example(folder, 2) == translation.split()


@pytest.mark.soak
def test_the_example_with_whole_words_prints_what_our_model_predicts(export):
    folder, ours = export("attending-gru")
    likeliest = ours["vocabularies"][1].tokens[ours["logits"][0, 0].argmax()]
    assert printed_by_example(folder, 3) == [likeliest]


@pytest.mark.parametrize("name", cases("attending-gru", SENTENCEPIECE))
def test_vocabularies_are_listed_by_id(export, name):
    folder, ours = export(name)
    for side, vocabulary in zip(("source", "target"), ours["vocabularies"], strict=True):
        described = about(folder)["vocabulary"][side]
        lines = (folder / described["tokens"]).read_text("utf-8").splitlines()
        assert lines == list(vocabulary.tokens) and described["size"] == len(lines)
        assert (folder / f"{side}.model").exists() == (name == SENTENCEPIECE)


@pytest.mark.parametrize("name", cases("mlstm", "gru"))
def test_about_says_which_lengths_each_format_takes(export, name):
    described, length = about(export(name)[0]), {"mlstm": 64, "gru": None}[name]
    assert described["inputs"] == {"bytes": {"shape": [None, length], "dtype": "int32"}}
    assert described["outputs"] == {"logits": {"shape": [None, length, 256], "dtype": "float32"}}
    assert described["signatures"]["serve"]["inputs"]["bytes"]["shape"] == [None, None]


def test_about_lists_a_classifiers_classes(export):
    assert about(export("classifier")[0])["classes"] == list("abcde")


def test_named_inputs_and_outputs_keep_their_names(tmp_path):
    inputs = {name: keras.Input((2,), name=name) for name in ("b", "a")}
    outputs = {"sum": inputs["a"] + inputs["b"], "gap": inputs["a"] - inputs["b"]}
    export_keras(keras.Model(inputs, outputs), tmp_path, {"task": "frames"})
    saved = tf.saved_model.load(str(tmp_path / "saved_model"))
    found = export_user.serve(saved, a=tf.fill((1, 2), 3.0), b=tf.ones((1, 2)))
    assert {name: x[0, 0] for name, x in found.items()} == {"sum": 4, "gap": 2}


def test_an_export_made_beside_a_gpu_needs_none(tmp_path):
    config = TranslationConfig(model=TranslationModelConfig(name="gru", **TINY | {"layers": 1}))
    words = WordVocabulary(b"uno")
    model = build_translator(config, (len(words), len(words)))
    with mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", return_value=True):
        export_translator(config, model, (words, words), tmp_path)
    assert b"CudnnRNN" not in (tmp_path / "saved_model" / "saved_model.pb").read_bytes()
