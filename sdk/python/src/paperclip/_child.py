"""The `paperclip` process that holds the gate, and the connections to it."""

from __future__ import annotations

import contextlib
import json
import socket
import subprocess
import sys
import weakref
from pathlib import Path
from typing import Any

from . import _frames
from ._door import finish
from ._errors import Unavailable, error_from

_PROTOCOL_VERSION = 1
_SECONDS_TO_END = 5


class Child:
    """It ends when nothing refers to it any more, or at the latest with this process."""

    def __init__(self, command: list[str], manifests: list[dict[str, Any]]) -> None:
        self.idle: list[socket.socket] = []
        self._streams: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._control, theirs = self._pair()
        try:
            # In a session of its own, a terminal's or a notebook's Ctrl-C does not reach it.
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )
        except OSError as error:
            self._control.close()
            raise Unavailable("unavailable", f"Cannot start {command[0]}: {error.strerror}.") from error
        finally:
            theirs.close()
        self.end = weakref.finalize(self, _end, self._process, self._control, self.idle)
        try:
            self._introduce(manifests)
        except BaseException:
            self.end()
            raise

    def connect(self) -> socket.socket:
        ours, theirs = self._pair()
        descriptor = theirs.fileno().to_bytes(4, sys.byteorder)
        try:
            self._control.sendmsg(
                [b"+"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptor)], socket.MSG_NOSIGNAL
            )
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
        return ours

    def disown(self) -> None:
        """After a fork. The parent's conversations go on, and no copy of a socket outlives them here."""
        self.end.detach()
        self._process.returncode = 0
        for stream in list(self._streams):
            stream.close()

    def _pair(self) -> tuple[socket.socket, socket.socket]:
        pair = socket.socketpair()
        for stream in pair:
            # Whatever `socket.setdefaulttimeout` says.
            stream.setblocking(True)
            self._streams.add(stream)
        return pair

    def _introduce(self, manifests: list[dict[str, Any]]) -> None:
        settings = json.dumps({"version": _PROTOCOL_VERSION, "tools": manifests}).encode()
        try:
            finish(_frames.send(self._control, b"", settings, blocking=True))
            answer, _ = finish(_frames.receive(self._control, blocking=True))
        except ConnectionError as error:
            raise Unavailable(
                "unavailable", "Paperclip ended as it started. See its standard error."
            ) from error
        if "error" in answer:
            raise error_from(answer, is_refusal=False)


def _end(process: subprocess.Popen[bytes], control: socket.socket, idle: list[socket.socket]) -> None:
    for stream in (*idle, control):
        stream.close()
    # A call that is under way is left to come to its end.
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_END)


def own_binary() -> str:
    """The one that was installed with this package, whatever is on the PATH."""
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        listed = (
            Path(file.locate())
            for file in metadata.files("paperclip-guard") or ()
            if file.name == "paperclip"
        )
        # `pip install --target` moves it after it has been listed.
        for path in (*listed, Path(__file__).parents[1] / "bin/paperclip"):
            if path.is_file():
                return str(path.resolve())
    raise Unavailable("unavailable", "The package has lost its binary. Reinstall it, or pass `binary=`.")
