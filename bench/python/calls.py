"""Times a guarded read from the Python package, beside the same read over MCP on stdio by a bare client.

Install the package, and run: python bench/python/calls.py [--binary FILE] [--calls N] [--json]

The ways take turns in short rounds, so that a change in the machine's speed falls on all alike.
Each parses its answer, and checks the file's text in it.
"""

import argparse
import asyncio
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import paperclip

POLICY = "{version: 1, rules: [{id: read, effect: allow, tools: [read_text_file], read: ['**']}]}"
LINE = 'A line of "ordinary" text, as a source file or a note would have it.\n'
SIZES = {"1 KB": (1 << 10, 1), "1 MB": (1 << 20, 20)}
ROUNDS = 20
HELLO = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}

Way = Callable[[str], Awaitable[object]]


def line(method: str, params: dict[str, Any]) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"


def read_request(path: str) -> bytes:
    return line("tools/call", {"name": "read_text_file", "arguments": {"path": path}})


def plan(path: str) -> dict[str, Any]:
    return {"tool": "read_text_file", "args": {"path": path}}


def text_of(result: paperclip.Result) -> object:
    return (result.calls[0].output or {}).get("content")


async def measure(binary: str, project: Path, calls: int) -> dict[str, dict[str, float]]:
    config = project / "paperclip.yaml"
    command = [binary, "mcp", "--config", str(config)]
    bare = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    looped = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, limit=1 << 24
    )
    guard, async_guard = paperclip.Guard(config, binary=binary), paperclip.AsyncGuard(config, binary=binary)

    def ask(request: bytes) -> Any:
        assert bare.stdin and bare.stdout
        bare.stdin.write(request)
        bare.stdin.flush()
        return json.loads(bare.stdout.readline())["result"]

    async def ask_async(request: bytes) -> Any:
        assert looped.stdin and looped.stdout
        looped.stdin.write(request)
        return json.loads(await looped.stdout.readline())["result"]

    async def mcp(path: str) -> object:
        return ask(read_request(path))["content"][0]["text"]

    async def mcp_async(path: str) -> object:
        return (await ask_async(read_request(path)))["content"][0]["text"]

    async def python(path: str) -> object:
        result = guard.run(plan(path))
        return result.messages and text_of(result)

    async def python_async(path: str) -> object:
        result = await async_guard.run(plan(path))
        return result.messages and text_of(result)

    ask(line("initialize", HELLO))
    await ask_async(line("initialize", HELLO))
    ways: dict[str, Way] = {
        "MCP": mcp,
        "Guard": python,
        "MCP on asyncio": mcp_async,
        "AsyncGuard": python_async,
    }
    figures = {}
    for label, (size, fewer) in SIZES.items():
        text = (LINE * size)[:size]
        (project / "workspace/a.txt").write_text(text)
        figures[label] = await take_turns(ways, text, max(1, calls // fewer // ROUNDS))
    guard.close()
    await async_guard.close()
    bare.communicate()
    await looped.communicate(b"")
    return figures


async def take_turns(ways: dict[str, Way], text: str, calls_a_round: int) -> dict[str, float]:
    """The median of each way in microseconds. The first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(1 + ROUNDS):
        for name, way in ways.items():
            for _ in range(calls_a_round):
                began = time.perf_counter()
                read = await way("a.txt")
                times[name].append(time.perf_counter() - began)
                if read != text:
                    raise SystemExit(f"{name} gave the wrong text: {read!r:.200}")
    return {name: round(statistics.median(all[calls_a_round:]) * 1e6, 1) for name, all in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--binary", default=shutil.which("paperclip"), help="by default, the one on the PATH")
    parser.add_argument("--calls", type=int, default=4000, help="for each way, with the small file")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not options.binary:
        parser.error("there is no `paperclip` on the PATH; give --binary")
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "workspace").mkdir()
        (project / "paperclip.yaml").write_text("{version: 1, workspace: workspace, policy: policy.yaml}")
        (project / "policy.yaml").write_text(POLICY)
        os.environ["PAPERCLIP_STATE"] = str(project / "state")
        figures = asyncio.run(measure(os.path.abspath(options.binary), project, options.calls))
    if options.json:
        print(json.dumps(figures))
        return
    for label, medians in figures.items():
        for name, median in medians.items():
            ratios = f"{median / medians['MCP']:.2f}x MCP"
            if name == "AsyncGuard":
                ratios += f", {median / medians['MCP on asyncio']:.2f}x MCP on asyncio"
            print(f"{label}  {name:<15}{median:>9.1f} µs  {ratios}")


if __name__ == "__main__":
    main()
