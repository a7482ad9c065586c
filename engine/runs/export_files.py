"""Writes exports safely: checks their targets before any work, and replaces them atomically."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.files import temp_sibling, text_to_path
from gputui.engine.runs.export_formats import check_folder_name, choose_format

_MODEL_EXPORT_ENTRIES = re.compile(
    r"about\.json|model\.keras|saved_model|source|(source|target)\.(txt|model)"
    r"|(adapter_|generation_|tokenizer_)?config\.json|tokenizer\.json|chat_template\.jinja"
    r"|(adapter_)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?"
)


def input_files(settings: Mapping[str, object]) -> list[Path]:
    """Return the data files that a run's settings name, which no export may replace."""
    return [
        text_to_path(text)
        for key, value in settings.items()
        if key.startswith("data.") and type(value) is tuple
        for text in value
    ]


def check_file(target: Path, formats: Sequence[str], inputs: Sequence[Path]) -> None:
    """Raise InputError if the target is an input, cannot be written, or names another format."""
    with _naming_errors(target):
        if target.is_file() and any(path.exists() and path.samefile(target) for path in inputs):
            raise InputError(f"{target} is the run's own input: export to another file")
        if target.is_dir():
            raise InputError(f"cannot write {target}: it is a folder")
        if formats:
            choose_format(target, formats)
        if not target.parent.is_dir():
            raise InputError(f"cannot write {target}: there is no folder {target.parent}")
        if not _is_written_in_place(target):
            _check_writable(target, target.parent)


def check_folder(target: Path) -> None:
    """Raise InputError unless the target is a new or empty folder, or an earlier export."""
    check_folder_name(target)
    with _naming_errors(target):
        if target.exists():
            names = {path.name for path in target.iterdir()} if target.is_dir() else {target.name}
            is_export = "about.json" in names and all(map(_MODEL_EXPORT_ENTRIES.fullmatch, names))
            if names and not is_export:
                raise InputError(f"{target} holds other things: export to a new or empty folder")
        existing = (parent for parent in target.resolve().parents if parent.exists())
        _check_writable(target, next(existing, target))


@contextlib.contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces the target only once it is complete."""
    with _naming_errors(target):
        if _is_written_in_place(target):
            yield target
            return
        temp = temp_sibling(target)
        try:
            yield temp
            temp.replace(target)
        finally:
            temp.unlink(missing_ok=True)


@contextlib.contextmanager
def for_another_process(target: Path) -> Iterator[Path]:
    """Yield a path of the same name for another process to write, whose bytes reach the target.

    A path such as /dev/stdout leads elsewhere in that process, so this one copies to it.
    """
    if _is_written_in_place(target):
        with _naming_errors(target), tempfile.TemporaryDirectory() as folder:
            yield (relay := Path(folder, target.name))
            with relay.open("rb") as written, target.open("wb") as stream:
                shutil.copyfileobj(written, stream)
    else:
        yield target


@contextlib.contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill, which replaces the target only once it is complete."""
    target = target.resolve()
    temp, old = temp_sibling(target), temp_sibling(target)
    try:
        with _naming_errors(target):
            temp.mkdir(parents=True)
            yield temp
            check_folder(target)
            if target.exists():
                target.rename(old)
            temp.rename(target)
    finally:
        for folder in (temp, old):
            shutil.rmtree(folder, ignore_errors=True)


def _is_written_in_place(target: Path) -> bool:
    """Return whether the target is a link, a pipe or a device, which must not be replaced."""
    return target.is_symlink() or (target.exists() and not target.is_file())


def _check_writable(target: Path, folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"cannot write {target}: {folder} is not a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {target}: the folder {folder} is read-only")


@contextlib.contextmanager
def _naming_errors(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from None
