"""Labels tools from their hints, names and schemas, and reports hints that contradict their tool."""

from collections.abc import Awaitable, Sequence

import anyio

from mcpshield.core import logger, shown
from mcpshield.detect.labels import contradictions, infer
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Definition, Event, Kind
from mcpshield.server import Server


class Labelling:
    @hookimpl(trylast=True)
    def label_tool(self, definition: Definition) -> frozenset[str]:
        return infer(definition.wire, trusted=definition.server.settings.trusted)

    @hookimpl(trylast=True)
    def check_listing(
        self, server: Server, kind: Kind, definitions: Sequence[Definition]
    ) -> Awaitable[None] | None:
        if kind != "tool" or server.state.get(Labelling) == definitions:
            return None
        seen, server.state[Labelling] = set(server.state.get(Labelling, ())), definitions
        hinted = [each for each in definitions if each not in seen and each.wire.get("annotations")]
        return _report(server, hinted) if hinted else None


async def _report(server: Server, tools: Sequence[Definition]) -> None:
    def find() -> list[Event]:
        return [
            Event(
                "signal", server.name, shown(tool.name, 200), rule="hint-contradiction", reason=shown(reason)
            )
            for tool in tools
            for reason in contradictions(tool.wire)
        ]

    if events := await anyio.to_thread.run_sync(find):
        for event in events:
            logger.warning(
                "A hint of %s on %s contradicts the tool: %s", event.name, event.server, event.reason
            )
        await server.core.record(events)
