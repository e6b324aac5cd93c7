"""Lines over pipes, straight on the event loop. The SDK's threads and queues cost more than the shield."""

import asyncio
import os
import stat
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import BinaryIO

import anyio

from mcpshield.policy import Limits

_CHUNK = 2**16
_EDGE = 200


class Lines(asyncio.Protocol):
    """Reads lines from one pipe and writes lines to another. Both are its own to close."""

    def __init__(self, source: BinaryIO, sink: BinaryIO, limits: Limits) -> None:
        self._source, self._sink = source, sink
        # Well past the shield's own limit, which explains itself better.
        self._most = 2 * limits.message_bytes + 2**20
        self._reading: asyncio.ReadTransport | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._parts: list[bytes] = []
        self._size = 0
        self._lines: deque[bytes] = deque()
        self._take: Callable[[bytes], None] = self._queue
        self._arrived = asyncio.Event()
        self._ended = False

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Lines"]:
        loop = asyncio.get_running_loop()
        if _can_poll(self._source):
            self._reading, _ = await loop.connect_read_pipe(lambda: self, self._source)
            self._reading.max_size = _CHUNK  # type: ignore[attr-defined]  # A larger read maps new memory.
        else:
            threading.Thread(target=self._feed, args=[loop], daemon=True).start()
        if _can_poll(self._sink):
            writing, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, self._sink)
            writing.set_write_buffer_limits(0)
            self._writer = asyncio.StreamWriter(writing, flow, None, loop)
        try:
            yield self
        finally:
            self.close()
            if self._reading is not None:
                self._reading.close()

    async def read(self) -> bytes:
        """The next line, or nothing at the end. Of one that is too long, only the two ends are kept."""
        while not (self._lines or self._ended):
            if self._reading is not None:
                self._reading.resume_reading()
            self._arrived.clear()
            await self._arrived.wait()
        return self._lines.popleft() if self._lines else b""

    async def each(self, take: Callable[[bytes], None]) -> None:
        """Hand over each line until the end, one turn of the loop sooner than `read` would."""
        while self._lines:
            take(self._lines.popleft())
        self._take = take
        try:
            await self.read()
        finally:
            self._take = self._queue

    def data_received(self, data: bytes) -> None:
        if self._lines and self._reading is not None:
            self._reading.pause_reading()
        *lines, rest = data.split(b"\n")
        if lines and self._parts:
            self._keep(lines[0])
            lines[0], self._parts, self._size = b"".join(self._parts), [], 0
        if rest:
            self._keep(rest)
        for line in lines:
            if line and not line.isspace():
                self._take(line)

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"\n")
        self._ended = True
        self._arrived.set()

    def _keep(self, part: bytes) -> None:
        self._parts.append(part)
        self._size += len(part)
        if self._size > self._most:
            whole = b"".join(self._parts)
            self._parts = [whole[:_EDGE], b"\0", whole[-_EDGE:]]

    def _queue(self, line: bytes) -> None:
        self._lines.append(line)
        self._arrived.set()

    def write(self, line: bytes) -> None:
        if self._writer is None:
            with suppress(OSError, ValueError):
                self._sink.write(line + b"\n")
                self._sink.flush()
        elif not self._writer.is_closing():
            self._writer.write(line + b"\n")

    async def drain(self) -> None:
        """Wait until the other side has taken what was written. Raises if it has gone."""
        try:
            writer = self._writer
            if writer is not None and (writer.transport.get_write_buffer_size() or writer.is_closing()):
                await writer.drain()
        except OSError as error:
            raise anyio.BrokenResourceError from error

    def close(self) -> None:
        """Write no more."""
        (self._writer or self._sink).close()

    def _feed(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            with suppress(OSError), self._source:
                while chunk := os.read(self._source.fileno(), _CHUNK):
                    loop.call_soon_threadsafe(self.data_received, chunk)
            loop.call_soon_threadsafe(self.connection_lost, None)


def _can_poll(file: BinaryIO) -> bool:
    """Files, terminals and Windows' standard streams take a thread."""
    mode = os.fstat(file.fileno()).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def claim_stdio() -> tuple[BinaryIO, BinaryIO]:
    """Take standard input and output for the protocol. Whatever else is printed goes to standard error."""
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return source, sink
