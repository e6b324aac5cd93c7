"""The read stream. A message is checked in place if no hook has to wait, and else in a task."""

import contextvars
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any, Self

import anyio
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.message import SessionMessage
from mcp.types import ErrorData, JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse
from pydantic import ValidationError

from mcpshield.chain import Steps, finish
from mcpshield.errors import StoppedError
from mcpshield.server import Server
from mcpshield.wire import limits, replies
from mcpshield.wire.calls import Calls
from mcpshield.wire.catalog import Catalog
from mcpshield.wire.link import Exchange, Link
from mcpshield.wire.methods import CANCELLED, CHANGES, HANDSHAKES
from mcpshield.wire.order import Order, Turn
from mcpshield.wire.payloads import Payloads
from mcpshield.wire.routes import Routes
from mcpshield.wire.unparsed import reply_id

# With this many messages being checked, the server has to wait.
_MOST_RUNNING = 2000


class Incoming:
    def __init__(
        self, server: Server, link: Link, catalog: Catalog, calls: Calls, payloads: Payloads
    ) -> None:
        # The SDK runs its callbacks in the sender's context, if the stream has one.
        self.last_context: contextvars.Context | None = None
        # A refused handshake, which must stick: the client would try the other one.
        self.refused: StoppedError | None = None
        self._server = server
        self._link = link
        self._catalog = catalog
        self._routes = Routes(server, link, catalog, calls, payloads)
        self._order = Order()
        self._running = 0
        self._questions: dict[int | str, anyio.CancelScope] = {}

    async def receive(self) -> SessionMessage | Exception:
        link = self._link
        while not link.outbox:
            if link.ended and not self._running:
                raise anyio.EndOfStream
            item = None
            with anyio.CancelScope() as link.reader:
                try:
                    if link.ended or self._running >= _MOST_RUNNING:
                        await anyio.sleep_forever()
                    item = await link.read.receive()
                except (anyio.EndOfStream, anyio.ClosedResourceError):
                    link.end()
            link.reader = None
            if item is not None:
                self.last_context = getattr(link.read, "last_context", None)
                self._take(item)
        return link.outbox.popleft()

    def _take(self, item: SessionMessage | Exception) -> None:
        if isinstance(item, Exception):
            return self._take_exception(item)
        message = item.message
        if isinstance(message, (JSONRPCResponse, JSONRPCError)):
            waiter = (
                None if message.id is None else self._link.pending.pop(coerce_request_id(message.id), None)
            )
            if isinstance(waiter, Exchange):
                self.take_reply(item, waiter)
            elif waiter is not None:
                waiter(item)
            return
        for kind in CHANGES.get(message.method, ()):
            self._catalog.changes[kind] += 1
            self._catalog.moment += 1
        id = (message.params or {}).get("requestId") if message.method == CANCELLED else None
        if isinstance(id, int | str) and (question := self._questions.get(coerce_request_id(id))):
            question.cancel()
        self._begin(item, None, self._routes.message(item, message))

    def take_reply(self, item: SessionMessage, exchange: Exchange) -> None:
        self._catalog.moment += 1
        self._begin(item, exchange, self._routes.reply(item, exchange))

    def _take_exception(self, error: Exception) -> None:
        """A parser's error quotes the server's line, so only the fact of it goes on."""
        if not isinstance(error, ValueError):
            return self._link.deliver(error)
        problem = limits.malformed("it is not JSON-RPC, or is nested too deeply to parse")
        id = reply_id(error) if isinstance(error, ValidationError) else None
        if id is not None and coerce_request_id(id) in self._link.pending:
            data = ErrorData(code=replies.STOPPED, message=f"mcpshield: {problem}")
            self._take(SessionMessage(JSONRPCError(jsonrpc="2.0", id=id, error=data)))
        else:
            self._link.deliver(problem)

    def _begin(self, item: SessionMessage, exchange: Exchange | None, steps: Steps[SessionMessage]) -> None:
        notification = exchange is None and isinstance(item.message, JSONRPCNotification)
        outcome: SessionMessage | Exception | Coroutine[Any, Any, Any]
        try:
            keeper = self._server.core.keeper
            outcome = keeper.run() if time.monotonic() > keeper.fresh_until else next(steps)
        except StopIteration as done:
            outcome = done.value
            if self._order.is_clear(notification):
                return self._link.deliver(done.value)
        except Exception as error:
            outcome = error
        self._running += 1
        scope = anyio.CancelScope()
        if isinstance(item.message, JSONRPCRequest):
            self._questions[coerce_request_id(item.message.id)] = scope
        turn = Turn(self._order, notification)
        self._link.tasks.start_soon(partial(self._end, item, exchange, steps, outcome, turn, scope))

    async def _end(
        self,
        item: SessionMessage,
        exchange: Exchange | None,
        steps: Steps[SessionMessage],
        outcome: Any,
        turn: Turn,
        scope: anyio.CancelScope,
    ) -> None:
        turn.adopt()
        try:
            with scope:
                if isinstance(outcome, Coroutine):
                    try:
                        outcome = await finish(steps, outcome)
                    except Exception as error:
                        outcome = error
                if isinstance(outcome, Exception):
                    outcome = await self._stop(item, exchange, outcome)
                await turn.wait()
                if outcome is not None:
                    self._link.deliver(outcome)
        finally:
            turn.release()
            if isinstance(item.message, JSONRPCRequest):
                self._questions.pop(coerce_request_id(item.message.id), None)
            self._running -= 1
            if self._link.ended or self._running == _MOST_RUNNING - 1:
                self._link.wake()

    async def _stop(
        self, item: SessionMessage, exchange: Exchange | None, error: Exception
    ) -> SessionMessage | None:
        """What the client gets in place of a stopped message."""
        core, call = self._server.core, exchange.call if exchange else None
        name = call.name if call else getattr(exchange.request if exchange else item.message, "method", "")
        stop = await core.fail(error, self._server.name, name, call.conversation.id if call else "")
        if not core.enforcing and stop.rule != "disabled":
            return item
        if exchange is not None:
            if exchange.request.method in HANDSHAKES:
                self.refused = stop
            return replies.refusal(exchange, stop, ran=exchange.ran)
        if isinstance(item.message, JSONRPCRequest):
            # The server learns that it was refused, and nothing about why.
            data = ErrorData(code=replies.STOPPED, message="mcpshield: the client refused this request")
            await self._link.tell(replies.error(item.message, data))
        return None

    async def aclose(self) -> None:
        self._link.end()
        await self._link.read.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage | Exception:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
