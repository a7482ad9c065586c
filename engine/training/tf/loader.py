"""Importing TensorFlow and Keras, which is most of a worker's start."""

import importlib
import sys

from gputui.engine.startup import gc_frozen

_UNUSED = ("sklearn", "scipy", "pandas", "matplotlib")
"""Keras imports these wherever they are installed, for features that gputui does not use."""


def load_tensorflow() -> None:
    """Call this before anything else imports it. A user's code can import all it likes after."""
    if "keras" in sys.modules:
        return
    hidden = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        with gc_frozen():
            importlib.import_module("tensorflow")
            importlib.import_module("keras")
    finally:
        for name in hidden:
            del sys.modules[name]
