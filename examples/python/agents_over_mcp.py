"""The OpenAI Agents SDK, with Paperclip as its MCP server. Set OPENAI_API_KEY, and run:

python agents_over_mcp.py MODEL
"""

import asyncio
import os
import sys
from pathlib import Path

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStdio, MCPServerStdioParams
from openai import AsyncOpenAI

# Its traces would send the tools' results to OpenAI a second time.
set_tracing_disabled(True)

PAPERCLIP: MCPServerStdioParams = {
    "command": "paperclip",
    "args": ["mcp", "--config", str(Path(__file__).with_name("paperclip.yaml"))],
    # An MCP client passes on only a few variables by itself.
    "env": {name: value for name, value in os.environ.items() if name.startswith(("PAPERCLIP_", "XDG_"))},
}


async def main(model: str) -> None:
    async with AsyncOpenAI() as client, MCPServerStdio(PAPERCLIP, client_session_timeout_seconds=60) as tools:
        agent = Agent(name="Support", model=OpenAIChatCompletionsModel(model, client), mcp_servers=[tools])
        result = await Runner.run(agent, "Answer ticket.txt, in replies/ticket.txt.", max_turns=20)
        print(result.final_output)


asyncio.run(main(sys.argv[1]))
