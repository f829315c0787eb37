"""A server of the official Python SDK, on a loopback port that it prints. With `stateless`, it has no `initialize`."""

import json
import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import MCPServer
from pydantic import Field

server = MCPServer("adder")
app = server.streamable_http_app()


@server.tool()
def add(a: int, b: int, unit: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Unit"})]) -> str:
    """Adds two amounts."""
    return f"{a + b} {unit}"


async def only_stateless(scope, receive, send):
    if scope["type"] != "http" or (b"mcp-protocol-version", b"2026-07-28") in scope["headers"]:
        return await app(scope, receive, send)
    refusal = {"jsonrpc": "2.0", "id": None, "error": {"code": -32020, "message": "No revision is stated"}}
    await send({"type": "http.response.start", "status": 400, "headers": []})
    return await send({"type": "http.response.body", "body": json.dumps(refusal).encode()})


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(only_stateless if sys.argv[1:] == ["stateless"] else app)).run([listener])
