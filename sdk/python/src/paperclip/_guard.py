"""`Guard` and `AsyncGuard`: the same operations, without and with an event loop."""

from __future__ import annotations

import copy
import functools
import json
import os
from collections.abc import AsyncIterable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import _plans
from ._client import Client
from ._door import Answer, Door, Request, Token, finish
from ._functions import Function, PathAccess
from ._local import LocalDoor
from ._results import Approval, Call, PlannedCall, Result, Verdict

if TYPE_CHECKING:
    from pydantic import BaseModel
    from typing_extensions import Self

F = TypeVar("F", bound=Callable[..., Any])
File = str | os.PathLike[str]


class _Guard:
    def __init__(
        self,
        config: File,
        *,
        token: Token = None,
        session: str | None = None,
        caller: str | None = None,
        binary: File | None = None,
        ca_file: File | None = None,
    ) -> None:
        """Nothing is started or sent until the first use, so decorate your functions before that.

        Args:
            config: The path of `paperclip.yaml`, or the URL of a server.
            token: A session token, or a function that gives a current one. A server needs it.
            session: The id of a session. By default it is the caller's own.
            caller: The caller's name in the log, when there is no token. By default it is this user.
            binary: The `paperclip` to start, in place of the package's own.
            ca_file: The certificates to trust for a server, in place of the system's.
        """
        door: Door
        if isinstance(config, str) and "://" in config:
            from ._remote import RemoteDoor

            if caller is not None or binary is not None:
                raise ValueError("`caller` and `binary` are for a local gate. A server goes by the token.")
            door = RemoteDoor(config, token=token, ca_file=_absolute(ca_file) if ca_file else None)
        else:
            if ca_file is not None:
                raise ValueError("`ca_file` is for a server. Give its URL, or leave that out.")
            door = LocalDoor(
                _absolute(config), binary=_absolute(binary) if binary else None, token=token, caller=caller
            )
        self._client = Client(door, {}, session)

    @property
    def session_id(self) -> str | None:
        """The session that was chosen, if any was."""
        return self._client.session

    def in_session(self, session: str) -> Self:
        """A guard for that session, which shares this one's gate and functions."""
        other = copy.copy(self)
        other._client = Client(self._client.door, self._client.functions, session)
        return other

    @overload
    def tool(
        self,
        function: F,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        paths: Mapping[str, PathAccess] | None = None,
        read_only: bool = False,
        arguments: type[BaseModel] | None = None,
    ) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        paths: Mapping[str, PathAccess] | None = None,
        read_only: bool = False,
        arguments: type[BaseModel] | None = None,
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        paths: Mapping[str, PathAccess] | None = None,
        read_only: bool = False,
        arguments: type[BaseModel] | None = None,
    ) -> Any:
        """Offers a function as a tool. Each call, a planner's or your own, is judged and logged first.

        It is not sandboxed: it runs in this process, with all of its rights.

        Args:
            name: The tool's name. By default it is the function's.
            description: What the planner is told. By default it is the docstring.
            paths: The arguments that are paths, for the policy's `read` and `write` to judge.
            read_only: It changes nothing, so it is not skipped after an earlier call has failed.
            arguments: A model of its keyword arguments, in place of its type hints.
        """
        client = self._client

        def guard(body: Callable[..., Any]) -> Callable[..., Any]:
            own = Function(
                body,
                name=name,
                description=description,
                paths=paths or {},
                read_only=read_only,
                arguments=arguments,
            )
            client.add(own)

            def guarded(*args: Any, **kwargs: Any) -> Any:
                return finish(client.call_directly(own, own.plan(args, kwargs), True))

            async def guarded_async(*args: Any, **kwargs: Any) -> Any:
                return await client.call_directly(own, own.plan(args, kwargs), False)

            return functools.wraps(body)(guarded_async if own.is_async else guarded)

        return guard if function is None else guard(function)

    def declarations(self) -> str:
        """The functions, as the `tools` of a `paperclip.yaml`. A server's operator must declare them."""
        quote = functools.partial(json.dumps, ensure_ascii=False)
        lines = ["tools:" if self._client.functions else "tools: {}"]
        for name, function in self._client.functions.items():
            lines += [f"  {quote(name)}:", "    run_by: caller"]
            lines += [f"    {key}: {quote(it)}" for key, it in function.manifest.items() if key != "name"]
        return "\n".join(lines) + "\n"


