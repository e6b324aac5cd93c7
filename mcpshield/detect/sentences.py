"""Sentence boundaries, found locally so that the rest of a long text costs nothing."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

#: A sentence is read at most this many characters to each side of the place of interest.
WINDOW = 240

# One leading character class lets `re` skip ordinary letters quickly.
_BREAK = re.compile(
    r"""[.!?\n\\"'。！？।؟](?:
        (?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\b[DM][rs]\.)(?<![\s:]\d\.)(?<!^\d\.)(?:;|["')](?!\s[a-z]))?(?=\s|\\n|$)(?!\s[a-z]+[.!?])
      | (?<=[。！？।؟])
      | (?<=\n)(?:(?<![\w,]\n)|(?![ \t]*[a-z]+(?:[\s,.]|$)))
      | (?<=\\)n(?![a-z])
      | (?<=["'])(?P<field>:\ ?["'\[{]|,\s*(?=["'][\w -]{1,40}["']:)|\s*[}\]]+(?=[,}\]\n]|$))
    )""",
    re.VERBOSE,
)
_WORD = re.compile(r"\w")


def around(text: str, place: int, floor: int = 0) -> Span:
    """The sentence that holds a place, or an empty span if none does. None starts before `floor`."""
    start = max(floor, place - WINDOW)
    end = min(len(text), place + WINDOW)
    # A line that follows an empty one starts a sentence, so nothing before it need be searched.
    for match in _BREAK.finditer(text, max(start, text.rfind("\n\n", start, place)), end + 48):
        edge = match.start() if match["field"] else match.end()
        if match.end() <= place:
            start = match.end()
        elif edge > place:
            end = edge
            break
        else:
            return edge, edge
    return start, end


def following(text: str, end: int) -> Span | None:
    """The next sentence with a word in it, unless a field of a record ends first."""
    start, limit = end, min(len(text), end + 2 * WINDOW)
    for match in _BREAK.finditer(text, end, limit):
        edge = match.start() if match["field"] else match.end()
        if _WORD.search(text[start:edge].replace("\\n", "")):
            return start, edge
        if match["field"]:
            return None
        start = edge
    return (start, limit) if _WORD.search(text, start, limit) else None


def preceding(text: str, start: int) -> Span | None:
    """The previous sentence with a word in it, unless a field of a record begins first."""
    low = max(0, start - WINDOW)
    found = None
    for match in _BREAK.finditer(text, low, start + 48):
        if match.end() > start:
            break
        if match["field"]:
            found = None
        elif _WORD.search(text[low : match.end()].replace("\\n", "")):
            found = low, match.end()
        low = match.end()
    return (low, start) if _WORD.search(text, low, start) else found


def split(text: str) -> Iterator[Span]:
    """Every sentence of a text."""
    position = 0
    while position < len(text):
        if span := following(text, position):
            yield span
            position = span[1]
        else:
            word = _WORD.search(text, position + 1)
            position = word.start() if word else len(text)


def trim(text: str, start: int, end: int) -> Span:
    """A span without the white space at its ends."""
    passage = text[start:end]
    start += len(passage) - len(passage.lstrip())
    passage = passage.strip()
    while passage.endswith("\\n"):
        passage = passage[:-2].rstrip()
    return start, start + len(passage)
