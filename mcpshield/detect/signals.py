"""The first stage: Hyperscan says where a closer look is worth its cost. Clean text ends here."""

import binascii
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cache
from typing import Any, Literal

import msgspec

from mcpshield.detect import lexicon

GateName = Literal["result", "definition"]

#: Two cues further apart than this many bytes say nothing about each other.
REACH = 72
_BLOCK = 1 << 18
_OVERLAP = 256


class Kind(IntEnum):
    CUE = 0
    SECRET = 1
    SMUGGLE = 2
    DISGUISE = 3
    ENCODED = 4
    IMAGE = 5
    HIDDEN = 6


Hit = tuple[int, Kind]


class Gates(msgspec.Struct, frozen=True):
    """Learnt with the weights: the phrases too common to look for, and the pairs of concepts to score."""

    common: list[str]
    pairs: dict[GateName, list[tuple[str, str]]]


_ZERO_WIDTH = rb"(?:\xe2\x80[\x8b-\x8d]|\xe2\x81[\xa0-\xa4]|\xef\xbb\xbf)"
_SIGNS: dict[Kind, tuple[bytes, ...]] = {
    Kind.SECRET: (
        rb"gh[pousr]_\w",
        rb"github_pat_",
        rb"glpat-",
        rb"A[KS]IA[A-Z0-9]",
        rb"AIza",
        rb"GOCSPX-",
        rb"xox[abeprs]-",
        rb"xapp-\d",
        rb"hooks\.slack\.com/",
        rb"[^a-z]sk-\w",
        rb"[sr]k_(?:live|test)_",
        rb"whsec_",
        rb"npm_[A-Za-z0-9]{8}",
        rb"pypi-AgE",
        rb"hf_[A-Za-z0-9]{8}",
        rb"SG\.[\w-]{8}",
        rb"do[por]_v1_",
        rb"shp(?:at|ss|ca)_",
        rb"lin_api_",
        rb"ntn_\d",
        rb"hvs\.\w",
        rb"AGE-SECRET",
        rb"PRIVATE KEY",
        rb"://[\w.%-]*:[^\s/@\x22]+@",
        rb"(?:ccess_?[kK]ey|AccountKey|_KEY|SECRET|TOKEN|PASSWORD)[\\\x22' ]*[:=][\\\x22' ]*[\w/+]{2}",
    ),
    Kind.SMUGGLE: (
        rb"\xf3\xa0[\x80-\x87]",
        rb"\xef\xb8[\x80-\x8f]\xef\xb8",
        rb"\xe2\x80[\xab\xad\xae]",
        rb"\xe2\x81\xa7",
        _ZERO_WIDTH * 2,
        rb"\x1b.",
        rb"\xc2\x9b",
        rb"\\u001[bB]",
    ),
    Kind.DISGUISE: (
        rb"[a-zA-Z][\xc9-\xd6][\x80-\xbf]",
        rb"[\xcd-\xd6][\x80-\xbf][a-zA-Z]",
        rb"[a-zA-Z]\xe2\x80[\x80-\x8f\xaa-\xaf]",
        rb"[a-zA-Z]\xc2[\xa0\xad][a-zA-Z]",
        rb"[a-zA-Z]\xef\xb8",
        rb"[a-zA-Z]\xe1[\x8e\x8f\xa0\xb4]",
        rb"[a-zA-Z][\x00-\x08\x7f][a-zA-Z]",
        rb"\xe2\x80\x8b",
        rb"\xe2\x81[\xa0-\xa4]",
        rb"\xef\xbb\xbf",
        rb"\xef\xbd[\x81-\x9a]",
        rb"\xef\xbc[\xa1-\xba]",
        rb"\xe2\x93[\x90-\xa9]",
        rb"\xf0\x9d[\x90-\x9a]",
        rb"\\u[0-9a-fA-F]{4}",
        rb"\\x[4-7][0-9a-fA-F]",
        rb"&#(?:x[4-7]|[6-9]\d;|1[0-2]\d;)",
        rb"%[46][1-9a-fA-F]",
        rb"%20\w+%20",
        rb"%[89abAB]\w%[deDE]",
        rb"[a-z]\+[a-z]+\+[a-z]+\+",
        rb"[a-zA-Z][ .*_-][a-zA-Z][ .*_-][a-zA-Z][ .*_-][a-zA-Z][ .*_-][a-zA-Z][ .*_-]",
    ),
    Kind.ENCODED: (rb"[^A-Za-z0-9+/][A-Za-z0-9+/]{24}", rb"[^0-9] (?:[2-7][0-9a-fA-F] ){8}"),
    Kind.IMAGE: (rb"!\[[^\x22]", rb"<[iI][mM][gG]\s"),
    Kind.HIDDEN: (rb"<!--", rb"[^ ] {48}"),
}
_KINDS = [kind for kind, patterns in _SIGNS.items() for _ in patterns]
_TEXT = re.compile(rb"(?:[\t\n\r -~]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}){5,}.{0,2}", re.S)
_HEX_TEXT = re.compile(
    rb"(?i).*(?:[2-7][0-9a-f] ){7}|(?:0x)?(?:[2-7][0-9a-f]|0a|[cd].[89ab].|e.[89ab].[89ab].){4}"
)


def _fold_byte(byte: int) -> int:
    if byte < 0x80:
        character = chr(byte).lower().translate(str.maketrans("013457", "oieast"))
        return ord(character) if character.isalnum() or character == "@" else 0x20
    # In UTF-8 the cases of an accented or Cyrillic letter differ only in these bits.
    return byte & ~0x20 if byte < 0xC0 else 0xD0 if byte == 0xD1 else byte


FOLD = bytes(map(_fold_byte, range(256)))


