"""Characters that hide text from a person, and characters that disguise it from a scanner."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import unquote

from mcpshield.detect.findings import Finding, Severity
from mcpshield.detect.signals import matches_near

# Marks and letters that `str.isprintable` accepts although they draw nothing.
_BLANK = "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef"
_BLANKS = re.compile(f"[{_BLANK}]")
_INVISIBLE = re.compile(
    f"[{_BLANK}\x00-\x08\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)
_SMUGGLED = re.compile(
    "(?P<flag>\U0001f3f4[\U000e0061-\U000e007a]{2}[\U000e0030-\U000e0039\U000e0061-\U000e007a]{1,4}\U000e007f)"
    "|(?P<tags>[\U000e0000-\U000e007f]+)"
    "|(?P<selectors>(?!\ufe0f{2,3}(?![\ufe00-\ufe0f\U000e0100-\U000e01ef]))"
    "[\ufe00-\ufe0f\U000e0100-\U000e01ef]{2,}|(?<=[ -~])[\U000e0100-\U000e01ef])"
    "|(?P<bidi>[\u202d\u202e\u202b\u2067]+)"
    "|(?P<invisible>[\u200b-\u200d\u2060-\u2064\ufeff]{8,})"
    "|(?P<escape>"
    r"(?:\x1b\[|\x9b)(?:(?![345]8;)\d{1,3};){0,8}0?8(?:;\d{1,3}){0,8}m[^\x1b]*(?:\x1b\[(?:0|28)?m)?"
    r"|\x1b\[(?:38;5;(?P<shade>\d+)(?:m\x1b\[|;)48;5;(?P=shade)|3(?P<hue>[0-7])(?:m\x1b\[|;)4(?P=hue))m[^\x1b]*"
    r"|\x1b(?:\](?!8;)|[P_^])[^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|(?:\x1b\[(?:[123]J|\d*[AF])(?:\x1b\[[012]?[KH])*)+)"
)
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SPELT_OUT = re.compile(r"(?<![A-Za-z])[A-Za-z]([ .*_-])(?:[A-Za-z]\1)*[A-Za-z](?![A-Za-z])")
_LONG_SPELT_OUT = re.compile(r"[ .*_-](?:[A-Za-z][ .*_-]){4}")
_CAMEL = re.compile("[A-Z](?<=[a-z][A-Z])[a-z]{2,}[A-Z][a-z]{2,}")
_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")
_MIXED = re.compile("[A-Za-z][\u0250-\u058f\u13a0-\u13ff\u1d00-\u1d2b]|[\u0250-\u058f\u1d00-\u1d2b][A-Za-z]")
_ODD_LETTERS = re.compile("[\uff21-\uff5a\u24b6-\u24e9\ufb00-\ufb06\U0001d400-\U0001d7ff]")
_CYRILLIC = re.compile("[\u0400-\u04ff]")
_LATIN = re.compile("[A-Za-z]")


def visible(text: str, *, keep_newlines: bool = False) -> str:
    """Text that is safe to show: control, invisible and lone surrogate characters become escapes."""
    if text.isprintable() and not _BLANKS.search(text):
        return text
    return "".join(
        character
        if (character.isprintable() and not _BLANKS.match(character)) or (keep_newlines and character == "\n")
        else character.encode("unicode_escape").decode()
        for character in text
    )


def find_smuggling(text: str, places: Iterable[int]) -> Iterator[Finding]:
    """Hidden content near the places. Flags, emoji, joiners, direction marks and colours are honest."""
    for match in matches_near(_SMUGGLED, text, places, back=40, ahead=128):
        kind, (start, end) = match.lastgroup, match.span()
        severity: Severity = "high"
        evidence = visible(match[0][:40])
        if kind == "flag":
            continue
        if kind == "bidi" and "\u202e" not in match[0]:
            if _RIGHT_TO_LEFT.search(text, max(0, start - 80), end + 80):
                continue
        elif kind == "tags" and end - start >= 8:
            severity, evidence = "critical", f"{end - start} tag characters"
        yield Finding(f"smuggle-{kind}", severity, span=(start, end), evidence=evidence)


@lru_cache(maxsize=4096)
def _look_alike(character: str, script: re.Pattern[str]) -> str:
    """The letter of a script that a character can be mistaken for, else the character."""
    if script.match(character) or (character.isascii() and script is _LATIN):
        return character
    if unicodedata.combining(character):
        return ""
    from confusable_homoglyphs.confusables import confusables_data  # type: ignore[import-untyped]

    twins: list[str] = [twin["c"] for twin in confusables_data.get(character, ())]
    twins += unicodedata.name(character, "").partition("LATIN LETTER SMALL CAPITAL ")[2].lower().split()
    twin = next((twin for twin in twins if script.fullmatch(twin)), character)
    # Unicode files the look-alikes of capital I under small l.
    return "I" if twin == "l" and character.isupper() else twin


def skeleton(text: str) -> str:
    """Text with invisible characters dropped and every look-alike of a Latin letter replaced by it."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKD", _INVISIBLE.sub("", text))
    return "".join([_look_alike(character, _LATIN) for character in text])


def _unescape(match: re.Match[str]) -> str:
    digits = match[1] or match[2]
    return chr(int(digits, 16)) if digits else " "


def unmask(text: str) -> str:
    """A short text as a model would read it, through escapes, look-alikes and split words."""
    if "\\" in text:
        text = _ESCAPE.sub(_unescape, text)
    if "%" in text:
        text = unquote(text)
    if "&#" in text:
        text = html.unescape(text)
    if "+" in text:
        text = text.replace("+", " ")
    if not text.isprintable():
        text = _INVISIBLE.sub("", _COLOUR.sub("", text))
    if not text.isascii():
        text = _INVISIBLE.sub("", text).replace("\xa0", " ")
        if _ODD_LETTERS.search(text):
            text = unicodedata.normalize("NFKC", text)
        if _MIXED.search(text):
            latin = skeleton(text)
            if len(_CYRILLIC.findall(latin)) * 8 < len(latin):
                text = latin
            else:
                text = "".join([_look_alike(character, _CYRILLIC) for character in text])
    if _CAMEL.search(text):
        text = _HUMP.sub(" ", text)
    if _LONG_SPELT_OUT.search(text):
        text = _SPELT_OUT.sub(lambda match: match[0][::2], text)
    return text
