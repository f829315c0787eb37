"""The door to a server. Its connections belong to no event loop: a task's request is made on a thread."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import random
import threading
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3

from ._door import Answer, Request, Token, current
from ._errors import Error, Unavailable, error_from

_MOST_AT_ONCE = 128
_SECONDS_OF_RETRIES = 20
_TIMEOUT = urllib3.Timeout(connect=10, read=300)
_INTERRUPTED = b'"error":"The caller was interrupted. The call may have taken effect."'


class RemoteDoor:
    def __init__(self, url: str, *, token: Token, ca_file: str | None) -> None:
        parts = urlsplit(url)
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or "@" in parts.netloc
            or parts.query
            or parts.fragment
        ):
            raise ValueError("A server's URL is `https://HOST[:PORT][/PATH]`, with nothing else in it.")
        if parts.scheme == "http" and not _is_loopback(parts.hostname):
            raise ValueError(
                f"The token would cross the network to {parts.hostname} in the clear. Use https."
            )
        if token is None:
            raise ValueError("A server needs `token=`. Its operator makes one with `paperclip token issue`.")
        self._url, self._token, self._ca_file = url.rstrip("/"), token, ca_file
        self.own_tools = ""
        self._open()

    def begin(self, *, blocking: bool) -> RemoteConversation:
        if self._process != os.getpid():
            self._open()
        return RemoteConversation(self, blocking)

    def declare(self, manifests: list[dict[str, Any]]) -> None:
        """The server goes by its operator's manifests, and needs to know only which tools are here."""
        self.own_tools = ",".join(manifest["name"] for manifest in manifests)

    def close(self) -> None:
        self._pool.clear()

    def exchange(
        self,
        path: str,
        body: bytes | None,
        session: str | None,
        *,
        acts: bool,
        stop: threading.Event | None = None,
    ) -> Answer:
        """A request that `acts` is sent again only under the same Idempotency-Key, or if it never arrived."""
        headers = {"Content-Type": "application/json"} if body else {}
        if session is not None:
            headers["Paperclip-Session"] = session
        if acts:
            headers["Idempotency-Key"] = str(uuid.uuid4())
        deadline, seconds, may_have_acted = time.monotonic() + _SECONDS_OF_RETRIES, 0.05, False
        while True:
            failure: Error
            try:
                status, answer = self._send(path, body, headers)
            except (urllib3.exceptions.ConnectTimeoutError, urllib3.exceptions.SSLError) as error:
                failure = Unavailable("unavailable", f"Cannot reach {self._url}: {error}")
                # A certificate is checked before anything is sent, and will be no better next time.
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    deadline = 0
                elif isinstance(error, urllib3.exceptions.SSLError):
                    may_have_acted = acts
            except urllib3.exceptions.HTTPError as error:
                failure, may_have_acted = (
                    Unavailable("unavailable", f"{self._url} did not answer: {error}"),
                    acts,
                )
            except Exception as error:
                # The token's function has failed, which must not hide an earlier try.
                if not may_have_acted:
                    raise
                failure, deadline = Unavailable("unavailable", f"It cannot be sent again: {error!r}"), 0
            else:
                if status == 200 and answer is not None:
                    return answer
                failure = _failure(status, answer, self._url)
                if failure.code == "too_many_keys" and not may_have_acted:
                    del headers["Idempotency-Key"]
                    continue
                is_unclear = failure.code == "key_in_use" or (answer is None and status >= 500)
                may_have_acted |= acts and (
                    is_unclear or failure.code in ("outcome_unknown", "response_not_kept")
                )
                if not is_unclear and status not in (429, 503):
                    deadline = 0
            is_safe = not may_have_acted or "Idempotency-Key" in headers
            if not is_safe or time.monotonic() + seconds > deadline or (stop and stop.is_set()):
                if may_have_acted:
                    raise Unavailable(
                        "unconfirmed", f"The request may have taken effect. {failure}"
                    ) from failure
                raise failure
            time.sleep(seconds * random.uniform(0.5, 1))
            seconds = min(2 * seconds, 2)

    def _send(self, path: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, Answer | None]:
        """Gives no answer if it is not Paperclip's, as a proxy's error page is not."""
        token = current(self._token) or ""
        if not (token.isascii() and token.isprintable()):
            raise ValueError("The token has characters that no token has.")
        response = self._pool.request(
            "GET" if body is None else "POST",
            f"{self._url}/api/v1/{path}",
            body=body,
            headers={**headers, "Authorization": f"Bearer {token}"},
            redirect=False,
        )
        with contextlib.suppress(ValueError):
            answer = json.loads(response.data)
            error = answer.get("error") if isinstance(answer, dict) else None
            is_ours = isinstance(error, dict) and {"code", "message"} <= error.keys()
            if is_ours or (response.status == 200 and isinstance(answer, dict)):
                return response.status, answer
        return response.status, None

    def _open(self) -> None:
        self._pool = urllib3.PoolManager(
            maxsize=_MOST_AT_ONCE, retries=False, timeout=_TIMEOUT, ca_certs=self._ca_file
        )
        self.threads = ThreadPoolExecutor(_MOST_AT_ONCE, thread_name_prefix="paperclip")
        self._process = os.getpid()


