"""Hyperscan, made safe for threads."""

import threading
from collections.abc import Sequence
from typing import Any


class Matcher:
    """A Hyperscan database that any thread may use."""

    def __init__(self, patterns: Sequence[bytes]) -> None:
        import hyperscan

        self._database = hyperscan.Database()
        # Patterns that share an id take twice as long to compile.
        self._database.compile(expressions=list(patterns), ids=list(range(len(patterns))), flags=0)
        self._local = threading.local()

    def scan(self, data: bytes) -> list[tuple[int, int]]:
        """The end and the pattern's index for every match."""
        try:
            scratch = self._local.scratch
        except AttributeError:
            scratch = self._local.scratch = self._database.scratch.clone()
        found: list[tuple[int, int]] = []
        self._database.scan(data, _collect, 0, found, scratch)
        return found


def _collect(id_: int, _start: int, end: int, _flags: int, found: Any) -> None:
    found.append((end, id_))
