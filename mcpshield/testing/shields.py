"""A shield that keeps nothing, and a client behind it."""

import tomllib
from typing import Any

from mcp import Client

from mcpshield.policy import Policy
from mcpshield.policy_file import convert
from mcpshield.shield import Shield
from mcpshield.testing.server import ScriptedServer


def memory_shield(policy: str = "", **options: Any) -> Shield:
    """A shield with an in-memory store, and a policy given as TOML text."""
    return Shield(convert(tomllib.loads(policy), Policy, "policy"), **{"store": "memory", **options})


def connect(shield: Shield, server: ScriptedServer, *, name: str = "test", **options: Any) -> Client:
    """A client of `server` behind `shield`, for `async with`. `options` are those of `mcp.Client`."""
    return Client(shield.wrap(server.transport(), name=name), **options)
