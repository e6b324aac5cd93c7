"""An HTTP response that messages are put into: plain JSON if the reply comes first, else an event stream."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcp.types import JSONRPCMessage
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from mcpshield.serve import frames

_PING_SECONDS = 15
# Past this, a client that does not read loses whatever is not a reply.
_MOST_BYTES = 4 * 2**20
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]

Finish = Callable[[frames.Reply], Awaitable[tuple[int, frames.Reply]]]


def as_json(message: JSONRPCMessage, status: int, headers: dict[str, str] | None = None) -> Response:
    return Response(frames.encode(message), status, headers, "application/json")


class Outlet:
    def __init__(self) -> None:
        self.closed = False
        self.headers: dict[str, str] = {}
        self._events: deque[bytes] = deque()
        self._bytes = 0
        self._reply: frames.Reply | None = None
        self._ready = asyncio.Event()

    def put(self, message: JSONRPCMessage) -> None:
        if isinstance(message, frames.Reply):
            self._reply = message
            self.close()
        elif not self.closed and self._bytes < _MOST_BYTES:
            self._events.append(event := _event(message))
            self._bytes += len(event)
            self._ready.set()

    def close(self) -> None:
        self.closed = True
        self._ready.set()

    def take_over(self, other: "Outlet") -> None:
        """Send what another outlet has not sent, and close it."""
        self._events, self._bytes, other._events = other._events, other._bytes, deque()
        other.close()

    async def respond(self, scope: Scope, receive: Receive, send: Send, finish: Finish | None = None) -> None:
        """Send what is put here, until the reply or a disconnect. `finish` gives a reply's final form."""
        watching = asyncio.create_task(self._watch(receive))
        try:
            if finish is not None:
                await self._wait()
                if self._reply is not None and not self._events:
                    status, reply = await finish(self._reply)
                    return await as_json(reply, status, self.headers)(scope, receive, send)
            headers = [*_STREAM, *((key.encode(), value.encode()) for key, value in self.headers.items())]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            while self._events or not self.closed:
                body, self._events, self._bytes = b"".join(self._events), deque(), 0
                await send({"type": "http.response.body", "body": body or b": \n\n", "more_body": True})
                await self._wait()
            last = _event((await finish(self._reply))[1]) if finish and self._reply else b""
            await send({"type": "http.response.body", "body": last})
        finally:
            self.close()
            watching.cancel()

    async def _wait(self) -> None:
        if not (self._events or self.closed):
            self._ready.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_SECONDS):
                    await self._ready.wait()

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self.close()


def _event(message: JSONRPCMessage) -> bytes:
    return b"event: message\ndata: %b\n\n" % frames.encode(message)
