"""Finds the image files of a folder, with their classes and the parts of the data set."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gputui.engine.tasks.frames.data.array_names import PARTS, Part
from gputui.engine.text import listing, pluralize, printable

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".jfif": "JPEG",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".webp": "WEBP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".ppm": "PPM",
    ".pgm": "PPM",
}
"""Pillow's name for each format that is read. It has others, some of which run programs."""


class ImageFiles(NamedTuple):
    """The images of one part of a data set."""

    files: Sequence[Path]
    classes: Sequence[str]
    """The class folder of each file, or nothing if the images have no labels."""


def is_image(path: Path) -> bool:
    return path.suffix.lower() in FORMATS


def walk(folder: Path, above: Collection[Path] = ()) -> Iterator[Path]:
    """Yields the files under a folder in order of name, following links. Hidden ones are not."""
    if (real := folder.resolve()) in above:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from walk(Path(entry.path), {*above, real})
        else:
            yield Path(entry.path)


def find_parts(
    folder: Path, leave_out: Collection[Path] = ()
) -> tuple[dict[Part, ImageFiles], list[str]]:
    """Returns the parts, with the one to train on first, and notices of what was left out.

    There are no parts unless most of the folder's files are images. Folders in `leave_out`, such
    as that of the validation images, are not searched.
    """
    skipped = {path.resolve() for path in leave_out} - {folder.resolve()}
    found = list(walk(folder, skipped))
    images = [path for path in found if is_image(path)]
    if 2 * len(images) <= len(found):
        return {}, []
    depth = len(folder.parts)
    by_part: dict[Part | None, list[Path]] = {}
    for path in images:
        by_part.setdefault(PARTS.get(path.parts[depth].casefold()), []).append(path)
    parts: dict[Part, ImageFiles] = {}
    if "train" not in by_part:
        top, parts["train"] = folder, _with_classes(images, depth)
    else:
        top = folder / by_part["train"][0].parts[depth]
        parts["train"] = train = _with_classes(by_part["train"], depth + 1)
        for part, files in by_part.items():
            other = _with_classes(files, depth + 1)
            if part and (other.classes or not train.classes):
                parts[part] = other
    used = {path for each in parts.values() for path in each.files}
    left_out = {
        ("file", "as not images"): [path for path in found if not is_image(path)],
        ("file", "as in no class folder"): [path for path in images if path not in used],
        ("folder", "as without images"): _folders_without_images(parts["train"], skipped, top),
    }
    return parts, [
        f"left out {pluralize(len(paths), noun)}, {why}: "
        + listing([printable(str(path.relative_to(folder))) for path in paths], 4)
        for (noun, why), paths in left_out.items()
        if paths
    ]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        shown = [each for each in scan if not each.name.startswith(".") and each.name != "__MACOSX"]
    return sorted(shown, key=lambda entry: entry.name)


def _folders_without_images(train: ImageFiles, skipped: Collection[Path], top: Path) -> list[Path]:
    """Returns the folders in `top` that are no class, though they lie beside those that are."""
    classes = set(train.classes)
    others = [Path(each) for each in _entries(top) if each.is_dir() and each.name not in classes]
    return [path for path in others if path.resolve() not in skipped]


def _with_classes(files: Sequence[Path], depth: int) -> ImageFiles:
    """Takes each file's class from the folder at this depth of its path, if any has one."""
    in_folders = [path for path in files if len(path.parts) > depth + 1]
    return ImageFiles(in_folders or files, [path.parts[depth] for path in in_folders])
