"""What is the same through each door: local and remote, with and without an event loop."""

import asyncio
import json
import shutil
import threading
from pathlib import Path
from typing import Any

import paperclip
import pytest
from conftest import ALLOW_ALL, REPOSITORY, Door, Project, eventually, plan

ASK = "{ id: large, effect: ask, tools: [pay], when: 'args.cents > 100' }"


def test_the_table_of_plans(project: Project, door: Door) -> None:
    table = REPOSITORY / "tests/doors"
    shutil.copytree(table / "project", project.root, dirs_exist_ok=True)
    guard, _ = door.open()
    for row in json.loads((table / "plans.json").read_bytes()):
        assert [[it.verdict, it.rule, it.status] for it in guard.run(row["plan"]).calls] == row["gives"], row[
            "name"
        ]
    assert (project.workspace / "notes/new.txt").read_bytes() == "Café ☕".encode()
    assert (project.workspace / "src/main.txt").read_text() == "The source.\n"


def test_parsing_checking_and_a_dry_run_change_nothing(project: Project, door: Door) -> None:
    paid: list[int] = []

    def pay(cents: int) -> None:
        paid.append(cents)

    guard, _ = door.open(pay)
    both = [plan("write_file", path="a.txt", content="new\n"), plan("pay", cents=1)]
    assert [call.tool for call in guard.parse(both)] == ["write_file", "pay"]
    assert [(call.verdict, call.rule) for call in guard.check(both)] == [("allow", "all")] * 2
    write, own = guard.run(both, dry_run=True).calls
    assert (write.status, own.status) == ("previewed", "previewed")
    assert write.changes[0].op == "create" and "+new" in (write.changes[0].diff or "")
    assert not paid and not list(project.workspace.iterdir())


def test_bad_input_is_refused_and_the_guard_goes_on(project: Project, door: Door) -> None:
    guard, _ = door.open()
    for code, response in [
        ("duplicate_key", '{"tool": "grep", "args": {"a": 1, "a": 2}}'),
        ("empty", b""),
        ("bad_encoding", plan("grep", pattern="\ud800")),
        ("malformed", plan("grep", pattern=float("nan"))),
        ("too_large", "x" * (17 << 20)),
    ]:
        with pytest.raises(paperclip.Refused) as refusal:
            guard.run(response)
        assert refusal.value.code == code
    with pytest.raises(paperclip.Refused, match="anthropic"):
        guard.tools("claude")
    with pytest.raises(TypeError, match="cannot be part of a plan"):
        guard.run(object())
    assert guard.run("All done.").calls == []


def test_text_is_answered_with_text_and_megabytes_arrive_whole(project: Project, door: Door) -> None:
    guard, _ = door.open()
    text = 'é"\n' * 300_000
    assert guard.call("write_file", path="big.txt", content=text).status == "done"
    result = guard.run('<tool_call>{"name": "read_text_file", "arguments": {"path": "big.txt"}}</tool_call>')
    assert result.calls[0].output == {"content": text} and result.reply.startswith("<tool_response>")
    with pytest.raises(TypeError, match="`reply`"):
        _ = result.messages
    several = guard.run([plan("read_text_file", path="big.txt", head=lines) for lines in (900, 1, 700)])
    assert [call.output for call in several.calls] == [message["output"] for message in several.messages]


def test_functions_take_their_turn_among_the_other_tools(project: Project, door: Door) -> None:
    async def peek(name: str) -> list[str]:
        """Lists the workspace."""
        return sorted(path.name for path in project.workspace.iterdir())

    def pay(cents: int) -> None:
        raise ValueError("No funds.")

    guard, _ = door.open(peek, pay)
    assert {"peek", "pay"} <= {tool["name"] for tool in guard.tools("anthropic")}
    write = [plan("write_file", path=path, content="") for path in "ab"]
    result = guard.run(
        [plan("peek", name=""), write[0], plan("peek", name=""), plan("pay", cents=1), write[1]]
    )
    assert [call.status for call in result.calls] == ["done", "done", "done", "failed", "skipped"]
    assert [result.calls[0].output, result.calls[2].output] == [{"content": []}, {"content": ["a"]}]
    assert isinstance(result.calls[3].exception, ValueError)
    assert result.messages[3]["error"] == "ValueError: No funds."


