"""An async loop with the Anthropic SDK. Set ANTHROPIC_API_KEY, and run: python anthropic_loop.py MODEL"""

import asyncio
import sys
from pathlib import Path
from typing import Any

import paperclip
from anthropic import AsyncAnthropic

guard = paperclip.AsyncGuard(Path(__file__).with_name("paperclip.yaml"))


@guard.tool(read_only=True)
async def order_status(order: int) -> str:
    """Says where an order is."""
    return {1042: "It left the warehouse on Monday."}.get(order, "There is no such order.")


async def main(model: str) -> None:
    async with AsyncAnthropic() as client, guard:
        messages: list[Any] = [{"role": "user", "content": "Answer ticket.txt, in replies/ticket.txt."}]
        tools = await guard.tools("anthropic")
        for _ in range(20):
            response = await client.messages.create(
                model=model, max_tokens=4096, messages=messages, tools=tools
            )
            result = await guard.run(response)
            if not result.calls:
                print("".join(block.text for block in response.content if block.type == "text"))
                break
            for call in result.calls:
                print(call.status, call.tool)
            messages += [{"role": "assistant", "content": response.content}, *result.messages]


asyncio.run(main(sys.argv[1]))
