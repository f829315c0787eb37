"""Runs an AI planner's tool calls under a policy, in a sandbox, with a signed log.

    guard = paperclip.Guard("paperclip.yaml")
    response = client.messages.create(..., tools=guard.tools("anthropic"))
    messages += guard.run(response).messages

Every verdict comes from the `paperclip` binary, or from a server. This package has no policy logic.
"""

from ._errors import Blocked, Error, Failed, NotDone, Pending, Previewed, Refused, Unavailable
from ._functions import PathAccess
from ._guard import AsyncGuard, Guard
from ._results import Approval, Call, Change, PlannedCall, Problem, Result, Verdict

__all__ = [
    "Approval",
    "AsyncGuard",
    "Blocked",
    "Call",
    "Change",
    "Error",
    "Failed",
    "Guard",
    "NotDone",
    "PathAccess",
    "Pending",
    "PlannedCall",
    "Previewed",
    "Problem",
    "Refused",
    "Result",
    "Unavailable",
    "Verdict",
]
