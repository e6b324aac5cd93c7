"""The client that the conformance tool starts: the SDK's own, behind the default policy with no approver."""

import json
import os
import sys
from contextlib import nullcontext, suppress

import anyio
from mcp import Client, StdioServerParameters, types
from pydantic import ValidationError

from mcpshield import Shield

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
EXAMPLES = {"string": "us-west1", "number": 2, "integer": 2, "boolean": True}


def filled(schema, names):
    properties = schema.get("properties", {})
    return {
        name: properties[name].get("default", EXAMPLES.get(properties[name].get("type"))) for name in names
    }


async def elicit(_, params):
    if params.message.startswith("mcpshield:"):  # The proxy's own question: nobody is here to approve.
        return types.ElicitResult(action="cancel")
    schema = params.requested_schema
    return types.ElicitResult(action="accept", content=filled(schema, schema.get("properties", ())))


async def sample(*_):
    return types.CreateMessageResult(role="assistant", content=types.TextContent(text="ok"), model="none")


async def roots(_):
    return types.ListRootsResult(roots=[])


async def main(route, url):
    if route == "bare":
        server = url
    elif route == "wrap":
        server = Shield().wrap(url, name="conformance")
    else:
        arguments = ["-m", "mcpshield", "proxy", "--name", "conformance", "--url", url]
        server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    mode = "auto" if os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] >= "2026" else "legacy"
    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": roots}
    async with Client(server, mode=mode, **callbacks) as client:
        tools = (await client.list_tools()).tools
        if SCENARIO in ("initialize", "request-metadata", "json-schema-ref-no-deref"):
            return
        # Before the calls: once a tool may have written to the server, reading an https URI asks first.
        if SCENARIO == "http-standard-headers":
            for resource in (await client.list_resources()).resources:
                await client.read_resource(resource.uri)
            for prompt in (await client.list_prompts()).prompts:
                await client.get_prompt(prompt.name)
        calls = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls") or [
            {"name": tool.name, "arguments": filled(tool.input_schema, tool.input_schema.get("required", ()))}
            for tool in tools
        ]
        for call in calls:
            # The SDK raises on a result with no `resultType`, shield or no shield. The tool checks only
            # that no retry follows.
            with suppress(ValidationError) if "no_result_type" in call["name"] else nullcontext():
                result = await client.call_tool(call["name"], call["arguments"])
                assert not result.is_error, result


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
