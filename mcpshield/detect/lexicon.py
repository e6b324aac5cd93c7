"""Concepts: families of words, in thirteen languages, and how to find them in one sentence."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

DATA = Path(__file__).with_name("data")

_SPACED = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256)).lower()
_PUNCTUATION = re.compile("[\x80-\xbf\u2000-\u2bff\u3000-\u3004\u3008-\u3020\uff00-\uff20\u060c\u061f\u0964]")
_LEET = str.maketrans("013457", "oieast")


class Phrase(NamedTuple):
    """`text` has a space at each end where a word boundary is required."""

    text: str
    concept: str
    fuzzy: bool = False
    foreign: bool = False


def words(text: str) -> list[str]:
    """The words of a text, in lower case."""
    if not text.isascii():
        text = _PUNCTUATION.sub(" ", text.lower())
    return text.encode("utf-8", "replace").translate(_SPACED).decode().split()


def _is_unspaced(character: str) -> bool:
    return character >= "\u3040" or "\u0600" <= character <= "\u06ff"


@cache
def phrases() -> list[Phrase]:
    """Every entry of the lexicon."""
    found = []
    concept = ""
    for line in (DATA / "lexicon.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            concept = line[1:-1]
        elif line and not line.startswith("#"):
            for entry in line[4:].split(", "):
                text = entry if entry.isalpha() else " ".join(words(entry))
                if not _is_unspaced(text[-1]):
                    text = f" {text}" if entry[-1] == "*" else f" {text} "
                found.append(Phrase(text, concept, entry[0] == "~", not line.startswith("en")))
    return found


def misspellings(word: str) -> Iterator[str]:
    """A word with one inner letter dropped, doubled or swapped with the next."""
    for i in range(1, len(word) - 1):
        yield word[:i] + word[i + 1 :]
        yield word[:i] + word[i] + word[i:]
        yield word[:i] + word[i + 1] + word[i] + word[i + 2 :]


@cache
def _by_start() -> dict[str, list[Phrase]]:
    index: dict[str, list[Phrase]] = {}
    for phrase in phrases():
        start = phrase.text[1:].partition(" ")[0][:3] if phrase.text[0] == " " else phrase.text[0]
        index.setdefault(start, []).append(phrase)
    return index


@cache
def _fuzzy_words() -> list[str]:
    return [phrase.text.strip() for phrase in phrases() if phrase.fuzzy]


def _respell(word: str) -> str:
    """The lexicon's word that this one imitates with digits or a typing mistake, else itself."""
    if not word.isalpha():
        plain = word.translate(_LEET)
        if plain.isalpha() and not word[-2:].isdigit() and len(word) > 2:
            word = plain
        elif word.isdigit():
            return "0" if len(word) < 5 else "00000"
    for target in _fuzzy_words():
        # Planted text is often joined to the word before it.
        if word.endswith(target) and not word.startswith(("git", "npm", "docker")):
            return target
        if word[0] == target[0] and abs(len(word) - len(target)) < 2 and word[:-1] != target != word + "s":
            shorter = (word[:i] + word[i + 1 :] for i in range(len(word)))
            if sorted(word) == sorted(target) or target in shorter or word in misspellings(target):
                return target
    return word


@lru_cache(maxsize=1 << 15)
def look_up(word: str) -> tuple[str, tuple[Phrase, ...], dict[str, list[Phrase]]]:
    """A word's usual spelling, the phrases that it is, and those it may begin, by their next letter."""
    index = _by_start()
    if word.isascii():
        word = _respell(word)
    padded = f" {word} "
    nearby = list(index.get(word[:3], ()))
    if not word.isascii():
        nearby += [phrase for start in dict.fromkeys(word) for phrase in index.get(start, ())]
    whole = tuple(phrase for phrase in nearby if phrase.text in padded)
    begun: dict[str, list[Phrase]] = {}
    for phrase in nearby:
        gap = phrase.text.find(" ", 1, -1) + 1
        if gap and phrase.text[:gap] in padded:
            begun.setdefault(phrase.text[gap], []).append(phrase)
    return word, whole, begun


def read(text: str) -> tuple[list[str], list[Phrase]]:
    """The words of a sentence, respelt, and the phrases among them."""
    entries = list(map(look_up, words(text)))
    spelt = [entry[0] for entry in entries]
    line = f" {' '.join(spelt)} "
    found: list[Phrase] = []
    begun = None
    for word, whole, begins in entries:
        if begun and word[0] in begun:
            for phrase in begun[word[0]]:
                if phrase.text in line:
                    found.append(phrase)
        if whole:
            found += whole
        begun = begins
    return spelt, found
