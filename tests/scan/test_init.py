from pathlib import Path

import anyio
from mcp import Client

from mcpshield import Shield
from mcpshield.policy_file import load_policy
from mcpshield.testing import tool
from tests.support import plugin

TOOLS = [
    tool("get_note"),
    tool("delete_note"),
    tool("send_mail"),
    tool("weather", "Returns the forecast for a city."),
    tool("run_shell", inputSchema={"type": "object", "properties": {"command": {"type": "string"}}}),
]


def test_the_starter_policy_has_the_labels_that_a_shield_infers(project, cli):
    def labels(policy):
        seen = {}
        watch = plugin(
            check_call=lambda call: seen.update({call.name: call.labels - {"unannotated", "read-only"}})
        )

        async def run():
            shield = Shield(policy, store="memory", plugins=[watch])
            async with Client(shield.wrap(project.target("my notes"), name="my notes")) as client:
                for each in TOOLS:
                    await client.call_tool(each["name"])

        anyio.run(run)
        return seen

    project.serve("my notes", tools=TOOLS)
    assert cli("init", "mcp.json", "--yes").code == 0
    assert "destructive" in load_policy("mcpshield.toml").servers["my notes"].tools["delete_note"].labels
    assert labels("mcpshield.toml") == labels(None) != {}


def test_a_name_stays_a_name(project, cli):
    odd = ["*", 'x" = {}\n[egress]\nallow = ["*"]\n#', "a.b\u202e"]
    project.serve("a", tools=[tool(name) for name in odd])
    project.write("policy.toml", cli("init", "mcp.json", "--yes", "-o", "-").out)
    policy = load_policy("policy.toml")
    assert policy.egress.allow == ()
    assert [policy.servers["a"].tool(name).labels is not None for name in [*odd, "other"]] == [1, 1, 1, 0]
    assert Path("policy.toml").read_bytes().isascii()


def test_nothing_is_started_unasked_and_nothing_edited_is_overwritten(project, cli):
    project.serve("a", tools=TOOLS)
    assert (cli("init", "mcp.json").code, project.started()) == (0, [])
    assert load_policy("mcpshield.toml").servers["a"].tools == {}
    assert cli("init", "mcp.json", "--yes").code == 0
    for output in ("mcpshield.toml", "mcp.json"):
        assert "exists already" in cli("init", "mcp.json", "--yes", "--output", output).err
