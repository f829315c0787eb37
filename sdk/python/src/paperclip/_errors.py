"""What is raised. In a plan, a blocked or failed call is no error: it has a status."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._results import Call


class Error(Exception):
    """There is no result. `code` is a stable word, as in the CLI's `--json`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Refused(Error):
    """The input, the token or the request was refused, and nothing ran."""


class Unavailable(Error):
    """The gate gave no answer. With the code `unconfirmed`, calls may have taken effect."""

    returned: Sequence[tuple[str, Any]] = ()
    """The name and result of each of your functions that had returned. No rule has screened these."""


class NotDone(Error):
    """A direct call of a guarded function was not done. The message is fit for a model, and `call` is not."""

    def __init__(self, call: Call, message: str) -> None:
        super().__init__(call.error.code if call.error else call.status, message)
        self.call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.call, self.message)


class Blocked(NotDone):
    """The function was not called, or with the code `result_withheld`, its result was blocked."""


class Previewed(NotDone):
    """A `dry-run` rule kept the function from being called."""


class Failed(NotDone):
    """The function was called, and neither its result nor its own exception can be given."""


class Pending(NotDone):
    """The function waits for a person. `Guard.wait(error.approval)` calls it after a yes."""

    @property
    def approval(self) -> str:
        return self.call.approval or ""


def error_from(answer: dict[str, Any], *, is_refusal: bool) -> Error:
    code, message = answer["error"]["code"], answer["error"]["message"]
    kind = Unavailable if code == "unconfirmed" else Refused if is_refusal else Error
    return kind(code, message)


def not_done(call: Call, message: str) -> NotDone:
    kinds = {"blocked": Blocked, "previewed": Previewed, "pending": Pending}
    return kinds.get(call.status, Failed)(call, message)
