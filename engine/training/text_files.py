"""What the `data` keys of a language model say about which files to read, and how."""

import glob
from collections.abc import Sequence
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.io import sources
from gputui.engine.io.cache import StoredFile
from gputui.engine.io.corpus_files import Reading
from gputui.engine.pipes import is_piped
from gputui.engine.training.text_config import TextDataConfig


def reading_of(data: TextDataConfig) -> Reading:
    if data.field and data.format == "bytes":
        raise InputError(
            "data.field has no use while data.format is bytes: set data.format=auto as well"
        )
    return Reading(data.format, data.field)


def refuse_unused_field(field: str, has_records: bool) -> None:
    if field and not has_records:
        raise InputError(
            f"data.field is '{field}', but the files are plain text and have no fields: "
            'leave it out, or set data.field="". A CSV file needs a header, or a name in .csv'
        )


def eval_paths(data: TextDataConfig) -> list[Path]:
    """Returns the files of validation and of the named sets, which a training folder leaves out."""
    texts = [*data.valid, *(text for texts in data.sets.values() for text in texts)]
    return sources.existing(map(text_to_path, texts))


def is_spent_pipe(old: StoredFile, paths: Sequence[Path], *, reading_changed: bool) -> bool:
    """Tells whether `old` must be kept, as `paths` still name the pipe that it came through."""
    if not (old.piped and any(is_piped(path) and not glob.has_magic(str(path)) for path in paths)):
        return False
    if reading_changed:
        raise InputError(
            "data.field and data.format cannot change, as the text came through a "
            "pipe: set its files too, or start a new run"
        )
    return True
