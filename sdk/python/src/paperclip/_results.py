"""Typed views of the gate's JSON. `raw` has every field, as the CLI's `--json` prints it."""

from __future__ import annotations

import json
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast

T = TypeVar("T")
Effect = Literal["allow", "ask", "dry-run", "block"]
Status = Literal["done", "previewed", "pending", "blocked", "failed", "skipped"]


class Problem(NamedTuple):
    code: str
    message: str


class Change(NamedTuple):
    op: Literal["create", "modify", "delete", "move"]
    path: str
    to: str | None
    diff: str | None


class _View:
    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw = raw

    def __repr__(self) -> str:
        shown = ("id", "tool", "verdict", "rule", "status", "state")
        fields = ", ".join(f"{name}={self.raw[name]!r}" for name in shown if name in self.raw)
        return f"{type(self).__name__}({fields})"


class _Field(Generic[T]):
    """The entry of `raw` that has the attribute's name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, view: _View | None, owner: type) -> T:
        return cast(T, self if view is None else view.raw.get(self._name))


def _changes(view: _View) -> list[Change]:
    return [Change(it["op"], it["path"], it["to"], it["diff"]) for it in view.raw["changes"]]


class PlannedCall(_View):
    """A call that a model asked for."""

    id = _Field[str]()
    tool = _Field[str]()
    args = _Field[dict[str, Any]]()


class Verdict(PlannedCall):
    """A call, and what the policy says of it."""

    verdict = _Field[Effect]()
    rule = _Field[str | None]()
    reason = _Field[str]()


class Call(Verdict):
    """What became of a call. It is for the operator: show a model only `Result.messages`."""

    status = _Field[Status]()
    output = _Field[dict[str, Any] | None]()
    approval = _Field[str | None]()
    log_id = _Field[str]()
    receipt = _Field[dict[str, Any]]()
    exception: Exception | None = None
    """What a function of yours raised."""

    @property
    def error(self) -> Problem | None:
        error = self.raw.get("error")
        return Problem(error["code"], error["message"]) if error else None

    @property
    def changes(self) -> list[Change]:
        return _changes(self)

    @property
    def redacted(self) -> list[str]:
        """The rules that redacted some of the result."""
        return list(self.raw.get("redacted", ()))


class Approval(_View):
    """A call that waits for a person, or did. Show a model none of it."""

    id = _Field[str]()
    tool = _Field[str]()
    args = _Field[dict[str, Any]]()
    caller = _Field[str]()
    session = _Field[str]()
    rule = _Field[str | None]()
    reason = _Field[str]()
    expires = _Field[str]()
    state = _Field[Literal["pending", "approved", "denied", "expired"]]()
    status = _Field[Status | None]()

    @property
    def changes(self) -> list[Change]:
        return _changes(self)


class Result:
    """What became of a plan. A plain answer has no calls."""

    def __init__(self, calls: list[Call], reply: str) -> None:
        self.calls = calls
        self.reply = reply
        """What to send back to the model, as text in the format that the plan came in."""

    @property
    def messages(self) -> list[Any]:
        """The reply as messages to append to the conversation."""
        try:
            messages = json.loads(self.reply or "[]")
        except ValueError:
            raise TypeError("This plan came as an open model's text, so its answer is `reply`.") from None
        return messages if isinstance(messages, list) else [messages]

    def __repr__(self) -> str:
        return f"Result(calls={self.calls!r})"
