"""Notices a write to something whose content was cut when it was read, which would lose the cut part."""

from collections.abc import Iterator
from pathlib import PureWindowsPath
from urllib.parse import unquote

from mcpshield.conversation import OVERFLOW
from mcpshield.detect.arguments import leaves, role, words
from mcpshield.messages import Call

CUT = "cut"
_IDENTIFIERS = {"id", "ids", "uri", "url", "key", "number", "name", "slug"}


def note_cut(call: Call) -> None:
    call.conversation.mark(CUT)
    for flag in _flags(call):
        call.conversation.mark(flag, bounded=True)


def overwrites_cut(call: Call) -> bool:
    flags = call.conversation.flags
    return OVERFLOW in flags or not flags.isdisjoint(_flags(call))


def _flags(call: Call) -> Iterator[str]:
    """A file is known by its last name, however its path is spelt. An id means something to one server."""
    for name, value, _ in leaves(call.arguments):
        if not value or len(value) > 4096:
            continue
        if role(name) == "path" or value.startswith("file:"):
            yield f"cut {call.server.ledger.digest(PureWindowsPath(unquote(value)).name.casefold())}"
        elif role(name) != "prose" and _IDENTIFIERS.intersection(words(name)[-1:]):
            yield f"cut {call.server.ledger.digest(call.server.name, value)}"
