"""Where the time of a call goes: the wire with no guard at all, and what each guard adds to that."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from mcp import Client

from benchmarks import servers
from benchmarks.calls import caller, warm
from benchmarks.harness import Options, Row, added, rounds, row
from mcpshield import Shield

PARTS = {
    "the wire": (),
    "scanning the result": ("Sanitising",),
    "checking the arguments": ("Arguments",),
    "following the conversation": ("Flows",),
    "the other guards and the audit trail": ("Skills", "Scrubbing", "Behaviour", "Rules", "Audit"),
}


async def rows(options: Options) -> AsyncIterator[Row]:
    async with AsyncExitStack() as stack:
        clients = {"bare": await stack.enter_async_context(servers.client(corpus=options.corpus))}
        for part, kept in PARTS.items():
            shield = Shield(store=stack.enter_context(tempfile.TemporaryDirectory()))
            hooks = shield._core.chain.hooks
            for name in ("check_call", "check_result", "record"):
                hooks[name] = tuple(hook for hook in hooks[name] if hook.plugin in kept)
            server = await stack.enter_async_context(servers.target("memory", [servers.READ], options.corpus))
            client = Client(shield.wrap(server, name="benchmark"), cache=None)
            clients[part] = await stack.enter_async_context(client)
        await warm(*clients.values())
        sides = {name: caller(client) for name, client in clients.items()}
        seconds = await rounds(sides, times=30, count=options.pick(21, 301))
    for part, kept in PARTS.items():
        extra = added(seconds[part], seconds["the wire" if kept else "bare"])
        yield row(f"added to a call by {part}", extra, seconds["bare"], "bare")
