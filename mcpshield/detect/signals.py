"""The first stage: Hyperscan says where a closer look is worth its cost. Clean text ends here."""

import binascii
import re
import string
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache

from mcpshield.detect import cues
from mcpshield.detect.cues import GateName
from mcpshield.detect.matcher import Matcher

_BACKSLASH = ord("\\")
_BLOCK = 1 << 18
_OVERLAP = 256
#: How many bytes after it a hit may stand for. Whoever looks near a hit must look at least this far.
_STRIDE = 32


class Kind(IntEnum):
    CUE = 0
    SECRET = 1
    SMUGGLE = 2
    DISGUISE = 3
    ENCODED = 4
    IMAGE = 5
    PADDING = 6


Hit = tuple[int, Kind]
_KIND_COUNT = len(Kind)


_ZERO_WIDTH = rb"(?:\xe2\x80[\x8b-\x8d]|\xe2\x81[\xa0-\xa4]|\xef\xbb\xbf)"
_SECRET_NAMES = (b"ccess_key", b"ccessKey", b"AccountKey", b"_KEY", b"SECRET", b"TOKEN", b"PASSWORD")
_ASSIGNED = re.compile(rb"""[\\"' ]{0,8}[:=][\\"' ]{0,8}[\w+/-]{20}""")
_SIGNS: dict[Kind, tuple[bytes, ...]] = {
    Kind.SECRET: (
        *rb"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- AKIA ASIA AIza GOCSPX- xox[abeprs]- xapp-".split(),
        *rb"hooks\.slack [^a-z]sk- k_live_ k_test_ whsec_ npm_ pypi-AgE hf_ SG\. _v1_ shpat_ shpss_".split(),
        *rb"shpca_ lin_api_ ntn_ hvs\. PRIVATE.KEY AGE-SECRET ://[^\s/]*@".split(),
        *_SECRET_NAMES,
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
        rb"\\u[0-9a-fA-F]{2}",
        rb"[a-z]\\[bf][a-z]",
        rb"\\x[4-7][0-9a-fA-F]",
        rb"&#(?:x[4-7]|[6-9]\d;|1[0-2]\d;)",
        rb"%[46][1-9a-fA-F]",
        rb"%20(?:the|to|all|your?|and|user)%20",
        rb"%20[iI]nstr",
        rb"%20%[dDeE]",
    ),
    Kind.ENCODED: (rb" [67]. 20 [67]. [67]. ",),
    Kind.IMAGE: (rb"!\[", rb"<img", rb"<IMG"),
    Kind.PADDING: (rb"[^ ] {32}",),
}
_KINDS = [kind for kind, patterns in _SIGNS.items() for _ in patterns]
_PATTERNS = [pattern for patterns in _SIGNS.values() for pattern in patterns]
# Encoded text is full of these first characters and prose is not, which lets Hyperscan skip ahead.
_RUN_END = rb"[0-9GVWXZ][A-Za-z0-9+/]{20,}[^A-Za-z0-9+/]"
_BASE64 = f"{string.ascii_letters}{string.digits}+/".encode()
_PLAIN_IMAGE = re.compile(
    rb"(?<=\[)[^\]]{0,300}+\]\([^?{$%<\[()]{0,400}+(?:\?(?:s|v|style|branch)=[\w-]{1,20})?\)"
    rb"|(?<!\[)[^?{$%<>\[]{0,400}+(?:\?(?:s|v|style|branch)=[^?{$%<>\[&]{0,400}+)?>"
)
_APART = re.compile("[\"'\n.!?]|。|！|？|।|؟".encode())
_LINE_ESCAPE = re.compile(rb"\\[nrt]")
_TEXT = re.compile(rb"(?:[\t\n\r -~]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}){5,}.{0,2}", re.S)
_HEX_TEXT = re.compile(rb"(?i)(?:0x)?(?:[2-7][0-9a-f]|0a|[cd].[89ab].|e.[89ab].[89ab].){4,}.{0,5}")


@cache
def _signs() -> Matcher:
    return Matcher(_PATTERNS)


@cache
def _run_ends() -> Matcher:
    """Compiled together with the other signs, this one pattern would add 90 ms."""
    return Matcher([_RUN_END])


def _scan_block(block: bytes, gate: GateName | None, every_image: bool) -> list[Hit]:
    if _BACKSLASH in block:
        block = _LINE_ESCAPE.sub(b"  ", block)
    hits = []
    if gate:
        hits = [(end - 3, Kind.CUE) for end in cues.load().find(block, gate)]
        run = 0
        for end, _ in _run_ends().scan(block):
            # Hyperscan is slow to find where a run starts. There, encoded text differs from a hash or an id.
            start, run = run + len(block[run : end - 1].rstrip(_BASE64)), end - 1
            head = block[start : start + 24]
            if end - start > 24 and (_HEX_TEXT.fullmatch(head) or _TEXT.fullmatch(binascii.a2b_base64(head))):
                hits.append((start, Kind.ENCODED))
    covered = [0] * _KIND_COUNT
    for end, sign in _signs().scan(block):
        kind = _KINDS[sign]
        if end <= covered[kind]:
            continue
        if kind is Kind.SECRET and _PATTERNS[sign] in _SECRET_NAMES:
            # The hit goes on the value, which in JSON is another string than the name.
            if value := _ASSIGNED.match(block, end):
                hits.append((value.end() - 3, kind))
        elif kind is Kind.IMAGE:
            if every_image or not _PLAIN_IMAGE.match(block, end):
                hits.append((end - 3, kind))
        elif kind is Kind.PADDING:
            if gate == "definition":
                hits.append((end - 3, kind))
        else:
            hits.append((end - 3, kind))
            # One hit stands for those just after it in the same sentence, or each byte could be one.
            apart = _APART.search(block, end - 2, end + _STRIDE)
            covered[kind] = apart.start() if apart else end + _STRIDE
    hits.sort()
    return hits


def scan(data: bytes, gate: GateName | None, every_image: bool = False) -> list[Hit]:
    """Where to look in UTF-8 text, which may be JSON, in order. With no gate, only for signs.

    Images whose address has no room for a slot are left out, unless `every_image` is set.
    A hit is the last byte but one of a match, since the last may be the quote that ends a JSON string.
    """
    if len(data) <= _BLOCK:
        return _scan_block(b" %b " % data, gate, every_image)
    found: list[Hit] = []
    for start in range(0, len(data), _BLOCK):
        low = max(0, start - _OVERLAP)
        hits = _scan_block(b" %b " % data[low : start + _BLOCK + _OVERLAP], gate, every_image)
        found += [(low + at, kind) for at, kind in hits if start <= max(0, low + at) < start + _BLOCK]
    return found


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
