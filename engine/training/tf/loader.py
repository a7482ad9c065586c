"""Imports TensorFlow and Keras as quickly as possible, since that is most of a worker's start."""

import importlib
import sys

from gputui.engine.startup import gc_frozen

_UNUSED = ("sklearn", "scipy", "pandas", "matplotlib")
"""Keras imports these wherever they are installed, for features that gputui does not use."""


def load_tensorflow() -> None:
    """Imports both without Keras's optional packages, which a user's code may still import later.

    Call this before anything else imports TensorFlow.
    """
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
