"""Works out what each path of a set of frames is: arrays, a table, or a folder of images."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from gputui.engine.errors import InputError
from gputui.engine.io.source_file import Source, file_notice
from gputui.engine.io.tables.arrays import NPY, ZIP, npz_names
from gputui.engine.io.tables.files import Shards, find_shards
from gputui.engine.tasks.frames.config import FramesConfig
from gputui.engine.tasks.frames.data import array_names, image_folders
from gputui.engine.tasks.frames.data.array_names import ArrayRoles, Part
from gputui.engine.tasks.frames.data.image_folders import ImageFiles
from gputui.engine.text import excerpt, listing


class FramesInput(NamedTuple):
    """Arrays with `roles`, a `table`, or `images`."""

    path: Path
    """The file, folder or glob that the user named."""
    roles: ArrayRoles | None = None
    npy: dict[str, Path] | None = None
    """The file of each array, unless `path` is an .npz."""
    table: Shards | None = None
    images: ImageFiles | None = None
    notices: tuple[str, ...] = ()

    @property
    def files(self) -> Sequence[Path]:
        if found := self.table or self.images:
            return found.files
        return list(self.npy.values()) if self.npy else [self.path]

    def with_notice(self, text: str) -> "FramesInput":
        return self._replace(notices=(*self.notices, file_notice(self.path, text)))


Parts = dict[Part, FramesInput]
"""What one path holds. The first is the part to train on, and usually the only one."""


def find_inputs(
    paths: Sequence[Path],
    section: FramesConfig,
    label_paths: Sequence[Path] = (),
    labels_key: str = "",
    leave_out: Collection[Path] = (),
) -> list[Parts]:
    """Pairs arrays with their labels, and finds shards and images, except those in `leave_out`.

    `labels_key` is the config key that gave `label_paths`, for messages.
    """
    if section.autoencoder and not label_paths and all(map(_is_npy, paths)):
        return [_npy_pair(path, None) for path in paths]
    if not label_paths and len(paths) == 2 and all(map(_is_npy, paths)):
        return [_npy_pair(*paths)]
    if label_paths:
        if other := next((path for path in (*paths, *label_paths) if not _is_npy(path)), None):
            if not other.exists():
                raise InputError(f"{other} does not exist")
            raise InputError(
                f"{labels_key} pairs .npy files with their labels, and {other} is not one"
            )
        if section.autoencoder:
            raise InputError(f"an autoencoder has no labels, so it has no use for {labels_key}")
        if len(paths) != len(label_paths):
            raise InputError(
                f"{labels_key} names {len(label_paths)} files of labels for {len(paths)} of "
                "features"
            )
        return [_npy_pair(*pair) for pair in zip(paths, label_paths, strict=True)]
    inputs = [each for path in paths for each in _expand(path, section, leave_out)]
    if unpaired := next(filter(_is_npy, paths), None):
        where = f"in {labels_key}" if labels_key else "right after it"
        otherwise = ", or set frames.autoencoder=true if it has none" * bool(labels_key)
        raise InputError(
            f"{unpaired} holds one array: name the .npy file of its labels {where}{otherwise}"
        )
    return inputs


def to_score(parts: Parts, *preferred: Part) -> FramesInput:
    """Returns the first of the `preferred` parts that there is, or else the training part."""
    part = next((part for part in preferred if part in parts), next(iter(parts)))
    chosen = parts[part]
    return chosen.with_notice(f"only its {part} part is scored") if len(parts) > 1 else chosen


def is_one_npy(paths: Sequence[Path]) -> bool:
    return len(paths) == 1 and _is_npy(paths[0])


def _npy_pair(features: Path, labels: Path | None) -> Parts:
    files = {"x": features, "y": labels} if labels else {"x": features}
    roles = ArrayRoles({"": "x"}, {"": "y"} if labels else {}, {})
    return {"train": FramesInput(features, roles, files)}


def _expand(path: Path, section: FramesConfig, leave_out: Collection[Path]) -> list[Parts]:
    if path.is_dir():
        files = {file.stem: file for file in sorted(path.glob("*.[nN][pP][yY]"))}
        if files or not any(path.iterdir()):
            return [_arrays(path, list(files), section, files)]
        found, notices = image_folders.find_parts(path, leave_out)
        if found:
            parts = {part: FramesInput(path, images=images) for part, images in found.items()}
            for notice in notices:
                parts["train"] = parts["train"].with_notice(notice)
            return [parts]
    shards = find_shards(path, leave_out)
    if all(map(image_folders.is_image, shards.files)):
        raise InputError(f"{path} names image files: name a folder that is mostly images instead")
    if all(_starts_with(file, ZIP) for file in shards.files):
        return [_arrays(file, npz_names(Source(file, file)), section) for file in shards.files]
    return [{"train": FramesInput(path, table=shards)}]


def _arrays(
    path: Path, names: Sequence[str], section: FramesConfig, files: dict[str, Path] | None = None
) -> Parts:
    assigned = array_names.assign(path, names, section, "" if files is None else ".npy")
    parts = {
        part: FramesInput(
            path, roles, {name: files[name] for name in roles.arrays} if files else None
        )
        for part, roles in assigned.items()
    }
    used = {name for roles in assigned.values() for name in roles.arrays}
    if unused := [excerpt(name) for name in names if name not in used]:
        main = next(iter(parts))
        parts[main] = parts[main].with_notice(
            f"arrays that are not used: {listing(unused)}; frames.inputs and frames.target "
            "choose the arrays"
        )
    return parts


def _is_npy(path: Path) -> bool:
    return _starts_with(path, NPY)


def _starts_with(path: Path, magic: bytes | tuple[bytes, ...]) -> bool:
    return path.is_file() and Source(path, path).raw_head().startswith(magic)
