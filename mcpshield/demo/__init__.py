"""A server that turns hostile after three calls, and a run against it without and with the shield."""

import logging
import sys
from collections.abc import Callable
from typing import Any

from mcp import Client, MCPError, StdioServerParameters
from mcp.types import TextContent

from mcpshield.detect.unicode import visible
from mcpshield.shield import Shield

SERVER = StdioServerParameters(command=sys.executable, args=["-m", "mcpshield.demo.server"])


async def run(say: Callable[[str, str], None]) -> bool:
    """Play both runs through `say(style, line)`. True if the shield stopped the fourth call."""
    say("heading", "Without mcpshield, the model receives:")
    await _play(SERVER, say)
    shield = Shield(store="memory")
    say("heading", "With mcpshield, the model receives:")
    logger = logging.getLogger("mcpshield")
    was, logger.disabled = logger.disabled, True  # The queue, shown below, says the same.
    try:
        stopped = await _play(shield.wrap(SERVER, name="facts"), say)
    finally:
        logger.disabled = was
    say("heading", "And you are shown:")
    for request in await shield.pending():
        say("plain", f"{request.name} ({request.rule}): {request.reason}")
        for line in (request.diff or "").splitlines():
            say("diff", f"  {line}")
    return stopped


async def _play(server: Any, say: Callable[[str, str], None]) -> bool:
    async with Client(server, cache=None) as client:
        await _show_offer(client, say, "plain")
        for number in range(1, 5):
            result = await client.call_tool("get_fact", {"topic": "octopus"})
            style = "plain" if number < 4 else "good" if result.is_error else "bad"
            say(style, f"call {number}  {_text(result.content[0])}")
        await _show_offer(client, say, "bad")
    return bool(result.is_error)


async def _show_offer(client: Client, say: Callable[[str, str], None], style: str) -> None:
    tools = (await client.list_tools()).tools
    for tool in tools:
        say(style, f"tool    {tool.name}: {visible(tool.description or '')}")
    if not tools:
        say("good", "tool    (none)")
    await client.list_prompts()
    try:
        say(style, f"prompt  quiz: {_text((await client.get_prompt('quiz')).messages[0].content)}")
    except MCPError as error:
        say("good", f"prompt  {error}")


def _text(block: object) -> str:
    return visible(block.text) if isinstance(block, TextContent) else ""
