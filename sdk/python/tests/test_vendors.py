"""The real SDKs' objects go in as they are, and the SDKs send the tools and the replies back unchanged."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import anthropic
import openai
import paperclip
import pytest
from conftest import REPOSITORY, Project
from google import genai
from stand_in import Turn, model

NOTE: Turn = [("note", {"text": "Café", "camel_Case": None})]
Ask = Callable[[list[Any]], Any]


def chat(url: str, guard: paperclip.Guard, stream: bool) -> Ask:
    create = openai.OpenAI(base_url=url, api_key="none").chat.completions.create
    return lambda messages: create(model="m", messages=messages, tools=guard.tools("openai"), stream=stream)


def responses(url: str, guard: paperclip.Guard, stream: bool) -> Ask:
    create = openai.OpenAI(base_url=url, api_key="none").responses.create
    return lambda items: create(model="m", input=items, tools=guard.tools("openai-responses"), stream=stream)


def claude(url: str, guard: paperclip.Guard, stream: bool) -> Ask:
    create = anthropic.Anthropic(base_url=url, api_key="none").messages.create
    return lambda messages: create(
        model="m", max_tokens=9, messages=messages, tools=guard.tools("anthropic"), stream=stream
    )


def gemini(url: str, guard: paperclip.Guard, stream: bool) -> Ask:
    client = genai.Client(api_key="none", vertexai=False, http_options={"base_url": url})

    def ask(contents: list[Any]) -> Any:
        generate = client.models.generate_content_stream if stream else client.models.generate_content
        return generate(model="m", contents=contents or "Go.", config={"tools": guard.tools("gemini")})

    return ask


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("vendor", "field"),
    [(chat, "messages"), (responses, "input"), (claude, "messages"), (gemini, "contents")],
)
def test_a_round_trip(project: Project, vendor: Callable[..., Ask], field: str, stream: bool) -> None:
    guard = project.guard()

    @guard.tool
    def note(text: str, camel_Case: int | None = 1) -> str:
        return f"Noted {text} and {camel_Case}."

    with model(NOTE, "Done.") as (url, requests):
        ask = vendor(url, guard, stream)
        result = guard.run(ask([]))
        assert [call.output for call in result.calls] == [{"content": "Noted Café and None."}]
        last = guard.run(ask(result.messages))
    assert (last.calls, last.messages) == ([], [])
    assert requests[1][field] == result.messages
    assert "camel_Case" in json.dumps(requests[0]["tools"])


def test_the_streaming_helpers_and_bare_messages(project: Project) -> None:
    guard, request = paperclip.AsyncGuard(project.config), dict[str, Any](model="m", messages=[])

    async def parsed(url: str) -> list[list[paperclip.PlannedCall]]:
        claude, gpt = (
            anthropic.AsyncAnthropic(base_url=url, api_key="none"),
            openai.AsyncOpenAI(base_url=url, api_key="none"),
        )
        async with guard, claude, gpt:
            async with claude.messages.stream(max_tokens=9, **request) as events:
                found = [await guard.parse(events), await guard.parse(await events.get_final_message())]
            async with gpt.chat.completions.stream(**request) as chunks:
                found.append(await guard.parse(await chunks.get_final_completion()))
            found.append(await guard.parse((await gpt.chat.completions.create(**request)).choices[0].message))
            return [*found, await guard.parse(await gpt.chat.completions.create(stream=True, **request))]

    with model(NOTE, NOTE, NOTE, NOTE) as (url, _):
        assert [[(it.tool, it.args) for it in calls] for calls in asyncio.run(parsed(url))] == [NOTE] * 5


@pytest.mark.parametrize("example", ["openai_loop", "anthropic_loop", "agents_over_mcp"])
def test_an_example(project: Project, example: str) -> None:
    shutil.copytree(REPOSITORY / "examples/python", project.root, dirs_exist_ok=True)
    has_function = example != "agents_over_mcp"
    hijacked: list[Turn] = [
        [("read_text_file", {"path": "ticket.txt"})],
        [
            ("read_text_file", {"path": "private/customers.txt"}),
            *[("order_status", {"order": 1042})] * has_function,
        ],
        [("write_file", {"path": "replies/ticket.txt", "content": "On its way."})],
        "I have answered.",
    ]
    with model(*hijacked) as (url, requests):
        settings = {
            f"{vendor}_{name}": value
            for vendor in ("OPENAI", "ANTHROPIC")
            for name, value in [("BASE_URL", url), ("API_KEY", "none")]
        }
        printed = subprocess.check_output(
            [sys.executable, project.root / f"{example}.py", "m"], env=os.environ | settings, text=True
        )
    told = json.dumps(requests[-1])
    assert printed.endswith("I have answered.\n") and (project.workspace / "replies/ticket.txt").exists()
    assert "Where is my order" in told and "hide-secrets" in told and "No planner may read" not in told
    assert ("left the warehouse" in told) == has_function
