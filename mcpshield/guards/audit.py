"""Passes every event to the audit trail, and results too if the policy asks for them."""

from collections.abc import Awaitable, Callable

import anyio

from mcpshield.detect.secrets import redact
from mcpshield.guards.opaque import without_payloads
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call, Event
from mcpshield.verdicts import Json


class Audit:
    def __init__(self, write: Callable[[Event], None]) -> None:
        self._write = write

    @hookimpl(trylast=True)
    def record(self, event: Event) -> None:
        self._write(event)

    @hookimpl(trylast=True)
    def check_result(self, call: Call, result: Json) -> Awaitable[None] | None:
        return _record(call, result) if call.server.policy.audit.results else None


async def _record(call: Call, result: Json) -> None:
    detail = {"result": await anyio.to_thread.run_sync(redact, without_payloads(result))}
    await call.server.record(
        "result", call.name, verdict="allow", conversation=call.conversation.id, detail=detail
    )
