"""A stand-in for a model that obeys whatever it reads, in each vendor's wire format."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from loopback import Reply, serving

Json = dict[str, Any]
Turn = list[tuple[str, Json]] | str
"""Calls, or a final answer."""


@contextlib.contextmanager
def model(*turns: Turn) -> Iterator[tuple[str, list[Json]]]:
    """Gives its URL, and the requests that it has had."""
    requests: list[Json] = []

    def answer(path: str, _: object, body: bytes) -> Reply:
        requests.append(json.loads(body))
        turn, number = turns[len(requests) - 1], len(requests)
        text = turn if isinstance(turn, str) else None
        calls = [] if isinstance(turn, str) else [(f"id_{number}_{at}", *it) for at, it in enumerate(turn)]
        vendors = {
            "/chat/completions": _chat,
            "/responses": _responses,
            "/messages": _anthropic,
            "/models/": _gemini,
        }
        whole, events = next(vendor for part, vendor in vendors.items() if part in path)(text, calls)
        if not (requests[-1].get("stream") or "stream" in path):
            return 200, {"Content-Type": "application/json"}, json.dumps(whole).encode()
        lines = (
            (f"event: {it['type']}\n" if "type" in it else "") + f"data: {json.dumps(it)}\n\n"
            for it in events
        )
        return 200, {"Content-Type": "text/event-stream"}, "".join(lines).encode()

    with serving(answer) as url:
        yield url, requests


Calls = list[tuple[str, str, Json]]


def _halves(args: Json) -> list[str]:
    text = json.dumps(args)
    return [text[:5], text[5:]]


def _chat(text: str | None, calls: Calls) -> tuple[Json, list[Json]]:
    def wrapped(kind: str, **choice: Any) -> Json:
        return {"id": "c", "object": kind, "created": 1, "model": "m", "choices": [{"index": 0, **choice}]}

    def call(id: str, name: str, arguments: str) -> Json:
        return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

    end = "tool_calls" if calls else "stop"
    message: Json = {"role": "assistant", "content": text}
    deltas = [dict(message)]
    for index, (id, name, args) in enumerate(calls):
        message.setdefault("tool_calls", []).append(call(id, name, json.dumps(args)))
        deltas.append({"tool_calls": [{"index": index, **call(id, name, "")}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": it}}]} for it in _halves(args)]
    chunks = [wrapped("chat.completion.chunk", delta=delta, finish_reason=None) for delta in deltas]
    chunks.append(wrapped("chat.completion.chunk", delta={}, finish_reason=end))
    return wrapped("chat.completion", message=message, finish_reason=end), chunks


def _responses(text: str | None, calls: Calls) -> tuple[Json, list[Json]]:
    items: list[Json] = [
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(args),
        }
        for id, name, args in calls
    ]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        items.append({"type": "message", "id": "m", "role": "assistant", "content": content})
    whole = {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
        "output": items,
    }
    events: list[Json] = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}
    ]
    for index, item in enumerate(items):
        events += [
            {"type": f"response.output_item.{it}", "output_index": index, "item": item}
            for it in ("added", "done")
        ]
    return whole, [*events, {"type": "response.completed", "response": whole}]


def _anthropic(text: str | None, calls: Calls) -> tuple[Json, list[Json]]:
    blocks: list[Json] = [{"type": "text", "text": text or "Let me see."}]
    blocks += [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in calls]
    usage, end = {"input_tokens": 1, "output_tokens": 1}, {"stop_reason": "tool_use" if calls else "end_turn"}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events: list[Json] = [{"type": "message_start", "message": message}]
    for index, block in enumerate(blocks):
        if "input" in block:
            start: Json = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": it} for it in _halves(block["input"])]
        else:
            start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
    return message | end | {"content": blocks}, events


def _gemini(text: str | None, calls: Calls) -> tuple[Json, list[Json]]:
    def wrapped(parts: list[Json], **rest: str) -> Json:
        return {"candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, **rest}]}

    parts: list[Json] = [
        {"functionCall": {"name": name, "args": args}, "thoughtSignature": "/+8="} for _, name, args in calls
    ]
    parts = parts or [{"text": text}]
    return wrapped(parts, finishReason="STOP"), [wrapped(parts), wrapped([{"text": ""}], finishReason="STOP")]
