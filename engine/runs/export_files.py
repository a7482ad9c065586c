"""Writes exports safely: checks their targets, replaces them atomically and escapes CSV cells."""

import contextlib
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.files import temp_sibling

# A spreadsheet may split the line at semicolons or tabs, so a cell can begin inside one of ours.
_FORMULA_START = re.compile(r'(?:\A|(?<=[;\t\r\n]))(?=[\s"\ufeff]*[=+\-@＝＋－＠])|\A(?=[\t\r])')
_MODEL_EXPORT_ENTRIES = {
    *("about.json", "model.keras", "saved_model", "source"),
    *(f"{side}.{kind}" for side in ("source", "target") for kind in ("txt", "model")),
}


def check_file(target: Path, formats: Sequence[str], inputs: Sequence[Path]) -> None:
    """Raise InputError if the target is an input, has none of these suffixes, or has no folder."""
    if target.is_file() and any(path.exists() and path.samefile(target) for path in inputs):
        raise InputError(f"{target} is the run's own input: export to another file")
    if formats and target.suffix.lower() not in formats:
        raise InputError(
            f"cannot tell how to write {target}: end its name in {' or '.join(formats)}"
        )
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")


def csv_cell(value: object) -> object:
    """Format a CSV cell. Text gets an apostrophe wherever a spreadsheet could see a formula."""
    if isinstance(value, str):
        return _FORMULA_START.sub("'", value.replace("\0", ""))
    return str(value).lower() if isinstance(value, bool) else value


@contextlib.contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces the target only once it is complete."""
    try:
        if target.is_symlink() or (target.exists() and not target.is_file()):  # such as /dev/stdout
            yield target
            return
        temp = temp_sibling(target)
        try:
            yield temp
            temp.replace(target)
        finally:
            temp.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def check_folder(target: Path) -> None:
    """Raise InputError unless the target is a new or empty folder, or an earlier export."""
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")
    if target.exists():
        names = {path.name for path in target.iterdir()} if target.is_dir() else {target.name}
        if names and not ("about.json" in names and names <= _MODEL_EXPORT_ENTRIES):
            raise InputError(f"{target} holds other things: export to a new or empty folder")


@contextlib.contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill, which replaces the target only once it is complete."""
    target = target.resolve()
    temp, old = temp_sibling(target), temp_sibling(target)
    try:
        temp.mkdir()
        yield temp
        check_folder(target)
        if target.exists():
            target.rename(old)
        temp.rename(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
    finally:
        for folder in (temp, old):
            shutil.rmtree(folder, ignore_errors=True)
