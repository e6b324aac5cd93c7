"""Finds secrets whose values are known, plain or encoded, and puts a marker in their place."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any

from mcpshield.detect import trees
from mcpshield.detect.matcher import Matcher

RULE = "secret-given"
MARKER = f"[mcpshield: redacted {RULE}]"
# The key, in a server's state, of a function that is told which stored secrets the server is given.
REMEMBER = "remember secrets"

_LEAST_ANCHOR, _ANCHOR = 3, 16
_PLAIN = re.compile(r"[A-Za-z0-9]+")
# What JSON (however deeply nested), `repr`, a URL or HTML may make of one character.
_ESCAPED = r"(?:\\{1,8}u[0-9a-fA-F]{4}){1,2}|\\{1,8}(?:x[0-9a-f]{2}|U[0-9a-f]{8})|&#?\w{1,8};"
_CONTROLS = {"\n": "n", "\r": "r", "\t": "t"}
_LINE_BREAK = r"(?:\r?\n|(?:\\{1,8}[rn]){1,2})?"
_ALPHABETS = {"+": r"(?:[+-]|%2[bB])", "/": r"(?:\\?/|_|%2[fF])"}


class KnownSecrets:
    """A set of secrets. It is false when empty, and making one that is not compiles, which blocks."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = frozenset(values)
        # The longest goes first, or a secret that begins with another would keep its end.
        forms = [form for value in sorted(self.values, key=len, reverse=True) for form in _forms(value)]
        self._pattern = re.compile("|".join(pattern for pattern, _ in forms))
        anchors = {anchor for _, some in forms for anchor in some}
        # A shorter one would be met all the time.
        telling = forms and min(map(len, anchors)) >= _LEAST_ANCHOR
        self._anchors = Matcher([anchor.encode() for anchor in anchors]) if telling else None

    def __bool__(self) -> bool:
        return bool(self.values)

    def __repr__(self) -> str:
        return f"KnownSecrets({len(self.values)})"

    def may_be_in(self, document: bytes) -> bool:
        """A quick test of a text or of JSON, which never misses."""
        return bool(self.values) and (self._anchors is None or bool(self._anchors.scan(document)))

    def scrub(self, value: Any) -> Any:
        """A string or JSON tree with a marker for each secret; the same object if there is none."""
        return trees.rewrite(value, self._scrub_text) if self.may_be_in(trees.encode(value)) else value

    def _scrub_text(self, text: str, _path: str) -> str:
        if not self.may_be_in(text.encode("utf-8", "surrogatepass")):
            return text
        scrubbed, count = self._pattern.subn(MARKER, text)
        return scrubbed if count else text


def _forms(value: str) -> Iterator[tuple[str, list[str]]]:
    """A pattern for each way to write a secret, and plain words of which any match holds at least one."""
    data = value.encode("utf-8", "surrogatepass")
    yield "".join(map(_character, value)), [_longest_word(value)]
    for separator in ("", " ", "%"):
        digits = data.hex(separator) if separator else data.hex()
        yield f"(?i:{digits})", [f"(?i){digits[: 2 * _ANCHOR]}"]
    for shift in range(3):
        # Only these characters depend on the secret alone, whatever is encoded before and after it.
        start = (shift * 8 + 5) // 6
        run = b64encode(bytes(shift) + data).decode()[start : (shift + len(data)) * 8 // 6]
        half = min(len(run) // 2, _ANCHOR)  # A line break can fall in one half at most.
        pattern = "".join(
            _LINE_BREAK * (at > start and at % 4 == 0) + _ALPHABETS.get(letter, letter)
            for at, letter in enumerate(run, start)
        )
        yield pattern, [_longest_word(run[:half]), _longest_word(run[half : 2 * half])]


def _character(character: str) -> str:
    if _PLAIN.match(character):
        return character
    quoted = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode("utf-8", "surrogatepass"))
    escaped = re.escape(_CONTROLS.get(character, character))
    space = r"|\+" if character == " " else ""
    return rf"(?:\\{{1,8}}{escaped}|(?i:{quoted})|{_ESCAPED}|{re.escape(character)}{space})"


def _longest_word(text: str) -> str:
    return max(_PLAIN.findall(text), key=len, default="")[:_ANCHOR]
