"""What a store must offer: records and a log, under transactions. All meaning is added above it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable


class Transaction(Protocol):
    """Records are JSON texts, addressed by a space (what they are), a scope (whose) and a key.

    A record past its `expires`, in seconds since the epoch, is never returned.
    """

    def get(self, space: str, scope: str, key: str) -> str | None:
        """One record."""

    def items(self, space: str, scope: str | None = None) -> list[tuple[str, str, str]]:
        """The scope, key and value of every record in a space, or in one scope of it."""

    def put(self, space: str, scope: str, values: Mapping[str, str], expires: float | None = None) -> None:
        """Add or replace records."""

    def delete(self, space: str, scope: str, keys: Iterable[str]) -> None:
        """Remove records, if they exist."""

    def trim(self, space: str, scope: str, keep: int) -> None:
        """Remove all but the `keep` records of a scope that expire last."""

    def append(self, first: int, entries: Sequence[str]) -> None:
        """Add entries to the log, numbered from `first`."""

    def entries(self, after: int, limit: int) -> list[tuple[int, str]]:
        """The number and text of the log's next entries, in order."""

    def prune(self, through: int) -> None:
        """Remove the log's entries up to a number, and every expired record."""


@runtime_checkable
class Store(Protocol):
    """Blocking storage that any thread may use. Every failure is a `StoreError`."""

    def transaction(self, *, write: bool = False) -> AbstractContextManager[Transaction]:
        """A consistent view, durable once the block ends. Writers, in any process, run one at a time."""
