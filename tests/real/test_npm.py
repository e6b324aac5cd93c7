"""Through the shield, npm's reference servers behave as they do without it."""

import re
import shutil
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types

from mcpshield import Shield
from tests.support import Approver

BIN = Path(__file__).parents[1] / "node/node_modules/.bin"
pytestmark = [
    pytest.mark.asyncio,
    pytest.mark.skipif(not (shutil.which("node") and BIN.exists()), reason="needs Node, and `make node`"),
]
ENTITY = {"name": "Ada", "entityType": "person", "observations": ["Prefers tea."]}
CALLS = {
    "filesystem": [
        ("write_file", {"path": "notes.md", "content": "# Notes\nList<int> x<y\n"}),
        ("read_text_file", {"path": "notes.md"}),
        ("read_multiple_files", {"paths": ["notes.md", "missing.md"]}),
        ("read_media_file", {"path": "notes.md"}),
        ("edit_file", {"path": "notes.md", "edits": [{"oldText": "Notes", "newText": "Plans"}]}),
        ("directory_tree", {"path": "."}),
        ("read_text_file", {"path": "missing.md"}),
    ],
    "memory": [
        ("create_entities", {"entities": [ENTITY]}),
        ("search_nodes", {"query": "tea"}),
        ("read_graph", {}),
        ("delete_entities", {"entityNames": ["Ada"]}),
    ],
    "everything": [
        ("echo", {"message": "héllo"}),
        ("get-sum", {"a": 1, "b": 2.5}),
        ("get-tiny-image", {}),
        ("get-annotated-message", {"messageType": "error", "includeImage": True}),
        ("get-resource-links", {"count": 3}),
        ("get-resource-reference", {}),
        ("get-structured-content", {"location": "Chicago"}),
        ("trigger-long-running-operation", {"duration": 0.05, "steps": 2}),
        ("trigger-sampling-request", {"prompt": "Name a colour."}),
        ("trigger-elicitation-request", {}),
    ],
}


async def sample(*_):
    return types.CreateMessageResult(role="assistant", content=types.TextContent(text="Red."), model="none")


async def elicit(*_):
    return types.ElicitResult(action="decline")


async def transcript(server, name):
    async with Client(server, sampling_callback=sample, elicitation_callback=elicit) as client:
        seen = [client.server_capabilities, await client.list_tools()]
        seen += [await client.call_tool(*call) for call in CALLS[name]]
        if name == "everything":
            resources = await client.list_resources()
            seen += [resources, await client.list_prompts(), await client.list_resource_templates()]
            seen += [await client.read_resource(each.uri) for each in resources.resources]
            seen += [
                await client.get_prompt("simple-prompt"),
                await client.get_prompt("args-prompt", {"city": "Oslo"}),
            ]
        seen.append(await client.list_tools())
        return [client.instructions, *(re.sub(r"\d+:\d\d:\d\d", "", each.model_dump_json()) for each in seen)]


@pytest.mark.parametrize("name", CALLS)
async def test_same_listings_and_results_on_first_contact_and_the_next(name, tmp_path):
    (files := tmp_path / "files").mkdir()
    server = StdioServerParameters(
        command=str(BIN / f"mcp-server-{name}"),
        args=[str(files)] * (name == "filesystem"),
        env={"MEMORY_FILE_PATH": str(files / "memory.jsonl")},
    )
    bare, approver = await transcript(server, name), Approver()
    for _ in range(2):
        assert await transcript(Shield(approver=approver).wrap(server, name=name), name) == bare
    questions = {request.name for request in approver.requests if request.rules != ("destructive",)}
    assert questions <= {"trigger-sampling-request"}, "which alone declares that it writes to an open world"
    assert await Shield().pending() == []
