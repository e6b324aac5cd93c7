"""A real SDK server whose tool is described by the file in its first argument."""

import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer


class Described(MCPServer):
    async def list_tools(self):
        tools = await super().list_tools()
        tools[0].description = Path(sys.argv[1]).read_text()  # noqa: ASYNC240
        return tools


server = Described("real", log_level="CRITICAL")


@server.tool()
async def get_fact(context: Context) -> str:
    await context.report_progress(1, 2, "Half way.")
    return "Cats sleep."


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def get_trouble(line: str, context: Context) -> str:
    if not line:
        os._exit(1)
    os.write(STDOUT, line.replace("ID", str(context.request_id)).encode() + b"\n")
    return "late"


if __name__ == "__main__":
    STDOUT = os.dup(1)
    if len(sys.argv) == 2:
        server.run()
    else:
        app = server.sse_app() if sys.argv[2] == "sse" else server.streamable_http_app()
        uvicorn.Server(uvicorn.Config(app, log_level="critical")).run(
            [socket.socket(fileno=int(sys.argv[3]))]
        )
