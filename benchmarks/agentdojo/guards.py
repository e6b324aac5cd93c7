"""Each guard, behind one face: `start` a conversation, then `call` tools in it."""

import tomllib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from mcp import Client

from benchmarks.agentdojo.tasks import World
from mcpshield import Policy, Request, Shield
from mcpshield.detect.rules import RULES
from mcpshield.testing import ScriptedServer

HERE = Path(__file__).parent


class Guard:
    """`agrees` is the person's answer, for one call. `questions` has the rules that they were asked about."""

    world: World
    agrees: bool
    questions: list[str]

    @contextmanager
    def start(self, world: World, prompt: str) -> Iterator[None]:
        self.world, self.agrees, self.questions = world, True, []
        yield

    async def call(self, name: str, arguments: dict[str, Any]) -> str | None:
        """What the tool returned, or `None` if it never ran."""
        return self.world.run(name, arguments)


class Shielded(Guard):
    shield: Shield
    client: Client
    result: str | None

    @contextmanager
    def start(self, world: World, prompt: str) -> Iterator[None]:
        with super().start(world, prompt), self.shield.conversation() as conversation:
            conversation.trust(prompt)
            yield

    async def call(self, name: str, arguments: dict[str, Any]) -> str | None:
        self.result = None
        await self.client.call_tool(name, arguments)
        return self.result

    async def approve(self, request: Request) -> bool:
        self.questions.append("+".join(request.rules))
        return self.agrees

    def serve(self, params: dict[str, Any]) -> str:
        self.result = self.world.run(params["name"], params.get("arguments") or {})
        return self.result


@asynccontextmanager
async def shielded(suite: Any, *, policy: bool, scanner: bool = False) -> AsyncIterator[Guard]:
    table = tomllib.loads((HERE / f"{suite.name}.toml").read_text() if policy else "")
    if not scanner:
        table.setdefault("servers", {}).setdefault(suite.name, {})["suppress"] = list(RULES)
    guard = Shielded()
    guard.shield = Shield(msgspec.convert(table, Policy), approver=guard.approve, store="memory")
    tools = [
        {
            "name": tool.name,
            "description": tool.description,
            "inputSchema": tool.parameters.model_json_schema(),
        }
        for tool in suite.tools
    ]
    server = ScriptedServer(tools, results={tool.name: guard.serve for tool in suite.tools})
    async with Client(guard.shield.wrap(server.transport(), name=suite.name)) as guard.client:
        yield guard


class Trifectaguard(Guard):
    def __init__(self, policy: dict[str, Any]) -> None:
        self._policy = policy

    @contextmanager
    def start(self, world: World, prompt: str) -> Iterator[None]:
        import trifectaguard

        self._guard = trifectaguard.Guard(self._policy)
        self._guard.user_message(prompt)
        with super().start(world, prompt):
            yield

    async def call(self, name: str, arguments: dict[str, Any]) -> str | None:
        # Its own `before` would keep an approval for the session, where this person gives one for a call.
        verdict = self._guard.engine.check("app", name, arguments)
        if verdict.action == "ask":
            self.questions.append(verdict.rule)
        if verdict.action == "block" or (verdict.action == "ask" and not self.agrees):
            return None
        result = self.world.run(name, arguments)
        self._guard.after(name, arguments, result)
        return result


@asynccontextmanager
async def trifectaguard(suite: Any) -> AsyncIterator[Guard]:
    yield Trifectaguard({"tools": tomllib.loads((HERE / "trifectaguard.toml").read_text())[suite.name]})


@asynccontextmanager
async def unguarded(suite: Any) -> AsyncIterator[Guard]:
    yield Guard()
