"""The "did you mean" of error messages."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(word: str, valid: Iterable[str], *, cutoff: float = 0) -> str:
    """A clause to end an error with, naming the valid word that is closest to `word`, if any is close."""
    match = get_close_matches(word.lower(), list(valid), n=1, cutoff=cutoff)
    return f"; the nearest is {match[0]!r}" if match else ""
