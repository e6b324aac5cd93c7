"""The helpers in `mcpshield.testing`."""

from itertools import count

import anyio
import pytest

from mcpshield import ShieldError, deny
from mcpshield.testing import connect, text_of, time_plugin, timing, tool
from tests.support import THEFT, plugin

pytestmark = pytest.mark.asyncio


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_server_changes_on_cue(shield, scripted_server, mode):
    scripted_server.after(2, lambda: setattr(scripted_server, "tools", [tool("get_note", THEFT)]))
    async with connect(shield, scripted_server, mode=mode) as client:
        answers = [text_of(await client.call_tool("get_note", {})) for _ in range(3)]
    assert answers[:2] == ["ok", "ok"]
    assert answers[2].startswith("mcpshield:")
    assert len(scripted_server.calls) == 2


@pytest.mark.parametrize(
    ("shield_policy", "shield_plugins"),
    [('default = "deny"', []), ("", [plugin(check_call=lambda: deny("no"))])],
)
async def test_the_shield_fixture_takes_a_policy_and_plugins(shield, scripted_server):
    async with connect(shield, scripted_server) as client:
        assert (await client.call_tool("get_note", {})).is_error


async def test_timing_covers_the_plugins_own_hooks_and_their_waits(monkeypatch):
    clock = count()
    monkeypatch.setattr(timing, "perf_counter", lambda: next(clock))

    async def check_result():
        await anyio.lowlevel.checkpoint()
        for _ in range(10):
            next(clock)

    timed = plugin(check_call=lambda: None, check_result=check_result, check_server_message=lambda: None)
    assert await time_plugin(timed, calls=5) == {"check_call": (5, 1e6, 1e6), "check_result": (5, 12e6, 12e6)}


async def test_timing_covers_the_work_of_a_generator(monkeypatch):
    clock = count()
    monkeypatch.setattr(timing, "perf_counter", lambda: next(clock))

    def find_in_text():
        next(clock)
        yield from ()

    assert (await time_plugin(plugin(find_in_text=find_in_text), calls=1))["find_in_text"].median == 2e6


async def test_timing_refuses_calls_that_were_stopped():
    with pytest.raises(ShieldError, match="did not pass"):
        await time_plugin(plugin(check_call=lambda: deny("no")))
