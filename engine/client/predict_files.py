"""Checks the files and settings of `predict`, and hands a pipe on to the query process."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gputui.engine.config import keys
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import sources
from gputui.engine.io.cancellable import run_cancellable
from gputui.engine.io.records.config import CsvConfig
from gputui.engine.io.tables.files import read_pipe
from gputui.engine.pipes import is_piped

_SETTINGS = ("data.missing", *(f"points.{name}" for name in CsvConfig.__struct_fields__))


def check_settings(settings: Mapping[str, Any], more_keys: Sequence[str] = ()) -> keys.Values:
    """Return the settings, or raise InputError for any that is not about reading one table."""
    values, allowed = keys.check(settings), (*_SETTINGS, *more_keys)
    if other := next((key for key in values if key not in allowed), None):
        raise InputError(f"predict takes {other} from the run, and can set {', '.join(allowed)}")
    return values


def check(source: Path, target: Path) -> None:
    """Raise InputError if the input is not there, or if the target is one of its files."""
    with wrap_os_errors(f"cannot read {source}"):
        files = sources.expand([source])
        if target.is_file() and any(file.samefile(target) for file in files):
            what = "the input" if len(files) == 1 else f"one of the files of {source}"
            raise InputError(f"{target} is {what}: write the answers somewhere else")


@contextlib.asynccontextmanager
async def readable_elsewhere(source: Path) -> AsyncIterator[Path]:
    """Yield the path, or for a pipe a copy on disk, which errors then call by the pipe's name."""
    if not (source.exists() and is_piped(source)):
        yield source
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, source.name)

        def fill(report: Callable[[int, int], None]) -> None:
            with wrap_os_errors(f"cannot copy {source}"), copy.open("wb") as file:
                for chunk in read_pipe(source):
                    file.write(chunk)
                    report(file.tell(), 0)

        await run_cancellable(fill, None)
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(source))) from None
