"""The child process: crashes, signals, forks, threads and cancellation."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import paperclip
import pytest
from conftest import Project, eventually


def gates(project: Project, parent: int | None = None) -> list[int]:
    """The children of this process, or of `parent`, that serve the project."""
    lists = Path(f"/proc/{parent or os.getpid()}").glob("task/*/children")
    children = [int(child) for listed in lists for child in listed.read_text().split()]
    return [it for it in children if bytes(project.config) in Path(f"/proc/{it}/cmdline").read_bytes()]


def has_ended(process: int) -> bool:
    try:
        return (
            "\nState:\tZ" in (status := Path(f"/proc/{process}/status").read_text())
            and "\nThreads:\t1\n" in status
        )
    except (FileNotFoundError, ProcessLookupError):
        return True


def crash(project: Project) -> None:
    (gate,) = gates(project)
    os.kill(gate, signal.SIGKILL)
    eventually(lambda: has_ended(gate))


def start(project: Project, program: str) -> subprocess.Popen[str]:
    preface = "import os, signal, sys, time, paperclip\nguard = paperclip.Guard(sys.argv[1])\n"
    command = [sys.executable, "-uc", preface + textwrap.dedent(program), str(project.config)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def test_it_starts_on_first_use_and_ends_on_close(project: Project, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(project.root)
    with paperclip.Guard("paperclip.yaml") as guard:
        monkeypatch.chdir("/")
        assert gates(project) == []
        guard.tools("openai")
        assert len(gates(project)) == 1
    assert gates(project) == []


def test_a_fault_in_the_policy_is_raised_with_its_place(project: Project) -> None:
    project.rules("{ id: all, effect: alow, tools: [grep] }")
    with pytest.raises(paperclip.Error, match=r"policy\.yaml:3") as error:
        project.guard().tools("openai")
    assert error.value.code == "invalid_configuration" and gates(project) == []


def test_after_a_crash_it_starts_again_and_repeats_nothing(project: Project) -> None:
    guard, paid = project.guard(), []

    @guard.tool
    def pay(crashing: bool) -> None:
        paid.append(crashing)
        if crashing:
            crash(project)

    pay(False)
    crash(project)
    pay(False)
    with pytest.raises(paperclip.Unavailable, match="do not repeat") as error:
        pay(True)
    pay(False)
    assert error.value.code == "unconfirmed" and paid == [False, False, True, False]


def test_it_ends_with_a_parent_that_is_killed_and_logs_the_open_call(project: Project) -> None:
    program = """
        @guard.tool
        def hang() -> None:
            print("inside")
            time.sleep(60)
        hang()
    """
    with start(project, program) as parent:
        assert parent.stdout and parent.stdout.readline() == "inside\n"
        (gate,) = gates(project, parent.pid)
        parent.kill()
    eventually(lambda: has_ended(gate))
    assert [it["error"] for it in project.records("outcome")] == ["unreported"]


def test_it_survives_a_ctrl_c(project: Project) -> None:
    program = """
        @guard.tool
        def hang() -> None:
            # A job in the background begins with the signal ignored.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.killpg(0, signal.SIGINT)
            time.sleep(60)
        try:
            hang()
        except KeyboardInterrupt:
            print(guard.call("list_directory", path=".").status)
    """
    with start(project, program) as parent:
        assert parent.communicate()[0] == "done\n"
    assert len(project.records("start")) == 1
    assert {it.get("error") for it in project.records("outcome")} == {"unreported", None}


def test_a_forked_process_has_a_gate_of_its_own(project: Project) -> None:
    program = """
        echo = guard.tool(lambda text: text, name="echo")
        echo("before")
        forked = os.fork()
        assert all(echo(f"{forked} {number}") == f"{forked} {number}" for number in range(30))
        if forked:
            print(os.waitpid(forked, 0)[1], echo("after"))
    """
    with start(project, program) as parent:
        assert parent.communicate()[0] == "0 after\n"
    assert len(project.records("start")) == 2


def test_threads_and_their_loops_get_their_own_answers(project: Project) -> None:
    guard = project.guard()

    @guard.tool
    def double(number: int) -> int:
        return 2 * number

    @guard.tool
    async def triple(number: int) -> int:
        return number + double(number)

    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda it: double(it) + asyncio.run(triple(it)), range(40))
        assert list(results) == [5 * it for it in range(40)]
    assert len(gates(project)) == 1


def test_a_crowd_of_tasks_waits_its_turn_and_nested_calls_do_not(project: Project) -> None:
    guard = paperclip.AsyncGuard(project.config)

    @guard.tool
    async def inner(number: int) -> int:
        return number

    @guard.tool
    async def outer(number: int) -> int:
        return await inner(number)

    plain: Callable[[], int] = guard.tool(lambda: 600, name="plain")

    async def holding_up_the_loop() -> int:
        return plain()

    async def crowd() -> list[int]:
        async with guard:
            return await asyncio.wait_for(asyncio.gather(*map(outer, range(600)), holding_up_the_loop()), 120)

    assert asyncio.run(crowd()) == list(range(601))


def test_a_cancelled_call_leaves_no_answer_for_the_next(project: Project) -> None:
    guard = paperclip.AsyncGuard(project.config)
    for name in "ab":
        (project.workspace / name).write_text(name)

    @guard.tool
    async def hang() -> None:
        await asyncio.sleep(60)

    async def cancel_both() -> object:
        async with guard:
            await guard.tools("openai")
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(hang(), 2)
            reading = asyncio.create_task(guard.call("read_text_file", path="a"))
            await asyncio.sleep(0)
            reading.cancel()
            await asyncio.wait([reading])
            return (await guard.call("read_text_file", path="b")).output

    assert asyncio.run(cancel_both()) == {"content": "b"}
    assert project.records("outcome")[0]["error"] == "unreported"


def test_importing_it_loads_no_library() -> None:
    program = "import sys, paperclip; print({'pydantic', 'urllib3', 'asyncio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
