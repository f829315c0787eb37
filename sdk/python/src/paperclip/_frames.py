"""Frames on a socket: two lengths, a JSON head, and a body."""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Callable
from typing import Any

_LENGTHS = struct.Struct("<QQ")
_FIRST_READ = 1 << 14
_decode = json.JSONDecoder().raw_decode


async def send(stream: socket.socket, head: bytes, body: bytes, *, blocking: bool) -> None:
    unsent: bytes | memoryview = b"".join((_LENGTHS.pack(len(head), len(body)), head, body))
    flags = socket.MSG_NOSIGNAL if blocking else socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT
    while True:
        try:
            sent = stream.send(unsent, flags)
        except BlockingIOError:
            await _ready(stream, writing=True)
            continue
        if sent == len(unsent):
            return
        unsent = memoryview(unsent)[sent:]


async def receive(stream: socket.socket, *, blocking: bool) -> tuple[dict[str, Any], bytes | memoryview]:
    """Nothing follows a frame until it is answered, so no read can take too much."""
    if not blocking:
        await _ready(stream, writing=False)
    frame: bytes | memoryview = stream.recv(_FIRST_READ)
    if len(frame) < _LENGTHS.size:
        frame = await _complete(stream, frame, _LENGTHS.size, blocking=blocking)
    head, body = _LENGTHS.unpack_from(frame)
    head += _LENGTHS.size
    if len(frame) < head + body:
        frame = await _complete(stream, frame, head + body, blocking=blocking)
    return _decode(str(frame[_LENGTHS.size : head], "utf-8"))[0], frame[head:]


async def _complete(
    stream: socket.socket, start: bytes | memoryview, size: int, *, blocking: bool
) -> memoryview:
    frame, filled = memoryview(bytearray(size)), len(start)
    frame[:filled] = start
    while filled < size:
        try:
            received = stream.recv_into(
                frame[filled:], 0, socket.MSG_WAITALL if blocking else socket.MSG_DONTWAIT
            )
        except BlockingIOError:
            await _ready(stream, writing=False)
            continue
        if not received:
            raise ConnectionResetError
        filled += received
    return frame


async def _ready(stream: socket.socket, *, writing: bool) -> None:
    """It leaves nothing with the loop, so the next use of the socket can be in any other, or in none."""
    import asyncio

    loop, descriptor = asyncio.get_running_loop(), stream.fileno()
    ready = loop.create_future()
    watch: Callable[[int, Callable[[], object]], None] = loop.add_writer if writing else loop.add_reader
    watch(descriptor, lambda: None if ready.done() else ready.set_result(None))
    try:
        await ready
    finally:
        (loop.remove_writer if writing else loop.remove_reader)(descriptor)
