"""What the local and the remote door have in common.

Every operation is written once, as a coroutine. With `blocking` it never suspends, so `finish` can run it
with no event loop.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar, cast

T = TypeVar("T")
Answer = dict[str, Any]
Token = str | Callable[[], str] | None

running_for: ContextVar[Any] = ContextVar("paperclip.running_for", default=None)
"""The client whose guarded function is running here, if any."""


class Request(NamedTuple):
    operation: str
    options: tuple[tuple[str, str | int | None], ...] = ()
    body: bytes = b""


class Conversation(Protocol):
    """One request, and the reports that it may call for."""

    async def ask(self, request: Request, session: str | None) -> Answer: ...

    async def report(self, outcome: bytes) -> Answer:
        """`outcome` is `"output":JSON` or `"error":JSON`."""

    def end(self, *, is_complete: bool) -> None: ...


class Door(Protocol):
    def begin(self, *, blocking: bool) -> Conversation: ...

    def declare(self, manifests: list[dict[str, Any]]) -> None:
        """Gives all the functions that this program has."""

    def close(self) -> None: ...


def finish(operation: Coroutine[Any, Any, T]) -> T:
    try:
        operation.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a blocking operation does not suspend")


async def pause(seconds: float, *, blocking: bool) -> None:
    if blocking:
        time.sleep(seconds)
    else:
        import asyncio

        await asyncio.sleep(seconds)


def is_in_a_loop() -> bool:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def current(token: Token) -> str | None:
    """A token that was read from a file or a command often ends in a newline."""
    if token is None:
        return None
    given = token() if callable(token) else token
    if not isinstance(given, str) or not given.strip():
        raise ValueError("The token is empty, or is not text. Make one with `paperclip token issue`.")
    return given.strip()
