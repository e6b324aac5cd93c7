"""What base64, hex and percent-encoded runs decode to."""

import binascii
import re
from collections.abc import Iterable, Iterator
from string import hexdigits
from urllib.parse import unquote

from mcpshield.detect.sentences import Span
from mcpshield.detect.signals import matches_near

#: How many encodings may be wrapped in one another.
MAX_DEPTH = 3

_RUN = re.compile(
    r"\b[0-9a-fA-F]{2}(?: [0-9a-fA-F]{2}\b){7,}+"
    r"|(?<![A-Za-z0-9+/])(?:(?:[A-Za-z0-9+/]{60,76}\r?\n(?=[A-Za-z0-9+/=]{4}))++[A-Za-z0-9+/]*+"
    r"|[A-Za-z0-9+/_-]{16,}+)={0,2}"
)
# Every run starts with one of these shapes, in a text whose characters are replaced by their classes.
_SOLID, _SPACED = b"a" * 16, b"hh " * 7
_AS_SOLID = bytes(ord("a" if chr(byte).isalnum() or byte in b"+/_-" else " ") for byte in range(256))
_AS_SPACED = bytes(ord("h" if chr(byte) in hexdigits else " " if byte == 32 else ".") for byte in range(256))
_PIECE = re.compile(r"[A-Za-z0-9+]{16,}")
_PERCENT = re.compile(r"%[0-9a-fA-F]{2}")
_HEX = re.compile(r"(?:0x)?((?:[0-9a-fA-F]{2} ?)++)")
_BINARY = re.compile("[\x00-\x08\x0e-\x1a\ufffd]")
_STANDARD = str.maketrans("-_", "+/", "\r\n=")


def _decode(run: str) -> str | None:
    """The text that a run stands for, or `None` if it stands for something else."""
    if digits := _HEX.fullmatch(run):
        data = bytes.fromhex(digits[1])
    else:
        run = run.translate(_STANDARD).replace(" ", "")
        data = binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + "==")
    text = data.decode("utf-8", "replace")
    return None if _BINARY.search(text, 0, min(len(text) - 1, 256)) else text


def _decode_match(match: re.Match[str]) -> Iterator[tuple[Span, str]]:
    if decoded := _decode(match[0]):
        yield match.span(), decoded
    elif len(match[0]) < 4096:
        # A run may be one part of a path or of a name, where its own alphabet supplies the separators.
        for piece in _PIECE.finditer(match.string, *match.span()):
            if piece[0] != match[0] and (decoded := _decode(piece[0])):
                yield piece.span(), decoded


def encoded_runs(text: str, places: Iterable[int]) -> Iterator[tuple[Span, str]]:
    """The base64 and hex runs near the places that stand for text, with that text."""
    for match in matches_near(_RUN, text, places, back=32, ahead=64):
        yield from _decode_match(match)


def decodings(text: str, *, depth: int = MAX_DEPTH) -> Iterator[str]:
    """What the encoded runs in a text decode to, and so on for encodings within those."""
    if depth == 0:
        return
    if "%" in text and _PERCENT.search(text):
        unquoted = unquote(text)
        yield unquoted
        yield from decodings(unquoted, depth=depth - 1)
    for match in _runs(text):
        for _, decoded in _decode_match(match):
            yield decoded
            yield from decodings(decoded, depth=depth - 1)


def has_room(text: str) -> bool:
    """Whether a text has a stretch that could be base64, hex or a token."""
    data = text.encode("ascii", "replace")
    return data.translate(_AS_SOLID).find(_SOLID) >= 0 or data.translate(_AS_SPACED).find(_SPACED) >= 0


def _runs(text: str) -> Iterator[re.Match[str]]:
    """What `_RUN.finditer` gives, many times sooner: it is tried only where the text has a run's shape."""
    data = text.encode("ascii", "replace")
    solids, spaceds = data.translate(_AS_SOLID) + b" " + _SOLID, data.translate(_AS_SPACED) + b"." + _SPACED
    position, solid, spaced = 0, -1, -1
    while True:
        solid = solid if solid >= position else solids.find(_SOLID, position)
        spaced = spaced if spaced >= position else spaceds.find(_SPACED, position)
        if (start := min(solid, spaced)) >= len(text):
            return
        position = start + 1
        if match := _RUN.match(text, start):
            position = match.end()
            yield match
