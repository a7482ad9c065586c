"""Describes a language model run's prepared data, and reads it from the cache."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.io.cache import OnProgress
from gputui.engine.run_spec import RunSpec
from gputui.engine.sharding import check_split
from gputui.engine.tasks.lm import corpus as corpora
from gputui.engine.tasks.lm.batches import TrainingRows, updates_in
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.corpus import Corpus
from gputui.engine.training.text_config import TextDataConfig
from gputui.engine.training.text_files import (
    eval_paths,
    is_spent_pipe,
    reading_of,
    refuse_unused_field,
)


class Texts(msgspec.Struct, frozen=True, tag="lm", tag_field="task"):
    """A language model run's prepared corpora. Without `valid`, the end of `train` is held out."""

    train: Corpus
    valid: Corpus | None = None
    sets: dict[str, Corpus] = {}
    read_with: tuple[str, str] = ("bytes", "")
    """The values of `data.format` and `data.field`, since a pipe cannot be read in another way."""

    @classmethod
    def prepare(
        cls,
        data: TextDataConfig,
        on_progress: OnProgress | None = None,
        before: "Texts | None" = None,
    ) -> "Texts":
        """Reads the files that `data` names. What `before` read from a pipe is kept as it was."""
        if not data.train:
            raise InputError("no corpus given: name a file of text or records, or a folder")
        reading = reading_of(data)

        def read(
            texts: Sequence[str], old: Corpus | None, leave_out: Sequence[Path] = ()
        ) -> Corpus:
            paths = [text_to_path(text) for text in texts]
            changed = before is not None and before.read_with != read_with
            if old and is_spent_pipe(old, paths, reading_changed=changed):
                return old
            return corpora.prepare(paths, leave_out, on_progress, reading)

        read_with = (data.format, data.field)
        old_sets = before.sets if before else {}
        texts = cls(
            read(data.train, before.train if before else None, eval_paths(data)),
            read(data.valid, before.valid if before else None) if data.valid else None,
            {name: read(texts, old_sets.get(name)) for name, texts in data.sets.items()},
            read_with,
        )
        refuse_unused_field(data.field, any(text.documents for text in texts.stored))
        return texts

    def reread(self, config: LMConfig, on_progress: OnProgress) -> "Texts":
        return self.prepare(config.data, on_progress, before=self)

    @property
    def stored(self) -> list[Corpus]:
        return [self.train, *([self.valid] if self.valid else []), *self.sets.values()]

    def training_size(self, config: LMConfig) -> int:
        """Returns the bytes that are trained on, once validation's share is held out."""
        return _training_size(self.train.size, config.valid.fraction)

    def updates(self, config: LMConfig) -> int:
        """Returns the steps in an epoch."""
        train = config.train
        return updates_in(self.training_size(config), train.batch_size, train.seq_length)

    def training_key(self, config: LMConfig) -> str:
        """Returns a key that changes when the same batch index would mean other bytes."""
        return f"{self.train.digest} {config.train.batch_size}x{config.train.seq_length}"

    def check(self, config: LMConfig, towers: int = 1) -> None:
        """Refuses data too small for one step or for validation, and a batch too small to split."""
        check_split(config.train.batch_size, towers)
        batch, window = config.train.batch_size, config.train.seq_length
        size, fraction = self.train.size, config.valid.fraction
        if self.updates(config) == 0:
            needed = max(int((batch * window + 1) / (1 - fraction)) - 2, 0)
            while _training_size(needed, fraction) <= batch * window:
                needed += 1
            detail = f" to train on, or {needed:,} with validation's share" if fraction else ""
            raise InputError(
                f"the corpus is too small: it has {size:,} bytes, and a batch of "
                f"{batch} × {window} needs at least {batch * window + 1:,}{detail}. "
                "Add text, or lower train.batch_size or train.seq_length"
            )
        held_out = self.valid.size if self.valid else size - self.training_size(config)
        if (self.valid or fraction) and held_out < 2:
            raise InputError(
                f"the validation text is too small: it has {held_out} of the 2 bytes needed. "
                "Add text, raise valid.fraction, or set it to 0 for no validation"
            )
        for name, text in self.sets.items():
            if text.size < 2:
                raise InputError(f"data.sets.{name} is too small: it needs at least 2 bytes")

    def open_sets(self, folder: Path) -> dict[str, NDArray[np.uint8]]:
        return {name: corpora.load(text, folder)[0] for name, text in self.sets.items()}

    def open(self, config: LMConfig, folder: Path) -> tuple[TrainingRows, NDArray[np.uint8] | None]:
        """Maps the training rows, and the validation text if there is one."""
        text, starts = corpora.load(self.train, folder)
        train_size = self.training_size(config)
        rows = TrainingRows(
            text[:train_size], starts, config.train.batch_size, config.train.seq_length
        )
        if self.valid:
            return rows, corpora.load(self.valid, folder)[0]
        return rows, text[train_size:] if config.valid.fraction else None


def shard_names(
    data: TextDataConfig, corpus: Corpus, *, valid: bool = False
) -> Sequence[str] | None:
    """Names the files of the training or the validation corpus, if they have not changed."""
    paths = [text_to_path(text) for text in (data.valid if valid else data.train)]
    return corpora.shard_names(corpus, paths, () if valid else eval_paths(data), reading_of(data))


def _training_size(size: int, fraction: float) -> int:
    return int(size * (1 - fraction))


LMRun = RunSpec[LMConfig, Texts]
