"""One connection between the chief and a follower, with a pulse in both directions."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from gputui.engine.jobs import Arrays
from gputui.engine.multihost.messages import Beat, Message

_MARK = b"gtui"
_HEAD = struct.Struct("!4sIQ")
"""The mark, the message's bytes, and the arrays' bytes."""
_MOST_BYTES = 2**26
"""Of a message: above a setup with all its code."""
_BEAT_SECONDS = 0.5
_decoder: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


class Broken(Exception):
    """Nothing more will come. It reads on from the other side's name."""


class Line:
    def __init__(self, connection: socket.socket, patience: float) -> None:
        """The other side is lost after `patience` seconds without a byte."""
        self._socket = connection
        self._sending = threading.Lock()
        self._closed = threading.Event()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(patience)

    def allow(self, patience: float) -> None:
        with contextlib.suppress(OSError):  # it may be closed
            self._socket.settimeout(patience)

    def beat_on(self, beat: Callable[[], Beat]) -> None:
        def pulse() -> None:
            while not self._closed.wait(_BEAT_SECONDS):
                self.send(beat())

        threading.Thread(target=pulse, name="beat", daemon=True).start()

    def send(self, message: Message, arrays: Arrays | None = None) -> None:
        """A failure is left for `receive` to find."""
        body = msgspec.json.encode(message)
        whole = {name: np.asarray(array, order="C") for name, array in (arrays or {}).items()}
        load = safetensors.numpy.save(whole) if whole else b""
        with self._sending:
            try:
                for part in (_HEAD.pack(_MARK, len(body), len(load)) + body, load):
                    # The time-out of sendall would be for the whole, however large.
                    left = memoryview(part)
                    while left:
                        left = left[self._socket.send(left) :]
            except OSError:
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)  # half a message spoils all after it

    def receive(self, *, bare: bool = False) -> tuple[Message, Arrays]:
        """A `bare` message has no arrays, so a stranger cannot claim much memory with one."""
        mark, size, load = _HEAD.unpack(self._read(_HEAD.size))
        if mark != _MARK or size > _MOST_BYTES or (bare and load):
            raise Broken("is not gputui")
        try:
            message = _decoder.decode(self._read(size))
            return message, safetensors.numpy.load(bytes(self._read(load))) if load else {}
        except (msgspec.DecodeError, UnicodeDecodeError, safetensors.SafetensorError):
            raise Broken("sent what this gputui cannot read") from None

    def close(self) -> None:
        self._closed.set()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _read(self, size: int) -> bytearray:
        content = bytearray(size)
        left = memoryview(content)
        while left:
            try:
                count = self._socket.recv_into(left)
            except TimeoutError:
                raise Broken(f"has been silent for {self._socket.gettimeout():g} s") from None
            except OSError:
                count = 0
            if not count:
                raise Broken("has gone")
            left = left[count:]
        return content
