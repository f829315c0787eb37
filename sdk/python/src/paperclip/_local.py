"""The door to a gate in a child process. Each conversation has a connection to itself."""

from __future__ import annotations

import functools
import json
import os
import socket
import threading
import weakref
from typing import Any

from . import _frames
from ._child import Child, own_binary
from ._door import Answer, Request, Token, current, is_in_a_loop, pause, running_for
from ._errors import Unavailable, error_from

_MOST_AT_ONCE = 128
_LONGEST_PAUSE = 0.1


class LocalDoor:
    def __init__(self, config: str, *, binary: str | None, token: Token, caller: str | None) -> None:
        self._config, self._binary = config, binary
        self.token, self.caller = token, caller
        self._manifests: list[dict[str, Any]] = []
        self._starting = threading.Lock()
        self.child: Child | None = None
        self._children: weakref.WeakSet[Child] = weakref.WeakSet()
        self.under_way: set[LocalConversation] = set()
        _doors.add(self)

    def begin(self, *, blocking: bool) -> LocalConversation:
        return LocalConversation(self, blocking)

    def declare(self, manifests: list[dict[str, Any]]) -> None:
        """A gate's tools are fixed, so the next conversation starts another."""
        with self._starting:
            self._manifests, self.child = manifests, None

    def close(self) -> None:
        with self._starting:
            self.child, children = None, list(self._children)
        for child in () if self.under_way else children:
            child.end()

    def start(self) -> Child:
        with self._starting:
            if self.child is None:
                command = [self._binary or own_binary(), "embedded", "--config", self._config]
                self.child = Child(command, self._manifests)
                self._children.add(self.child)
            return self.child

    def lose(self, child: Child) -> None:
        if self.child is child:
            self.child = None

    def after_fork(self) -> None:
        for child in list(self._children):
            child.disown()
        self._starting, self.child, self.under_way = threading.Lock(), None, set()


class LocalConversation:
    __slots__ = ("_blocking", "_child", "_door", "_stream")

    def __init__(self, door: LocalDoor, blocking: bool) -> None:
        self._door, self._blocking = door, blocking
        self._child: Child | None = None
        self._stream: socket.socket | None = None

    async def ask(self, request: Request, session: str | None) -> Answer:
        door = self._door
        if len(door.under_way) >= _MOST_AT_ONCE:
            await self._wait_for_room()
        door.under_way.add(self)
        head = _head(request.operation, request.options, current(door.token), door.caller, session)
        # The gate acts only on a whole frame, so one that could not be sent is safe to send to a new gate.
        for is_last_try in (False, True):
            child = self._child = door.child or await self._start()
            try:
                try:
                    stream = self._stream = child.idle.pop()
                except IndexError:
                    stream = self._stream = child.connect()
                await _frames.send(stream, head, request.body, blocking=self._blocking)
                break
            except ConnectionError as error:
                self._hang_up()
                door.lose(child)
                if is_last_try:
                    raise Unavailable("unavailable", "Paperclip takes no calls, and nothing ran.") from error
        return await self._answer(stream)

    async def report(self, outcome: bytes) -> Answer:
        assert self._stream
        try:
            await _frames.send(self._stream, b"", b"{%b}" % outcome, blocking=self._blocking)
        except ConnectionError as error:
            raise self._lost() from error
        return await self._answer(self._stream)

    def end(self, *, is_complete: bool) -> None:
        """Hanging up tells the gate that a call which it has authorized will not be reported."""
        self._door.under_way.discard(self)
        if is_complete and self._child and self._stream:
            self._child.idle.append(self._stream)
        else:
            self._hang_up()
        self._child = None

    async def _answer(self, stream: socket.socket) -> Answer:
        try:
            answer, body = await _frames.receive(stream, blocking=self._blocking)
        except ConnectionError as error:
            raise self._lost() from error
        if "error" in answer:
            raise error_from(answer, is_refusal=answer["refused"])
        if "texts" in answer:
            for index, start in reversed(answer["texts"]):
                answer["calls"][index]["output"]["content"], body = str(body[start:], "utf-8"), body[:start]
            answer["reply"] = str(body, "utf-8")
        return answer

    async def _start(self) -> Child:
        if self._blocking:
            return self._door.start()
        import asyncio

        return await asyncio.to_thread(self._door.start)

    async def _wait_for_room(self) -> None:
        """One inside a guarded function, or that holds up a loop, does not wait: the others may wait for it."""
        if running_for.get() is not None or (self._blocking and is_in_a_loop()):
            return
        seconds = 0.001
        while len(self._door.under_way) >= _MOST_AT_ONCE:
            await pause(seconds, blocking=self._blocking)
            seconds = min(2 * seconds, _LONGEST_PAUSE)

    def _lost(self) -> Unavailable:
        if self._child:
            self._door.lose(self._child)
        return Unavailable(
            "unconfirmed",
            "Paperclip ended before it answered, so the calls may have taken effect. "
            "See `paperclip audit log` before you repeat them.",
        )

    def _hang_up(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None


@functools.lru_cache(maxsize=256)
def _head(
    operation: str, options: tuple[Any, ...], token: str | None, caller: str | None, session: str | None
) -> bytes:
    who = {"token": token, "caller": caller, "session": session}
    head = {
        "operation": {operation: dict(options)},
        "who": {name: it for name, it in who.items() if it is not None},
    }
    return json.dumps(head).encode()


def _after_fork() -> None:
    for door in list(_doors):
        door.after_fork()


_doors: weakref.WeakSet[LocalDoor] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
