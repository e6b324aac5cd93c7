"""Binds a server's name to its command or URL, so that an edited config cannot inherit its trust."""

from functools import partial

from mcpshield.hookspecs import hookimpl
from mcpshield.pins.diff import diff
from mcpshield.server import Server
from mcpshield.verdicts import Verdict


class Binding:
    @hookimpl(trylast=True)
    async def check_server(self, server: Server) -> Verdict | None:
        if server.binding is None or not server.settings.pin or server.locked is not None:
            return None
        if server.view.standing.binding is None:
            await server.update(partial(server.ledger.bind, server.name, server.binding))
        bound = server.view.standing.binding
        if bound is None or bound.digest == server.binding.digest:
            return None
        now = (
            "the same with another secret"
            if bound.shown == server.binding.shown
            else f"`{server.binding.shown}`"
        )
        return Verdict(
            "ask",
            f"its name is bound to `{bound.shown}`, but it is now {now}. Restore that, or use another name",
            "server-changed",
            diff=diff({"server": bound.shown}, {"server": server.binding.shown}),
        )
