"""Finds the line of a file that a finding is on."""

import json
import re
from bisect import bisect_left
from functools import cached_property

from mcpshield.operations.configs import Location

_NAMES = re.compile(r'"(?:name|uri|uriTemplate)"\s*:\s*("(?:[^"\\\n]++|\\.)*+")')


class Lines:
    """The lines of one text, counted from 1. It is indexed once, and only if it is asked."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._keys: dict[Location, int] = {(): 0}
        self._last_in: dict[Location, int] = {}

    def at(self, offset: int) -> int:
        return bisect_left(self._breaks, offset) + 1

    def of_definition(self, name: str) -> int:
        """Where a definition with this name or URI first stands."""
        spellings = (json.dumps(name), json.dumps(name, ensure_ascii=False))
        return self.at(max(self._names.get(spelling, 0) for spelling in spellings))

    def of_entry(self, location: Location) -> int:
        """Where these keys of JSON or TOML lead. Ask for a table's entries in the order written."""
        return self.at(self._key(location))

    def _key(self, location: Location) -> int:
        if location not in self._keys:
            table, key = location[:-1], re.escape(location[-1])
            start, pattern = self._key(table), re.compile(rf"(?<![\w-]){key}(?:\"\s*:|\"?[\].]|\s*=)")
            found = pattern.search(self._text, self._last_in.get(table, start))
            found = found or pattern.search(self._text, start)
            self._keys[location] = self._last_in[table] = found.start() if found else start
        return self._keys[location]

    @cached_property
    def _breaks(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self._text)]

    @cached_property
    def _names(self) -> dict[str, int]:
        return {match[1]: match.start() for match in reversed(list(_NAMES.finditer(self._text)))}