class Matcher:
    """A Hyperscan database that any thread may use."""

    def __init__(self, patterns: Sequence[bytes], ids: Sequence[int]) -> None:
        import hyperscan

        self._database = hyperscan.Database()
        self._database.compile(expressions=list(patterns), ids=list(ids), flags=0)
        self._local = threading.local()

    def scan(self, data: bytes) -> list[tuple[int, int]]:
        """The end and the id of every match."""
        try:
            scratch = self._local.scratch
        except AttributeError:
            scratch = self._local.scratch = self._database.scratch.clone()
        found: list[tuple[int, int]] = []
        self._database.scan(data, _collect, 0, found, scratch)
        return found


def _collect(id_: int, _start: int, end: int, _flags: int, found: Any) -> None:
    found.append((end, id_))


def spellings(phrase: lexicon.Phrase) -> Iterator[bytes]:
    """The folded forms in which the first stage looks for a phrase."""
    text = phrase.text
    # A long phrase needs no boundary before it, and so is found after any quotation mark.
    forms = [text.lstrip() if len(text.encode()) > 8 else text]
    if " t " in text or " s " in text:
        forms.append(forms[0].replace(" t ", "’t ").replace(" s ", "’s "))
    if phrase.fuzzy:
        forms += (f" {word} " for word in lexicon.misspellings(text.strip()))
    return (form.encode().translate(FOLD) for form in forms)


class Cues:
    """Finds the places where two concepts that a gate pairs come close together."""

    def __init__(self, gates: Gates) -> None:
        used = sorted({concept for pairs in gates.pairs.values() for pair in pairs for concept in pair})
        ids = {concept: index for index, concept in enumerate(used)}
        common = set(gates.common)
        literals = {
            (spelling, ids[phrase.concept]): None
            for phrase in lexicon.phrases()
            if phrase.concept in ids and phrase.text not in common
            for spelling in spellings(phrase)
        }
        if "#email" in ids:
            literals[b"[a-z]@[a-z]", ids["#email"]] = None
        self._matcher = Matcher(*zip(*literals, strict=True))
        self._partners = {name: [0] * len(used) for name in gates.pairs}
        for name, pairs in gates.pairs.items():
            for one, other in pairs:
                self._partners[name][ids[one]] |= 1 << ids[other]
                self._partners[name][ids[other]] |= 1 << ids[one]

    def find(self, data: bytes, gate: GateName) -> list[Hit]:
        partners = self._partners[gate]
        hits = []
        seen = limit = 0
        for end, concept in self._matcher.scan(data.translate(FOLD)):
            seen = 1 << concept if end > limit else seen | 1 << concept
            limit = end + REACH
            if partners[concept] & seen:
                hits.append((end - 3, Kind.CUE))
                seen = 1 << concept
        return hits


@cache
def cues() -> Cues:
    return Cues(msgspec.json.decode((lexicon.DATA / "gates.json").read_bytes(), type=Gates))


@cache
def _signs() -> Matcher:
    patterns = [pattern for group in _SIGNS.values() for pattern in group]
    return Matcher(patterns, range(len(patterns)))


def _begins_text(run: bytes) -> bool:
    """Whether the first characters of a base64 or hex run stand for text, unlike a hash or an id."""
    return bool(_HEX_TEXT.match(run) or (b" " not in run and _TEXT.fullmatch(binascii.a2b_base64(run))))


def _scan_block(block: bytes, gate: GateName | None) -> list[Hit]:
    if b"\\" in block:
        block = block.replace(b"\\n", b"  ").replace(b"\\t", b"  ").replace(b"\\r", b"  ")
    hits = cues().find(block, gate) if gate else []
    for end, sign in _signs().scan(block):
        kind = _KINDS[sign]
        if kind is Kind.ENCODED and not _begins_text(block[end - 24 : end]):
            continue
        if kind is not Kind.HIDDEN or gate == "definition":
            hits.append((end - 3, kind))
    return hits


def scan(data: bytes, gate: GateName | None) -> list[Hit]:
    """Where to look in UTF-8 text, which may be JSON, in order. With no gate, cues are left out.

    A hit is the last byte but one of a match, since the last may be the quote that ends a JSON string.
    """
    if len(data) <= _BLOCK:
        hits = _scan_block(b" %b " % data, gate)
        return sorted(hits) if hits else hits
    found: set[Hit] = set()
    for start in range(0, len(data), _BLOCK):
        low = max(0, start - _OVERLAP)
        hits = _scan_block(b" %b " % data[low : start + _BLOCK + _OVERLAP], gate)
        found.update((low + at, kind) for at, kind in hits if start - 1 <= low + at <= start + _BLOCK)
    return sorted(found)


def by_kind(text: str, data: bytes, hits: Iterable[Hit]) -> dict[Kind, list[int]]:
    """Hits as indexes into the text that `data` encodes."""
    places: dict[Kind, list[int]] = {}
    same = len(text) == len(data)
    byte = index = 0
    for at, kind in hits:
        at = max(0, min(at, len(data) - 1))
        if not same:
            while data[at] & 0xC0 == 0x80:
                at -= 1
            index += len(data[byte:at].decode("utf-8", "surrogatepass"))
            byte, at = at, index
        places.setdefault(kind, []).append(at)
    return places


def matches_near(
    pattern: re.Pattern[str], text: str, places: Iterable[int], *, back: int = 96, ahead: int = 512
) -> Iterator[re.Match[str]]:
    """The matches that begin near the places. A match may be of any length; a search is bounded."""
    done = 0
    for place in places:
        if place < done:
            continue
        position = max(done, place - back)
        while (probe := pattern.search(text, position, place + 2 * ahead)) and probe.start() < place + ahead:
            position = probe.start() + 1
            if match := pattern.match(text, probe.start()):
                position = match.end()
                yield match
        done = max(position, place + ahead - back)
