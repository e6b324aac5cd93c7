"""Measures what a plugin's hooks cost, on calls that go through a real shield."""

from collections import defaultdict
from collections.abc import Awaitable
from inspect import isawaitable, isgenerator
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from mcpshield.errors import ShieldError
from mcpshield.plugins import Hook, compile_hooks
from mcpshield.testing.server import ScriptedServer, text_of, tool
from mcpshield.testing.shields import connect, memory_shield
from mcpshield.verdicts import Json


class Timing(NamedTuple):
    """How often a hook ran, and its median and longest time in microseconds."""

    runs: int
    median: float
    longest: float


async def time_plugin(
    plugin: object,
    server: ScriptedServer | None = None,
    *,
    arguments: Json | None = None,
    calls: int = 200,
    policy: str = "",
) -> dict[str, Timing]:
    """Call the first tool of `server` so many times, and time each of the plugin's hooks that ran.

    The default server answers with 1 KB of text. A stopped call raises, since it would skip some hooks.
    """
    server = server or ScriptedServer([tool("get_note")], results={"get_note": "A plain old line. " * 57})
    shield = memory_shield(policy, plugins=[plugin])
    own = next(hook.plugin for hooks in compile_hooks([plugin]).values() for hook in hooks)
    samples: dict[str, list[float]] = defaultdict(list)
    chain = shield._core.chain
    chain.hooks = {
        name: tuple(_timed(hook, samples[name]) if hook.plugin == own else hook for hook in hooks)
        for name, hooks in chain.hooks.items()
    }
    stopped = ""
    async with connect(shield, server) as client:
        for _ in range(calls):
            result = await client.call_tool(server.tools[0]["name"], arguments or {})
            if result.is_error and text_of(result).startswith("mcpshield:"):
                stopped = text_of(result)
                break
    if stopped:  # Raised inside the block, it would come wrapped in exception groups.
        raise ShieldError(f"a timed call did not pass: {stopped}")
    return {
        name: Timing(len(seconds), round(median(seconds) * 1e6, 1), round(max(seconds) * 1e6, 1))
        for name, seconds in samples.items()
        if seconds
    }


def _timed(hook: Hook, samples: list[float]) -> Hook:
    async def finish(answer: Awaitable[Any], start: float) -> Any:
        value = await answer
        samples.append(perf_counter() - start)
        return value

    def run(*arguments: object) -> Any:
        start = perf_counter()
        answer = hook.run(*arguments)
        answer = list(answer) if isgenerator(answer) else answer  # Else its work would not be timed.
        end = perf_counter()
        if isawaitable(answer):
            return finish(answer, start)
        samples.append(end - start)
        return answer

    return hook._replace(run=run)
