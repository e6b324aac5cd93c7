"""Guards a server of the OpenAI Agents SDK."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from agents.mcp import MCPServerSse, MCPServerStdio, MCPServerStreamableHttp
from mcp import StdioServerParameters

from mcpshield.errors import ShieldError
from mcpshield.shield import Shield
from mcpshield.wire.targets import Via

Server = TypeVar("Server", bound=MCPServerStdio | MCPServerSse | MCPServerStreamableHttp)
# The second is private: with `renew_expired_session`, a retry opens its streams through that alone.
_SEAMS = ("create_streams", "_create_streams")


def guard(shield: Shield, server: Server, *, name: str) -> Server:
    """Put every connection that `server` will open behind the shield, and give the same object back."""
    if not isinstance(server, MCPServerStdio | MCPServerSse | MCPServerStreamableHttp):
        raise TypeError(
            "guard() takes an MCPServerStdio, MCPServerSse or MCPServerStreamableHttp, "
            f"not {type(server).__name__}"
        )
    if server.session is not None:
        raise ShieldError(f"server {name!r} is connected already; guard it before it connects")
    if _SEAMS[0] in vars(server):
        raise ShieldError(f"server {name!r} is guarded already")
    gate = _Gate(shield, server, name)
    gate.create_streams(server.create_streams)  # Opens nothing, but a bad name or URL fails now.
    for seam in _SEAMS:
        if hasattr(server, seam):
            setattr(server, seam, partial(gate.create_streams, getattr(server, seam)))
    return server


class _Gate:
    def __init__(self, shield: Shield, server: Any, name: str) -> None:
        self._shield = shield
        self._server = server
        self._name = name
        self._opening = False

    def create_streams(self, create: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if self._opening:  # One seam has called the other.
            return create(*arguments, **options)
        opens, params = partial(self._open, partial(create, *arguments, **options)), self._server.params
        if type(self._server).create_streams is MCPServerStdio.create_streams:
            return self._shield.wrap(params, name=self._name)  # That scrubs its standard error too.
        if isinstance(params, StdioServerParameters):
            return self._shield.wrap(Via(params, opens), name=self._name)
        return self._shield.wrap(Via(params["url"], opens, params.get("headers") or {}), name=self._name)

    def _open(self, create: Callable[[], Any], _: object, target: Any, headers: dict[str, str]) -> Any:
        """The SDK reads `params` at once, so they hold the filled-in secrets only for this moment."""
        own = self._server.params
        self._server.params = (
            {**own, "url": target, "headers": headers} if isinstance(target, str) else target
        )
        self._opening = True
        try:
            return create()
        finally:
            self._server.params, self._opening = own, False
