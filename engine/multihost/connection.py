"""Sends and receives messages over one TCP connection between the chief and a follower."""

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
from gputui.engine.multihost.messages import KeepAlive, Message

_MAGIC = b"gtui"
_HEADER = struct.Struct("!4sIQ")
"""The magic bytes, then the sizes in bytes of the message and of its arrays."""
_MAX_MESSAGE_BYTES = 2**26
"""This leaves room for a `AnyRunSpec` with all of the user's code."""
_KEEPALIVE_SECONDS = 0.5
_decoder: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


class ConnectionLost(Exception):
    """No more messages will arrive. The text is written to follow the peer's name: "has gone"."""


class Connection:
    """Carries messages to and from one peer, which is lost after `timeout` seconds of silence."""

    def __init__(self, peer: socket.socket, timeout: float) -> None:
        self._socket = peer
        self._send_lock = threading.Lock()
        self._closed = threading.Event()
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.settimeout(timeout)

    def set_timeout(self, timeout: float) -> None:
        with contextlib.suppress(OSError):  # the socket may be closed
            self._socket.settimeout(timeout)

    def start_keepalive(self, make_message: Callable[[], KeepAlive]) -> None:
        """Send a `KeepAlive` at regular intervals from a thread, until the connection is closed."""

        def send_until_closed() -> None:
            while not self._closed.wait(_KEEPALIVE_SECONDS):
                self.send(make_message())

        threading.Thread(target=send_until_closed, name="keepalive", daemon=True).start()

    def send(self, message: Message, arrays: Arrays | None = None) -> None:
        """Send a message. A broken connection raises nothing here: `receive` reports it."""
        body = msgspec.json.encode(message)
        contiguous = {name: np.asarray(array, order="C") for name, array in (arrays or {}).items()}
        payload = safetensors.numpy.save(contiguous) if contiguous else b""
        with self._send_lock:
            try:
                for chunk in (_HEADER.pack(_MAGIC, len(body), len(payload)) + body, payload):
                    # sendall would apply the timeout to the whole chunk, however large.
                    unsent = memoryview(chunk)
                    while unsent:
                        unsent = unsent[self._socket.send(unsent) :]
            except OSError:
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)  # half a message corrupts all after it

    def receive(self, *, allow_arrays: bool = True) -> tuple[Message, Arrays]:
        """Wait for the next message, or raise ConnectionLost.

        Do not allow arrays from an unknown peer, which could use them to take much memory.
        """
        magic, body_size, payload_size = _HEADER.unpack(self._read(_HEADER.size))
        if magic != _MAGIC or body_size > _MAX_MESSAGE_BYTES or (payload_size and not allow_arrays):
            raise ConnectionLost("is not gputui")
        try:
            message = _decoder.decode(self._read(body_size))
            arrays = safetensors.numpy.load(bytes(self._read(payload_size))) if payload_size else {}
        except (msgspec.DecodeError, UnicodeDecodeError, safetensors.SafetensorError):
            raise ConnectionLost("sent what this gputui cannot read") from None
        return message, arrays

    def close(self) -> None:
        self._closed.set()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _read(self, size: int) -> bytearray:
        content = bytearray(size)
        unfilled = memoryview(content)
        while unfilled:
            try:
                count = self._socket.recv_into(unfilled)
            except TimeoutError:
                timeout = self._socket.gettimeout()
                raise ConnectionLost(f"has been silent for {timeout:g} s") from None
            except OSError:
                count = 0
            if not count:
                raise ConnectionLost("has gone")
            unfilled = unfilled[count:]
        return content
