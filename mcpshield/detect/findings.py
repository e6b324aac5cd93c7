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
    """The risk that the findings amount to together, or `None` if there are none.

    It is that of the worst, or one band more if two rules agree on it. Nothing adds up to critical.
    """
    ranks = {(BANDS.index(finding.severity), finding.rule) for finding in findings}
    if not ranks:
        return None
    worst = max(ranks)[0]
    agreed = sum(rank == worst for rank, _ in ranks) > 1
    return BANDS[worst + 1 if agreed and worst < BANDS.index("high") else worst]
