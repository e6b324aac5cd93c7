"""Whatever shape a server's reply has, the caller gets an answer, and the injection in it does not."""

import random

import anyio
import pytest
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCNotification, JSONRPCRequest

from mcpshield.testing import ScriptedServer, memory_shield, tool
from tests.support import THEFT

pytestmark = pytest.mark.anyio
KEYS = """content contents messages resource text type uri name task taskId result error
inputRequests method params tools prompts skills skill instructions capabilities extensions _meta
structuredContent isError ttlMs resultType code message frontmatter resources progressToken requestId"""
LEAVES = [None, True, 0, -32020, 1.5, "", "text", "get", "t1", "elicitation/create", THEFT, THEFT]
METHODS = """tools/call prompts/get resources/read tasks/get tasks/result skills/get initialize
server/discover completion/complete tools/list prompts/list resources/list skills/list"""


def anything(dice, depth=0):
    kind = dice.random() if depth else 0
    if depth > 3 or kind > 0.6:
        return dice.choice(LEAVES)
    if kind > 0.4:
        return [anything(dice, depth + 1) for _ in range(dice.randrange(3))]
    return {key: anything(dice, depth + 1) for key in dice.sample(KEYS.split(), dice.randrange(1, 5))}


@pytest.mark.parametrize("seed", range(2))
async def test_every_request_is_answered_and_nothing_leaks(seed, caplog):
    dice, seen = random.Random(seed), []
    for method in METHODS.split():
        server = ScriptedServer([tool("get")], prompts=[{"name": "get", "arguments": [{"name": "a"}]}])
        async with memory_shield("servers.srv.pin = false").wrap(server.transport(), name="srv") as (
            read,
            write,
        ):

            async def reply(_, server=server, method=method):
                note = dice.choice(["tasks", "progress", "message", "cancelled"])
                await server.send(method=f"notifications/{note}", params=anything(dice))
                await server.send(id=server.requests(method)[-1].id, result=anything(dice))

            server.handlers[method] = reply
            for id in range(8):
                params = {"name": "get", "uri": "a://b", "taskId": "t1"}
                request = JSONRPCRequest(jsonrpc="2.0", id=id, method=method, params=params)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(write.send, SessionMessage(request))
                    with anyio.fail_after(20):
                        async for item in read:
                            seen.append(item.message.model_dump_json())
                            if not isinstance(item.message, JSONRPCNotification):
                                break
    assert [message for message in seen if "id_rsa" in message] == []
    assert "-failed" not in caplog.text.replace("listing-failed", "")
