"""Trained models, written so that Keras or TensorFlow alone can load them.

Keras refuses to load a layer whose class it does not know. So each architecture has a twin: a
functional model of stock layers and `keras.ops`, with the trained weights copied in.
"""

from gputui.engine.training.portable.folder import Unsaveable, export_keras, write_vocabularies
from gputui.engine.training.portable.language import export_language_model
from gputui.engine.training.portable.translation import export_translator

__all__ = [
    "Unsaveable",
    "export_keras",
    "export_language_model",
    "export_translator",
    "write_vocabularies",
]
