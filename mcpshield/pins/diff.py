"""Field-by-field, word-level differences between two versions of a definition."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, Literal

import msgspec

from mcpshield.detect.unicode import visible
from mcpshield.pins.canonical import TEXT_FIELDS, canonical, normalise

Grade = Literal["cosmetic", "functional", "hostile"]
Edit = Literal["same", "removed", "added"]

_ABSENT: Any = object()
_WORDS = re.compile(r"\s+|\w+|[^\w\s]")
_NUMBERS = re.compile(r"\d+(?:[.,]\d+)*")
# Aligning words takes quadratic time, so a longer stretch is shown as replaced whole.
_MOST_WORDS = 1000
_CONTEXT = 60
BRACKETS = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}


class Change(msgspec.Struct, frozen=True):
    """One field that differs. `mask` is a pattern that would exempt the change, if only numbers moved."""

    path: str
    words: tuple[tuple[Edit, str], ...]
    mask: str = ""

    def pieces(self) -> Iterator[tuple[Edit, str]]:
        """The words as a person should see them: escaped, with long unchanged stretches shortened."""
        for edit, text in self.words:
            if edit == "same" and len(text) > 3 * _CONTEXT:
                text = f"{text[:_CONTEXT]} ... {text[-_CONTEXT:]}"
            yield edit, visible(text)

    def __str__(self) -> str:
        line = f"{visible(self.path)}: " + "".join(BRACKETS[e].format(text) for e, text in self.pieces())
        return f"{line}\n  if this keeps changing, set masks = ['{self.mask}']" if self.mask else line


class Diff(msgspec.Struct, frozen=True):
    """All that differs between two versions."""

    grade: Grade
    changes: tuple[Change, ...]

    def __str__(self) -> str:
        return "\n".join(map(str, self.changes))


def diff(before: Mapping[str, Any], after: Mapping[str, Any], masks: Sequence[str] = ()) -> Diff:
    """Compare two definitions. The grade is cosmetic or functional: hostility is for a scan to tell."""
    fields = list(_differences(normalise(before, masks), normalise(after, masks), ()))
    cosmetic = fields and all(_is_cosmetic(*field) for field in fields)
    return Diff("cosmetic" if cosmetic else "functional", tuple(_change(*field) for field in fields))


def _differences(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new) and _has_objects(old):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, (*path, str(index)))
    elif old is _ABSENT or new is _ABSENT or canonical(old) != canonical(new):
        yield path, old, new


def _has_objects(items: list[Any]) -> bool:
    return any(isinstance(item, dict) for item in items)


def _is_cosmetic(path: tuple[str, ...], old: Any, new: Any) -> bool:
    if path[1:] == ("$schema",):
        return True
    if path[-1] not in TEXT_FIELDS or {"default", "const"} & set(path):
        return False
    return isinstance(old, str) and isinstance(new, str) and _wording(old) == _wording(new)


def _wording(text: str) -> list[str]:
    """The text apart from case, spacing, emphasis and the punctuation that ends a word."""
    return [word.strip("*`").rstrip(".,;:!") for word in text.casefold().split()]


def _change(path: tuple[str, ...], old: Any, new: Any) -> Change:
    both_text = isinstance(old, str) and isinstance(new, str)
    before, after = (
        value if both_text else "" if value is _ABSENT else canonical(value).decode() for value in (old, new)
    )
    mask = _mask(old, new) if both_text and path[-1] in TEXT_FIELDS else ""
    words = tuple((edit, "".join(run)) for edit, run in _align(before, after) if run)
    return Change(
        "/".join(key if len(key) <= _CONTEXT else f"{key[:_CONTEXT]}..." for key in path), words, mask
    )


def _align(before: str, after: str) -> Iterator[tuple[Edit, list[str]]]:
    old, new = _WORDS.findall(before), _WORDS.findall(after)
    head = _in_common(old, new)
    tail = _in_common(old[head:][::-1], new[head:][::-1])
    yield "same", old[:head]
    rest, old, new = old[len(old) - tail :], old[head : len(old) - tail], new[head : len(new) - tail]
    kept: list[tuple[int, int, int]] = []
    if max(len(old), len(new)) <= _MOST_WORDS:
        blocks = SequenceMatcher(str.isspace, old, new).get_matching_blocks()
        # A lone space or comma in common is chance, and would shred the diff.
        kept = [(a, b, size) for a, b, size in blocks if len("".join(old[a : a + size]).strip()) > 2]
    i = j = 0
    for a, b, size in (*kept, (len(old), len(new), 0)):
        yield "removed", old[i:a]
        yield "added", new[j:b]
        yield "same", old[a : a + size]
        i, j = a + size, b + size
    yield "same", rest


def _in_common(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))


def _mask(old: str, new: str) -> str:
    if _NUMBERS.split(old) != _NUMBERS.split(new):
        return ""
    patterns = {
        re.escape(" ".join(words[max(index - 1, 0) : index + 1])): None
        for words in [_NUMBERS.sub("0", new).split()]
        for index, (was, now) in enumerate(zip(old.split(), new.split(), strict=True))
        if was != now
    }
    mask = "|".join(patterns).replace("\\ ", r"\s+").replace("0", _NUMBERS.pattern).replace("'", ".")
    return mask if mask == visible(mask) and len(mask) < 500 else ""
