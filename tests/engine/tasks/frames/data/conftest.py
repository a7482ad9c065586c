from typing import NamedTuple

import numpy as np
import pytest

from gputui.engine.config import keys
from gputui.engine.config.schema import Config
from gputui.engine.io import cache
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet


class Loaded(NamedTuple):
    data: FrameSet
    config: Config

    @property
    def opened(self):
        return self.data.open(cache.folder())

    @property
    def notices(self):
        return " | ".join(notice for file in self.data.stored for notice in file.notices)

    def whole(self, extra=None):
        """The features and labels of every frame, in the order in which they are stored."""
        extra = extra or self.data.train
        return extra.features.open(cache.folder()), extra.labels.open(cache.folder())


@pytest.fixture
def load(home):
    """Prepare files, with settings as `frames_kind="classes"`. Nothing is held out unless asked."""

    def load(*paths, valid_fraction=0, **settings):
        values = {key.replace("_", ".", 1): value for key, value in settings.items()}
        values = {k: str(v) if hasattr(v, "exists") else v for k, v in values.items()}
        values["data.frames"] = [str(path) for path in paths]
        if valid_fraction is not None:
            values["valid.fraction"] = valid_fraction
        chosen = keys.check(values)
        return Loaded(FrameSet.prepare(chosen), keys.build(FramesRunConfig, chosen))

    return load


@pytest.fixture
def npz(tmp_path):
    def npz(name="a.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return npz


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            np.save(path, content)
        return path

    return write