class RemoteConversation:
    def __init__(self, door: RemoteDoor, blocking: bool) -> None:
        self._door, self._blocking = door, blocking
        self._session: str | None = None
        self._ticket: str | None = None
        self._under_way: Future[Answer] | None = None
        self._ended = threading.Event()

    async def ask(self, request: Request, session: str | None) -> Answer:
        self._session, options, runs = session, dict(request.options), self._door.own_tools
        if options.pop("by", None) is not None:
            raise ValueError("`by` is for a local gate. A server takes the approver's name from the token.")
        approval = f"approvals/{quote(str(options.get('id')), safe='')}"
        match request.operation:
            case "authorize" if runs:
                return await self._exchange(f"authorize?{urlencode({'runs': runs})}", request.body, acts=True)
            case "authorize":
                return await self._exchange("run?reply=true", request.body, acts=True)
            case "dry_run":
                return await self._exchange("run?reply=true&dry_run=true", request.body)
            case "tools":
                return await self._exchange(f"tools?{urlencode(options | ({'runs': runs} if runs else {}))}")
            case "new_session":
                return await self._exchange("sessions", b"")
            case "approvals":
                return await self._exchange(f"approvals?{urlencode(options)}")
            case "approval":
                return await self._exchange(approval)
            case "approve":
                return await self._exchange(f"{approval}/approve", b"", acts=True)
            case "deny":
                return await self._exchange(
                    f"{approval}/deny", json.dumps({"note": options["note"]}).encode(), acts=True
                )
            case operation:
                return await self._exchange(operation, request.body)

    async def report(self, outcome: bytes) -> Answer:
        return await self._exchange("report", self._report(outcome), acts=True)

    def end(self, *, is_complete: bool) -> None:
        self._ended.set()
        if not is_complete and (self._ticket or self._under_way):
            # No thread starts while the interpreter exits, and the ticket then runs out.
            with contextlib.suppress(RuntimeError):
                self._door.threads.submit(self._give_up)

    async def _exchange(self, path: str, body: bytes | None = None, *, acts: bool = False) -> Answer:
        def exchange() -> Answer:
            answer = self._door.exchange(path, body, self._session, acts=acts, stop=self._ended)
            self._ticket = answer.get("ticket")
            return answer

        if self._blocking:
            return exchange()
        import asyncio
        import contextvars

        self._under_way = self._door.threads.submit(contextvars.copy_context().run, exchange)
        return await asyncio.wrap_future(self._under_way)

    def _report(self, outcome: bytes) -> bytes:
        return b'{"ticket":%b,%b}' % (json.dumps(self._ticket).encode(), outcome)

    def _give_up(self) -> None:
        """Frees the server of a plan that nobody will go on with."""
        if self._under_way and not self._under_way.cancelled():
            self._under_way.exception()
        while self._ticket:
            report = self._report(_INTERRUPTED)
            self._ticket = self._door.exchange(
                "report", report, self._session, acts=False, stop=self._ended
            ).get("ticket")


def _failure(status: int, answer: Answer | None, url: str) -> Error:
    if answer is None:
        return Unavailable(
            "unavailable", f"{url} gave the status {status}, and not as Paperclip does. Check the URL."
        )
    if status in (429, 503):
        return Unavailable(answer["error"]["code"], answer["error"]["message"])
    return error_from(answer, is_refusal=status < 500 and status != 404)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
