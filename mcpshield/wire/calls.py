"""Decides whether a call goes to the server, and in what form."""

import time
from collections import OrderedDict
from dataclasses import replace as copy
from functools import partial

from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import JSONRPCRequest
from msgspec.structs import replace

from mcpshield import approvals, requests
from mcpshield.errors import CheckError
from mcpshield.messages import Call, Definition, Event, Kind
from mcpshield.pins.canonical import fingerprint
from mcpshield.server import Server
from mcpshield.verdicts import Json, Verdict
from mcpshield.wire import limits
from mcpshield.wire.catalog import Catalog
from mcpshield.wire.link import Exchange, Link, meta_of
from mcpshield.wire.methods import CALLS, VERSION

UNKNOWN = frozenset({"private", "untrusted"})
_MOST_ROUNDS = 1000
_REPEAT_SECONDS = 10


class Calls:
    def __init__(self, server: Server, link: Link, catalog: Catalog) -> None:
        self._server = server
        self._link = link
        self._catalog = catalog
        self._core = server.core
        # Calls that the client is expected to go on with, by what its next request will hold.
        self._unfinished: OrderedDict[str, tuple[Call, float, bool]] = OrderedDict()

    async def admit(self, exchange: Exchange) -> Json | None:
        """Set the exchange's call to what may be sent, or raise. Gives a ready result if a plugin has one."""
        server, catalog, core, request = self._server, self._catalog, self._core, exchange.request
        kind, key = CALLS[request.method]
        params = request.params or {}
        name, arguments = params.get(key), params.get("arguments")
        if not isinstance(name, str) or not isinstance(arguments, dict | None):
            raise limits.malformed(f"a call's `{key}` is not text, or its arguments are not an object")
        conversation = core.conversations.current()
        limits.check_nesting(params, limits.encode(params, server.policy.limits), server.policy.limits)
        server.check_standing()

        listing = catalog.usable(kind)
        definition = listing.by_name.get(name) if listing and not listing.holds and key == "name" else None
        if definition is None:
            definition = await catalog.find(kind, name)
            server.check_standing()
        labels = definition.cache.get("labels") if definition else None
        if labels is None:
            labels = await server.labels(request.method, name, definition)
        if kind == "prompt" and arguments:  # Only the text given for no arguments is pinned.
            labels |= {"untrusted"}
        if conversation.stale or (conversation.shared and ("outbound" in labels or "writes" in labels)):
            await core.keeper.load(conversation)
        listing, changes = catalog.listings.get(kind), catalog.changes[kind]
        generation = listing.generation if listing and not listing.failure else core.keeper.generation

        arguments = {"uri": name} if key == "uri" else arguments or {}
        call = exchange.call = Call(server, request.method, name, arguments, conversation, definition, labels)
        ready = None
        if not (self._unfinished and self._resume(exchange, call)):
            call, objections, ready = await core.chain.check_call(call)
            if key == "uri" and (uri := call.arguments["uri"]) != name:
                call = replace(call, name=uri, definition=await catalog.find(kind, uri))
            if objections:
                ready = await self._settle(call, objections, ready)
            if core.enforcing:
                exchange.call = call
            await core.chain.record(self._allowed(call, kind))
        if conversation.unsaved:
            await core.keeper.save(conversation)
        if changes != catalog.changes[kind]:
            await self._confirm(call, anew=True)
        elif generation != core.keeper.generation or listing is not catalog.listings.get(kind):
            await self._confirm(call, anew=False)
        catalog.calls[kind] += ready is None
        return ready if core.enforcing else None

    def expect_round(self, exchange: Exchange, result: Json) -> None:
        """Note that a result asks for another round of the same logical call, which is not judged twice."""
        state, asks = result.get("requestState"), bool(result.get("inputRequests"))
        if asks or isinstance(state, str):
            self._expect(exchange, _round_key(exchange, state, asks), float("inf"), repeat=False)

    def expect_repeat(self, exchange: Exchange) -> None:
        """Note a header mismatch, after which the SDK sends a tool call of the 2026 era once more."""
        request, params = exchange.request, exchange.request.params or {}
        if request.method == "tools/call" and VERSION in meta_of(request) and not exchange.repeat:
            key = _round_key(exchange, params.get("requestState"), bool(params.get("inputResponses")))
            self._expect(exchange, key, time.monotonic() + _REPEAT_SECONDS, repeat=True)

    def _expect(self, exchange: Exchange, key: str, until: float, *, repeat: bool) -> None:
        assert exchange.call is not None
        self._unfinished[key] = exchange.call, until, repeat
        if len(self._unfinished) > _MOST_ROUNDS:
            self._unfinished.popitem(last=False)

    def _resume(self, exchange: Exchange, call: Call) -> bool:
        params = exchange.request.params or {}
        key = _round_key(exchange, params.get("requestState"), bool(params.get("inputResponses")))
        earlier, until, repeat = self._unfinished.pop(key, (None, 0, False))
        if earlier is None or time.monotonic() > until or not _same(earlier.definition, call.definition):
            return False
        exchange.call, exchange.repeat = earlier, repeat
        return True

    async def _settle(self, call: Call, objections: list[Verdict], ready: Json | None) -> Json | None:
        server, chain, approved = self._server, self._core.chain, set[str]()
        about = requests.identity_of(call.definition) if call.definition else (call.method, call.name)
        while left := requests.unsettled(server, about, objections, call.conversation, approved):
            request = requests.call_request(server, call.name, left, call.arguments, call.conversation, call)
            if not await self._link.while_open(partial(approvals.settle, server, request)):
                break
            approved.update(left)
            await self._confirm(call, anew=True)
            _, objections, ready = await chain.check_call(call, chain.hooks["check_call"])
        return ready

    async def _confirm(self, call: Call, *, anew: bool) -> None:
        """Raise if, since the call was judged, its definition has been held or has become another."""
        definition = await self._catalog.find(CALLS[call.method][0], call.name, anew=anew)
        self._server.check_standing()
        if not _same(definition, call.definition):
            raise CheckError("definition-changed", "the definition changed while the call waited")

    def _allowed(self, call: Call, kind: Kind) -> Event:
        detail: Json = {}
        if self._server.policy.audit.arguments:
            detail["arguments"] = requests.storable(call.arguments)
        if (listing := self._catalog.listings.get(kind)) and listing.uncited:
            detail["listed"], detail["kind"], listing.uncited = listing.uncited, kind, None
        return Event(
            *("call", self._server.name, requests.name_of(call), "allow"),
            conversation=call.conversation.id,
            fingerprint=call.definition.fingerprint if call.definition else "",
            detail=detail or None,
        )


