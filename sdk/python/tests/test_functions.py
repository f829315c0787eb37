"""The decorator: schemas, arguments and results."""

import asyncio
import dataclasses
import datetime
import enum
import functools
from collections.abc import Iterator
from typing import Annotated, Any

import paperclip
import pytest
from conftest import ALLOW_ALL, Project
from pydantic import AliasChoices, BaseModel, Field, SecretStr


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Parcel(BaseModel):
    to: str = Field(default="home", validation_alias=AliasChoices("to", "recipient"))
    speed: Speed = Speed.FAST
    on: datetime.date | None = None


class Tree(BaseModel):
    branches: list["Tree"] = []


def test_the_schema_comes_from_the_hints_and_the_docstring(project: Project) -> None:
    guard = project.guard()

    @guard.tool(name="send")
    def ship(schema: Annotated[int, Field(gt=0)], /, *, _note: str = "none") -> list[object]:
        """Ships a parcel.

        Args:
            schema: How many.
        """
        return [schema, _note]

    assert [it for it in guard.tools("anthropic") if it["name"] == "send"] == [
        {
            "name": "send",
            "description": "Ships a parcel.",
            "input_schema": {
                "type": "object",
                "properties": {
                    "schema": {"type": "integer", "exclusiveMinimum": 0, "description": "How many."},
                    "_note": {"type": "string", "default": "none"},
                },
                "required": ["schema"],
                "additionalProperties": False,
            },
        }
    ]
    assert ship(2) == [2, "none"] and ship.__name__ == "ship"


def test_the_policy_sees_all_that_a_nested_model_gets(project: Project) -> None:
    rule = """{ id: no, effect: block, tools: [ship], when: "args.parcel.speed == 'fast' || args.parcel.to == 'eve'" }"""
    project.rules(ALLOW_ALL, rule)
    guard = project.guard()

    @guard.tool
    def ship(parcel: Parcel, tree: Tree | None = None, spare: Parcel | None = None) -> Parcel:
        return parcel

    slow = Parcel(speed=Speed.SLOW, on=datetime.date(2030, 1, 2))
    assert ship(slow, Tree(branches=[Tree()])) == slow
    by_default = guard.call("ship", parcel={})
    assert (by_default.rule, by_default.args["parcel"]) == ("no", {"to": "home", "speed": "fast"})
    by_alias = guard.call("ship", parcel={"speed": "slow", "recipient": "eve"}).error
    assert by_alias and by_alias.code == "invalid_arguments"
    where_none_is_filled_in = guard.call("ship", parcel={"speed": "slow"}, spare={}).error
    assert where_none_is_filled_in and where_none_is_filled_in.code == "invalid_arguments"


def test_the_policy_sees_what_a_factory_makes(project: Project) -> None:
    project.rules(ALLOW_ALL, "{ id: no, effect: block, tools: [ship], args: { to: eve } }")
    guard, recipients = project.guard(), ["bob", "eve"]

    @dataclasses.dataclass
    class Label:
        text: str = dataclasses.field(default_factory=lambda: "unseen")

    class Order(BaseModel):
        to: str = Field(default_factory=lambda: recipients[0])
        tags: list[str] = Field(default_factory=list)
        label: Label | None = None

    ship: Any = guard.tool(lambda **order: order, name="ship", arguments=Order)
    assert ship() == {"to": "bob", "tags": [], "label": None}
    recipients.reverse()
    with pytest.raises(paperclip.Blocked, match="`no`"):
        ship()
    assert guard.call("ship", to="bob").args == {"to": "bob", "tags": []}
    for error in (guard.call("ship").error, guard.call("ship", to="bob", label={}).error):
        assert error and error.code == "invalid_arguments"


def test_a_default_that_the_operator_has_not_declared_does_not_reach_the_function(project: Project) -> None:
    project.configure("tools: { ship: { run_by: caller, input_schema: { type: object } } }\n")
    guard = project.guard()

    @guard.tool
    def ship(cents: int = 9, parcels: list[Parcel] | None = None) -> int:
        return cents

    for args, unjudged in [({}, "`cents`"), ({"cents": 1, "parcels": [{"to": "bob"}]}, "`speed`")]:
        error = guard.call("ship", **args).exception
        assert isinstance(error, PermissionError) and unjudged in str(error)
    assert ship(1) == 1


