"""Compares live servers, and skill folders, with the lock."""

import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import anyio
from mcp import MCPError
from msgspec.structs import replace

from mcpshield.core import shown
from mcpshield.documents import PathLike, expand
from mcpshield.errors import PolicyError, ShieldError, UsageError
from mcpshield.guards.locking import check_serial, read_lock
from mcpshield.operations import folders
from mcpshield.operations.configs import ConfiguredServer
from mcpshield.operations.live import Live, Progress, connect, visit_all
from mcpshield.operations.lock import (
    Consent,
    Outcome,
    drift_between,
    entries_of,
    rebound,
    risky_in,
    skill_drift,
)
from mcpshield.operations.surveys import locked_binding, servers_of, shown_binding, survey_of
from mcpshield.pins.lock import Drift, Lock, binds, flatten
from mcpshield.policy import Policy
from mcpshield.policy_file import load_policy
from mcpshield.store.opening import open_store
from mcpshield.suggest import nearest


class _Probe(NamedTuple):
    server: str
    tool: str
    arguments: dict[str, Any]


def verify(
    config: PathLike | None,
    path: PathLike | None = None,
    *,
    consent: Consent,
    policy: PathLike | Policy | None = None,
    only: Sequence[str] = (),
    probe: int = 0,
    calls: Sequence[str] = (),
    store: PathLike | None = None,
    progress: Progress = None,
) -> Outcome:
    """How a config's servers differ from the lock. One with another command or URL is not started.

    Each of `calls`, written `server.tool` or `server.tool={"argument": 1}`, is made up to `probe` times, with
    a new listing after each round. With no config, only the signature and the skill folders are checked.
    """
    policy = load_policy(policy)
    if (path := path or policy.lock) is None:  # One that lies in a cloned repository is nobody's word.
        raise UsageError("name the lock, as in --lock mcpshield.lock, or a policy that has one with --policy")
    lock = read_lock(path, policy)
    if policy.lock_key and (reason := check_serial(lock, path, policy, open_store(store))):
        raise PolicyError(f"{path}: {reason}")
    if bool(probe) != bool(calls):
        raise UsageError("--probe N and --call SERVER.TOOL go together: no tool is called unless it is named")
    if config is None and not lock.skills and not policy.lock_key:
        raise UsageError("name the client config whose servers are to be compared with the lock")
    outcome = Outcome(str(path), lock.serial, signed=policy.lock_key is not None)
    servers = servers_of(config, only) if config is not None else []
    probes = [_probe(call, lock, servers) for call in calls]
    if known := [server for server in servers if _is_locked(server, lock, outcome)]:
        consent(known)

    async def visit(server: ConfiguredServer) -> None:
        async with connect(server, policy, store) as live:
            own = [each for each in probes if each.server == server.name]
            await _compare(live, lock, policy, own, probe if own else 0, outcome)

    for server, error in zip(known, anyio.run(visit_all, known, visit, progress), strict=True):
        if error:
            outcome.errors.append(f"{shown(server.name)}: {error}")
    absent = lock.servers.keys() - {server.name for server in servers} if servers and not only else ()
    outcome.drift += [Drift(name, "server", name, "removed") for name in absent]
    for folder, locked in lock.skills.items():
        outcome.drift += skill_drift(folder, locked, folders.digests(expand(path).parent / folder))
        outcome.checked["skill file"] += len(locked)
    outcome.drift.sort(key=lambda drift: drift.server)
    outcome.risky.sort(key=lambda risky: risky.server)
    return outcome


def _is_locked(server: ConfiguredServer, lock: Lock, outcome: Outcome) -> bool:
    name, locked = server.name, lock.servers.get(server.name)
    try:
        if locked is None:
            outcome.drift.append(Drift(name, "server", name, "added"))
        elif binds(locked.binding, shown_binding(server), os.environ):
            return True
        else:
            outcome.drift.append(rebound(name, locked.binding, locked_binding(server)))
    except ShieldError as error:
        outcome.errors.append(shown(f"{name}: {error}"))
    return False


def _probe(call: str, lock: Lock, servers: Sequence[ConfiguredServer]) -> _Probe:
    name, _, text = call.partition("=")
    tools = {
        f"{server.name}.{tool}": (server.name, tool)
        for server in servers
        if server.name in lock.servers
        for tool in lock.servers[server.name].definitions.get("tool", ())
    }
    matches = [tools[name]] if name in tools else [pair for pair in tools.values() if pair[1] == name]
    if len(matches) != 1:
        raise UsageError(f"--call {name}: that is not one locked tool, as SERVER.TOOL{nearest(name, tools)}")
    try:
        arguments = json.loads(text or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise UsageError(f'--call {name}: what follows "=" must be a JSON object, such as {{"path": "a.md"}}')
    return _Probe(*matches[0], arguments)


async def _compare(
    live: Live, lock: Lock, policy: Policy, probes: Sequence[_Probe], rounds: int, outcome: Outcome
) -> None:
    """List, and call and list again until something differs. A server that has drifted is not called."""
    name, made, answered = live.server.name, 0, set[str]()
    locked = lock.servers[name].definitions
    while True:
        found = await survey_of(live)
        entries, risky = entries_of(name, found.offer, policy)
        risky += risky_in(name, found, policy)
        drift = [replace(each, calls=made) for each in drift_between(name, locked, entries, policy)]
        if drift or risky or made == rounds * len(probes):
            break
        for each in probes:
            made += 1
            try:
                failed = (await live.client.call_tool(each.tool, each.arguments)).is_error
            except MCPError:
                failed = True
            if not failed:
                answered.add(each.tool)
    outcome.drift += drift
    outcome.risky += risky
    outcome.checked.update(["server", *(kind for kind, _, _ in flatten(entries)), *["call"] * made])
    if not drift and not risky and (failing := [each.tool for each in probes if each.tool not in answered]):
        raise UsageError(
            f"every call of {failing[0]} failed, so the probe shows nothing; check its arguments"
        )
