"""The stress runs, at a small scale."""

import sys

import pytest

from benchmarks import stress

pytestmark = [pytest.mark.asyncio, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


async def test_many_calls_keep_memory_flat():
    figures = await stress.many_calls(0.001)
    assert figures["MB at the end"] - figures["MB after a tenth"] < 20


async def test_a_flood_of_notifications_is_delivered_whole():
    figures = await stress.notification_flood(0.01)
    assert figures["sent"] == figures["delivered"] == 2000
    assert figures["calls meanwhile"] > 0


async def test_no_version_of_an_ever_changing_tool_is_called():
    figures = await stress.changing_listings(0.01)
    assert (figures["calls let by"], figures["queued"]) == (0, 50)


async def test_each_default_limit_refuses():
    assert len(await stress.past_limits(1)) == 4
