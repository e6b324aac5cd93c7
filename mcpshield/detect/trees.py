"""Strings inside JSON, whether it is a tree of values or text."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from mcpshield.detect.findings import Finding
from mcpshield.detect.sentences import Span

_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u\w{4}|.)")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_OPENING = re.compile(rb'\s*[\[{"]')
_LONGEST_POINTER = 1000
_LONG, _NARROW = 64, 8
_encode = msgspec.json.Encoder().encode


def encode(value: Any) -> bytes:
    """A tree as JSON. Lone surrogates, which msgspec refuses, are kept."""
    try:
        return _encode(value)
    except (UnicodeEncodeError, TypeError):
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=dict)
        return text.encode("utf-8", "surrogatepass")


def without_long(value: Any, long: list[tuple[Any, str]], depth: int = 4) -> Any:
    """A tree with its long strings emptied, which are added to `long` after their keys.

    Only the narrow top of the tree is walked. That is where a result has its text.
    """
    if len(value) > _NARROW:
        return value
    rest = value
    for key, item in value.items() if type(value) is dict else enumerate(value):
        new = item
        if type(item) is str and len(item) > _LONG:
            long.append((key, item))
            new = ""
        elif type(item) in (dict, list) and depth:
            new = without_long(item, long, depth - 1)
        if new is not item:
            rest = value.copy() if rest is value else rest
            rest[key] = new
    return rest


def is_json(data: bytes) -> bool:
    if not _OPENING.match(data):
        return False
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (ValueError, RecursionError):
        try:
            json.loads(data.decode("utf-8", "surrogatepass"))
        except (ValueError, RecursionError):
            return False
    return True


def strings_at(document: bytes, places: Iterable[int]) -> Iterator[tuple[Span, str, str]]:
    """The strings of a JSON document that hold the places, which are in order.

    Each comes with its span in bytes, without the quotes, and with the end of its key if it has one.
    """
    masked = document.replace(b"\\\\", b"  ").replace(b'\\"', b"  ") if b"\\" in document else document
    outside = 0
    for place in places:
        if place < outside:
            continue
        if masked.count(b'"', outside, place + 1) % 2 == 0:
            outside = place + 1
            continue
        start, end = masked.rfind(b'"', 0, place + 1) + 1, masked.find(b'"', place + 1)
        outside = end + 1
        string = document[start:end].decode("utf-8", "surrogatepass")
        if "\\" in string:
            string = json.loads(f'"{string}"')
        before = document[max(0, start - 40) : start - 1].rstrip()
        key = before[:-1].rstrip(b'" ').rpartition(b'"')[2] if before.endswith(b":") else b""
        yield (start, end), string, key.decode("ascii", "ignore")


def escaped_offsets(literal: str) -> Callable[[int], int]:
    """Maps an index in a string to the index in its JSON literal."""
    indexes, shifts = [], [0]
    for match in _ESCAPE.finditer(literal):
        indexes.append(match.start() - shifts[-1])
        shifts.append(shifts[-1] + len(match[0]) - 1)
    return lambda index: index + shifts[bisect_left(indexes, index)]


def blank_escapes(text: str) -> str:
    """A JSON text with as many spaces in place of each escape."""
    return _ESCAPE.sub(lambda match: " " * len(match[0]), text)


def escaped_strings(text: str) -> Iterator[tuple[int, str, str]]:
    """The strings of a JSON text that have escapes: where each starts, as written, and decoded."""
    for match in _STRING.finditer(text) if "\\" in text else ():
        if "\\" in match[0]:
            yield match.start() + 1, match[0][1:-1], json.loads(match[0])


def within_strings(text: str, findings: Iterable[Finding]) -> Iterator[tuple[Finding, Span]]:
    """The parts of each finding that lie inside the strings of a JSON text, with escapes kept whole."""
    literals = [(match.start() + 1, match.end() - 1) for match in _STRING.finditer(text)]
    inside = {
        at: match.span() for match in _ESCAPE.finditer(text) for at in range(match.start() + 1, match.end())
    }
    for finding in findings:
        start, end = finding.span
        start, end = (inside.get(start, (start, start))[0], inside.get(end, (end, end))[1])
        index = bisect_left(literals, start, key=lambda literal: literal[1])
        while index < len(literals) and literals[index][0] < end:
            yield (finding, (max(start, literals[index][0]), min(end, literals[index][1])))
            index += 1


def pointer(path: str, key: object) -> str:
    """The JSON Pointer to a child. One that would be too long ends in `/…`, since every child copies it."""
    if path.endswith("/…"):
        return path
    name = str(key)
    if len(path) + len(name) > _LONGEST_POINTER:
        return f"{path}/…"
    return f"{path}/{name.replace('~', '~0').replace('/', '~1')}"


def strings(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Every string and key of a tree, after its JSON Pointer."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield pointer(path, key), str(key)
            yield from strings(item, pointer(path, key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from strings(item, f"{path}/{index}")


def rewrite(value: Any, change: Callable[[str, str], str], path: str = "") -> Any:
    """A tree with `change(string, path)` for every string and key. What is unchanged is shared."""
    if isinstance(value, str):
        return change(value, path)
    if isinstance(value, Mapping):
        entries: dict[Any, Any] = {}
        same, clashes = True, 0
        for key, item in value.items():
            name = change(key, path) if isinstance(key, str) else key
            stem = name
            while name is not key and (name in entries or name in value):
                clashes += 1
                name = f"{stem}_{clashes}"
            entries[name] = rewrite(item, change, pointer(path, name))
            same = same and name is key and entries[name] is item
        return value if same else entries
    if isinstance(value, list | tuple):
        items = [rewrite(item, change, f"{path}/{index}") for index, item in enumerate(value)]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    return value
