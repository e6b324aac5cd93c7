"""The policy: what a user can set, and the defaults."""

import glob
import re
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Any, Literal

import msgspec

from mcpshield.detect.rules import GUARD_RULES, RULES
from mcpshield.suggest import nearest

Label = Literal["private", "untrusted", "outbound", "destructive", "writes", "read-only"]
Recheck = Literal["adaptive", "always", "on-change"]
Signal = Literal["turned-instructive", "unexpected-list-change", "sensitive-read"]
Count = Annotated[int, msgspec.Meta(gt=0)]
Amount = Annotated[float, msgspec.Meta(gt=0)]

_RULES = {*RULES, *GUARD_RULES}
_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the policy file. Unknown keys are errors."""


@cache  # The table that `ServerPolicy.tool` makes for each tool repeats the same ids.
def _check_rule(rule: str) -> None:
    """Refuse an id that is nearly a built-in one. Any other may be a plugin's."""
    if rule not in _RULES and not glob.has_magic(rule) and (hint := nearest(rule, _RULES, cutoff=0.88)):
        raise ValueError(f"`suppress` has {rule!r}, which is no rule{hint}")


def _check(suppress: tuple[str, ...], masks: tuple[str, ...]) -> None:
    for rule in suppress:
        _check_rule(rule)
    for mask in masks:
        try:
            re.compile(mask)
        except re.error as error:
            raise ValueError(f"`masks` has {mask!r}, which is not a regular expression: {error}") from None


class ToolPolicy(Table, frozen=True):
    """Settings for the tools, prompts and other definitions whose names match a glob."""

    labels: tuple[Label, ...] | None = None
    suppress: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    vouches: bool | tuple[str, ...] = False

    def __post_init__(self) -> None:
        _check(self.suppress, self.masks)

    def suppresses(self, rule: str) -> bool:
        return any(fnmatchcase(rule, pattern) for pattern in self.suppress)


class ServerPolicy(Table, frozen=True):
    """Settings for one server, by the name given to `wrap`."""

    trusted: bool = False
    pin: bool = True
    recheck: Recheck | None = None
    new_tools: Literal["hold", "scan"] = "hold"
    pin_resources: tuple[str, ...] = ()
    suppress: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    tools: dict[str, ToolPolicy] = {}
    # How the gateway reaches the server. `env` and `headers` also add to those of a wrapped one.
    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str | None = None
    url: str | None = None
    env: dict[str, str] = {}
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        _check(self.suppress, self.masks)

    def __repr__(self) -> str:
        """Without how the server is reached, which can hold credentials."""
        hidden = ("args", "url", "env", "headers")
        shown = (f"{name}={getattr(self, name)!r}" for name in self.__struct_fields__ if name not in hidden)
        return f"ServerPolicy({', '.join(shown)})"

    def tool(self, name: str) -> ToolPolicy:
        """All that applies to `name`. Lists add up; for labels, an exact name wins, then the first glob."""
        tables = [self.tools[name]] if name in self.tools else []
        tables += [table for glob, table in self.tools.items() if glob != name and fnmatchcase(name, glob)]
        return ToolPolicy(
            labels=next((table.labels for table in tables if table.labels is not None), None),
            suppress=sum((table.suppress for table in tables), self.suppress),
            masks=sum((table.masks for table in tables), self.masks),
            vouches=next((table.vouches for table in tables if table.vouches), False),
        )

    def pins_resource(self, uri: str) -> bool:
        return any(fnmatchcase(uri, glob) for glob in self.pin_resources)


class Rule(Table, frozen=True):
    """One of the ordered rules. It matches a call when all of its conditions hold."""

    verdict: Literal["allow", "audit", "sanitize", "ask", "deny"] | None = None
    name: str = ""
    tool: str | tuple[str, ...] = "*"
    server: str = "*"
    skill: str | None = None
    labels: tuple[Label, ...] = ()
    arguments: dict[str, str | int | float | bool] = {}
    signal: Signal | None = None
    rate: str | None = None

    def __post_init__(self) -> None:
        if self.verdict is None and self.rate is None:
            raise ValueError("a rule needs a `verdict`, a `rate` or both")
        if self.rate is not None and not re.fullmatch(rf"[1-9][0-9]*/({'|'.join(_PERIODS)})", self.rate):
            raise ValueError(f'`rate` is {self.rate!r}; write it as "10/minute", per {", ".join(_PERIODS)}')

    def allowance(self) -> tuple[int, int] | None:
        """The rate, as so many calls in so many seconds."""
        if self.rate is None:
            return None
        calls, period = self.rate.split("/")
        return int(calls), _PERIODS[period]


class Egress(Table, frozen=True):
    """Where data may be sent."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    only: bool = False

    def __post_init__(self) -> None:
        for pattern in (*self.allow, *self.deny):
            if "://" in pattern:
                raise ValueError(
                    f'{pattern!r} is a URL; write a host ("example.com") or a repository ("acme/site")'
                )


class Sanitize(Table, frozen=True):
    """The parts of sanitising that are opt-in."""

    personal_data: bool = False
    fence: bool = False


class Audit(Table, frozen=True):
    """What the audit trail keeps."""

    arguments: bool = False
    results: bool = False
    days: Amount = 30


class Skills(Table, frozen=True):
    """What skills may do."""

    hosts: tuple[str, ...] = ()


class Role(Table, frozen=True):
    """What a gateway token may do: `tools` are globs over "server.tool"."""

    tools: tuple[str, ...] = ()
    admin: bool = False


class Limits(Table, frozen=True):
    """Bounds on what a server, a hook or a conversation may take."""

    message_bytes: Count = 64 * 2**20
    nesting: Annotated[int, msgspec.Meta(gt=0, le=200)] = 128
    definitions: Count = 10_000
    pages: Count = 1_000
    hook_seconds: Amount = 30
    listing_seconds: Amount = 30
    recheck_seconds: Amount = 30
    queue: Count = 1_000
    queue_hours: Amount = 24
    conversation_bytes: Count = 4 * 2**20


class Policy(Table, frozen=True):
    """A whole policy. Its fields are the keys of the policy file."""

    preset: Literal["balanced", "strict"] = "balanced"
    mode: Literal["enforce", "audit"] = "enforce"
    default: Literal["allow", "ask", "deny"] = "allow"
    recheck: Recheck = "adaptive"
    lock: str | None = None
    lock_key: str | None = None
    lock_serial: Annotated[int, msgspec.Meta(ge=0)] = 0
    plugins: tuple[str, ...] = ()
    settings: dict[str, dict[str, Any]] = {}
    servers: dict[str, ServerPolicy] = {}
    rules: tuple[Rule, ...] = ()
    egress: Egress = Egress()
    sanitize: Sanitize = Sanitize()
    audit: Audit = Audit()
    limits: Limits = Limits()
    skills: Skills = Skills()
    roles: dict[str, Role] = {}
