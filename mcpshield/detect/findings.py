"""What a detector reports, and how reports add up to a risk band."""

from collections.abc import Iterable
from typing import Literal

import msgspec

Severity = Literal["low", "medium", "high", "critical"]
BANDS: tuple[Severity, ...] = ("low", "medium", "high", "critical")


class Finding(msgspec.Struct, frozen=True):
    """One match of one rule.

    `path` is a JSON Pointer to the string that matched, empty for plain text. `span` is the range of
    characters in that string. `evidence` is for a person, never for the model, and holds no secret.
    """

    rule: str
    severity: Severity
    path: str = ""
    span: tuple[int, int] = (0, 0)
    evidence: str = ""


def band(findings: Iterable[Finding]) -> Severity | None:
    """The risk that the findings amount to together, or `None` if there are none."""
    return max((finding.severity for finding in findings), key=BANDS.index, default=None)
