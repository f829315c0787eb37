"""Throwaway projects, and each way of reaching their gate. The package under test is the installed wheel."""

import asyncio
import inspect
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import paperclip
import pytest

REPOSITORY = Path(__file__).parents[3]
BINARY = Path(sys.executable).with_name("paperclip")
ALLOW_ALL = '{ id: all, effect: allow, tools: ["*"], read: ["**"], write: ["**"] }'


class Project:
    def __init__(self, root: Path) -> None:
        self.root, self.config, self.workspace = root, root / "paperclip.yaml", root / "workspace"
        self.workspace.mkdir(parents=True)
        self.config.write_text("version: 1\nworkspace: workspace\npolicy: policy.yaml\n")
        self.rules(ALLOW_ALL)
        self.servers: list[subprocess.Popen[str]] = []
        self.guards: list[paperclip.Guard] = []

    def rules(self, *rules: str) -> None:
        (self.root / "policy.yaml").write_text(
            "version: 1\nrules:\n" + "".join(f"  - {it}\n" for it in rules)
        )

    def configure(self, lines: str) -> None:
        self.config.write_text(self.config.read_text() + lines)

    def cli(self, *args: str) -> str:
        return subprocess.check_output([BINARY, *args, "--config", self.config], text=True).strip()

    def token(self, subject: str = "agent", scopes: str = "tool:*") -> str:
        return self.cli("token", "issue", "--subject", subject, *(f"--scope={it}" for it in scopes.split()))

    def serve(self) -> str:
        command = [str(BINARY), "serve", "--json", "--config", str(self.config), "--listen", "127.0.0.1:0"]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.servers.append(server)
        assert server.stdout
        said = ""
        while not said.rstrip().endswith("}"):
            line = server.stdout.readline()
            assert line, "the server did not start"
            said += line
        return str(json.loads(said)["url"])

    def guard(self, **options: Any) -> paperclip.Guard:
        self.guards.append(paperclip.Guard(self.config, **options))
        return self.guards[-1]

    def records(self, kind: str) -> list[dict[str, Any]]:
        lines = (
            line
            for log in sorted(self.root.glob("../state/audit/*.jsonl"))
            for line in log.read_bytes().splitlines()
        )
        records = (json.loads(line) for line in lines if line.startswith(b"{") and line.endswith(b"}"))
        return [record for record in records if record.get("type") == kind]


class OnNewLoops:
    """An `AsyncGuard` with the methods of a `Guard`. Each call has an event loop of its own."""

    def __init__(self, guard: paperclip.AsyncGuard) -> None:
        self._guard = guard

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._guard, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            result = attribute(*args, **kwargs)
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
            return OnNewLoops(result) if isinstance(result, paperclip.AsyncGuard) else result

        return call if callable(attribute) else attribute


class Door:
    """Decorate functions with `tool`, and then call `open`, as a server's operator must come between the two."""

    def __init__(self, project: Project, way: str) -> None:
        self._project, self._is_async, self.is_remote = project, "async" in way, "remote" in way
        self._url = ""

    def open(self, *functions: Any, **options: Any) -> tuple[paperclip.Guard, list[Any]]:
        """The guard, and the functions as it has decorated them."""
        if self.is_remote:
            draft = paperclip.Guard(self._project.config)
            for function in functions:
                draft.tool(function, **options)
            self._project.configure(draft.declarations())
            self._url = self._project.serve()
        guard = self._guard("agent", "tool:* session")
        return guard, [guard.tool(function, **options) for function in functions]

    def approver(self, guard: paperclip.Guard) -> paperclip.Guard:
        return self._guard("on-call", "approve") if self.is_remote else guard

    def _guard(self, subject: str, scope: str) -> paperclip.Guard:
        kind = paperclip.AsyncGuard if self._is_async else paperclip.Guard
        made = (
            kind(self._url, token=self._project.token(subject, scope))
            if self._url
            else kind(self._project.config)
        )
        guard = cast(paperclip.Guard, OnNewLoops(made) if isinstance(made, paperclip.AsyncGuard) else made)
        self._project.guards.append(guard)
        return guard


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """No key, proxy or endpoint of the developer's reaches an SDK."""
    cache = os.environ.get("PAPERCLIP_CACHE") or str(tmp_path_factory.mktemp("cache"))
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            patch.delenv(name)
        patch.setenv("PAPERCLIP_CACHE", cache)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PATH", f"{BINARY.parent}:/usr/bin:/bin")
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        patch.setenv("OTEL_SDK_DISABLED", "true")
        yield


@pytest.fixture
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Project]:
    """Whatever a test has had a gate do, its log must verify at the end."""
    monkeypatch.setenv("PAPERCLIP_STATE", str(tmp_path / "state"))
    project = Project(tmp_path / "project")
    yield project
    for guard in project.guards:
        guard.close()
    for server in project.servers:
        server.kill()
        server.communicate()
    if project.records("verdict"):
        project.cli("audit", "verify")


@pytest.fixture(params=["local", "local-async", "remote", "remote-async"])
def door(project: Project, request: pytest.FixtureRequest) -> Door:
    return Door(project, request.param)


def plan(tool: str, **args: Any) -> dict[str, Any]:
    return {"tool": tool, "args": args}


def eventually(holds: Any) -> None:
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.01)