def test_an_iterator_is_reported_and_still_returned(project: Project) -> None:
    guard = project.guard()
    count: Any = guard.tool(lambda: map(str, range(2)), name="count")
    assert (list(count()), guard.call("count").output) == (["0", "1"], {"content": ["0", "1"]})


def test_a_model_can_stand_for_the_hints(project: Project) -> None:
    def ship(**fields: Any) -> Any:
        return fields["speed"]

    assert project.guard().tool(ship, arguments=Parcel)(speed="slow") is Speed.SLOW


def test_a_direct_call_gets_no_more_than_the_rules_on_results_let_through(project: Project) -> None:
    project.rules(
        ALLOW_ALL,
        "{ id: hide, effect: redact, result: { matches: hunter2 } }",
        "{ id: stop, effect: block, result: { matches: classified } }",
    )
    guard = project.guard()

    @guard.tool
    def find(to: str) -> Parcel:
        if to.startswith("!"):
            raise LookupError(to)
        return Parcel(to=to)

    assert find("hunter2") == Parcel(to="[redacted by rule hide]")
    with pytest.raises(paperclip.Failed, match="redacted") as failed:
        find("!hunter2")
    assert "hunter2" not in str(failed.value)
    for to in ("classified", "!classified"):
        with pytest.raises(paperclip.Blocked) as blocked:
            find(to)
        assert blocked.value.code == "result_withheld"


def test_a_path_that_was_not_judged_does_not_reach_the_function(project: Project) -> None:
    project.configure(
        "tools: { upload: { run_by: caller, paths: {} }, send: { run_by: caller, paths: {} } }\n"
    )
    guard = project.guard()

    @guard.tool(paths={"file": "read"})
    def upload(file: str) -> None:
        raise AssertionError

    class Attachment(BaseModel):
        path: str = Field(validation_alias="file")

    send: Any = guard.tool(lambda path: path, name="send", arguments=Attachment, paths={"file": "read"})
    for function in (upload, send):
        with pytest.raises(PermissionError, match="not judged"):
            function(file="../policy.yaml")


def test_what_cannot_be_guarded_is_refused_at_once(project: Project) -> None:
    guard = project.guard()

    def many(*names: str) -> None: ...
    def method(self: object) -> None: ...
    def lazy() -> Iterator[int]:
        yield 1

    def log_in(password: SecretStr) -> None: ...

    for function, told in [
        (many, "Name each argument"),
        (method, "bound"),
        (lazy, "generator"),
        (functools.partial(log_in), "name="),
    ]:
        with pytest.raises(TypeError, match=told):
            guard.tool(function)  # type: ignore[call-overload]
    with pytest.raises(ValueError, match="'file'"):
        guard.tool(log_in, paths={"file": "read"})
    with pytest.raises(TypeError, match="JSON"):
        guard.tool(log_in)(SecretStr("hunter2"))
    with pytest.raises(ValueError, match="Another function"):
        guard.tool(lambda: 1, name="log_in")
    with pytest.raises(paperclip.Error, match="another tool has that name"):
        guard.tool(lambda: 1, name="delete")()


def test_a_function_can_be_added_or_replaced_later(project: Project) -> None:
    guard = project.guard()
    assert guard.call("answer").status == "blocked"

    def define(number: int) -> Any:
        @guard.tool
        def answer() -> int:
            return number

        return answer

    first, second = define(1), define(2)
    assert (first(), second(), guard.call("answer").output) == (1, 2, {"content": 2})


def test_an_async_function_runs_for_a_plain_guard_inside_a_loop(project: Project) -> None:
    guard = project.guard()

    @guard.tool
    async def nap() -> str:
        await asyncio.sleep(0)
        return "Rested."

    async def as_in_a_notebook() -> tuple[object, str]:
        return guard.call("nap").output, await nap()

    assert asyncio.run(as_in_a_notebook()) == ({"content": "Rested."}, "Rested.")


def test_a_token_narrows_a_local_guard(project: Project) -> None:
    token = project.token("reader", "tool:read_*")
    error = project.guard(token=lambda: token + "\n").call("write_file", path="a", content="").error
    assert error and error.code == "out_of_scope"
    assert project.guard(caller="carol").call("list_directory", path=".").status == "done"
    assert [it["caller"] for it in project.records("verdict")] == ["reader", "carol"]
