"""A client's config, with the proxy in front of each server."""

import json
import re
import shutil
import sysconfig
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import tomli_w

from mcpshield.documents import PathLike, expand, read_document
from mcpshield.operations.configs import URL_KEYS, VARIABLE, ConfiguredServer, read_config
from mcpshield.policy_file import load_policy

_REMOTE_KEYS = (*URL_KEYS, "headers", "http_headers", "env_http_headers", "bearer_token_env_var")


def wrap_config(
    path: PathLike, *, policy: Path | None = None, store: str | None = None, conversation: str | None = None
) -> tuple[str, list[str]]:
    """The new config's text, and why each server that is left as it was could not be wrapped.

    The options go on each proxy's command line. Variables stay as written, for the client to fill.
    """
    servers, document, left = read_config(path), read_document(path), []
    load_policy(policy)  # A mistake is easier to see here than in an editor's log.
    if store and store != "memory" and "://" not in store:
        store = str(expand(store).absolute())
    given = {
        "--policy": policy and expand(policy).absolute(),
        "--store": store,
        "--conversation": conversation,
    }
    options = [word for option, value in given.items() if value for word in (option, str(value))]
    # An editor often starts with another PATH than the shell's.
    program = shutil.which("mcpshield", path=sysconfig.get_path("scripts")) or "mcpshield"
    for server in servers:
        if server.unwrapped() is not server:
            continue
        if obstacle := _obstacle(server):
            left.append(f"{server.name} is not wrapped: {obstacle}")
            continue
        words = [program, "proxy", "--name", _name(server, servers), *options]
        reduce(getitem, server.location[:-1], document)[server.name] = _entry(server, words)
    if Path(path).suffix.lower() == ".toml":
        return tomli_w.dumps(document), left
    return json.dumps(document, indent=2) + "\n", left


def _obstacle(server: ConfiguredServer) -> str:
    if server.sse and not server.command:
        return "it uses the older SSE transport, and the proxy speaks streamable HTTP"
    if server.entry.get("oauth") or server.entry.get("auth"):
        return "it signs in with OAuth, which the proxy does not do"
    return server.problem


def _name(server: ConfiguredServer, servers: Sequence[ConfiguredServer]) -> str:
    """Two projects may give one name to different servers, which must not share their pins."""
    versions = {(each.command, each.args, each.url) for each in servers if each.name == server.name}
    in_project = server.location[0] == "projects"
    return f"{server.name} in {server.location[1]}" if in_project and len(versions) > 1 else server.name


def _entry(server: ConfiguredServer, words: list[str]) -> dict[str, Any]:
    entry = {key: value for key, value in server.entry.items() if key not in _REMOTE_KEYS}
    opencode = server.location[:-1] == ("mcp",)
    if server.command:
        for name in server.env:
            words += [] if name.upper().startswith("MCPSHIELD_") else ["--env", name]
        if server.cwd and re.match(r"[/\\]|[A-Za-z]:|\$\{", server.cwd):
            words += ["--cwd", server.cwd]
        words += ["--", server.command, *server.args]
    else:
        words += ["--url", str(server.url)]
        for header, value in server.headers.items():
            variable = "MCP_HEADER_" + re.sub(r"\W", "_", header.upper())
            words += ["--header", f"{header}={variable}"]
            key = "environment" if opencode else "env"
            entry[key] = {**(entry.get(key) or {}), variable: value}
            if server.location[0] == "mcp_servers":  # Codex fills nothing in, so the proxy does.
                entry["env_vars"] = [*entry.get("env_vars", ()), *(m[1] for m in VARIABLE.finditer(value))]
        for key in entry.keys() & {"type", "transport"}:
            entry[key] = "local" if opencode else "stdio"
    if opencode or isinstance(entry.get("command"), list):
        return {key: value for key, value in entry.items() if key != "args"} | {"command": words}
    return entry | {"command": words[0], "args": words[1:]}
