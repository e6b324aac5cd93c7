"""Looks at a server again, on a person's word, with the shield's own guards and even if it is disabled."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import anyio
import msgspec
from msgspec.structs import replace

from mcpshield import requests
from mcpshield.core import Core, shown
from mcpshield.errors import ServerHeldError, UsageError
from mcpshield.messages import Definition, Event, Kind
from mcpshield.operations import review
from mcpshield.operations.configs import ConfiguredServer, read_config
from mcpshield.operations.log import note
from mcpshield.pins.canonical import fingerprint
from mcpshield.policy import Policy, ServerPolicy
from mcpshield.server import Server
from mcpshield.store.opening import open_store
from mcpshield.store.protocol import Store
from mcpshield.store.records import Request
from mcpshield.suggest import nearest
from mcpshield.verdicts import Json
from mcpshield.wire.methods import LISTED
from mcpshield.wire.supplies import REFERENCE

if TYPE_CHECKING:
    from mcpshield.documents import PathLike
    from mcpshield.shield import Shield


class Report(msgspec.Struct, frozen=True):
    """`held` would be kept from an agent, and `absent` is pinned but no longer offered.

    `live` is false if only the pins were scanned. `withheld` names the variables and headers that a disabled
    server went without, because they hold stored secrets.
    """

    server: str
    live: bool
    checked: int
    held: list[Request]
    absent: list[str]
    withheld: list[str]

    def public(self) -> Json:
        """As JSON, without the keys that an approval would write."""
        return msgspec.structs.asdict(self) | {"held": [review.public(request) for request in self.held]}


def locate(policy: Policy, name: str, config: PathLike | None = None) -> ConfiguredServer | None:
    """How to reach a server: as a client's config says, or else as the policy does, if it does."""
    if config is not None:
        servers = [server.unwrapped() for server in read_config(config)]
        if found := next((server for server in servers if server.name == name), None):
            return found
        raise UsageError(f"{config} has no server called {name!r}{nearest(name, [s.name for s in servers])}")
    table = policy.servers.get(name, ServerPolicy())
    if table.command is None and table.url is None:
        return None
    return ConfiguredServer(
        name=name, command=table.command, args=table.args, env=table.env, cwd=table.cwd, url=table.url
    )


async def probe(
    shield: Shield, name: str, source: ConfiguredServer | None = None, *, by: str | None = None
) -> Report:
    """Connect to a server and say what would be held. It calls no tool, and pins and queues nothing."""
    from mcpshield.shield import Shield

    if (source := source or locate(shield.policy, name)) is None:
        raise UsageError(
            f"nothing says how to reach {name!r}, and the store keeps no command that can be run. "
            "Give a client config with --config, or a --policy that has its `command` or `url`"
        )
    copy = await anyio.to_thread.run_sync(_copy, shield.store, name)
    rehearsal = await anyio.to_thread.run_sync(
        partial(Shield, replace(shield.policy, mode="audit"), store=copy)
    )
    report = await _inspect(rehearsal._core, shield.store, name, source, keep=False)
    return await _noted(shield.store, report, "probed", by)


async def rescan(
    shield: Shield, name: str, source: ConfiguredServer | None = None, *, by: str | None = None
) -> Report:
    """Judge a server's definitions as an agent's connection would, and queue what is held.

    They are taken live if there is a way to reach the server. Otherwise today's scanner reads its pins.
    """
    report = await _inspect(
        shield._core, shield.store, name, source or locate(shield.policy, name), keep=True
    )
    return await _noted(shield.store, report, "rescanned", by)


