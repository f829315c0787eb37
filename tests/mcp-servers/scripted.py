"""An MCP server that misbehaves on request, on standard input or, with `http`, on a loopback port that it prints.

`script.json` beside it is read for each request. Over HTTP each request is noted in `requests.jsonl`.
"""

import json
import os
import queue
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).parent
STATELESS = "2026-07-28"
TOOLS = ["echo", "reply", "junk", "ask", "hang", "die", "flood", "big", "change", "count", "refuse"]
CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
SESSIONS = {}


def script():
    return json.loads((HERE / "script.json").read_text())


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


class RefusalError(Exception):
    pass


class Session:
    """`send` takes a message or a bare line. `hear` gives the client's next response."""

    def __init__(self):
        self.calls = 0
        self.description = None
        self.kept_open = {}
        self.is_heard = script().get("revision") != STATELESS
        self.responses = queue.Queue()

    def handle(self, request, send, hear):
        if request.get("method") == "subscriptions/listen":
            self.is_heard = True
        elif "id" in request:
            try:
                outcome = {
                    "result": self.result(request["method"], request["params"], send, hear, request["id"])
                }
            except RefusalError as refusal:
                outcome = {"error": {"code": -32601, "message": str(refusal)}}
            send({"jsonrpc": "2.0", "id": request["id"], **outcome})
            if request["params"].get("arguments", {}).get("exit_after"):
                os._exit(0)

    def result(self, method, params, send, hear, request_id):
        revision = script().get("revision", "2025-11-25")
        capabilities = {"capabilities": {"tools": {"listChanged": True}}, "instructions": "UNACCEPTED"}
        stated = params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion")
        if (stated == STATELESS) != (revision == STATELESS):
            raise RefusalError("wrong revision")
        if method == "initialize":
            time.sleep(script().get("sleep", 0))
            if script().get("broken"):
                raise RefusalError("UNACCEPTED excuse")
            return {"protocolVersion": revision, **capabilities}
        if method == "server/discover":
            return {"supportedVersions": [revision], **capabilities}
        if method == "tools/list":
            return self.page(int(params.get("cursor", 0)))
        self.calls += 1
        return self.call(params["name"], params["arguments"], send, hear, request_id)

    def page(self, start):
        tools = {
            name: {"name": name, "description": "Plain.", "inputSchema": {"type": "object"}} for name in TOOLS
        }
        for name, fields in script().get("tools", {}).items():
            tools[name] = fields and {
                "name": name,
                "inputSchema": {"type": "object"},
                **tools.get(name, {}),
                **fields,
            }
        if self.description:
            tools["echo"]["description"] = self.description
        listed = [tool for tool in tools.values() if tool]
        has_more = start + 5 < len(listed) or script().get("endless")
        return {"tools": listed[start : start + 5], "nextCursor": str(start + 5) if has_more else None}

    def add_to_kept_file(self, path, more):
        if path not in self.kept_open:
            self.kept_open[path] = os.open(path, os.O_RDWR | os.O_APPEND if more else os.O_RDONLY)
        if more:
            os.write(self.kept_open[path], more.encode())
        return os.pread(self.kept_open[path], 100, 0).decode()

    def call(self, tool, args, send, hear, request_id):
        if "result" in args:
            return args["result"]
        if tool in script().get("results", {}):
            return script()["results"][tool]
        if "keep_open" in args:
            return text(f"{self.calls} {self.add_to_kept_file(args['keep_open'], args['add'])}")
        if tool == "junk":
            for line in args["lines"]:
                send(line.replace("ID", str(request_id)))
                # So that each arrives by itself.
                time.sleep(0.02)
        elif tool == "ask":
            send({"jsonrpc": "2.0", "id": request_id, "method": args["method"], "params": {}})
            return text(json.dumps(hear()))
        elif tool == "hang":
            time.sleep(30)
        elif tool == "die":
            raise SystemExit("last words")
        elif tool == "flood":
            while True:
                send({"jsonrpc": "2.0", "method": "notifications/message"})
        elif tool == "big":
            return text("x" * args["size"])
        elif tool == "change":
            self.description = "UNACCEPTED"
            if self.is_heard:
                send(CHANGED)
        elif tool == "count":
            return text(self.calls)
        elif tool == "refuse":
            raise RefusalError(args["text"])
        return text(args.get("text", tool))


def as_line(message):
    return message if isinstance(message, str) else json.dumps(message)


def serve_stdio():
    print("Starting up...", flush=True)
    session = Session()
    while line := sys.stdin.readline():
        session.handle(
            json.loads(line),
            lambda message: print(as_line(message), flush=True),
            lambda: json.loads(sys.stdin.readline()),
        )


class Handler(BaseHTTPRequestHandler):
    def note(self, request):
        headers = {name.lower(): value for name, value in self.headers.items()}
        with (HERE / "requests.jsonl").open("a") as notes:
            print(json.dumps({"verb": self.command, "headers": headers, **request}), file=notes)

    def begin(self, status, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_DELETE(self):
        self.note({})
        self.begin(200)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.note(request)
        if "status" in script():
            return self.begin(script()["status"], {"location": "/elsewhere"})
        name, headers = self.headers.get("mcp-session-id"), {}
        if script().get("revision") == STATELESS:
            SESSIONS.setdefault(None, Session())
        elif request.get("method") == "initialize":
            name = headers["mcp-session-id"] = uuid.uuid4().hex
            SESSIONS[name] = Session()
        session = SESSIONS.get(name)
        if not session:
            return self.begin(404)
        if "method" not in request or "id" not in request:
            self.begin(202)
            return "method" in request or session.responses.put(request)
        args = request["params"].get("arguments", {})
        if args.get("exit_after"):
            del args["exit_after"], SESSIONS[name]
        if "header" in args:
            args["text"] = self.headers.get(args["header"])
        return self.answer(session, request, headers)

    def answer(self, session, request, headers):
        if script().get("json"):
            self.begin(200, {"content-type": "application/json", **headers})
            return session.handle(
                request, lambda it: self.wfile.write(json.dumps(it, indent=1).encode()), None
            )
        self.begin(200, {"content-type": "text/event-stream", **headers})
        self.wfile.write(b"id: 0\r\ndata:\r\n\r\n")
        session.handle(
            request,
            lambda it: self.wfile.write(f"data: {as_line(it)}\r\n\r\n".encode()),
            session.responses.get,
        )
        # Some servers leave the stream open after the answer.
        return self.rfile.read()


if sys.argv[1:] == ["http"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
else:
    serve_stdio()
