"""Generates the demos' data, so that nothing is downloaded or shipped."""

import io

import numpy as np

from gputui.engine.errors import InputError


def language_reference() -> bytes:
    """Returns the text of the language reference that ships with Python, a paragraph to a line."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise InputError("this Python has no pydoc_data, which holds the demo's text") from None
    # Otherwise the model would spend its capacity on line wrapping and the borders of ASCII tables.
    paragraphs = [" ".join(p.split()) for text in topics.values() for p in text.split("\n\n")]
    return "\n".join(p for p in paragraphs if not p.startswith("+--")).encode()


def blobs() -> bytes:
    """Returns an .npy file of points on a plane, in 40 round clusters of unequal sizes."""
    count, across, down = 6_000_000, 8, 5
    random = np.random.default_rng(0)
    grid = np.array([(x + y % 2 / 2, y) for x in range(across) for y in range(down)])
    centres = (grid + random.uniform(-0.12, 0.12, grid.shape)).astype(np.float32)
    shares = random.uniform(1, 4, len(centres))
    points = centres[random.choice(len(centres), count, p=shares / shares.sum())]
    points += 0.13 * random.standard_normal(points.shape, np.float32)
    file = io.BytesIO()
    np.save(file, points)
    return file.getvalue()
