"""Messages over a socket. A message is a list of buffers, so that tensors travel without being joined."""

import socket
import struct
from collections.abc import Sequence
from typing import Any

_JOINED_BELOW = 1 << 16
# With Linux's default of 208 KiB, the two processes spend most of a large message waking each other.
_IN_FLIGHT = 1 << 22


def pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _IN_FLIGHT)
    return ends


def send(connection: socket.socket, buffers: Sequence[Any]) -> None:
    sizes = [memoryview(buffer).nbytes for buffer in buffers]
    parts = [struct.pack(f"{len(sizes) + 1}Q", len(sizes), *sizes), *buffers]
    for part in [b"".join(parts)] if sum(sizes) < _JOINED_BELOW else parts:
        connection.sendall(part)


def receive(connection: socket.socket) -> list[bytearray]:
    """Raises `EOFError` once the other side is gone."""
    (count,) = struct.unpack("Q", _read(connection, 8))
    return [_read(connection, size) for size in struct.unpack(f"{count}Q", _read(connection, 8 * count))]


def _read(connection: socket.socket, size: int) -> bytearray:
    buffer = bytearray(size)
    rest = memoryview(buffer)
    while rest:
        if not (count := connection.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return buffer
