"""Carries raw messages between a client and one guarded connection. The proxy and the gateway share it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar, copy_context
from itertools import count
from typing import Any

import anyio
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER, encode_header_value
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY as SUBSCRIPTION
from mcp.types import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    RequestId,
)

from mcpshield.core import logger
from mcpshield.hookspecs import hookimpl
from mcpshield.serve import frames
from mcpshield.server import Server
from mcpshield.shield import Shield
from mcpshield.verdicts import Json
from mcpshield.wire.link import GONE, meta_of
from mcpshield.wire.methods import CANCELLED
from mcpshield.wire.targets import Target

Sink = Callable[[JSONRPCMessage], None]
Wait = Callable[[], Awaitable[None]]
LISTEN = "subscriptions/listen"
_WATCH_SECONDS = 0.25
_CLOSED = "the connection to the server has closed"

_opening: ContextVar["Relay"] = ContextVar("relay")
# The request that the current task is sending.
sending: ContextVar["Errand | None"] = ContextVar("errand", default=None)


class Introductions:
    """The plugin that tells a relay which `Server` it is connected to. Its shield must have one."""

    @hookimpl
    def check_server(self, server: Server) -> None:
        if (relay := _opening.get(None)) is not None:
            relay.server = server


def _nothing() -> None:
    pass


class Errand:
    """A request in flight. `request` is the client's form of it, and `id` is what the server knows it by."""

    def __init__(self, request: JSONRPCRequest, sink: Sink, id: RequestId) -> None:
        self.request = request
        self.sink = sink
        self.id = id
        self.token: Any = None
        self.task: asyncio.Task[None] | None = None
        # Called once it has been sent, or when later messages need no longer wait for it.
        self.passed: Callable[[], object] = _nothing
        # Called once it has been answered, or cancelled.
        self.over: Callable[[], object] = _nothing