def test_a_direct_call_is_judged_and_logged_first(project: Project, door: Door) -> None:
    project.rules(
        ALLOW_ALL,
        "{ id: refunds, effect: block, tools: [pay], when: 'args.cents < 0', reason: No refunds. }",
        "{ id: trial, effect: dry-run, tools: [pay], when: 'args.cents == 7' }",
    )

    def pay(cents: int) -> tuple[int, int]:
        if cents == 0:
            raise KeyError(cents)
        return cents, len(project.records("verdict"))

    _, (guarded,) = door.open(pay)
    assert guarded(5) == (5, 1)
    with pytest.raises(paperclip.Blocked, match="No refunds") as blocked:
        guarded(cents=-1)
    assert blocked.value.call.rule == "refunds"
    with pytest.raises(paperclip.Blocked, match="cents"):
        guarded("5")
    with pytest.raises(paperclip.Previewed):
        guarded(7)
    with pytest.raises(KeyError):
        guarded(0)
    assert [it["status"] for it in project.records("outcome")] == [
        "done",
        "blocked",
        "blocked",
        "previewed",
        "failed",
    ]


def test_a_function_gets_the_path_that_was_judged(project: Project, door: Door) -> None:
    project.rules(ALLOW_ALL, "{ id: secrets, effect: block, read: [secret] }")
    (project.workspace / "secret").write_text("")
    (project.workspace / "link").symlink_to("secret")

    def upload(file: Path = Path("report.txt")) -> Path:
        return file

    _, (guarded,) = door.open(upload, paths={"file": "read"})
    assert guarded() == project.workspace / "report.txt"
    with pytest.raises(paperclip.Blocked):
        guarded(Path("link"))


def test_an_approved_function_runs_once_when_it_is_waited_for(project: Project, door: Door) -> None:
    project.rules(ALLOW_ALL, ASK)
    paid: list[int] = []

    def pay(cents: int) -> str:
        paid.append(cents)
        return "Paid."

    guard, (guarded,) = door.open(pay)
    approver = door.approver(guard)
    with pytest.raises(paperclip.Pending) as pending:
        guarded(500)
    held, denied = pending.value.approval, guard.call("pay", cents=600).approval
    assert denied and [it.args for it in approver.approvals()] == [{"cents": 500}, {"cents": 600}]
    assert guard.wait(held, timeout=0).status == "pending"

    assert approver.deny(denied, "Too much.").state == "denied"
    refusal = guard.wait(denied).error
    assert refusal and refusal.code == "denied" and "Too much." in refusal.message
    assert approver.approve(held).status == "pending" and not paid
    assert [guard.wait(held).output for _ in range(2)] == [{"content": "Paid."}] * 2
    assert paid == [500] and approver.approval(held).status == "done"


def test_a_yes_from_a_terminal_ends_a_wait(project: Project, door: Door) -> None:
    project.rules(ALLOW_ALL, ASK)

    def pay(cents: int) -> int:
        return cents

    guard, _ = door.open(pay)
    held = guard.call("pay", cents=500).approval or ""
    person = threading.Timer(0.2, project.cli, ["approvals", "approve", held])
    person.start()
    assert guard.wait(held, timeout=30).output == {"content": 500}
    person.join()


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_planners_wait_that_is_cancelled_leaves_the_approval_to_the_next(
    project: Project, is_remote: bool
) -> None:
    project.rules("{ id: ask, effect: ask, tools: [pay] }")
    project.configure("tools: { pay: { run_by: caller } }\n")
    guard = paperclip.AsyncGuard(project.serve() if is_remote else project.config, token=project.token())
    guard.tool(lambda: "Paid.", name="pay")

    async def wait_twice() -> object:
        async with guard:
            held = (await guard.call("pay")).approval or ""
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(guard.call("wait_for_outcome", approval=held), 1)
            project.cli("approvals", "approve", held)
            eventually(lambda: len(project.records("outcome")) > 1)
            return (await guard.wait(held)).output

    assert asyncio.run(wait_twice()) == {"content": "Paid."}


def test_a_result_that_cannot_be_reported_fails_the_call(project: Project, door: Door) -> None:
    def make(kind: str) -> Any:
        return {"object": object(), "number": float("inf"), "size": "x" * (17 << 20), "fine": None}[kind]

    guard, _ = door.open(make)
    for kind in ("object", "number", "size"):
        error = guard.call("make", kind=kind).error
        assert error and "do not repeat it" in error.message
    assert guard.call("make", kind="fine").output == {"content": None}


def test_sessions_have_their_own_budgets_and_a_nested_call_stays_in_its_own(
    project: Project, door: Door
) -> None:
    project.rules(ALLOW_ALL, "{ id: once, effect: block, tools: [pay], budget: { calls: 1 } }")

    def pay() -> None:
        pass

    def buy() -> None:
        guarded_pay()

    guard, (guarded_pay, _) = door.open(pay, buy)
    other = guard.new_session()
    assert [other.call("buy").status, other.call("pay").status] == ["done", "blocked"]
    assert guard.in_session(other.session_id or "").call("pay").status == "blocked"
    assert [guard.call("buy").status, guard.call("pay").status] == ["done", "blocked"]
