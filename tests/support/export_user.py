"""Uses exported models as someone without gputui would. A script: `export_user.py FOLDER`.

Each export in the folder comes with given.npz, and perhaps with examples to run. What the
models return goes to found.npz, under keys that end in the name of what they should equal.
"""

import contextlib
import io
import json
import sys
from pathlib import Path

import numpy as np


def language(model, saved, about, given):
    text, step = given["bytes"], model.get_layer("step")
    yield "keras logits", model(padded(text, model.inputs[0]))[:, : text.shape[1]]
    yield "saved logits", serve(saved, bytes=text)["logits"]

    blank = np.zeros((len(text), about["state_size"]), "float32")
    windows = np.split(text, [7], axis=1)
    pieces = np.split(text, text.shape[1], axis=1) if step.inputs[0].shape[1] else windows
    yield "keras carried logits", carried(on_arrays(step), pieces, blank)

    def saved_step(window, state):
        found = serve(saved, "step", bytes=window, state=state)
        return found["logits"], found["state"]

    yield "saved carried logits", carried(saved_step, windows, blank)


def translation(model, saved, about, given):
    source, target = given["source"], given["target"]
    yield "keras logits", model([source, padded(target, model.inputs[1])])[:, : target.shape[1]]
    yield "saved logits", serve(saved, source=source, target=target)["logits"]
    yield "saved translations", serve(saved, "translate", source=source)["target"]
    if about["model"] != "transformer":
        state, *memory = model.get_layer("encoder")(source)
        step, tokens = model.get_layer("step"), np.split(target, target.shape[1], axis=1)
        yield "keras carried logits", carried(on_arrays(step, *memory), tokens, state)


def other(model, saved, about, given):
    inputs = {name: given[name] for name in about["inputs"]}
    yield "keras output", model(*inputs.values())
    yield "saved output", serve(saved, **inputs)["output"]


def serve(saved, signature="serving_default", **inputs):
    return saved.signatures[signature](**inputs)


def on_arrays(step, *memory):
    """Keras refuses a list that mixes arrays with tensors."""
    return lambda *both: step([np.asarray(x) for x in (*both, *memory)])


def padded(tokens, wanted):
    return np.pad(tokens, [(0, 0), (0, (wanted.shape[1] or tokens.shape[1]) - tokens.shape[1])])


def carried(step, windows, state):
    found = []
    for window in windows:
        logits, state = step(window, state)
        found.append(logits)
    return np.concatenate(found, axis=1)


def main(root):
    sys.modules["gputui"] = None
    for name in ("gputui", "gputui.engine.tasks.lm.models"):
        with contextlib.suppress(ImportError):
            __import__(name)
            sys.exit(f"{name} can be imported")

    import keras
    import tensorflow as tf

    for folder in sorted(root.iterdir()):
        about = json.loads((folder / "about.json").read_text())
        model = keras.saving.load_model(folder / "model.keras")
        saved = tf.saved_model.load(str(folder / "saved_model"))
        use = {"lm": language, "translation": translation}.get(about["task"], other)
        found = use(model, saved, about, np.load(folder / "given.npz"))
        np.savez(folder / "found.npz", **dict(found))
        for example in folder.glob("*.py"):
            with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(example.read_text(), {})
            example.with_suffix(".out").write_text(printed.getvalue(), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
