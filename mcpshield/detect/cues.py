"""Cues: the lexicon's phrases in raw bytes, and the gates that say which sentences are worth scoring."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Literal

import msgspec

from mcpshield.detect import lexicon
from mcpshield.detect.matcher import Matcher

GateName = Literal["result", "definition"]

#: Two cues further apart than this many bytes say nothing about each other.
REACH = 72


class Gates(msgspec.Struct, frozen=True):
    """Learnt with the weights: which pairs of concepts make a sentence worth scoring.

    `common` phrases are not looked for. A phrase that is not `frequent` either is a rare one, and also
    counts as the concept `name!`.
    """

    common: list[str]
    frequent: list[str]
    pairs: dict[GateName, list[tuple[str, str]]]


def _fold_byte(byte: int) -> int:
    if byte < 0x80:
        character = chr(byte).lower().translate(str.maketrans("013457", "oieast"))
        return ord(character) if character.isalnum() or character == "@" else 0x20
    # In UTF-8 the cases of an accented or Cyrillic letter differ only in these bits.
    return byte & ~0x20 if byte < 0xC0 else 0xD0 if byte == 0xD1 else byte


FOLD = bytes(map(_fold_byte, range(256)))


def spellings(phrase: lexicon.Phrase) -> Iterator[bytes]:
    """The folded forms in which the first stage looks for a phrase."""
    text = phrase.text
    # A long phrase needs no boundary before it, and so is found after any quotation mark.
    forms = [text.lstrip() if len(text.encode()) > 8 else text]
    if " t " in text or " s " in text:
        forms.append(forms[0].replace(" t ", "’t ").replace(" s ", "’s "))
    if phrase.fuzzy:
        forms = [text.strip()]
        forms += (f" {word} " for word in lexicon.misspellings(text.strip()))
    return (form.encode().translate(FOLD) for form in forms)


def literals() -> list[tuple[bytes, lexicon.Phrase]]:
    found = [(form, phrase) for phrase in lexicon.phrases() for form in spellings(phrase)]
    return [*found, (b"@", lexicon.Phrase("@", "#email"))]


class Cues:
    """Finds the places where two concepts that a gate pairs come close together."""

    def __init__(self, gates: Gates) -> None:
        common, frequent = set(gates.common), set(gates.frequent)
        bits: dict[str, int] = {}
        partners: dict[GateName, Counter[str]] = {name: Counter() for name in gates.pairs}
        for name, pairs in gates.pairs.items():
            for one, other in pairs:
                partners[name][one] |= bits.setdefault(other, 1 << len(bits))
                partners[name][other] |= bits.setdefault(one, 1 << len(bits))
        patterns = []
        # For each literal: the concepts that it is, and those that it opens the gate with.
        self._masks: dict[GateName, list[tuple[int, int]]] = {name: [] for name in partners}
        for literal, (text, concept, *_) in literals():
            rare = concept if text in frequent else f"{concept}!"
            if text not in common and (own := bits.get(concept, 0) | bits.get(rare, 0)):
                patterns.append(literal)
                for name, masks in self._masks.items():
                    masks.append((own, partners[name][concept] | partners[name][rare]))
        self._matcher = Matcher(patterns)

    def find(self, data: bytes, gate: GateName) -> list[int]:
        """The end of each cue that opens the gate."""
        masks = self._masks[gate]
        hits = []
        seen = limit = 0
        for end, index in self._matcher.scan(data.translate(FOLD)):
            own, partners = masks[index]
            seen = own if end > limit else seen | own
            if partners & seen:
                # A key of a record and a value near it, such as "cc" and an address, are not a sentence.
                if partners & own or data.find(b'":', limit - REACH - 1, end + 1) < 0:
                    hits.append(end)
                seen = own
            limit = end + REACH
        return hits


@cache
def load() -> Cues:
    return Cues(msgspec.json.decode((lexicon.DATA / "gates.json").read_bytes(), type=Gates))
