"""Writes a starter policy, with the labels that each tool would be given."""

import glob
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import anyio
import msgspec
import tomli_w

from mcpshield.core import shown
from mcpshield.detect.labels import contradictions, infer, reads_only
from mcpshield.detect.secrets import redact
from mcpshield.documents import PathLike, expand, read_text
from mcpshield.errors import ShieldError, UsageError
from mcpshield.operations.configs import ConfiguredServer
from mcpshield.operations.live import Progress, take, visit_all
from mcpshield.operations.saved import scan_offer
from mcpshield.operations.surveys import servers_of
from mcpshield.policy import Policy

_LABELS = ("private", "untrusted", "outbound", "destructive")
_HEAD = """\
# A starter policy. Use it as Shield("mcpshield.toml"), or with --policy.
#
# Each tool's labels were inferred; correct those that are wrong. A line stays in force when its tool changes,
# so delete the lines that you have not corrected, and those labels are inferred anew.
#   private: returns private data     untrusted: returns text that outsiders can write
#   outbound: sends data somewhere    destructive: deletes or overwrites

preset = "balanced"  # or "strict"
mode = "enforce"  # "audit" records every decision and stops nothing
# lock = "mcpshield.lock"  # written by `mcpshield lock`; then only what it lists is trusted

[egress]
allow = []  # where data may go without a question, such as "*.example.com" and "*@example.com"
"""


class Starter(msgspec.Struct, frozen=True):
    """The policy's text, how many tools it has, and why servers could not be listed."""

    text: str
    tools: int
    errors: list[str]


def starter_policy(
    config: PathLike,
    output: PathLike | None = None,
    *,
    consent: Callable[[Sequence[ConfiguredServer]], bool],
    store: PathLike | None = None,
    progress: Progress = None,
) -> Starter:
    """A policy for a config's servers, with their tools if `consent` agrees to starting them.

    It is written to `output`, unless a file is there that this did not write without tools.
    """
    servers = servers_of(config)
    bare = _text({server.name: None for server in servers})
    if output is not None and expand(output).exists() and read_text(output) != bare:
        raise UsageError(f"{output} exists already, and is left as it is; name another file with --output")
    tools: dict[str, list[dict[str, Any]] | None] = {server.name: None for server in servers}
    errors = []
    if consent(servers):
        found = anyio.run(visit_all, servers, lambda server: take(server, None, store), progress)
        for server, result in zip(servers, found, strict=True):
            if isinstance(result, ShieldError):
                errors.append(f"{shown(server.name)}: {result}")
            else:
                tools[server.name] = [tool for tool in result["tool"] if isinstance(tool.get("name"), str)]
    text = _text(tools)
    if output is not None:
        expand(output).write_bytes(text.encode())
    return Starter(text, sum(len(each or ()) for each in tools.values()), errors)


def _text(servers: Mapping[str, list[dict[str, Any]] | None]) -> str:
    return _HEAD + "".join(f"{line}\n" for name, tools in servers.items() for line in _table(name, tools))


def _table(server: str, tools: list[dict[str, Any]] | None) -> Iterator[str]:
    yield from ("", f"[servers.{_key(server)}]", "trusted = false  # true lets its hints lower a tool's risk")
    if tools is None:
        yield "# Its tools were not listed."
        return
    yield from ("", f"[servers.{_key(server)}.tools]")
    findings = {tool["name"]: found for _, tool, found in scan_offer(server, {"tool": tools}, Policy())}
    for name, tool in sorted({redact(tool["name"]): tool for tool in tools}.items()):
        inferred = infer(tool)
        labels = [label for label in _LABELS if label in inferred]
        # Given labels, a shield tells reading from writing by the name and schema alone.
        if "destructive" not in inferred and ("writes" in inferred) == reads_only(tool):
            labels.append("writes" if "writes" in inferred else "read-only")
        notes = [
            *contradictions(tool),
            *(f"Finding: {f.rule} ({f.severity})." for f in findings.get(name, ())),
        ]
        # A name is read as a glob, and one tool's line must not reach the others.
        line = f"{_key(glob.escape(name))} = {{ labels = {json.dumps(labels)} }}"
        yield f"{line}  # {' '.join(dict.fromkeys(notes))}" if notes else line


def _key(name: str) -> str:
    key = tomli_w.dumps({name: 0}).removesuffix(" = 0\n")
    return "".join(c if c.isascii() and c.isprintable() else f"\\U{ord(c):08x}" for c in key)