class _Taken:
    """Definitions that stand in for a connection. What is held is queued only if `keep` is set."""

    def __init__(self, server: Server, keep: bool) -> None:
        from mcpshield.wire.review import Review

        self.listed: dict[Kind, list[Definition]] = {}
        self.held: dict[tuple[Kind, str], Request] = {}
        self._server = server
        self._review = Review(server, cast(Any, None)) if keep else None  # It needs a link only to ask.

    def add(self, kind: Any, name: object, wire: Json, digest: str) -> None:
        definition = Definition(self._server, kind, name if isinstance(name, str) else "", wire, digest)
        self.listed.setdefault(kind, []).append(definition)

    async def peek(self, kind: Kind) -> Sequence[Definition]:
        return self.listed.get(kind, [])

    async def relist(self, kind: Kind) -> Sequence[Definition]:
        server, definitions = self._server, await self.peek(kind)
        if self._review is not None:
            await self._review.judge(kind, definitions)
        objections = await server.core.chain.check_listing(server, kind, definitions)
        for each in (each for each in definitions if each.name in objections):
            if left := requests.unsettled(server, requests.identity_of(each), objections[each.name]):
                self.held[kind, each.name] = requests.definition_request(each, left)
        return [each for each in definitions if (kind, each.name) not in self.held]


async def _inspect(
    core: Core, vault: Store, name: str, source: ConfiguredServer | None, *, keep: bool
) -> Report:
    from mcpshield.operations.live import binding, take

    bound = await anyio.to_thread.run_sync(binding, source, vault) if source else None
    server = Server(core, name, bound)
    await core.keeper.run()
    objections = await core.chain.check_server(server)
    if bound and (left := requests.unsettled(server, bound.digest, objections)):
        reason = requests.request_for(server, "server", name, left).reason
        raise ServerHeldError(f"Server {name!r} was not started: {reason}.")

    taken = server.listings = _Taken(server, keep)
    pinned, policy, withheld = server.baseline("tool").pins, core.policy, list[str]()
    if source is not None:
        if server.view.standing.disabled:
            source, policy, withheld = _without_secrets(source, policy)
        for kind, wires in (await take(source, policy, vault)).items():
            taken.listed[kind] = []
            for wire in wires:
                taken.add(
                    kind, wire.get(LISTED[kind].key) if kind in LISTED else kind, wire, fingerprint(wire)
                )
    elif pinned:
        for *_, pin in pinned.values():
            taken.add(pin.kind, pin.name, pin.definition, pin.fingerprint)
    else:
        raise UsageError(f"nothing is pinned for {name!r}; to scan it live, give --config or --policy")

    core.note_tools(name, {tool.name: tool for tool in await taken.peek("tool")})
    for kind in taken.listed:
        await taken.relist(kind)
    await core.keeper.run()
    offered = {(kind, each.name) for kind, definitions in taken.listed.items() for each in definitions}
    absent = [shown(key[1], 200) for key in pinned if key not in offered and key[0] != "content"]
    return Report(name, source is not None, len(offered), list(taken.held.values()), absent, withheld)


def _without_secrets(source: ConfiguredServer, policy: Policy) -> tuple[ConfiguredServer, Policy, list[str]]:
    withheld = set[str]()

    def plain(table: dict[str, str]) -> dict[str, str]:
        withheld.update(key for key, value in table.items() if REFERENCE.search(value))
        return {key: value for key, value in table.items() if key not in withheld}

    table = policy.servers.get(source.name, ServerPolicy())
    table = replace(table, env=plain(table.env), headers=plain(table.headers))
    source = replace(source, env=plain(source.env), headers=plain(source.headers))
    return source, replace(policy, servers={source.name: table}), sorted(withheld)


def _copy(store: Store, server: str) -> Store:
    """A store in memory with all that verdicts on one server depend on."""
    copy = open_store("memory")
    owned = [(space, server) for space in ("pin", "sealed", "grant", "skill")]
    with store.transaction() as source, copy.transaction(write=True) as tx:
        for space, scope in [("meta", ""), ("standing", ""), ("revision", "pins"), *owned]:
            tx.put(space, scope, {key: value for _, key, value in source.items(space, scope)})
    return copy


async def _noted(store: Store, report: Report, verdict: str, by: str | None) -> Report:
    reason = f"{report.checked} definitions checked, {len(report.held)} not trusted"
    event = Event("server", report.server, verdict=verdict, reason=reason)
    await anyio.to_thread.run_sync(partial(note, store, event, by=by))
    return report
