"""Works out the layers of the built-in convolutional model, without TensorFlow."""

import math
from typing import NamedTuple

from gputui.engine.errors import InputError
from gputui.engine.tasks.frames.config import FramesRunConfig

KERNEL = 3
_SMALLEST_POOLED_SIDE = 5
_MIN_IMAGE_SIDE = 8
_MAX_CHANNELS = 4
_WIDEST = 4
"""Filters double from layer to layer, up to this many times `model.width`."""


class Image(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool = False


class Convolution(NamedTuple):
    takes: Image
    filters: int
    pools: bool


class Layout(NamedTuple):
    """Convolutions, and then a hidden dense layer unless each pixel has outputs of its own."""

    convolutions: list[Convolution]
    result: Image
    hidden: int
    """The dense layer's units, or 0."""


def as_image(shape: tuple[int, ...]) -> Image | None:
    """Reads a row's shape as that of an image, if it has two axes or three."""
    if len(shape) == 2:
        return Image(shape[0], shape[1], 1)
    if len(shape) != 3:
        return None
    if shape[0] <= _MAX_CHANNELS < shape[2]:
        return Image(shape[1], shape[2], shape[0], channels_first=True)
    return Image(shape[0], shape[1], shape[2])


def looks_like_image(shape: tuple[int, ...]) -> bool:
    """Whether an array's rows are likelier to be images than, say, windows of a time series."""
    image = as_image(shape)
    if image is None or image.channels > _MAX_CHANNELS:
        return False
    short, long = sorted(image[:2])
    return short >= _MIN_IMAGE_SIDE and (len(shape) == 3 or long <= 2 * short)


def default_layers(image: Image) -> int:
    """Returns enough layers to pool the longer side down to about four."""
    return max(math.ceil(math.log2(max(image[:2]) / 4)), 2)


def is_per_pixel(image: Image, outputs: tuple[int, ...], autoencoder: bool) -> bool:
    """An autoencoder goes through the dense layer, or it would merely copy each pixel."""
    return not autoencoder and outputs[:2] == image[:2]


def for_run(
    config: FramesRunConfig, frame: tuple[int, ...], outputs: tuple[int, ...]
) -> tuple[Image, Layout]:
    """Returns the image that a row is, and the layers from that to outputs of this shape."""
    model, first = config.model, as_image(frame)
    if first is None:
        raise InputError(f"model.name=cnn is for images, and a row has the shape {frame}")
    image, convolutions = first, []
    per_pixel = is_per_pixel(image, outputs, config.frames.autoencoder)
    for depth in range(model.layers):
        filters = model.width * (1 if per_pixel else min(2**depth, _WIDEST))
        pools = not per_pixel and max(image[:2]) >= _SMALLEST_POOLED_SIDE
        convolutions.append(Convolution(image, filters, pools))
        stride = 2 if pools else 1
        image = Image(-(-image.height // stride), -(-image.width // stride), filters)
    return first, Layout(convolutions, image, 0 if per_pixel else _WIDEST * model.width)
