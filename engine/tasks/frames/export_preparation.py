"""Prepares a table's cells or an image's pixels in TensorFlow, so that an export can carry that."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import tensorflow as tf

from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.training.tf.weights import distinct


def column_specs(encoding: FeatureEncoding, axes: int) -> dict[str, tf.TensorSpec]:
    """Describes each column by its name. A tensor's own name allows only plain characters."""
    plain = (re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_") for name in encoding.columns)
    names = distinct(name if name[:1].isalpha() else f"column_{name}" for name in plain)
    texts = encoding.expected.categorical
    return {
        key: tf.TensorSpec([None] * axes, tf.string if at in texts else tf.float64, name)
        for at, (key, name) in enumerate(zip(distinct(encoding.columns), names, strict=True))
    }


def encode_columns(encoding: FeatureEncoding, columns: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """Does what `FeatureEncoding.encoder` does, but for the offsets, which the model subtracts."""
    parts = []
    for at, name in enumerate(distinct(encoding.columns)):
        cells = columns[name][..., None]
        if at in encoding.categories:
            parts.append(tf.cast(_one_hot(cells, encoding.categories[at]), tf.float64))
        elif at in encoding.words:
            parts.append(_has_words(columns[name], encoding.words[at]))
        elif encoding.fills:
            fill = tf.constant(encoding.fills[at], tf.float64)
            parts.append(tf.where(tf.math.is_nan(cells), fill, cells))
        else:
            parts.append(cells)
    return tf.concat(parts, axis=-1)


def _one_hot(cells: tf.Tensor, categories: Sequence[str]) -> tf.Tensor:
    """Spells cells as `category_name` does. TensorFlow cannot compose accents, so it tries both."""
    cells = tf.strings.strip(tf.strings.regex_replace(cells, r"[\s\p{Z}]+", " "))
    is_boolean = tf.strings.regex_full_match(cells, "(?i)true|false")
    cells = tf.where(is_boolean, tf.strings.lower(cells), cells)
    decomposed = [unicodedata.normalize("NFD", each) for each in categories]
    composed, decomposed = (tf.constant(each, tf.string) for each in (categories, decomposed))
    return tf.equal(cells, composed) | tf.equal(cells, decomposed)


def _has_words(cells: tf.Tensor, vocabulary: Sequence[str]) -> tf.Tensor:
    """Does what `words.encode_words` does."""
    lower = tf.strings.lower(tf.reshape(cells, [-1]), encoding="utf-8")
    words = tf.strings.split(tf.strings.regex_replace(lower, r"[^\p{L}\p{N}_]+", " "))
    matches = tf.equal(words.values[:, None], tf.constant(vocabulary, tf.string))
    counts = tf.math.unsorted_segment_sum(
        tf.cast(matches, tf.float32), words.value_rowids(), tf.size(cells)
    )
    shape = [*tf.unstack(tf.shape(cells)), len(vocabulary)]
    return tf.reshape(tf.cast(counts > 0, tf.float64), shape)


def resize(images: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """Resizes [rows, height, width, channels] as Pillow does, which rounds after each axis."""
    for size in ((tf.shape(images)[1], width), (height, width)):
        images = tf.floor(tf.image.resize(images, size, antialias=True) + 0.5)
    return images
