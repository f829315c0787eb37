"""The operations, for either door, with or without an event loop."""

from __future__ import annotations

import math
import time
from typing import Any

from . import _plans, _running
from ._door import Answer, Conversation, Door, Request, pause, running_for
from ._errors import Failed, Refused, Unavailable, not_done
from ._functions import Function
from ._results import Approval, Call, Result
from ._running import Ran

_LONGEST_WAIT = 25
_SHORTEST_ROUND = 0.5


class Client:
    """One session's use of a door. All of a door's sessions share its functions."""

    def __init__(self, door: Door, functions: dict[str, Function], session: str | None) -> None:
        self.door, self.functions, self.session = door, functions, session

    def add(self, function: Function) -> None:
        """Running a notebook's cell again replaces a function. Another of the same name is a mistake."""
        known = self.functions.get(function.name)
        if known and _origin(known) != _origin(function):
            raise ValueError(f"Another function is called `{function.name}`. Choose a different `name=`.")
        self.functions[function.name] = function
        if not known or known.manifest != function.manifest:
            self.door.declare([it.manifest for it in list(self.functions.values())])

    async def ask(self, request: Request, blocking: bool, ran: dict[str, Ran] | None = None) -> Answer:
        """Runs each call that the gate authorizes on the way, and notes it in `ran` under its id in the log."""
        conversation, is_complete = self.door.begin(blocking=blocking), False
        called: dict[str, str] = {}
        try:
            answer = await conversation.ask(request, self.session)
            while "authorized" in answer:
                assert ran is not None
                authorized = answer["authorized"]
                called[authorized["log_id"]] = authorized["tool"]
                answer = await self._run_and_report(conversation, authorized, blocking, ran)
            is_complete = True
            return answer
        except Exception as error:
            # Whatever it is, and even if the token's function raised it, it must not look like a refusal.
            if not ran:
                raise
            raise _unconfirmed([(called[log_id], it) for log_id, it in ran.items()], error) from error
        finally:
            conversation.end(is_complete=is_complete)

    async def run(self, plan: bytes, blocking: bool, ran: dict[str, Ran], how: str = "authorize") -> Result:
        answer = await self.ask(Request(how, (), plan), blocking, ran)
        calls = [Call(raw) for raw in answer["calls"]]
        for call in calls if ran else ():
            # A call that is collected after its approval keeps the id that it was held under.
            own = ran.get(call.log_id) or ran.get(str(call.args.get("approval")))
            call.exception = own.exception if own else None
        return Result(calls, answer["reply"])

    async def call(self, tool: str, args: dict[str, Any], blocking: bool) -> Call:
        return (await self.run(_plans.encode({"tool": tool, "args": args}), blocking, {})).calls[0]

    async def call_directly(self, function: Function, plan: bytes, blocking: bool) -> Any:
        """Inside a guarded function, it belongs to the session that called that one."""
        outer, ran = running_for.get(), dict[str, Ran]()
        session = outer.session if outer and outer.door is self.door else self.session
        # A later function of the same name is the planner's, and does not take this one's place.
        result = await Client(self.door, {function.name: function}, session).run(plan, blocking, ran)
        call = result.calls[0]
        if call.status != "done":
            if call.exception is not None and call.status == "failed" and not call.redacted:
                raise call.exception
            raise not_done(call, result.messages[0]["error"])
        if not call.redacted:
            return ran[call.log_id].value
        try:
            return function.rebuild(ran[call.log_id].as_json, call.output or {})
        except (TypeError, ValueError):
            raise Failed(
                call, "The call was made, but its redacted result no longer fits its type."
            ) from None

    async def wait(self, approval: str, timeout: float | None, blocking: bool) -> Call:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            began = time.monotonic()
            seconds = int(max(0, min(deadline - began, _LONGEST_WAIT)))
            plan = _plans.encode(
                {"tool": "wait_for_outcome", "args": {"approval": approval, "seconds": seconds}}
            )
            call = (await self.run(plan, blocking, {})).calls[0]
            code = call.error.code if call.error else None
            # A yes that ends a wait is collected by the next, so that interrupting one uses nothing up.
            if code == "ready":
                continue
            if call.status != "pending" or code == "needs_its_caller" or time.monotonic() >= deadline:
                return call
            approval = call.approval or approval
            # A gate that has too many waiting answers at once.
            await pause(max(0, min(began + _SHORTEST_ROUND, deadline) - time.monotonic()), blocking=blocking)

    async def approvals(self, blocking: bool) -> list[Approval]:
        found: list[Approval] = []
        while True:
            page = await self.ask(Request("approvals", (("skip", len(found)),)), blocking)
            found += map(Approval, page["approvals"])
            if not page["more"]:
                return found

    async def _run_and_report(
        self, conversation: Conversation, authorized: dict[str, Any], blocking: bool, ran: dict[str, Ran]
    ) -> Answer:
        log_id, outer = authorized["log_id"], running_for.set(self)
        try:
            ran[log_id] = await _running.run(
                self.functions[authorized["tool"]], authorized, blocking=blocking
            )
        finally:
            running_for.reset(outer)
        try:
            return await conversation.report(ran[log_id].outcome())
        except Refused as refusal:
            if refusal.code not in ("invalid_request", "too_large"):
                raise
            ran[log_id] = _running.unreportable(refusal)
            return await conversation.report(ran[log_id].outcome())


def _unconfirmed(calls: list[tuple[str, Ran]], why: Exception) -> Unavailable:
    names = ", ".join(dict.fromkeys(f"`{name}`" for name, _ in calls))
    error = Unavailable(
        "unconfirmed", f"The plan called {names}, so do not repeat it, but has no result. {why}"
    )
    error.returned = [(name, ran.value) for name, ran in calls if ran.exception is None]
    return error


def _origin(function: Function) -> tuple[object, object]:
    return getattr(function.body, "__module__", None), getattr(function.body, "__qualname__", None)
