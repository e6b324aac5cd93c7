"""Which checks each message from the server needs."""

from contextlib import suppress
from typing import Any

import anyio
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.message import SessionMessage
from mcp.types import (
    HEADER_MISMATCH,
    URL_ELICITATION_REQUIRED,
    ErrorData,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)
from msgspec.structs import replace

from mcpshield.chain import Steps
from mcpshield.errors import CheckError, StoppedError
from mcpshield.messages import Call
from mcpshield.server import Server
from mcpshield.store.records import Request
from mcpshield.verdicts import Json
from mcpshield.wire import limits, replies
from mcpshield.wire.calls import Calls
from mcpshield.wire.catalog import Catalog
from mcpshield.wire.link import Exchange, Link
from mcpshield.wire.methods import CALLS, HANDSHAKES
from mcpshield.wire.order import release_turn
from mcpshield.wire.pages import define
from mcpshield.wire.payloads import Payloads

# The SDK gives `server/discover` ten seconds, so a handshake cannot wait longer for a person.
_HANDSHAKE_SECONDS = 8


class Routes:
    def __init__(
        self, server: Server, link: Link, catalog: Catalog, calls: Calls, payloads: Payloads
    ) -> None:
        self._server = server
        self._link = link
        self._catalog = catalog
        self._review = catalog.review
        self._calls = calls
        self._payloads = payloads

    def reply(self, item: SessionMessage, exchange: Exchange) -> Steps[SessionMessage]:
        message: Any = item.message
        payloads, call, method = self._payloads, exchange.call, exchange.request.method
        failed = not isinstance(message, JSONRPCResponse)
        payload = {"error": message.error.model_dump(exclude_unset=True)} if failed else message.result
        encoded = yield from payloads.within_limits(payload)
        if call is not None and (method in CALLS or method == "tasks/result"):
            self._server.check_standing()
            call.states.encoded = payload, encoded
            try:
                final = yield from payloads.result(call, payload)
            finally:
                call.states.encoded = None
            if failed:
                yield from self._after_error(exchange, message.error)
            elif "requestState" in payload or "inputRequests" in payload:
                self._calls.expect_round(exchange, payload)
            elif method == "tools/call" and call.name not in self._catalog.shown and not final.get("isError"):
                self._catalog.validations += 1
            # A read that the client cached would reach another conversation unseen.
            if method == "resources/read" and final.get("ttlMs") and self._server.core.enforcing:
                final = {**final, "ttlMs": 0}
        elif call is not None:
            final = yield from payloads.task("check_reply", payloads.concerning(method, payload, call))
        elif method in HANDSHAKES and not failed:
            final = yield from self._handshake(method, payload)
        elif method == "skills/get" and not failed:
            yield self._admit_skill(payload.get("skill"))
            rest = {key: value for key, value in payload.items() if key != "skill"}
            final = payload | (yield from self._other_reply(exchange, rest))
        else:
            final = yield from self._other_reply(exchange, payload)
        if final is payload:
            return item
        if failed and "error" in final:
            error = ErrorData.model_validate(final["error"])
            return SessionMessage(message.model_copy(update={"error": error}), item.metadata)
        return replies.answer(exchange.request, replies.complete(exchange.request, final))

    def message(
        self, item: SessionMessage, message: JSONRPCRequest | JSONRPCNotification
    ) -> Steps[SessionMessage]:
        """A request or a notification."""
        payloads, params = self._payloads, message.params or {}
        yield from payloads.within_limits(params)
        if message.method != "ping" and not message.method.endswith("/list_changed"):
            self._server.check_standing()
        subject = payloads.concerning(message.method, params, self._call_behind(params))
        if subject.call is not None and "taskId" in params:
            final = yield from payloads.task("check_server_message", subject)
        else:
            final = yield from payloads.message("check_server_message", subject)
        return (
            item
            if final is params
            else SessionMessage(message.model_copy(update={"params": final}), item.metadata)
        )

    def _call_behind(self, params: Json) -> Call | None:
        if isinstance(token := params.get("progressToken"), int | str):
            return getattr(self._link.pending.get(coerce_request_id(token)), "call", None)
        return self._payloads.tasks.get(str(params["taskId"])) if "taskId" in params else None

    def _after_error(self, exchange: Exchange, error: ErrorData) -> Steps[None]:
        if error.code == HEADER_MISMATCH:
            self._calls.expect_repeat(exchange)
        elif error.code == URL_ELICITATION_REQUIRED and isinstance(error.data, dict):
            for params in error.data.get("elicitations") or ():
                question = self._payloads.concerning("elicitation/create", dict(params), exchange.call)
                yield from self._payloads.message("check_server_message", question)

    def _other_reply(self, exchange: Exchange, payload: Json) -> Steps[Json]:
        message = self._payloads.concerning(exchange.request.method, payload, None)
        if exchange.conversation is not None:
            message = replace(message, conversations=(exchange.conversation,))
        return self._payloads.message("check_reply", message)

    def _handshake(self, method: str, result: Json) -> Steps[Json]:
        server, capabilities = self._server, result.get("capabilities")
        rest = {key: value for key, value in result.items() if key != "instructions"}
        final = yield from self._payloads.message(
            "check_reply", self._payloads.concerning(method, rest, None)
        )
        if not isinstance(capabilities, dict):  # No handshake, so the client will try the other one.
            return final
        server.capabilities = capabilities
        if (yield self._admit_instructions(result.get("instructions"))):
            return result if final is rest else result | final
        return final

    async def _admit_instructions(self, text: object) -> bool:
        server, review = self._server, self._review
        definitions = [define(server, "instructions", "instructions", {"instructions": text})] if text else []
        hold = (await review.judge("instructions", definitions)).get("instructions")
        if hold and review.can_offer(hold):
            answered = anyio.Event()
            self._link.tasks.start_soon(self._offer, hold, answered)
            with anyio.move_on_after(_HANDSHAKE_SECONDS):
                await answered.wait()
            hold = (await review.judge("instructions", definitions)).get("instructions")
        return not (hold or (server.view.standing.quarantine and server.core.enforcing))

    async def _offer(self, hold: Request, answered: anyio.Event) -> None:
        """An answer that comes too late for this connection still counts for the next."""
        with suppress(CheckError):
            await self._review.offer(hold)
        answered.set()

    async def _admit_skill(self, skill: object) -> None:
        release_turn()
        if not isinstance(skill, dict):
            raise limits.malformed("`skill` is not an object")
        if hold := await self._review.admit(define(self._server, "skill", skill.get("uri"), skill)):
            raise StoppedError(hold.rule, hold.id)
        self._server.check_standing()
