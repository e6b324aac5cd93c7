"""What no-op plugins cost a call, against as many no-op layers of the SDK's own middleware."""

from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio.lowlevel

from benchmarks import servers
from benchmarks.calls import caller
from benchmarks.harness import Options, Row, added, rounds, row
from mcpshield import hookimpl
from mcpshield.chain import Chain, finish
from mcpshield.messages import Call
from mcpshield.plugins import compile_hooks


class Sync:
    @hookimpl
    def check_call(self, call: Any) -> None: ...

    @hookimpl
    def check_result(self, call: Any, result: Any) -> None: ...


class Async:
    @hookimpl
    async def check_call(self, call: Any) -> None: ...

    @hookimpl
    async def check_result(self, call: Any, result: Any) -> None: ...


class Waiting:
    """Its hooks could wait, so each runs under a timeout."""

    @hookimpl
    async def check_call(self, call: Any) -> None:
        if call is None:
            await anyio.lowlevel.checkpoint()

    @hookimpl
    async def check_result(self, call: Any, result: Any) -> None:
        if call is None:
            await anyio.lowlevel.checkpoint()


async def layer(context: Any, call_next: Any) -> Any:
    return await call_next(context)


def dispatcher(plugins: list[object]) -> Callable[[], Any]:
    """Both passes of one call through a chain. A microsecond would be lost in the noise of a whole call."""
    chain, anything = Chain(compile_hooks(plugins), 30), Any
    call = Call(anything, "tools/call", "read_note", {}, anything, None, frozenset())

    async def run() -> None:
        for _ in range(20):
            await chain.check_call(call)
            await finish(chain.check_payload("check_result", call, {}))

    return run


async def rows(options: Options) -> AsyncIterator[Row]:
    for size in options.pick([5], [1, 5, 20]):
        async with servers.client() as bare, servers.client(middleware=[layer] * size) as layered:
            kinds = {"def": Sync, "async def": Async, "awaiting": Waiting}
            sides = {name: dispatcher([kind() for _ in range(size)]) for name, kind in kinds.items()}
            sides |= {
                "none": dispatcher([]),
                "bare": caller(bare, size=10),
                "layered": caller(layered, size=10),
            }
            seconds = await rounds(sides, times=50, count=options.pick(15, 61))
        middleware = sorted(added(seconds["layered"], seconds["bare"]))
        typical = [middleware[len(middleware) // 2]] * len(middleware)
        for name in kinds:
            ours = [value / 20 for value in added(seconds[name], seconds["none"])]
            most = 0.1 if size == 5 and name != "awaiting" else None
            yield row(f"{size} no-op plugins, {name}", ours, typical, "SDK middleware", most=most)
