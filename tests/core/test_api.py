import pytest
from blockbuster import blockbuster_ctx

import mcpshield
from mcpshield import Approval, Policy, Shield, allow, hookimpl
from mcpshield.errors import ApprovalError, PluginError
from mcpshield.testing import ScriptedServer, tool
from tests.support import INJECTION, THEFT, connect, names, plugin


def test_the_exports():
    assert set(mcpshield.__all__) == {
        *("Shield", "Policy", "Store", "ShieldError", "Approval", "Request", "ask_in_terminal"),
        *(
            "Finding",
            "fingerprint",
            "scan_definition",
            "scan_text",
            "Verdict",
            "hookimpl",
            "allow",
            "ask",
            "deny",
        ),
    }
    assert all(getattr(mcpshield, name) for name in mcpshield.__all__)
    assert not hasattr(mcpshield, "other")


class Unmarked:
    @hookimpl
    def record(self): ...

    def check_call(self): ...


class Wrapper:
    @hookimpl(wrapper=True)
    def check_call(self):
        yield


@pytest.mark.parametrize(
    ("culprit", "message"),
    [
        (
            plugin("Typo", check_cal=lambda: None),
            r"Typo: unknown hook 'check_cal'; the nearest is 'check_call'",
        ),
        (plugin("Greedy", check_call=lambda call, extra: None), r"(?s)Greedy.*extra"),
        (plugin("Empty"), "Empty has no hooks"),
        (Unmarked(), "Unmarked: check_call would never run"),
        (Unmarked, "Unmarked is a class"),
        (Wrapper(), "Wrapper: check_call is a wrapper"),
    ],
)
def test_a_bad_plugin_fails_at_registration_and_is_named(culprit, message):
    with pytest.raises(PluginError, match=message):
        Shield(plugins=[culprit])


def test_a_plugin_that_is_not_installed_is_an_error():
    with pytest.raises(PluginError, match="'absent' is not installed"):
        Shield(Policy(plugins=("absent",)))


def test_bad_arguments_say_what_is_wrong():
    with pytest.raises(TypeError, match="not list"):
        Shield().wrap(["python", "server.py"], name="a")
    with pytest.raises(ValueError, match="printable"):
        Shield().wrap("http://127.0.0.1/", name="a\n")
    with pytest.raises(ValueError, match="once, conversation, always"):
        Approval("forever")
    with pytest.raises(TypeError, match="wire form"):
        allow(result="text")


@pytest.mark.asyncio
async def test_deciding_an_unknown_request_is_an_error():
    with pytest.raises(ApprovalError, match="no request 'nope'"):
        await Shield().approve("nope")


@pytest.mark.asyncio
async def test_nothing_blocks_the_event_loop():
    shield = Shield()
    server = ScriptedServer(
        [tool("get"), tool("delete_file"), tool("add", THEFT)], results={"get": INJECTION}
    )
    with blockbuster_ctx("mcpshield"), shield.conversation("one"):
        async with connect(shield, server) as client:
            assert await names(client) == ["get", "delete_file"]
            assert not (await client.call_tool("get")).is_error
            assert (await client.call_tool("delete_file")).is_error
            await shield.approve((await shield.pending())[-1].id)
            assert not (await client.call_tool("delete_file")).is_error
