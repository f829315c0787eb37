"""What only a server has: tokens, TLS, and a network that loses answers."""

import asyncio
import shutil
import subprocess
from typing import Any

import paperclip
import pytest
import urllib3
from conftest import Project, eventually, plan
from loopback import Reply, serving

OPENSSL = shutil.which("openssl") or "openssl"
PAY = "tools: { pay: { run_by: caller } }\n"


def test_a_lost_answer_is_asked_for_again_and_nothing_runs_twice(project: Project) -> None:
    project.configure(PAY)
    server, seen, paid = project.serve(), list[str](), list[None]()

    def lose_each_first_answer(path: str, headers: dict[str, str], body: bytes) -> Reply:
        del headers["Host"]
        answer = urllib3.request("POST", server + path, body=body, headers=headers)
        seen.append(headers["Idempotency-Key"])
        return (answer.status, {}, answer.data) if seen.count(seen[-1]) > 1 else None

    with serving(lose_each_first_answer) as url, paperclip.Guard(url, token=project.token()) as guard:
        guard.tool(lambda: paid.append(None), name="pay")
        result = guard.run([plan("write_file", path="a", content=""), plan("pay")])
    assert [call.status for call in result.calls] == ["done", "done"]
    assert (len(seen), len(paid), len(project.records("verdict"))) == (4, 1, 2)


def test_a_token_is_fetched_for_each_request(project: Project) -> None:
    tokens = iter([project.token("first"), project.token("second"), "not.a.token"])
    with paperclip.Guard(project.serve(), token=lambda: next(tokens)) as guard:
        for _ in range(2):
            guard.call("list_directory", path=".")
        with pytest.raises(paperclip.Refused) as refusal:
            guard.call("list_directory", path=".")
    assert refusal.value.code.startswith("token_")
    assert [it["caller"] for it in project.records("verdict")] == ["first", "second"]


def test_a_token_that_cannot_be_had_does_not_hide_a_call_that_was_made(project: Project) -> None:
    project.configure(PAY)
    tokens = [project.token()]
    with paperclip.Guard(project.serve(), token=tokens.pop) as guard:
        pay: Any = guard.tool(lambda: "Receipt 7", name="pay")
        with pytest.raises(paperclip.Unavailable, match="do not repeat") as error:
            pay()
    assert (error.value.code, error.value.returned) == ("unconfirmed", [("pay", "Receipt 7")])

    with (
        serving(lambda *_: None) as url,
        paperclip.Guard(url, token=["secret"].pop) as guard,
        pytest.raises(paperclip.Unavailable, match="may have taken effect"),
    ):
        guard.call("pay")


@pytest.mark.parametrize(
    "url",
    ["http://gate.invalid", "http://localhost.invalid", "http://localhost@gate.invalid", "ftp://localhost"],
)
def test_a_token_is_never_for_plain_http_off_loopback(url: str) -> None:
    with pytest.raises(ValueError, match="https"):
        paperclip.Guard(url, token="secret")


def test_a_redirect_is_not_followed() -> None:
    paths = []

    def redirect(path: str, *_: object) -> Reply:
        paths.append(path)
        return 307, {"Location": "/elsewhere"}, b""

    with (
        serving(redirect) as url,
        paperclip.Guard(url, token="secret") as guard,
        pytest.raises(paperclip.Unavailable, match="307"),
    ):
        guard.check("Hello.")
    assert paths == ["/api/v1/check"]


def test_a_certificate_must_be_trusted(project: Project) -> None:
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem"
    )
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    subprocess.run([OPENSSL, *request.split(), *subject], cwd=project.root, check=True, capture_output=True)
    project.configure("serve: { tls: { certificate: certificate.pem, key: key.pem } }\n")
    url, token = project.serve(), project.token()
    with (
        paperclip.Guard(url, token=token) as guard,
        pytest.raises(paperclip.Unavailable, match="CERTIFICATE"),
    ):
        guard.tools("openai")
    with paperclip.Guard(url, token=token, ca_file=project.root / "certificate.pem") as guard:
        assert guard.call("list_directory", path=".").status == "done"


def test_a_function_cannot_be_mistaken_for_a_tool_of_the_servers(project: Project) -> None:
    (project.workspace / "a").write_text("")
    with paperclip.Guard(project.serve(), token=project.token()) as guard:

        @guard.tool
        def delete(path: str) -> None: ...

        with pytest.raises(paperclip.Refused, match="another name"):
            delete("a")
    assert (project.workspace / "a").exists()


def test_a_cancelled_call_does_not_keep_the_server_waiting(project: Project) -> None:
    project.configure(PAY)
    guard = paperclip.AsyncGuard(project.serve(), token=project.token())

    @guard.tool
    async def pay() -> None:
        raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(pay())
    eventually(lambda: [it["status"] for it in project.records("outcome")] == ["failed"])
