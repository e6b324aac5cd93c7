"""Guards streams that a framework opens in its own way."""

from mcp import StdioServerParameters
from mcp.client import Transport

from mcpshield.shield import Shield
from mcpshield.wire.targets import Opener, binding_of
from mcpshield.wire.transport import GuardedTransport


def wrap_as(
    shield: Shield,
    streams: Transport,
    target: str | StdioServerParameters | None,
    *,
    name: str,
    in_process: bool = False,
) -> GuardedTransport:
    """Like `shield.wrap(streams)`, but `name` is bound to the URL or command that they lead to."""
    core = shield._core
    binding = None if target is None else binding_of(target, core.ledger)
    return GuardedTransport(core, name, Opener(lambda: streams, binding, in_process))


def check_name(shield: Shield, name: str) -> None:
    """Raise now, and not on the first connection, if `wrap` would."""
    shield.wrap(StdioServerParameters(command="unused"), name=name)