class Guard(_Guard):
    """A gate, in a child process or on a server. Any number of threads may share it."""

    def run(self, response: object, *, dry_run: bool = False) -> Result:
        """Takes what a model said through the gate: an SDK's response or stream, JSON values, text or bytes."""
        return finish(
            self._client.run(_plans.encode(response), True, {}, "dry_run" if dry_run else "authorize")
        )

    def call(self, tool: str, /, **args: Any) -> Call:
        """Makes one call, as if a planner had asked for it."""
        return finish(self._client.call(tool, args, True))

    def check(self, response: object) -> list[Verdict]:
        """The verdicts that `run` would give. It is logged, and changes nothing."""
        return [Verdict(raw) for raw in self._ask("check", _plans.encode(response))["calls"]]

    def parse(self, response: object) -> list[PlannedCall]:
        """The calls in what a model said."""
        return [PlannedCall(raw) for raw in self._ask("parse", _plans.encode(response))["calls"]]

    def tools(self, vendor: str) -> list[Any]:
        """The value of `tools` for `openai`, `openai-responses`, `anthropic`, `gemini` or another format."""
        return list(self._ask("tools", format=vendor)["tools"])

    def new_session(self) -> Guard:
        """A guard for a session with no history, which shares this one's gate and functions."""
        return self.in_session(self._ask("new_session")["id"])

    def wait(self, approval: str, *, timeout: float | None = None) -> Call:
        """Waits for a person's answer to a pending call, and gives what became of it.

        An approved function of yours is called now. After `timeout` seconds the status is still `pending`.
        """
        return finish(self._client.wait(approval, timeout, True))

    def approvals(self) -> list[Approval]:
        """The calls that wait for a person, oldest first."""
        return finish(self._client.approvals(True))

    def approval(self, approval: str) -> Approval:
        """One of them, until a day after it expires."""
        return Approval(self._ask("approval", id=approval))

    def approve(self, approval: str, *, by: str | None = None) -> Call:
        """Says yes for a person, never on a model's word. `by` names them to a local gate."""
        return Call(self._ask("approve", id=approval, by=by)["calls"][0])

    def deny(self, approval: str, note: str | None = None, *, by: str | None = None) -> Approval:
        """Says no. The planner is told `note`."""
        return Approval(self._ask("deny", id=approval, by=by, note=note))

    def close(self) -> None:
        """Ends the child process or the connections, once the calls under way are over. A later use starts anew."""
        self._client.door.close()

    def __enter__(self) -> Guard:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, operation: str, body: bytes = b"", **options: str | None) -> Answer:
        return finish(self._client.ask(Request(operation, tuple(options.items()), body), True))


class AsyncGuard(_Guard):
    """`Guard` for asyncio. Any number of tasks and loops may share it."""

    async def run(self, response: object, *, dry_run: bool = False) -> Result:
        """Takes what a model said through the gate: an SDK's response or stream, JSON values, text or bytes."""
        return await self._client.run(
            await _encode(response), False, {}, "dry_run" if dry_run else "authorize"
        )

    async def call(self, tool: str, /, **args: Any) -> Call:
        """Makes one call, as if a planner had asked for it."""
        return await self._client.call(tool, args, False)

    async def check(self, response: object) -> list[Verdict]:
        """The verdicts that `run` would give. It is logged, and changes nothing."""
        return [Verdict(raw) for raw in (await self._ask("check", await _encode(response)))["calls"]]

    async def parse(self, response: object) -> list[PlannedCall]:
        """The calls in what a model said."""
        return [PlannedCall(raw) for raw in (await self._ask("parse", await _encode(response)))["calls"]]

    async def tools(self, vendor: str) -> list[Any]:
        """The value of `tools` for `openai`, `openai-responses`, `anthropic`, `gemini` or another format."""
        return list((await self._ask("tools", format=vendor))["tools"])

    async def new_session(self) -> AsyncGuard:
        """A guard for a session with no history, which shares this one's gate and functions."""
        return self.in_session((await self._ask("new_session"))["id"])

    async def wait(self, approval: str, *, timeout: float | None = None) -> Call:
        """Waits for a person's answer to a pending call, and gives what became of it.

        An approved function of yours is called now. After `timeout` seconds the status is still `pending`.
        """
        return await self._client.wait(approval, timeout, False)

    async def approvals(self) -> list[Approval]:
        """The calls that wait for a person, oldest first."""
        return await self._client.approvals(False)

    async def approval(self, approval: str) -> Approval:
        """One of them, until a day after it expires."""
        return Approval(await self._ask("approval", id=approval))

    async def approve(self, approval: str, *, by: str | None = None) -> Call:
        """Says yes for a person, never on a model's word. `by` names them to a local gate."""
        return Call((await self._ask("approve", id=approval, by=by))["calls"][0])

    async def deny(self, approval: str, note: str | None = None, *, by: str | None = None) -> Approval:
        """Says no. The planner is told `note`."""
        return Approval(await self._ask("deny", id=approval, by=by, note=note))

    async def close(self) -> None:
        """Ends the child process or the connections, once the calls under way are over. A later use starts anew."""
        import asyncio

        await asyncio.to_thread(self._client.door.close)

    async def __aenter__(self) -> AsyncGuard:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, operation: str, body: bytes = b"", **options: str | None) -> Answer:
        return await self._client.ask(Request(operation, tuple(options.items()), body), False)


async def _encode(response: object) -> bytes:
    if isinstance(response, AsyncIterable):
        response = [chunk async for chunk in response]
    return _plans.encode(response)


def _absolute(path: File) -> str:
    """So that a later change of folder changes nothing. `..` is left to the system, which follows links first."""
    return os.path.join(os.getcwd(), os.path.expanduser(path))
