"""Messages between processes. A message is a list of buffers, so that tensors travel without being joined."""

import io
import struct
from collections.abc import Callable, Sequence
from typing import Any, Protocol

_JOINED_BELOW = 1 << 16
# Windows fails a pipe's read or write that is too large for it to lock in memory.
_MOST_AT_ONCE = 1 << 22


class Stream(Protocol):
    """A socket, or `Pipes`."""

    def sendall(self, data: Any, /) -> None: ...

    def recv_into(self, buffer: memoryview, /) -> int: ...


class Pipes:
    """One each way. Windows' sockets would lose what a process has sent just before it crashes."""

    def __init__(self, input_: int, output: int) -> None:
        self._input, self._output = io.FileIO(input_, "r"), io.FileIO(output, "w")

    def sendall(self, data: Any, /) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._output.write(rest[:_MOST_AT_ONCE]) :]

    def recv_into(self, buffer: memoryview, /) -> int:
        return self._input.readinto(buffer[:_MOST_AT_ONCE]) or 0

    def close(self) -> None:
        self._input.close()
        self._output.close()


def send(stream: Stream, buffers: Sequence[Any]) -> None:
    """Each buffer is flat, and of bytes."""
    sizes = [memoryview(buffer).nbytes for buffer in buffers]
    parts = [struct.pack(f"{len(sizes) + 1}Q", len(sizes), *sizes), *buffers]
    for part in [b"".join(parts)] if sum(sizes) < _JOINED_BELOW else parts:
        stream.sendall(part)


def receive(stream: Stream, begun: Callable[[], object] = tuple) -> list[bytearray]:
    """Raises `EOFError` once the other side is gone. It calls `begun` when the first bytes are there."""
    (count,) = struct.unpack("Q", _read(stream, 8))
    begun()
    return [_read(stream, size) for size in struct.unpack(f"{count}Q", _read(stream, 8 * count))]


def _read(stream: Stream, size: int) -> bytearray:
    buffer = bytearray(size)
    rest = memoryview(buffer)
    while rest:
        if not (count := stream.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return buffer
