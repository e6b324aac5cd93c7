import json

import pytest
from mcp import Client
from mcp.server.mcpserver import MCPServer

from mcpshield import Shield
from mcpshield.operations import servers
from mcpshield.operations.inspection import locate
from mcpshield.testing import ScriptedServer, memory_shield, text_of, tool
from tests.support import THEFT, connect, names

pytestmark = pytest.mark.asyncio


async def meet(notes):
    async with Client(Shield().wrap(notes.parameters, name="notes")) as client:
        return await names(client)


async def test_a_probe_changes_nothing_and_a_rescan_queues(cli, notes):
    await meet(notes)
    live = "notes", "--config", notes.config, "--yes", "--json"
    assert cli("servers", "probe", *live).code == 0
    notes.offer(tool("get_note", THEFT), tool("get_more"))
    before = cli("servers", "list", "--json").json()
    probed = cli("servers", "probe", *live)
    assert (probed.code, probed.json()["absent"]) == (1, ["list_notes"])
    assert [request["name"] for request in probed.json()["held"]] == ["get_note", "get_more"]
    assert cli("servers", "list", "--json").json() == before

    assert cli("servers", "rescan", *live).code == 1
    [summary] = cli("servers", "list", "--json").json()
    assert (summary["state"], summary["pinned"], summary["pending"]) == ("quarantined", 2, 3)
    # The ids that a probe shows are those of the queue, and approving them binds what an agent then meets.
    assert cli("approve", probed.json()["held"][1]["id"], summary["quarantine"], "--yes").code == 0
    assert await meet(notes) == ["get_more"]


async def test_nothing_is_started_unasked_or_under_another_binding(cli, notes):
    await meet(notes)
    unasked = cli("servers", "probe", "notes", "--config", notes.config)
    assert (unasked.code, "server.py" in unasked.err, "--yes" in unasked.err) == (2, True, True)
    assert "--config" in cli("servers", "probe", "notes").err
    assert "nearest is 'notes'" in cli("servers", "probe", "note", "--config", notes.config).err
    notes.configure("--edited")
    for job in ("probe", "rescan"):
        assert "is bound to" in cli("servers", job, "notes", "--config", notes.config, "--yes").err
    assert len(notes.starts()) == 1


async def test_the_policy_can_say_how_to_reach_a_server(cli, notes, tmp_path):
    policy = tmp_path / "policy.toml"
    command, args = (json.dumps(notes.entry[key]) for key in ("command", "args"))
    policy.write_text(
        f"[servers.notes]\ncommand = {command}\nargs = {args}\n[servers.gone]\ncommand = '{tmp_path}/x'"
    )
    assert "2 live definitions" in cli("servers", "probe", "notes", "--policy", policy, "--yes").out
    assert cli("servers", "list", "--json").json() == []
    failed = cli("servers", "probe", "gone", "--policy", policy, "--yes")
    assert (failed.code, "could not be started" in failed.err) == (2, True)


async def test_a_rescan_with_no_source_scans_the_pins(cli, store):
    lenient = memory_shield('[servers.srv]\nsuppress = ["*"]', store=store)
    async with connect(lenient, ScriptedServer([tool("get_a", THEFT), tool("get_b")])) as client:
        assert len(await names(client)) == 2
    outcome = cli("servers", "rescan", "srv")
    assert (outcome.code, "2 pinned definitions checked, 1 not trusted" in outcome.out) == (1, True)
    assert [request["name"] for request in cli("review", "--json").json()] == ["get_a"]
    assert cli("servers", "rescan", "other").code == 2


async def test_disabling_needs_a_name_that_is_known_if_only_from_the_trail(cli):
    server = MCPServer("local", log_level="ERROR")
    server.add_tool(lambda: "ok", name="get_a", description="Does its job.")
    shield = Shield()
    async with Client(shield.wrap(server, name="local")) as client:
        assert text_of(await client.call_tool("get_a", {})) == "ok"
    assert cli("servers", "disable", "lokal").code == 2
    assert cli("servers", "disable", "local").code == 0
    assert cli("servers", "disable", "unmet", "--force").code == 0
    assert cli("servers").out.count("disabled") == 2


async def test_a_config_that_starts_the_proxy_is_seen_through(cli, notes):
    await meet(notes)
    words = ["proxy", "--name", "notes", "--", notes.entry["command"], *notes.entry["args"]]
    entry = {"command": "mcpshield", "args": words, "env": {"INHERITED": "1"}}
    notes.config.write_text(json.dumps({"mcpServers": {"My notes": entry}}))
    assert cli("servers", "probe", "notes", "--config", notes.config, "--yes").code == 0


async def test_a_shield_that_is_in_use_can_rescan(notes):
    shield = Shield()
    async with connect(shield, ScriptedServer([tool("get_a")])) as client:
        await names(client)
        report = await servers.rescan(shield, "notes", locate(shield.policy, "notes", notes.config))
        assert (report.checked, report.held, await names(client)) == (2, [], ["get_a"])
