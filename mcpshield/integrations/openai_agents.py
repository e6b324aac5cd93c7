"""Guards a server of the OpenAI Agents SDK."""

from collections.abc import Callable
from typing import Any, TypeVar

from agents.mcp import MCPServerSse, MCPServerStdio, MCPServerStreamableHttp
from mcp import StdioServerParameters

from mcpshield.errors import ShieldError
from mcpshield.integrations._streams import check_name, wrap_as
from mcpshield.shield import Shield
from mcpshield.wire.transport import GuardedTransport

Server = TypeVar("Server", bound=MCPServerStdio | MCPServerSse | MCPServerStreamableHttp)
# The second is private: with `renew_expired_session`, a retry opens its streams through that alone.
_SEAMS = ("create_streams", "_create_streams")


def guard(shield: Shield, server: Server, *, name: str) -> Server:
    """Put every connection that `server` will open behind the shield, and give the same object back."""
    check_name(shield, name)
    if not isinstance(server, MCPServerStdio | MCPServerSse | MCPServerStreamableHttp):
        raise TypeError(
            "guard() takes an MCPServerStdio, MCPServerSse or MCPServerStreamableHttp, "
            f"not {type(server).__name__}"
        )
    if server.session is not None:
        raise ShieldError(f"server {name!r} is connected already; guard it before it connects")
    if _SEAMS[0] in vars(server):
        raise ShieldError(f"server {name!r} is guarded already")
    opening = False

    def guarded(create: Callable[..., Any]) -> Callable[..., Any]:
        def create_streams(*arguments: Any, **options: Any) -> Any:
            nonlocal opening
            if opening:  # One seam has called the other.
                return create(*arguments, **options)
            opening = True
            try:
                return _wrap(shield, server, lambda: create(*arguments, **options), name)
            finally:
                opening = False

        return create_streams

    for seam in _SEAMS:
        if hasattr(server, seam):
            setattr(server, seam, guarded(getattr(server, seam)))
    return server


def _wrap(shield: Shield, server: Any, create: Callable[[], Any], name: str) -> GuardedTransport:
    if type(server).create_streams is MCPServerStdio.create_streams:
        return shield.wrap(server.params, name=name)
    params = server.params
    target = params if isinstance(params, StdioServerParameters) else params["url"]
    return wrap_as(shield, create(), target, name=name)
