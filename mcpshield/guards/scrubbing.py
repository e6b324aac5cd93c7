"""Keeps each stored secret with the server that was given it.

The wire scrubs a server's own secrets before any hook runs. This records that, scrubs them from what the
shield's other servers say, and refuses calls that carry one.
"""

from collections.abc import Awaitable
from functools import partial

from mcpshield.detect.known import MARKER, REMEMBER, RULE, KnownSecrets
from mcpshield.detect.trees import encode
from mcpshield.errors import CheckError
from mcpshield.guards.writeback import note_cut
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Call, ServerMessage
from mcpshield.policy import Policy
from mcpshield.server import Server
from mcpshield.verdicts import Json

Outcome = Awaitable[Json | None] | None
_MARKER = MARKER.encode()


def guards(policy: Policy) -> list[object]:
    return [Scrubbing()]


class Scrubbing:
    def __init__(self) -> None:
        self._stored = KnownSecrets()

    @hookimpl(trylast=True)
    def check_server(self, server: Server) -> None:
        server.state[REMEMBER] = self._remember

    def _remember(self, values: frozenset[str]) -> None:
        while not values <= (known := self._stored).values:  # Servers may connect in several threads.
            wider = KnownSecrets(known.values | values)
            if self._stored is known:
                self._stored = wider

    @hookimpl(trylast=True)
    def check_call(self, call: Call) -> Awaitable[None] | None:
        if self._stored and self._stored.may_be_in(document := encode(call.arguments)):
            return call.server.offload(len(document), partial(self._refuse, call))
        return None

    def _refuse(self, call: Call) -> None:
        # An error, since a verdict would let the trail keep the arguments.
        if self._stored.scrub(call.arguments) is not call.arguments:
            error = CheckError(RULE, "its arguments hold a stored secret")
            error.name = self._stored.scrub(call.name)  # A read is named by its URI.
            raise error

    @hookimpl(trylast=True)
    def check_result(self, call: Call, result: Json) -> Outcome:
        if self._stored or KnownSecrets in call.server.state:
            return self._check(call.server, call.name, result, call)
        return None

    @hookimpl(trylast=True)
    def check_server_message(self, message: ServerMessage) -> Outcome:
        if self._stored or KnownSecrets in message.server.state:
            return self._check(message.server, message.method, message.params, None)
        return None

    @hookimpl(trylast=True)
    def check_reply(self, message: ServerMessage) -> Outcome:
        return self.check_server_message(message)

    def _check(self, server: Server, name: str, payload: Json, call: Call | None) -> Outcome:
        document = call.encode(payload) if call else encode(payload)
        echoed = KnownSecrets in server.state and _MARKER in document

        async def scrub() -> Json | None:
            work = server.offload(len(document), partial(self._stored.scrub, payload))
            final: Json = work if isinstance(work, dict) else await work
            if final is payload and not echoed:
                return None
            if call is not None:
                note_cut(call)
            await server.record(
                *("result", name),
                verdict="sanitize",
                rule=RULE,
                reason="it held a secret that a server was given",
                conversation=call.conversation.id if call else "",
            )
            return dict(final)  # A new object has the result checked against its schema.

        return scrub() if echoed or self._stored.may_be_in(document) else None
