import anyio
import pytest

from mcpshield import ShieldError
from mcpshield.testing import ScriptedServer, connect, memory_shield, text_of, tool

pytestmark = pytest.mark.asyncio


def budget(settings, **options):
    return memory_shield(f'plugins = ["budget"]\n[settings.budget]\n{settings}', **options)


async def outcome(client, name="get_note"):
    """The result's text, or the rule that stopped the call."""
    return text_of(await client.call_tool(name, {})).removeprefix("mcpshield: stopped by rule ").split(".")[0]


async def test_each_conversation_has_its_own_cap(scripted_server):
    shield = budget("calls = 2")
    async with connect(shield, scripted_server) as client:
        for _ in range(2):
            with shield.conversation():
                assert [await outcome(client) for _ in range(3)] == ["ok", "ok", "budget-calls"]
    assert len(scripted_server.calls) == 4


async def test_prices_add_up_exactly_and_other_tools_are_free():
    server = ScriptedServer([tool("get_note"), tool("get_time")])
    async with connect(budget('cost = 0.3\nprices = {"test.get_n*" = 0.1}'), server) as client:
        assert [await outcome(client) for _ in range(4)] == ["ok", "ok", "ok", "budget-cost"]
        assert await outcome(client, "get_time") == "ok"


async def test_concurrent_calls_stay_inside_the_cap(scripted_server):
    async with connect(budget("calls = 5"), scripted_server) as client, anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(outcome, client)
    assert len(scripted_server.calls) == 5


async def test_a_call_that_waits_for_approval_is_paid_once_and_a_refused_one_never():
    answers = iter([False, True, True])

    async def approver(request):
        return next(answers)

    async with connect(
        budget("calls = 2", approver=approver), ScriptedServer([tool("delete_note")])
    ) as client:
        outcomes = [await outcome(client, "delete_note") for _ in range(4)]
    assert outcomes == ["destructive", "ok", "ok", "budget-calls"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "set `calls`, `cost` or both"),
        ("cals = 3", "nearest is 'calls'"),
        ("calls = -1", ">= 0"),
        ("cost = 1", "need each other"),
        ('cost = nan\nprices = {"*" = 1}', ">= 0"),
    ],
)
async def test_bad_settings_are_named(settings, message):
    with pytest.raises(ShieldError, match=message):
        budget(settings)
