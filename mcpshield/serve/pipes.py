"""Lines over pipes, straight on the event loop. The SDK's threads and queues cost more than the shield."""

import asyncio
import os
import stat
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import BinaryIO

import anyio

from mcpshield.policy import Limits

_CHUNK = 2**16
_EDGE = 200


class Lines:
    """Reads lines from one pipe and writes lines to another. Both are its own to close."""

    def __init__(self, source: BinaryIO, sink: BinaryIO, limits: Limits) -> None:
        self._source, self._sink = source, sink
        # Well past the shield's own limit, which explains itself better.
        self._reader = asyncio.StreamReader(2 * limits.message_bytes + 2**20)
        self._writer: asyncio.StreamWriter | None = None
        self._edges: list[bytes] = []

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Lines"]:
        loop, reading = asyncio.get_running_loop(), None
        if _can_poll(self._source):
            protocol = asyncio.StreamReaderProtocol(self._reader)
            reading, _ = await loop.connect_read_pipe(lambda: protocol, self._source)
            reading.max_size = _CHUNK  # type: ignore[attr-defined]  # Each larger read maps new memory.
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
            if reading is not None:
                reading.close()

    async def read(self) -> bytes:
        """The next line, or nothing at the end. Of one that is too long, only the two ends are kept."""
        while True:
            try:
                line = await self._reader.readuntil()
            except asyncio.IncompleteReadError as end:
                return end.partial.strip()
            except ConnectionError:
                return b""
            except asyncio.LimitOverrunError as overrun:
                part = await self._reader.readexactly(overrun.consumed)
                self._edges = [self._edges[0] if self._edges else part[:_EDGE], part[-_EDGE:]]
                continue
            if self._edges:
                line, self._edges = b"\0".join(self._edges) + line[-_EDGE:], []
            if not line.isspace():
                return line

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
                    loop.call_soon_threadsafe(self._reader.feed_data, chunk)
            loop.call_soon_threadsafe(self._reader.feed_eof)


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
