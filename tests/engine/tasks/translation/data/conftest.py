import os
import random

import pytest

from gputui.engine.config import keys
from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data import Bitext


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def pipe():
    """The path of a pipe that holds a little text. It can be read once."""
    ends = []

    def pipe(text):
        reading, writing = os.pipe()
        os.write(writing, text.encode())
        os.close(writing)
        ends.append(reading)
        return f"/dev/fd/{reading}"

    yield pipe
    for end in ends:
        os.close(end)


@pytest.fixture
def folder(tmp_path):
    """A run's data folder."""
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


@pytest.fixture
def prepare(home):
    """The record and the config for some keys. `data__source` stands for `data.source`."""

    def prepare(on_progress=None, **values):
        chosen = keys.check({name.replace("__", "."): value for name, value in values.items()})
        bitext = Bitext.prepare(chosen, on_progress)
        decided = {"valid.fraction": bitext.fraction, "vocab.joint": bitext.joint}
        return bitext, keys.build(TranslationConfig, chosen | decided)

    return prepare


@pytest.fixture
def trained_on(folder):
    """The pairs of an epoch as text, sorted."""

    def trained_on(bitext, config):
        source, target = bitext.vocabularies(folder)
        return sorted(
            (source.decode(ids), target.decode(reference))
            for batch in bitext.training(folder).plan(config, 0)
            for ids, reference, weights in zip(
                batch.source, batch.targets, batch.weights, strict=True
            )
            if weights.any()
        )

    return trained_on


@pytest.fixture(scope="session")
def sentences():
    """600 different sentences of made-up words, mostly short."""
    draw = random.Random(0)
    syllables = [consonant + vowel for consonant in "kmnrst" for vowel in "aeiou"]
    words = ["".join(draw.choices(syllables, k=draw.randint(1, 4))) for _ in range(200)]
    distinct = {}
    while len(distinct) < 600:
        distinct[" ".join(draw.choices(words, k=2 + int(draw.expovariate(1 / 6))))] = None
    return list(distinct)
