"""Whether a schema's regular expression can stall Python's backtracking matcher.

The pattern is never run. A repetition stalls when some text can be divided among its turns in more than
one way, so this builds the pattern's position automaton and looks for two paths over the same text.
"""

import re
import warnings
from collections import Counter
from functools import lru_cache
from itertools import product
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

_MAX_LENGTH = 4096
_MAX_STEPS = 200_000
#: A bounded repetition with more turns than this is as bad as an endless one.
_MANY = 10
#: This many repetitions in a row over the same characters take time of that degree.
_DEGREE = 4
_SAMPLE = frozenset([*range(128), 0xE9, 0x3000, 0x4E2D])
_CATEGORIES = {
    f"CATEGORY_{prefix}{name}": frozenset(code for code in _SAMPLE if re.match(escape, chr(code)))
    for name, letter in (("DIGIT", "d"), ("SPACE", "s"), ("WORD", "w"))
    for prefix, escape in (("", f"\\{letter}"), ("NOT_", f"\\{letter.upper()}"))
}


class _TooComplex(Exception):
    pass


class _Part(NamedTuple):
    """The positions at which a part of a pattern can begin and end, and whether it can match nothing."""

    first: list[int]
    last: list[int]
    optional: bool


def _characters(operation: str, argument: Any) -> frozenset[int]:
    match operation:
        case "LITERAL":
            return frozenset([argument])
        case "NOT_LITERAL":
            return _SAMPLE - {argument}
        case "RANGE":
            return frozenset([*argument, *(code for code in _SAMPLE if argument[0] <= code <= argument[1])])
        case "CATEGORY":
            return _CATEGORIES[str(argument)]
        case "IN":
            items = [_characters(str(kind), item) for kind, item in argument if str(kind) != "NEGATE"]
            members = frozenset().union(*items)
            return members if len(items) == len(argument) else _SAMPLE - members
    return _SAMPLE - {10}


class _Automaton:
    def __init__(self, pattern: Any, *, caseless: bool) -> None:
        self.accepts: list[frozenset[int]] = []
        self.follows: list[Counter[int]] = []
        self._caseless = caseless
        self._steps = 0
        self._sequence(pattern)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise _TooComplex

    def _link(self, sources: list[int], targets: list[int]) -> None:
        self._spend(len(sources) * len(targets) + 1)
        for source in sources:
            self.follows[source].update(targets)

    def _join(self, one: _Part, other: _Part) -> _Part:
        self._link(one.last, other.first)
        return _Part(
            one.first + other.first if one.optional else one.first,
            other.last + one.last if other.optional else other.last,
            one.optional and other.optional,
        )

    def _sequence(self, items: Any) -> _Part:
        whole = _Part([], [], True)
        for operation, argument in items:
            whole = self._join(whole, self._item(str(operation), argument))
        return whole

    def _item(self, operation: str, argument: Any) -> _Part:
        match operation:
            case "SUBPATTERN":
                return self._sequence(argument[3])
            case "ATOMIC_GROUP":
                return self._sequence(argument)
            case "BRANCH" | "GROUPREF_EXISTS":
                options = argument[1] if operation == "BRANCH" else [argument[1], argument[2] or []]
                parts = [self._sequence(option) for option in options]
                # Two ways to match nothing are two paths to whatever comes next.
                ways = sum(part.optional for part in parts)
                first = [position for part in parts for position in part.first]
                last = [position for part in parts for position in part.last]
                if ways > 1:
                    twin = self._item("BRANCH", (None, [[("LITERAL", -1)], [("LITERAL", -1)]]))
                    first, last = first + twin.first, last + twin.last
                return _Part(first, last, ways > 0)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                return self._repeat(*argument)
            case "ASSERT" | "ASSERT_NOT":
                self._sequence(argument[1])
                return _Part([], [], True)
            case "AT" | "FAILURE":
                return _Part([], [], True)
        characters = _characters(operation, argument)
        if self._caseless:
            characters |= {code ^ 32 for code in characters if 0 < code < 128 and chr(code).isalpha()}
        self.accepts.append(characters)
        self.follows.append(Counter())
        return _Part([len(self.accepts) - 1], [len(self.accepts) - 1], False)

    def _repeat(self, least: int, most: int, body: Any) -> _Part:
        shortest, longest = body.getwidth()
        if most > _MANY and (most > 256 or shortest != longest):
            part = self._sequence(body)
            self._link(part.last, part.first)
            if part.optional and least > _MANY:
                self._link(part.last, part.first)
            return _Part(part.first, part.last, part.optional or least == 0)
        # The optional turns nest, as in a(a(a)?)?, so that they add no ambiguity of their own.
        whole = _Part([], [], True)
        for turn in range(min(most, least + 2, 64), 0, -1):
            whole = self._join(self._sequence(body), whole)
            whole = whole._replace(optional=whole.optional or turn > least)
        return whole

    def _reachable(self, start: int) -> set[int]:
        seen, queue = set(self.follows[start]), list(self.follows[start])
        for position in queue:
            self._spend(1)
            fresh = self.follows[position].keys() - seen
            seen |= fresh
            queue += fresh
        return seen

    def is_exponential(self) -> bool:
        """Whether two different paths leave a position and come back to it over the same text."""
        done: set[int] = set()
        for start, follows in enumerate(self.follows):
            if start in done or not follows or start not in (reach := self._reachable(start)):
                continue
            loop = {position for position in reach if start in self._reachable(position)}
            done |= loop
            if any(self.follows[one][other] > 1 for one in loop for other in loop):
                return True
            queue = [(position, position) for position in loop]
            seen = set(queue)
            for one, other in queue:
                for pair in product(self.follows[one].keys() & loop, self.follows[other].keys() & loop):
                    self._spend(1)
                    if pair[0] == pair[1] and one != other:
                        return True
                    if pair not in seen and self.accepts[pair[0]] & self.accepts[pair[1]]:
                        seen.add(pair)
                        queue.append(pair)
        return False

    def is_steep(self) -> bool:
        """Whether one repeated character can be shared out among many repetitions, as in `.*a.*a.*a.*b`."""
        if sum(position in follows for position, follows in enumerate(self.follows)) < _DEGREE:
            return False
        for code in frozenset().union(*self.accepts):
            loops = [0] * len(self.accepts)
            self._spend(len(loops))
            for position in reversed(range(len(loops))):
                if code in self.accepts[position]:
                    follows = self.follows[position]
                    later = max((loops[target] for target in follows if target > position), default=0)
                    loops[position] = later + (position in follows)
            if max(loops) >= _DEGREE:
                return True
        return False


@lru_cache(maxsize=1024)
def can_stall(pattern: str) -> bool:
    """A pattern too large to analyse counts as one that can; one that `re` refuses does not."""
    if len(pattern) > _MAX_LENGTH:
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(pattern)
        automaton = _Automaton(parsed, caseless="(?i" in pattern)
        return automaton.is_exponential() or automaton.is_steep()
    except (re.error, OverflowError, ValueError):
        return False
    except (_TooComplex, RecursionError):
        return True
