"""The two inner streams: who waits for which reply, our own requests, and what the client is to read."""

import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

import anyio
import msgspec
from anyio.abc import TaskGroup
from mcp.shared.inbound import MCP_METHOD_HEADER, MCP_PROTOCOL_VERSION_HEADER
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import JSONRPCNotification, JSONRPCRequest

from mcpshield.conversation import Conversation
from mcpshield.errors import CheckError
from mcpshield.messages import Call
from mcpshield.verdicts import Json
from mcpshield.wire.methods import CANCELLED, ENVELOPE, VERSION

T = TypeVar("T")
GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError)


class Exchange(msgspec.Struct):
    """A request of the client's, as it sent it, and the call that it belongs to."""

    request: JSONRPCRequest
    call: Call | None = None
    # The request is the SDK's one repeat after a header mismatch.
    repeat: bool = False
    # Whose request it is, if it is no call.
    conversation: Conversation | None = None
    # The server got the request.
    ran: bool = True


class Link:
    def __init__(self, read: Any, write: Any, tasks: TaskGroup) -> None:
        self.read = read
        self.write = write
        self.tasks = tasks
        self.ended = False
        self.outbox: deque[SessionMessage | Exception] = deque()
        self.reader: anyio.CancelScope | None = None
        # Only requests that were forwarded are here, so a guessed or repeated reply finds nobody.
        self.pending: dict[int | str, Exchange | Callable[[SessionMessage], None]] = {}
        # The client's latest request, from which ours take the protocol era.
        self.latest: SessionMessage | None = None
        self._ids = (f"mcpshield-{prefix}-{n}" for prefix in [secrets.token_hex(4)] for n in count())
        self._waits: set[anyio.CancelScope] = set()

    def deliver(self, item: SessionMessage | Exception) -> None:
        self.outbox.append(item)
        self.wake()

    def wake(self) -> None:
        if self.reader is not None:
            self.reader.cancel()

    def end(self) -> None:
        """The server is gone, so nothing that waits for it or for a person can go on."""
        self.ended = True
        for scope in self._waits:
            scope.cancel()

    async def while_open(self, work: Callable[[], Awaitable[T]]) -> T:
        if not self.ended:
            with anyio.CancelScope() as scope:
                self._waits.add(scope)
                try:
                    return await work()
                except GONE:
                    self.end()
                finally:
                    self._waits.discard(scope)
        raise CheckError("connection-closed", "the connection to the server closed")

    async def request(self, method: str, params: Json) -> SessionMessage:
        """Send a request of our own, and give the reply. The caller sets the timeout."""
        id, replied, replies = next(self._ids), anyio.Event(), []

        def accept(reply: SessionMessage) -> None:
            replies.append(reply)
            replied.set()

        async def exchange() -> None:
            await self.write.send(self._own(method, params, id))
            await replied.wait()

        self.pending[id] = accept
        try:
            await self.while_open(exchange)
        finally:
            if self.pending.pop(id, None) and not self.ended:
                self.tasks.start_soon(self.tell, self._own(CANCELLED, {"requestId": id}))
        return replies[0]

    async def tell(self, item: SessionMessage) -> None:
        """Send something that nobody waits on."""
        with suppress(*GONE):
            await self.write.send(item)

    def _own(self, method: str, params: Json, id: str | None = None) -> SessionMessage:
        assert self.latest is not None
        meta = meta_of(self.latest.message)
        sent = getattr(self.latest.metadata, "headers", None) or {}
        headers = {key: sent[key] for key in [MCP_PROTOCOL_VERSION_HEADER] if key in sent}
        if VERSION in meta:
            envelope = {key: meta[key] for key in ENVELOPE if key in meta}
            params = {**params, "_meta": envelope | (params.get("_meta") or {})}
            headers = {MCP_PROTOCOL_VERSION_HEADER: meta[VERSION], MCP_METHOD_HEADER: method}
        fields: Json = {"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {})
        message = JSONRPCNotification(**fields) if id is None else JSONRPCRequest(id=id, **fields)
        return SessionMessage(message, ClientMessageMetadata(headers=headers))


def meta_of(message: object) -> Json:
    meta = (getattr(message, "params", None) or {}).get("_meta")
    return meta if isinstance(meta, dict) else {}
