"""What is installed, what a policy enables, and the order of the chain."""

from importlib.metadata import EntryPoint, entry_points

import msgspec

from mcpshield import plugins
from mcpshield.documents import PathLike
from mcpshield.policy import Policy
from mcpshield.shield import Shield
from mcpshield.store import opening


class Installed(msgspec.Struct, frozen=True):
    """One entry point. `name` is a plugin's name in the policy, or a store's URL scheme."""

    name: str
    package: str
    version: str
    summary: str
    enabled: bool = False


class Inventory(msgspec.Struct, frozen=True):
    """`chain` has, for each hook, the plugins that implement it, in the order in which they run."""

    plugins: list[Installed]
    stores: list[Installed]
    chain: dict[str, list[str]]


def inventory(policy: PathLike | Policy | None = None) -> Inventory:
    """Only the plugins that the policy names are imported, and their settings are checked."""
    shield = Shield(policy, store="memory")
    return Inventory(
        _installed(plugins.GROUP, shield.policy.plugins),
        _installed(opening.GROUP, ()),
        {name: [hook.plugin for hook in hooks] for name, hooks in shield._core.chain.hooks.items()},
    )


def _installed(group: str, enabled: tuple[str, ...]) -> list[Installed]:
    def describe(point: EntryPoint) -> Installed:
        assert point.dist is not None
        summary = str(point.dist.metadata.json.get("summary", ""))
        return Installed(point.name, point.dist.name, point.dist.version, summary, point.name in enabled)

    return sorted(map(describe, entry_points(group=group)), key=lambda each: each.name)
