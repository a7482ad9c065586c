"""Turns each record's text into a document's bytes.

This imports Arrow, which is slow to load, so it is imported only when such a file is read.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputui.engine.io.records.record_file import ArrowArray

_NEWLINE = ord("\n")
_NEWLINES = pa.array(["", "\n", "\n\n"])


def as_documents(texts: ArrowArray) -> tuple[memoryview, int]:
    """Joins the texts that are not empty, and counts them.

    A text of one line is made to end with a newline, and one of several with a blank line. So a
    file that was cut into lines or into paragraphs is put together as it was.
    """
    texts = texts.filter(pc.greater(pc.binary_length(texts), 0))
    if len(texts) == 0:
        return memoryview(b""), 0
    content, offsets = _buffers(texts)
    starts, ends = offsets[:-1], offsets[1:]
    newlines = np.diff(np.searchsorted(np.flatnonzero(content == _NEWLINE), offsets))
    ends_line = content[ends - 1] == _NEWLINE
    ends_blank = ends_line & (content[np.maximum(ends - 2, starts)] == _NEWLINE)
    wanted = np.where(newlines > ends_line, 2, 1)
    missing = np.maximum(wanted - ends_line - ends_blank, 0)
    return _concatenate(texts, _NEWLINES.take(missing)), len(texts)


def as_lines(texts: ArrowArray) -> tuple[memoryview, int]:
    """Puts each text on one line, even if it is empty, with spaces for its own line ends."""
    lines = pc.replace_substring_regex(pc.utf8_rtrim(texts.fill_null(""), "\r\n"), "\r\n?|\n", " ")
    return _concatenate(lines, "\n"), len(texts)


def _concatenate(texts: ArrowArray, endings: ArrowArray) -> memoryview:
    content, offsets = _buffers(pc.binary_join_element_wise(texts, endings, ""))
    return content[offsets[0] : offsets[-1]].data


def _buffers(texts: ArrowArray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the bytes of Arrow strings, and the offsets at which they start and end."""
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(content, np.uint8), bounds
