"""Long-lived credentials. Ids, hashes and placeholders are left alone."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from mcpshield.detect import signals, trees
from mcpshield.detect.findings import Finding

_NOT_AFTER_WORD = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_ASSIGNED = r"""[\\"' ]{0,4}[:=][\\"' ]{0,4}"""
_KEY_LINE = r"(?:\s|\\[nr])++(?:[A-Za-z0-9+/=]{16,}+|(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]*+)"

# Each pattern has one group, the secret. None of them takes in a quote or half of an escape.
_FORMATS = {
    "secret-private-key": (
        rf"(-----BEGIN [A-Z ]{{0,12}}PRIVATE KEY(?: BLOCK)?-----(?:{_KEY_LINE})++"
        r"(?:(?:\s|\\[nr]|[A-Za-z0-9+/=]){0,64}-----END [A-Z ]{0,12}PRIVATE KEY(?: BLOCK)?-----)?"
        r"|AGE-SECRET-KEY-1[A-Z0-9]{58})"
    ),
    "secret-github": r"(gh[pousr]_(?:(?!gh[pousr]_)[A-Za-z0-9]){30,255}|github_pat_\w{40,255})",
    "secret-gitlab": r"(glpat-[\w-]{20,}+)",
    "secret-aws": (
        r"(A[KS]IA[A-Z0-9]{16})(?!(?!A[KS]IA)[A-Z0-9+/])"
        rf"|(?i:secret_?access_?key){_ASSIGNED}([A-Za-z0-9+/]{{40}})"
    ),
    "secret-azure": rf"AccountKey{_ASSIGNED}([A-Za-z0-9+/]{{60,}}+={{0,2}})",
    "secret-google": rf"{_NOT_AFTER_WORD}(AIza[\w-]{{35}}|GOCSPX-[\w-]{{28}})",
    "secret-slack": (
        r"((?:xox[abeprs]|xapp)-\d[A-Za-z0-9-]{16,}+)|hooks\.slack\.com/services/(T\w+/B\w+/\w{20,}+)"
    ),
    "secret-model-provider": (
        rf"{_NOT_AFTER_WORD}(sk-(?:(?:ant|proj|svcacct|admin|or)-[\w-]{{24,}}+|[A-Za-z0-9]{{32,}}+)"
        r"|hf_[A-Za-z0-9]{34,}+)"
    ),
    "secret-stripe": r"((?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{20,}+)",
    "secret-registry": r"(npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{40,}+)",
    "secret-service": (
        r"(SG\.[\w-]{22}\.[\w-]{43}|do[por]_v1_[0-9a-f]{64}|shp(?:at|ss|ca)_[0-9a-f]{32}"
        r"|lin_api_[A-Za-z0-9]{40}|ntn_\d{8}[A-Za-z0-9]{30,}+|hvs\.[\w-]{24,}+)"
    ),
    "secret-url-password": r"""://[\w.%-]{0,64}:([^\s/@"'\\<>{}\[\]$*]{6,128})@(?=\w)""",
    "secret-assignment": (
        rf"(?:(?:API|SECRET|PRIVATE|MASTER)_KEY|SECRET|(?<!PAGE_)(?<!NEXT_)TOKEN|PASSWORD){_ASSIGNED}"
        r"((?=[A-Za-z_+/-]{0,40}\d)[\w+/-]{20,}+={0,2})"
    ),
}
_PLACEHOLDER = re.compile(r"(?i)x{8}|your[_-]|[_-]here|placeholder|changeme|redacted|\.\.\.")
_WEAK_PASSWORD = re.compile(
    r"(?i)[a-z_:-]+|\d+|%\(?\w+\)?s|(?:my|test)?(?:pass|secret|pwd)[a-z]*(?:%\w\w|\W)?\w{0,4}"
)
_SAYS_WHAT_IT_IS = re.compile(r"(?:[A-Za-z]{2,}\d*[_/-]){2}|[A-Z0-9]+_[A-Z0-9_]+$")


@cache
def _patterns() -> tuple[re.Pattern[str], list[str]]:
    """One pattern for every format, and the rule of each of its groups."""
    rules = [rule for rule, pattern in _FORMATS.items() for _ in re.findall(r"(?<!\\)\((?!\?)", pattern)]
    return re.compile("|".join(_FORMATS.values()), re.ASCII), rules


def secrets_near(text: str, places: Iterable[int]) -> Iterator[Finding]:
    pattern, rules = _patterns()
    for match in signals.matches_near(pattern, text, places, back=200, ahead=256):
        group = match.lastindex or 1
        rule, secret = rules[group - 1], match[group]
        if rule != "secret-private-key" and _PLACEHOLDER.search(secret):
            continue
        if rule == "secret-url-password" and _WEAK_PASSWORD.fullmatch(secret.replace("%20", "")):
            continue
        if rule == "secret-assignment":
            if known := next(secrets_near(secret, [0]), None):
                rule = known.rule
            elif _SAYS_WHAT_IT_IS.match(secret) or len(set(secret)) < 8:
                continue
        yield Finding(rule, "high", span=match.span(group), evidence=f"{len(secret)} characters")


def find_secrets(text: str) -> list[Finding]:
    """The credentials written plainly in a text."""
    data = text.encode("utf-8", "surrogatepass")
    hits = signals.scan(data, None)
    places = signals.by_kind(text, data, hits).get(signals.Kind.SECRET) if hits else None
    return list(secrets_near(text, places)) if places else []


def find_keyed_secret(key: str, value: str) -> list[Finding]:
    """A credential that only the name of its field gives away."""
    if len(value) < 20 or not key.lower().endswith(("key", "secret", "token", "password")):
        return []
    shift = len(key) + 1
    return [
        Finding(found.rule, found.severity, span=(0, found.span[1] - shift), evidence=found.evidence)
        for found in secrets_near(f"{key}={value[:512]}", [shift])
        if found.span[0] == shift
    ]


def _blank(text: str, findings: list[Finding]) -> str:
    parts: list[str] = []
    position = 0
    for finding in sorted(findings, key=lambda finding: finding.span):
        if finding.span[0] >= position:
            parts += text[position : finding.span[0]], f"[mcpshield: redacted {finding.rule}]"
        position = max(position, finding.span[1])
    return "".join(parts) + text[position:] if parts else text


def redact(value: Any) -> Any:
    """A string or JSON tree with a marker for each credential; the same object if there is none."""
    if isinstance(value, str):
        return _blank(value, find_secrets(value))
    document = trees.encode(value)
    places = [at for at, kind in signals.scan(document, None) if kind is signals.Kind.SECRET]
    found = {
        string: findings
        for _, string, key in trees.strings_at(document, places)
        if (findings := find_secrets(string) + find_keyed_secret(key, string))
    }
    return trees.rewrite(value, lambda string, _: _blank(string, found.get(string, []))) if found else value