def _same(one: Definition | None, other: Definition | None) -> bool:
    if one is None or other is None or one is other:
        return one is other
    return requests.identity_of(one) == requests.identity_of(other)


def _round_key(exchange: Exchange, state: object, answered: bool) -> str:
    assert exchange.call is not None
    call, params = exchange.call, exchange.request.params or {}
    parts = call.method, call.name, params.get("arguments"), call.conversation.key, state, answered
    return fingerprint({"round": parts})


def rewritten(item: SessionMessage, request: JSONRPCRequest, call: Call) -> SessionMessage:
    """The request with the call's arguments, also in the headers that mirror them."""
    params = request.params or {}
    reading = call.method == "resources/read"
    if call.arguments is params.get("arguments") or (not call.arguments and not params.get("arguments")):
        return item
    if reading and call.arguments["uri"] == params["uri"]:
        return item
    params = params | ({"uri": call.arguments["uri"]} if reading else {"arguments": call.arguments})
    metadata = item.metadata
    if isinstance(metadata, ClientMessageMetadata) and inbound.MCP_NAME_HEADER in (metadata.headers or ()):
        prefix = inbound.MCP_PARAM_HEADER_PREFIX.lower()
        headers = {k: v for k, v in (metadata.headers or {}).items() if not k.lower().startswith(prefix)}
        if reading:
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params["uri"])
        elif call.definition is not None:
            mirrored = inbound.x_mcp_header_map(call.definition.wire.get("inputSchema"))
            headers |= inbound.mcp_param_headers(mirrored, call.arguments)
        metadata = copy(metadata, headers=headers)
    return SessionMessage(request.model_copy(update={"params": params}), metadata)
