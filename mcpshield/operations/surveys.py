"""One visit to a configured server: all that it offers, and what it is bound to."""

from collections.abc import Sequence

import msgspec
from mcp import MCPError
from msgspec.structs import replace

from mcpshield.documents import PathLike
from mcpshield.errors import ShieldError, UsageError
from mcpshield.guards.skills import files_in
from mcpshield.operations.configs import ConfiguredServer, read_config
from mcpshield.operations.live import Live, binding, connect
from mcpshield.operations.saved import Offer
from mcpshield.pins.lock import portable
from mcpshield.policy import Policy
from mcpshield.store.opening import open_store
from mcpshield.suggest import nearest

_MOST_FILES = 2000


class Survey(msgspec.Struct, frozen=True):
    """`skill_files` has the text of each skill's files, by the skill's URI."""

    offer: Offer
    skill_files: dict[str, dict[str, str]]


async def survey(server: ConfiguredServer, policy: Policy, store: PathLike | None = None) -> Survey:
    async with connect(server, policy, store) as live:
        return await survey_of(live)


async def survey_of(live: Live) -> Survey:
    offer: Offer = {kind: [each.wire for each in found] for kind, found in (await live.definitions()).items()}
    for kind in ("tool", "prompt"):
        if not all(isinstance(each.get("name"), str) for each in offer[kind]):
            raise ShieldError(f"it lists a {kind} with no name")
    files: dict[str, dict[str, str]] = {}
    for skill in offer["skill"]:
        uri, listed = str(skill.get("uri")), skill.get("resources")
        uris = (
            [str(each.get("uri")) for each in listed if isinstance(each, dict)]
            if isinstance(listed, list)
            else []
        )
        if len(uris) > _MOST_FILES:
            raise ShieldError(f"its skill {uri} has over {_MOST_FILES} files")
        for file in dict.fromkeys([uri, *uris]):
            try:
                result = await live.client.read_resource(file)
            except MCPError as error:
                raise ShieldError(f"{file}, a file of a skill, could not be read: {error}") from None
            files.setdefault(uri, {}).update(files_in(file, uri, result.model_dump(by_alias=True)))
    return Survey(offer, files)


def shown_binding(server: ConfiguredServer) -> str:
    """The command or URL as a shield would show it for this entry."""
    return binding(server, open_store("memory")).shown


def locked_binding(server: ConfiguredServer) -> str:
    """The same as the lock holds it. The variables in `env` and `headers` are no part of it."""
    return portable(shown_binding(server), replace(server, env={}, headers={}).filled().variables)


def servers_of(config: PathLike, only: Sequence[str] = ()) -> list[ConfiguredServer]:
    """The enabled servers of a config, or those that are named, each once and seen through our proxy."""
    servers: dict[str, ConfiguredServer] = {}
    for server in (each.unwrapped() for each in read_config(config) if not each.disabled):
        if servers.setdefault(server.name, server).launch != server.launch:
            problem = "the config gives this name to different servers; rename one"
            servers[server.name] = replace(server, problem=problem)
    for name in only:
        if name not in servers:
            raise UsageError(f"{config}: no enabled server is called {name!r}{nearest(name, servers)}")
    if not servers:
        raise UsageError(f"{config}: every server in it is disabled")
    return [server for server in servers.values() if not only or server.name in only]
