"""Recognises and opens paths that lead to a pipe or to standard input."""

import os
from io import BufferedReader
from pathlib import Path

_STREAMS = ("/dev/stdin", "/dev/fd/", "/proc/")
"""These paths may lead to a regular file now, but lead elsewhere in another process."""


def is_piped(path: Path) -> bool:
    """Returns whether a path can be read only once, or only by this process."""
    return not (path.is_file() or path.is_dir()) or str(path).startswith(_STREAMS)


def open_input(path: Path) -> BufferedReader:
    """Opens a file, a pipe or standard input for reading bytes."""
    # Some programs hand their children a socket as standard input, which no path can open.
    inherited = path == Path("/dev/stdin") and path.is_socket()
    return open(os.dup(0) if inherited else path, "rb")
