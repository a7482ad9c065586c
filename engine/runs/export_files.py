"""A run's weights and figures as files that other tools read."""

import contextlib
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.files import temp_sibling

# A spreadsheet may split the line at semicolons or tabs, so a cell can begin inside one of ours.
_FORMULA = re.compile(r'(?:\A|(?<=[;\t\r\n]))(?=[\s"\ufeff]*[=+\-@＝＋－＠])|\A(?=[\t\r])')
_EXPORTED = {
    *("about.json", "model.keras", "saved_model", "source"),
    *(f"{side}.{kind}" for side in ("source", "target") for kind in ("txt", "model")),
}


def check_file(target: Path, formats: Sequence[str], inputs: Sequence[Path]) -> None:
    if target.is_file() and any(path.exists() and path.samefile(target) for path in inputs):
        raise InputError(f"{target} is the run's own input: export to another file")
    if formats and target.suffix.lower() not in formats:
        raise InputError(
            f"cannot tell how to write {target}: end its name in {' or '.join(formats)}"
        )
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")


def csv_cell(value: object) -> object:
    """Text gets an apostrophe wherever a spreadsheet could see a formula begin."""
    if isinstance(value, str):
        return _FORMULA.sub("'", value.replace("\0", ""))
    return str(value).lower() if isinstance(value, bool) else value


@contextlib.contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """A file to write, which takes the target's place only once it is whole."""
    try:
        if target.is_symlink() or (target.exists() and not target.is_file()):  # such as /dev/stdout
            yield target
            return
        part = temp_sibling(target)
        try:
            yield part
            part.replace(target)
        finally:
            part.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def check_folder(target: Path) -> None:
    """An export replaces an earlier export, and nothing else."""
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")
    if target.exists():
        names = {path.name for path in target.iterdir()} if target.is_dir() else {target.name}
        if names and not ("about.json" in names and names <= _EXPORTED):
            raise InputError(f"{target} holds other things: export to a new or empty folder")


@contextlib.contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """A folder to fill, which takes the target's place only once it is whole."""
    target = target.resolve()
    part, old = temp_sibling(target), temp_sibling(target)
    try:
        part.mkdir()
        yield part
        check_folder(target)
        if target.exists():
            target.rename(old)
        part.rename(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
    finally:
        for folder in (part, old):
            shutil.rmtree(folder, ignore_errors=True)
