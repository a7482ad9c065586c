"""Every reader of users' files, as a function from a path to a result that can be compared."""

import io

import numpy as np

from gputui.engine import tasks
from gputui.engine.config import document, keys
from gputui.engine.io import cache
from gputui.engine.io.lines import split_lines
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.kmeans.points import PointMatrix
from gputui.engine.tasks.lm import corpus as corpora
from gputui.engine.tasks.translation.data import read_lines
from gputui.engine.tasks.translation.data.sentences import read_test_set
from gputui.engine.training.init_from import read_initial_weights


def corpus(path):
    return corpora.load(corpora.prepare([path]), cache.folder())[0].tobytes()


def lines(path):
    """As `embed` takes them."""
    return split_lines(np.frombuffer(corpus(path), np.uint8))


def sentences(path):
    return read_lines(path)[0]


def pairs(path):
    """Less those with no source, which training drops."""
    sources, references, _ = read_test_set([path])
    return [pair for pair in zip(sources, references, strict=True) if pair[0]]


def points(path):
    found = PointMatrix.prepare(path, TableConfig())
    return found.names, found.open(cache.folder()).tolist()


def frames(path):
    data = FrameSet.prepare(keys.check({"data.frames": path, "valid.fraction": 0}))
    arrays = (data.train.features, data.train.labels)
    return data.columns, data.classes, *(array.open(cache.folder()).tolist() for array in arrays)


def config(path):
    return document.read(path)


def first_weights(path):
    return read_initial_weights({"model.init_from": str(path)}, tasks.get("lm"))


def theme(path):
    from gputui.tui import theme

    return theme.load(str(path)).variables


def remapped_keys(path):
    """`path` is linked into the config directory, which a test must have moved."""
    from gputui.tui import preferences
    from gputui.tui.keys import user_keys

    link = preferences.keys_file()
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(path)
    return user_keys.load()


def written(write, *arguments, **named):
    """The bytes that `write` puts in a file."""
    buffer = io.BytesIO()
    write(buffer, *arguments, **named)
    return buffer.getvalue()


def npy_with_header(header, body=b"\0" * 64):
    text = header.encode("latin-1", "replace") + b"\n"
    return b"\x93NUMPY\x02\x00" + len(text).to_bytes(4, "little") + text + body
