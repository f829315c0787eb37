"""A plain loop with the OpenAI SDK. Set OPENAI_API_KEY, and run: python openai_loop.py MODEL"""

import sys
from pathlib import Path
from typing import Any

import paperclip
from openai import OpenAI

guard = paperclip.Guard(Path(__file__).with_name("paperclip.yaml"))


@guard.tool(read_only=True)
def order_status(order: int) -> str:
    """Says where an order is."""
    return {1042: "It left the warehouse on Monday."}.get(order, "There is no such order.")


client = OpenAI()
messages: list[Any] = [{"role": "user", "content": "Answer ticket.txt, in replies/ticket.txt."}]
for _ in range(20):
    response = client.chat.completions.create(
        model=sys.argv[1], messages=messages, tools=guard.tools("openai")
    )
    result = guard.run(response)
    if not result.calls:
        print(response.choices[0].message.content)
        break
    for call in result.calls:
        print(call.status, call.tool)
    messages += [response.choices[0].message, *result.messages]
