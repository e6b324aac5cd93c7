"""Tells whether a text carries a piece of other texts, of which only hashes are kept."""

import re
import threading
import unicodedata
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, filterfalse
from urllib.parse import unquote

from mcpshield.detect.distinctive import is_distinctive, is_telling

Words = tuple[bytes, ...]

_RUN = 7
_UNSPACED_RUN = 11  # Characters of Chinese or Japanese that say about as much as seven words.
_SHORTEST = 3
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_UNSPACED_BYTES = re.compile(b"[\xe3-\xe9]")
_ESCAPE = re.compile(r"\\\\*+(?:u([0-9a-fA-F]{4})|[nrt])?")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff\u2019]")
_PUNCTUATION = re.compile(r"[^\w\0-\x7f\u0300-\u0e7f]+|[\u060c\u061b\u061f\u0964]")
_NUMBER = re.compile(rb"\d(?:[ ().-]{0,2}+\d){7,}+")
_ROADS = frozenset(b"street st avenue ave road rd lane boulevard blvd terrace".split())
_STREET = re.compile(rb"\d(?<!\d\d)\d*+ (?:[a-z]++ ){1,3}?(?=(?:%b)\b)" % b"|".join(sorted(_ROADS)))


def _keeping(symbols: bytes) -> bytes:
    return bytes(c if c > 127 or bytes([c]).isalnum() or c in symbols else 32 for c in range(256))


_SYMBOLS = b"!#$%*+@^~._-&"
_WORDS, _TOKENS = _keeping(b""), _keeping(_SYMBOLS)
_NO_JOINS, _NO_DOTS = bytes.maketrans(b"&+", b"  "), bytes.maketrans(b"._-", b"   ")
_NOT_DIGITS = bytes(c for c in range(256) if c not in b"0123456789")


class TextIndex:
    """A set of texts. It takes about eight bytes a word, and is safe across threads."""

    def __init__(self, *, phrases: bool = False) -> None:
        """With `phrases` it holds every few words in a row, at five times the size.

        That suits the user's words, in which another index's short value stands inside a sentence.
        """
        self._phrases = phrases
        self._fresh = array("q")
        self._runs: list[array[int]] = []  # Each is sorted, and over twice the size of the next.
        self._lengths: set[int] = set()  # Of the short texts and values held.
        self._lock = threading.Lock()

    def add(self, text: str) -> None:
        folded = _fold(text)
        words = _words(folded)
        marks = array("q", list(map(hash, chain(_runs(words, folded), _tokens(folded, words)))))
        short = set(_short_values(folded))
        if self._phrases:
            longest = _UNSPACED_RUN if _UNSPACED_BYTES.search(folded) else _RUN
            short.update(*(_windows(words, length) for length in range(_SHORTEST, longest)))
        marks.extend(map(hash, short))
        with self._lock:
            self._fresh += marks
            self._lengths.update(map(len, short))

    def marks(self, text: str) -> set[int]:
        """The marks of `text` that this index holds. A piece has the same mark in every index."""
        if len(text) < 5 or not (self._fresh or self._runs):
            return set()
        folded = _fold(text)
        words = _words(folded)
        tokens, lengths = _tokens(folded, words), tuple(self._lengths)

        def phrases() -> Iterator[Words]:
            return chain(_runs(words, folded), *(_windows(words, length) for length in lengths))

        held = self._held(set(map(hash, chain(phrases(), tokens))))
        if not held:
            return held
        # Deciding what is too ordinary to count is slow, so it is done only for what was found.
        found = {hash(key) for key, token in tokens.items() if hash(key) in held and is_distinctive(token)}
        return found | {hash(phrase) for phrase in phrases() if hash(phrase) in held and is_telling(phrase)}

    def _held(self, marks: set[int]) -> set[int]:
        held: set[int] = set()
        for run in self._sorted() if marks else ():
            if len(run) < 16 * len(marks):
                held |= marks.intersection(run)
            else:
                last = len(run) - 1
                held.update(mark for mark in marks if run[bisect_left(run, mark, 0, last)] == mark)
        return held

    def _sorted(self) -> list["array[int]"]:
        """Sorting waits for a look-up, which most of what is added never meets."""
        with self._lock:
            if self._fresh:
                runs, merged = self._runs.copy(), sorted(set(self._fresh))
                while runs and len(runs[-1]) <= 2 * len(merged):
                    merged = list(dict.fromkeys(sorted(chain(runs.pop(), merged))))
                self._runs, self._fresh = [*runs, array("q", merged)], array("q")
            return self._runs


def _fold(text: str) -> bytes:
    """Lower-case UTF-8 without escapes, and with each Chinese or Japanese character as a word."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)
    if "%2" in text or "%40" in text or "%E" in text or "%D" in text:
        text = unquote(text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold()
        text = _UNSPACED.sub(r" \g<0> ", _PUNCTUATION.sub(" ", text))
    return text.encode(errors="ignore").lower()


def _words(folded: bytes) -> list[bytes]:
    return folded.translate(_WORDS, b"'").split()


def _windows(words: list[bytes], length: int) -> Iterator[Words]:
    return (
        zip(*[words[start:] for start in range(length)], strict=False) if len(words) >= length else iter(())
    )


def _runs(words: list[bytes], folded: bytes) -> Iterator[Words]:
    if folded.isascii() or not _UNSPACED_BYTES.search(folded):
        return _windows(words, _RUN)
    spaced = (run for run in _windows(words, _RUN) if not _UNSPACED_BYTES.search(b"".join(run)))
    return chain(spaced, _windows(words, _UNSPACED_RUN))


def _short_values(folded: bytes) -> Iterator[Words]:
    """The text, or each of its JSON values, if it is too short to hold a run."""
    is_json = folded[:64].lstrip()[:1] in (b"{", b"[")
    for value in set(folded.split(b'"')) if is_json else (folded,):
        if 4 < len(value) < 200 and len(value.split(None, _SHORTEST)) >= _SHORTEST:
            words = tuple(_words(value))
            least, run = (5, _UNSPACED_RUN) if _UNSPACED_BYTES.search(value) else (_SHORTEST, _RUN)
            if least <= len(words) < run:
                yield words


def _tokens(folded: bytes, words: list[bytes]) -> dict[bytes, bytes]:
    """Whatever might identify something by itself: its bare form, and how it was written."""
    found: dict[bytes, bytes] = {}
    digits = folded.translate(None, _NOT_DIGITS)
    if not digits and b"@" not in folded:
        return found
    for token in set(filterfalse(bytes.isalpha, folded.translate(_TOKENS).split())):
        if len(token) > 6 and (b"@" in token or not token.translate(None, _SYMBOLS).isalpha()):
            # A token may stand in a query string, or be joined to another word.
            for part in {token, *token.translate(_NO_JOINS).split(), *token.translate(_NO_DOTS).split()}:
                key = part.translate(None, _SYMBOLS)
                if len(key) > 6 and (b"@" in part or not key.isalpha()) and not key.isdigit():
                    found[key] = part
    for number in set(_NUMBER.findall(folded)) if len(digits) > 7 else ():
        # The last nine digits, so that a country code or a trunk prefix makes no difference.
        for part in (number, *number.split()):
            if len(key := part.translate(None, b" ().-")) > 7:
                found[key[-9:]] = part
    if digits and not _ROADS.isdisjoint(words):
        found.update((street, street) for street in _STREET.findall(folded))
    return found
