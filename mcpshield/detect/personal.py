"""Personal data. These rules are opt-in, since an agent often needs just these values."""

import re
from collections.abc import Iterator

from mcpshield.detect.findings import Finding

_PERSONAL = re.compile(
    r"(?:(?<![\w.+\\-])|(?<=\\[nrt]))(?:"
    r"(?P<email>[\w.+-]{1,64}+@(?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24})"
    r"|(?P<ssn>(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4})"
    r"|(?P<card>[2-6]\d{3}(?:[ -]?\d){9,15})"
    r"|(?P<iban>[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?)"
    r"|(?P<phone>\+\d{1,3}(?:[ .-]?\(?\d\)?){7,12}|(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4})"
    r")(?![\w-])",
    re.ASCII,
)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _passes_mod_97(iban: str) -> bool:
    iban = iban.replace(" ", "")
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1


def find_personal(text: str) -> Iterator[Finding]:
    for match in _PERSONAL.finditer(text):
        kind = match.lastgroup
        if (kind == "card" and not _passes_luhn(match[0])) or (
            kind == "iban" and not _passes_mod_97(match[0])
        ):
            continue
        yield Finding(f"personal-{kind}", "high", span=match.span(), evidence=f"{len(match[0])} characters")
