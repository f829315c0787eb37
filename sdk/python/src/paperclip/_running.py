"""Calls a function that the gate has authorized, and words the report."""

from __future__ import annotations

import contextvars
import inspect
import json
from collections.abc import Awaitable, Iterator
from typing import Any, NamedTuple

from ._door import is_in_a_loop
from ._functions import Function

_LONGEST_ERROR = 16 << 10


class Ran(NamedTuple):
    value: Any = None
    as_json: bytes = b""
    exception: Exception | None = None

    def outcome(self) -> bytes:
        if self.exception is None:
            return b'"output":' + self.as_json
        told = f"{type(self.exception).__name__}: {self.exception}"[:_LONGEST_ERROR]
        return b'"error":' + json.dumps(told.encode(errors="replace").decode()).encode()


def unreportable(why: Exception) -> Ran:
    error = ValueError(f"The call was made, so do not repeat it, but its result cannot be reported: {why}")
    error.__cause__ = why
    return Ran(exception=error)


async def run(function: Function, authorized: dict[str, Any], *, blocking: bool) -> Ran:
    """An interruption or a cancellation passes through, and leaves the call unreported."""
    from pydantic_core import to_json

    try:
        call = function.bind(authorized)
        if blocking or function.is_async:
            value = call()
        else:
            value = await _off_the_loop(call)
        if inspect.isawaitable(value):
            value = _run_to_its_end(value) if blocking else await value
        # Reporting an iterator uses it up.
        items = list(value) if isinstance(value, Iterator) else value
    except Exception as error:
        return Ran(exception=error)
    try:
        return Ran(value if items is value else iter(items), to_json(items))
    except Exception as error:
        return unreportable(error)


async def _off_the_loop(call: Any) -> Any:
    import asyncio

    def caught() -> Any:
        try:
            return call()
        except StopIteration as error:
            # A future cannot hold one, and would never be done.
            raise RuntimeError("the function raised StopIteration") from error

    return await asyncio.to_thread(caught)


def _run_to_its_end(awaitable: Awaitable[Any]) -> Any:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def awaited() -> Any:
        return await awaitable

    if is_in_a_loop():
        # As in a notebook, whose loop this thread is holding up.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, asyncio.run, awaited()).result()
    return asyncio.run(awaited())
