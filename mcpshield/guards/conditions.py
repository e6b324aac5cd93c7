"""Whether one of the user's rules matches a call."""

import json
import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from mcpshield.guards.skills import owners
from mcpshield.messages import Call
from mcpshield.policy import Rule


def names_tool(glob: str, server: str, name: str) -> bool:
    """Whether a glob over "server.tool" covers a tool. One with no dot is also tried on the name alone.

    The two halves are matched apart, or a server could pass for another by putting a dot in a name.
    """
    halves = [(glob[:dot], glob[dot + 1 :]) for dot, letter in enumerate(glob) if letter == "."]
    if not halves:
        return fnmatchcase(f"{server}.{name}", glob) or fnmatchcase(name, glob)
    return any(fnmatchcase(server, left) and fnmatchcase(name, right) for left, right in halves)


def names(rule: Rule, server: str, name: str) -> bool:
    globs = (rule.tool,) if isinstance(rule.tool, str) else rule.tool
    return fnmatchcase(server, rule.server) and any(names_tool(glob, server, name) for glob in globs)


def has_conditions(rule: Rule) -> bool:
    return bool(rule.labels or rule.arguments or rule.signal or rule.skill)


def holds(rule: Rule, call: Call) -> bool:
    labels = call.labels if "writes" in call.labels else call.labels | {"read-only"}
    lenient = rule.verdict in ("allow", "audit", "sanitize")
    return (
        labels.issuperset(rule.labels)
        and (rule.signal is None or f"signal {rule.signal}" in call.conversation.flags)
        and (rule.skill is None or any(fnmatchcase(skill, rule.skill) for skill in _skills(call)))
        and all(
            _fits(_values(call.arguments, key), _text(glob), lenient) for key, glob in rule.arguments.items()
        )
    )


def _skills(call: Call) -> list[str]:
    """The skill that a call reads, or those that own its tool, by the folder of each SKILL.md."""
    if call.definition is not None and call.definition.kind == "skill":
        uris: Iterable[str] = [call.definition.name]
    else:
        uris = owners(call.server, call.name) if call.method == "tools/call" else []
    return [uri.rsplit("/", 2)[-2:][0] for uri in uris]


def _fits(values: list[str], glob: str, lenient: bool) -> bool:
    """A lenient rule needs every value to match however it is read, and a strict one any value in any way."""
    if lenient:
        return bool(values) and all(
            fnmatchcase(value, glob) and (".." not in _steps(value) or fnmatchcase(_resolved(value), glob))
            for value in values
        )
    return any(
        fnmatchcase(form.casefold(), glob.casefold())
        for value in values
        for form in (value, value.strip(), _resolved(value))
    )


def _steps(value: str) -> list[str]:
    return unquote(value).replace("\\", "/").split("/")


def _resolved(value: str) -> str:
    """A path or a URL without its empty, `.` and `..` steps."""
    scheme, mark, path = "/".join(_steps(value)).rpartition("://")
    return scheme + mark + posixpath.normpath(path).replace("//", "/")


def _values(value: Any, key: str) -> list[str]:
    """The values at a dotted key, as text."""
    if isinstance(value, list):
        return [text for item in value for text in _values(item, key)]
    if not key:
        return [_text(value)]
    if not isinstance(value, dict):
        return []
    # A key with a dot in it must not hide the nested value that the server goes by.
    first, _, rest = key.partition(".")
    whole = _values(value[key], "") if rest and key in value else []
    return whole + (_values(value[first], rest) if first in value else [])


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value)
