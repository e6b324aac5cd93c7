"""Fetches listings, and turns their entries into definitions without redoing what has not changed."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import anyio
import msgspec
from mcp.shared.message import SessionMessage
from mcp.types import INVALID_REQUEST, JSONRPCResponse

from mcpshield.errors import CheckError
from mcpshield.messages import Definition, Kind
from mcpshield.pins.canonical import fingerprint
from mcpshield.server import INLINE_BYTES, Server
from mcpshield.verdicts import Json
from mcpshield.wire import limits
from mcpshield.wire.link import Link
from mcpshield.wire.methods import LISTED

_pack = msgspec.msgpack.Encoder().encode


class ListingRefusedError(CheckError):
    """The server answered a listing with an error."""

    def __init__(self, kind: Kind, reply: SessionMessage) -> None:
        detail = getattr(reply.message, "error", "")
        super().__init__("listing-failed", f"the server would not list its {kind}s", str(detail))
        self.reply = reply
        # An HTTP session has expired, say, and the client needs that very error to know to reconnect.
        self.is_transport = bool(reply.metadata) or getattr(detail, "code", 0) == INVALID_REQUEST


class Page(msgspec.Struct, frozen=True):
    """One page as it arrived, and the definitions on it. Equal `packed` bytes mean equal entries."""

    result: Json
    packed: bytes
    definitions: list[Definition]


Pages = dict[str | None, Page]


def define(server: Server, kind: Kind, name: object, entry: object) -> Definition:
    """A definition with its own copy of the entry, since the client may change what it is handed."""
    if not isinstance(entry, dict):
        raise limits.malformed(f"a {kind} is not an object")
    wire = msgspec.json.decode(limits.encode(entry, server.policy.limits))
    if wire != entry:  # JSON has no NaN or Infinity, and they must not pass for null.
        wire = json.loads(json.dumps(entry), parse_constant=lambda constant: {"$number": constant})
    return Definition(server, kind, name if isinstance(name, str) else "", wire, fingerprint(wire))


async def fetch(
    server: Server, link: Link, kind: Kind, params: Json, previous: Pages, *, whole: bool = True
) -> Pages:
    """The pages of a listing by cursor, from the one that `params` asks for."""
    bounds = server.policy.limits
    pages: Pages = {}
    cursor, total, size = params.get("cursor"), 0, 0
    earlier = iter(previous.values())
    with anyio.move_on_after(bounds.listing_seconds):
        while True:
            reply = await link.request(LISTED[kind].method, params)
            if not isinstance(reply.message, JSONRPCResponse):
                raise ListingRefusedError(kind, reply)
            page = await read_page(server, kind, reply.message.result, next(earlier, None))
            if cursor == "" and None in pages and page.packed == pages[None].packed:
                return pages  # This server means "no more" by an empty cursor, and has started over.
            pages[cursor] = page
            total, size = total + len(page.definitions), size + len(page.packed)
            if total > bounds.definitions:
                raise _too_many(server)
            if size > bounds.message_bytes:
                raise limits.too_much(f"a listing is over {bounds.message_bytes} bytes", "message_bytes")
            cursor = page.result.get("nextCursor")
            if cursor is None or not whole:
                return pages
            if not isinstance(cursor, str) or cursor in pages:
                raise limits.malformed("a listing's cursor is not text, or leads in a circle")
            if len(pages) >= bounds.pages:
                raise limits.too_much(f"a listing is over the limit of {bounds.pages} pages", "pages")
            params = {**params, "cursor": cursor}
    raise limits.too_much(f"a listing timed out after {bounds.listing_seconds:g} s", "listing_seconds")


async def read_page(server: Server, kind: Kind, result: Json, last: Page | None) -> Page:
    entries = result.get(LISTED[kind].field)
    if not isinstance(entries, list):
        raise limits.malformed(f"a listing has no `{LISTED[kind].field}` array")
    if len(entries) > server.policy.limits.definitions:
        raise _too_many(server)
    try:
        packed = _pack(entries)
    except (OverflowError, RecursionError, UnicodeEncodeError, TypeError):
        packed = limits.encode(entries, server.policy.limits)
    if last is not None and last.packed == packed:
        return Page(result, last.packed, last.definitions)
    known = {each.fingerprint: each for each in last.definitions} if last else {}
    work = partial(_define_all, server, kind, entries, known)
    return Page(
        result, packed, work() if len(packed) <= 4 * INLINE_BYTES else await anyio.to_thread.run_sync(work)
    )


def _define_all(
    server: Server, kind: Kind, entries: list[Any], known: Mapping[str, Definition]
) -> list[Definition]:
    bounds, key = server.policy.limits, LISTED[kind].key
    definitions = []
    for entry in entries:
        definition = define(server, kind, entry.get(key) if isinstance(entry, dict) else None, entry)
        limits.check_nesting(entry, limits.encode(entry, bounds), bounds)
        definitions.append(known.get(definition.fingerprint, definition))
    return definitions


def _too_many(server: Server) -> CheckError:
    most = server.policy.limits.definitions
    return limits.too_much(f"a listing is over the limit of {most} definitions", "definitions")
