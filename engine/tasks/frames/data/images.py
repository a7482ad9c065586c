"""Decodes image files with Pillow, to bytes of one size and one number of channels."""

import contextlib
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.source_file import file_notice
from gputui.engine.tasks.frames.config import FramesConfig
from gputui.engine.tasks.frames.data.image_folders import FORMATS, ImageFiles, is_image, walk
from gputui.engine.tasks.frames.data.raw import RawArray, RawFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema
from gputui.engine.text import excerpt, printable

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000
"""A small file can declare enough pixels to fill the memory."""

_LARGEST_KEPT_SIDE = 128
_DEFAULT_SIDE = 64
_THREADS = 4
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B")

Pixels = NDArray[np.uint8]


def find_images(folder: Path) -> list[Path]:
    """Returns the image files under a folder, in order of name."""
    return [path for path in walk(folder) if is_image(path)]


def decode(path: Path, schema: FrameSchema) -> Pixels:
    """Returns an image as the run's were prepared: [height, width, channels], from 0 to 255."""
    with warnings.catch_warnings(action="ignore"):
        return _decode(path, schema.shape)


def choose_shape(
    files: Sequence[Path], section: FramesConfig, report: Callable[[float], None]
) -> tuple[int, ...]:
    """Returns the height, width and channels to decode to, from the settings or the headers."""
    sizes, has_colour = [], False
    if not (section.image_size and section.image_channels != "auto"):
        with warnings.catch_warnings(action="ignore"):
            for done, path in enumerate(files):
                with _opened(path) as image:
                    sizes.append((image.height, image.width))
                    has_colour = has_colour or image.mode not in _GREY_MODES
                if done % 256 == 0:
                    report(done / len(files))
    if section.image_size:
        height, _, width = section.image_size.partition("x")
        size = (int(height), int(width or height))
    elif len(set(sizes)) == 1 and max(sizes[0]) <= _LARGEST_KEPT_SIDE:
        size = sizes[0]
    else:
        size = (min(statistics.median_low(map(max, sizes)), _DEFAULT_SIDE),) * 2
    channels = {"grey": 1, "rgb": 3}.get(section.image_channels, 3 if has_colour else 1)
    return (*size, channels)


def describe_shape(path: Path, shape: Sequence[int]) -> str:
    colours = "grey" if shape[2] == 1 else "RGB"
    text = f"images are decoded to {shape[0]} × {shape[1]}, in {colours}"
    return file_notice(path, f"{text}; frames.image_size and frames.image_channels choose others")


def read(folder: Path, found: ImageFiles, shape: tuple[int, ...], labelled: bool) -> RawFrames:
    """Returns frames that are decoded block by block, as they are read."""

    def decode_block(rows: NDArray[Any]) -> Pixels:
        # Pillow warns of odd metadata. Filters are not for threads to set, so this one sets them.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(_THREADS) as pool:
            return np.stack(list(pool.map(lambda row: _decode(found.files[row], shape), rows)))

    rows = np.arange(len(found.files))
    features = RawArray(str(folder), rows, convert=decode_block, image_shape=shape)
    names = [printable(str(path.relative_to(folder))) for path in found.files]
    if not (labelled and found.classes):
        return RawFrames(folder, features, features, unlabelled=True, row_names=names)
    classes, codes = np.unique(found.classes, return_inverse=True)
    labels = RawArray(str(folder), codes)
    return RawFrames(folder, features, labels, label_texts=classes.tolist(), row_names=names)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    """Opens an image, and names it in any error that its use raises."""
    from PIL import Image, UnidentifiedImageError

    too_large = InputError(f"{path} has over {MAX_PIXELS:,} pixels, the limit: make it smaller")
    if not path.is_file():
        raise InputError(f"{path} is not a file, or is a link to one that is gone")
    try:
        with Image.open(path, formats=sorted(set(FORMATS.values()))) as image:
            if image.height * image.width > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (InputError, PermissionError):
        raise
    except UnidentifiedImageError:
        raise InputError(f"{path} is damaged, or is not an image: remove or replace it") from None
    except Exception as error:  # Pillow's decoders raise errors of many types
        reason = excerpt(str(error), 80)
        raise InputError(f"{path} is damaged ({reason}): remove or replace it") from None


def _decode(path: Path, shape: Sequence[int]) -> Pixels:
    from PIL import Image, ImageOps

    height, width, channels = shape
    with _opened(path) as opened:
        # A JPEG decodes much faster at a fraction of its size.
        opened.draft(None, (2 * max(height, width),) * 2)
        image = ImageOps.exif_transpose(opened)
        if image.mode == "F":
            raise InputError(f"{path} holds floats of unknown range: save such images as an .npz")
        if image.mode.startswith("I"):  # Pillow's own conversion would clip at 255
            sixteen_bits = np.asarray(image).clip(0, 2**16 - 1)
            image = Image.fromarray((sixteen_bits >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(shape)