class Relay:
    """Each request's reply and progress go to its own sink, and all other messages to `loose`.

    Requests keep their ids unless the connection is `shared` by clients that number them independently.
    """

    server: Server

    def __init__(self, loose: Sink, *, shared: bool = False) -> None:
        self.errands: dict[RequestId, Errand] = {}
        self.opened = asyncio.Event()
        self.ended = False
        # What the client declared in its handshake, once that is complete.
        self.capabilities: Json | None = None
        self._offered: Json = {}
        self._loose = loose
        self._shared = shared
        self._by_token: dict[RequestId, Errand] = {}
        self._ids = count(1 if shared else 2**40)
        self._metadata: ClientMessageMetadata | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._scope = anyio.CancelScope()

    async def run(self, shield: Shield, target: Target, name: str, drain: Wait | None = None) -> None:
        """Relay until the server goes or `end` is called. Calls join the current conversation."""
        _opening.set(self)
        try:
            async with shield.wrap(target, name=name) as (read, self._write):
                self._context = copy_context()
                self.spawn(self._watch())
                self.opened.set()
                try:
                    with self._scope, suppress(*GONE):
                        async for item in read:
                            self._take(item)
                            if drain is not None:
                                await drain()
                finally:
                    await self._abandon()
        finally:
            self.ended = True
            self.opened.set()

    def end(self) -> None:
        self._scope.cancel()

    def request(self, request: JSONRPCRequest, sink: Sink, after: Wait | None = None) -> Errand:
        """Send a request from a task of its own, once `after` is done."""
        params, id = request.params or {}, request.id
        errand = Errand(request, sink, id)
        if self.ended:
            sink(frames.failure(id, CONNECTION_CLOSED, _CLOSED))
            return errand
        token = meta_of(request).get("progressToken")
        if self._shared or coerce_request_id(id) in self.errands:
            errand.id = next(self._ids)
            if token is not None:
                token = errand.id
                params = params | {"_meta": params["_meta"] | {"progressToken": token}}
            request = request.model_copy(update={"id": errand.id} | ({"params": params} if params else {}))
        if isinstance(token, int | str):
            errand.token = coerce_request_id(token)
            self._by_token[errand.token] = errand
        self.errands[coerce_request_id(errand.id)] = errand
        if request.method == "initialize" and isinstance(params.get("capabilities"), dict):
            self._offered = params["capabilities"]
        # The errand holds its task. A callback at the task's end would cost a turn of the loop.
        errand.task = self._start(self._send(errand, request, after))
        return errand

    async def tell(self, message: JSONRPCMessage) -> None:
        """Send a notification or a reply."""
        if isinstance(message, JSONRPCNotification) and message.method == "notifications/initialized":
            self.capabilities = self._offered
        with suppress(*GONE):
            await self._write.send(SessionMessage(message, self._metadata))

    def post(self, message: JSONRPCMessage) -> None:
        """`tell`, from a task of its own."""
        self.spawn(self.tell(message))

    def awaits(self, errand: Errand) -> bool:
        return self.errands.get(coerce_request_id(errand.id)) is errand

    def withdraw(self, cancellation: JSONRPCNotification) -> Errand | None:
        """Cancel the request that a client's notification names, if that is in flight."""
        id = (cancellation.params or {}).get("requestId")
        if errand := next((each for each in reversed(self.errands.values()) if each.request.id == id), None):
            self.cancel(errand, cancellation.params)
        return errand

    def cancel(self, errand: Errand, params: Json | None = None) -> None:
        """Stop a request's checks, or tell the server if it has it already. No reply follows."""
        if self._forget(errand) and errand.task is not None:
            errand.task.cancel()
            errand.passed()
            self.post(frames.notification(CANCELLED, {**(params or {}), "requestId": errand.id}))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run something until the connection ends."""
        self._hold(self._start(work))

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return asyncio.get_running_loop().create_task(work, context=self._context.copy())

    def _hold(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _forget(self, errand: Errand) -> bool:
        if not self.awaits(errand):
            return False
        del self.errands[coerce_request_id(errand.id)]
        errand.over()
        if errand.task is not None and not errand.task.done():
            self._hold(errand.task)
        if self._by_token.get(errand.token) is errand:
            del self._by_token[errand.token]
        return True

    async def _send(self, errand: Errand, request: JSONRPCRequest, after: Wait | None) -> None:
        sending.set(errand)
        try:
            if after is not None:
                await after()
            await self._write.send(SessionMessage(request, self._metadata))
        except GONE:
            self._fail(errand, CONNECTION_CLOSED, _CLOSED)
        except Exception as error:
            self._fail(errand, INTERNAL_ERROR, f"the request could not be sent ({type(error).__name__})")
        if request.method != "initialize":
            errand.passed()

    def _fail(self, errand: Errand, code: int, problem: str) -> None:
        if self._forget(errand):
            errand.sink(frames.failure(errand.request.id, code, problem))
            errand.passed()

    async def _abandon(self) -> None:
        self.ended = True
        for errand in list(self.errands.values()):
            self._fail(errand, CONNECTION_CLOSED, _CLOSED)
        for task in self._tasks:
            task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _take(self, item: SessionMessage | Exception) -> None:
        if isinstance(item, Exception):
            return logger.warning("Dropped a message from %s: %s", self.server.name, item)
        message = item.message
        if isinstance(message, JSONRPCRequest):
            return self._loose(message)
        if isinstance(message, JSONRPCNotification):
            return self._notify(message)
        if errand := _at(self.errands, message.id):
            self._forget(errand)
            if errand.request.method == "initialize" and isinstance(message, JSONRPCResponse):
                version = encode_header_value(str(message.result.get("protocolVersion")))
                self._metadata = ClientMessageMetadata(headers={MCP_PROTOCOL_VERSION_HEADER: version})
            elif errand.request.method == LISTEN and isinstance(message, JSONRPCResponse):
                message = message.model_copy(update={"result": _subscribed(message.result, errand)})
            if message.id != errand.request.id:
                message = message.model_copy(update={"id": errand.request.id})
            errand.sink(message)
            errand.passed()
        if isinstance(message, JSONRPCError) and message.error.code == frames.SESSION_LOST:
            self.end()  # Only a new handshake helps, and that is the client's to make.

    def _notify(self, message: JSONRPCNotification) -> None:
        params, meta = message.params or {}, meta_of(message)
        if errand := _at(self.errands, meta.get(SUBSCRIPTION)):
            errand.sink(message.model_copy(update={"params": _subscribed(params, errand)}))
        elif errand := _at(self._by_token, params.get("progressToken")):
            token = meta_of(errand.request).get("progressToken", params["progressToken"])
            errand.sink(message.model_copy(update={"params": params | {"progressToken": token}}))
        elif not (self._shared and (SUBSCRIPTION in meta or "progressToken" in params)):
            self._loose(message)

    async def _watch(self) -> None:
        """Announce that the lists have changed when an approval, a quarantine or a disable lands."""
        view = self.server.view

        def state() -> object:
            # A grant for one conversation, which has a space, changes no list and is no other's business.
            return (
                {key for key in view.grants if " " not in key},
                view.standing.disabled,
                bool(view.standing.quarantine),
            )

        revision, known = view.revision, state()
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if revision != view.revision:
                revision, before, known = view.revision, known, state()
                for kind in ("tools", "prompts", "resources") if before != known else ():
                    self._announce(kind)

    def _announce(self, kind: str) -> None:
        method = f"notifications/{kind}/list_changed"
        if self.capabilities is not None and kind in (self.server.capabilities or ()):
            self._loose(frames.notification(method))
        for errand in self.errands.values():
            wanted = errand.request.method == LISTEN and (errand.request.params or {}).get("notifications")
            if isinstance(wanted, dict) and wanted.get(f"{kind}ListChanged"):
                errand.sink(frames.notification(method, {"_meta": {SUBSCRIPTION: errand.request.id}}))


def _at(errands: dict[RequestId, Errand], id: object) -> Errand | None:
    return errands.get(coerce_request_id(id)) if isinstance(id, int | str) else None


def _subscribed(payload: Json, errand: Errand) -> Json:
    """The payload, with its subscription named as the client names it."""
    meta = payload.get("_meta")
    if not isinstance(meta, dict) or SUBSCRIPTION not in meta:
        return payload
    return payload | {"_meta": meta | {SUBSCRIPTION: errand.request.id}}
