"""The write stream. Its checks run in the caller's own task, so a slow one holds up nobody else."""

import time
from contextlib import suppress
from typing import Self

import anyio
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCNotification, JSONRPCRequest

from mcpshield.core import logger
from mcpshield.errors import CheckError
from mcpshield.messages import Call
from mcpshield.server import Server
from mcpshield.wire import replies
from mcpshield.wire.calls import UNKNOWN, Calls, rewritten
from mcpshield.wire.catalog import Catalog
from mcpshield.wire.incoming import Incoming
from mcpshield.wire.link import GONE, Exchange, Link
from mcpshield.wire.listings import answer_listing
from mcpshield.wire.methods import CALLS, CANCELLED, HANDSHAKES, LISTINGS
from mcpshield.wire.pages import ListingRefusedError
from mcpshield.wire.payloads import Payloads


class Outgoing:
    def __init__(
        self, server: Server, link: Link, catalog: Catalog, calls: Calls, payloads: Payloads, reader: Incoming
    ) -> None:
        self._server = server
        self._link = link
        self._catalog = catalog
        self._calls = calls
        self._payloads = payloads
        self._reader = reader
        self._core = server.core
        self._listing: dict[int | str, anyio.CancelScope] = {}

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if isinstance(message, JSONRPCRequest):
            self._link.latest = item
            # The client's read timeout starts when this returns. A listing that can wait for nobody's
            # answer goes on in a task, so that the timeout covers it.
            if message.method in LISTINGS and self._core.approver is None:
                scope = self._listing[coerce_request_id(message.id)] = anyio.CancelScope()
                self._link.tasks.start_soon(self._list, item, message, scope)
            else:
                await self._request(item, message)
        elif not isinstance(message, JSONRPCNotification) or self._may_notify(message):
            await self._link.write.send(item)

    async def _list(self, item: SessionMessage, request: JSONRPCRequest, scope: anyio.CancelScope) -> None:
        with scope, suppress(*GONE):
            await self._request(item, request)
        self._listing.pop(coerce_request_id(request.id), None)

    async def _request(self, item: SessionMessage, request: JSONRPCRequest) -> None:
        exchange, forward = Exchange(request), None
        try:
            forward = await self._check(item, exchange)
        except Exception as error:
            forward = await self._stop(item, exchange, error)
        finally:
            if exchange.call is not None and exchange.call.states.undo:
                _settle_reservations(exchange.call, sent=forward is not None)
        if forward is not None:
            self._link.pending[coerce_request_id(request.id)] = exchange
            await self._link.write.send(forward)

    async def _check(self, item: SessionMessage, exchange: Exchange) -> SessionMessage | None:
        """What to forward, or `None` if the request has been answered here."""
        request, server, payloads = exchange.request, self._server, self._payloads
        if time.monotonic() > self._core.keeper.fresh_until:
            await self._core.keeper.run()
        if self._reader.refused:
            raise self._reader.refused
        if request.method in CALLS:
            ready = await self._calls.admit(exchange)
            assert exchange.call is not None
            payloads.conversations.add(exchange.call.conversation)
            if ready is None:
                return rewritten(item, request, exchange.call)
            exchange.ran = False
            self._reader.take_reply(replies.answer(request, replies.complete(request, ready)), exchange)
            return None
        if kind := LISTINGS.get(request.method):
            result = await answer_listing(server, self._catalog, payloads, kind, request)
            self._link.deliver(replies.answer(request, result))
            return None
        if request.method not in (*HANDSHAKES, "ping", "tasks/cancel"):
            server.check_standing()
        if request.method.startswith("tasks/") and "taskId" in (request.params or {}):
            exchange.call = self._call_behind((request.params or {})["taskId"])
        with suppress(CheckError):  # Only a call has to belong to a conversation.
            exchange.conversation = self._core.conversations.current()
        return item

    def _call_behind(self, task: object) -> Call:
        """Whoever collects a task's result has read it, whichever conversation or connection started it."""
        conversation = self._core.conversations.current()
        if (call := self._payloads.tasks.get(str(task))) is None:
            return Call(self._server, "tools/call", "", {}, conversation, None, UNKNOWN)
        return Call(
            *(call.server, call.method, call.name, call.arguments),
            conversation,
            call.definition,
            call.labels,
            call.states,
        )

    async def _stop(
        self, item: SessionMessage, exchange: Exchange, error: Exception
    ) -> SessionMessage | None:
        request, link, call = exchange.request, self._link, exchange.call
        if link.ended:
            raise anyio.BrokenResourceError from error
        # The server's own error goes back as it is. So does the transport's, whose metadata picks its class.
        if isinstance(error, ListingRefusedError) and (request.method in LISTINGS or error.is_transport):
            reply = error.reply.message.model_copy(update={"id": request.id})
            self._reader.take_reply(SessionMessage(reply, error.reply.metadata), Exchange(request, ran=False))
            return None
        params = request.params or {}
        name = str(params.get("name") or params.get("uri") or request.method)
        stop = await self._core.fail(error, self._server.name, name, call.conversation.id if call else "")
        if not self._core.enforcing and stop.rule != "disabled":
            return item
        link.deliver(replies.refusal(exchange, stop, ran=False))
        return None

    def _may_notify(self, message: JSONRPCNotification) -> bool:
        if message.method != CANCELLED:
            return message.method not in CALLS
        if not isinstance(id := (message.params or {}).get("requestId"), int | str):
            return False
        if listing := self._listing.get(coerce_request_id(id)):
            listing.cancel()
        # The server hears nothing of a request that it never got.
        return self._link.pending.pop(coerce_request_id(id), None) is not None

    async def aclose(self) -> None:
        await self._link.write.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _settle_reservations(call: Call, *, sent: bool) -> None:
    undos, call.states.undo = call.states.undo, ()
    for undo in () if sent else undos:
        try:
            undo()
        except Exception as error:
            logger.error("A plugin's `if_unsent` function raised %s", type(error).__name__)
