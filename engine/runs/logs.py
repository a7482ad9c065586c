"""What a run's code has printed."""

from pathlib import Path


class LogWriter:
    """Writes a terminal's output to a log of bounded size."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._unfinished = b""

    def write(self, output: bytes) -> list[str]:
        """Append output, and return the text of each line, or redraw of a line, that it ends."""
        self._file.write(output)
        *lines, self._unfinished = (self._unfinished + output).replace(b"\r", b"\n").split(b"\n")
        return [line.decode(errors="replace") for line in lines]

    def close(self) -> list[str]:
        """End the last line, and return it as `write` would."""
        lines = self.write(b"\n") if self._unfinished else []
        self._file.close()
        return lines
