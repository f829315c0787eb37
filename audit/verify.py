#!/usr/bin/env python3
"""Checks a Paperclip audit log or proof as docs/audit-format.md specifies, with none of Paperclip's code.
It unseals nothing and checks no cosignature. Exit codes: 0 verified, 1 not verified, 2 bad usage."""

from __future__ import annotations

import argparse
import fcntl
import json
import os
import re
import sys
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from hashlib import sha256
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

NUMBER = "(0|[1-9][0-9]{0,18})"
NOTE = r"((?:[^\n]+\n)+)\n((?:— [^ \n]+ [^ \n]+\n)+)"
CHECKPOINT, SEGMENT_END = b'{"type":"checkpoint","note":', b'{"type":"segment-end"'
HEADER = b'{"type":"segment",'
TIME = r"([0-9]{4}(?:-[0-9]{2}){2}T(?:[0-9]{2}:){2}[0-9]{2}\.[0-9]{6})Z"
TEXT_FIELDS = {"type", "time", "caller", "session", "call", "id", "policy", "session_token", "effect"}
TEXT_FIELDS |= {"digest", "awaits"}


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


@contextmanager
def at(place: object) -> Iterator[None]:
    """Names the place of a fault. Input of the wrong shape raises the second group."""
    try:
        yield
    except (ValueError, OSError) as fault:
        raise ValueError(f"{place}: {fault}") from None
    except (LookupError, TypeError, AttributeError, RecursionError) as fault:
        raise ValueError(f"{place}: malformed, {fault!r}") from None


@contextmanager
def shared_lock(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        if path.is_file():
            fcntl.flock(stack.enter_context(open(path)), fcntl.LOCK_SH)
        yield


def match(pattern: str, text: str, what: str) -> tuple[str, ...]:
    if found := re.fullmatch(pattern, text):
        return found.groups()
    raise ValueError(f"malformed {what}")


def unbase64(text: str, length: int | None = None) -> bytes:
    data = b64decode(text)
    require(b64encode(data).decode() == text and length in (None, len(data)), "malformed base64")
    return data


def parse(line: bytes) -> Any:
    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        require(len(dict(pairs)) == len(pairs), "a field is repeated")
        require(not any(name.startswith("$") for name, _ in pairs), "a field's name starts with $")
        return {name: value for name, value in pairs if value is not None}

    return json.loads(line.decode(), object_pairs_hook=fields, parse_constant=int)  # int refuses NaN.


def node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


class Key:
    def __init__(self, text: str) -> None:
        self.text = text
        self.name, id, encoded = match(r"([!-*,-~]+)\+([0-9a-f]{8})\+(.+)", text, "key")
        raw = unbase64(encoded, 33)
        self.id = sha256(f"{self.name}\n".encode() + raw).digest()[:4]
        require(raw[0] == 1 and self.id.hex() == id, "malformed key")
        self.public = Ed25519PublicKey.from_public_bytes(raw[1:])

    def signed(self, note: str) -> bool:
        text, signatures = match(NOTE, note, "note")
        for name, encoded in re.findall("— (.+) (.+)", signatures):
            if name == self.name and (raw := unbase64(encoded))[:4] == self.id:
                with suppress(InvalidSignature):
                    self.public.verify(raw[4:], text.encode())
                    return True
        return False

    def successor(self, handover: str) -> Key:
        require(self.signed(handover), "the hand-over is not signed by the segment's key")
        key = Key(match(r"paperclip hand-over v1\n(.+)\n\n[\s\S]+", handover, "hand-over")[0])
        require(key.name == self.name, "the hand-over changes the log's name")
        return key


class Checkpoint:
    def __init__(self, note: str) -> None:
        name, size, root = match(rf"(.+)\n{NUMBER}\n(.+)\n", match(NOTE, note, "note")[0], "checkpoint")
        self.note, self.name, self.size, self.root = note, name, int(size), unbase64(root, 32)

    def require_signer(self, *keys: Key) -> None:
        signed = any(key.name == self.name and key.signed(self.note) for key in keys)
        require(signed, f"the checkpoint of {self.size} lines is not signed by the log's key")


def changes(record: Any) -> list[Any]:
    listed = record.get("changes", [])
    require(isinstance(listed, list), "malformed changes")
    return [(it["op"], it["path"], it.get("to"), it.get("before"), it.get("after")) for it in listed]


@dataclass
class Call:
    owner: tuple[str | None, str | None]
    state: str = "new"
    approved: bool = False
    verdict: Any = None
    held: Any = None  # The changes that an approval covers.
    awaits: str | None = None  # The digest of the request that it covers, until that is sent.
    intent: int = 0  # The index of its intent.

    def may_act(self, record: Any) -> bool:
        effects = {record.get("effect"), self.verdict.get("effect")}
        if self.approved:
            return effects <= {"allow", "ask"}
        return effects == {"allow"} and ("call_token" in self.verdict or "tool_digest" not in self.verdict)

    def may_apply(self, intent: Any) -> bool:
        ran_afresh = self.held == [] and "call_token" in self.verdict and intent.get("effect") == "allow"
        return self.may_act(intent) and (not self.approved or ran_afresh or changes(intent) == self.held)

    def may_send(self, request: Any) -> bool:
        covered = request.get("effect") != "ask" or self.awaits == request.get("digest", 0)
        return self.may_act(request) and "call_token" in self.verdict and covered

    def after(self, record: Any) -> str | None:
        """The page's table: what the record makes of this call, or None if it may not come next."""
        state, kind, status = self.state, record["type"], record.get("status")
        if kind == "verdict" and state in ("new", "approved"):
            waits = record.get("tool") == "wait_for_outcome" and "tool_digest" not in record
            return "waiting" if state == "new" and waits else "judged"
        if kind == "undo" and state == "new":
            return "undoing"
        if kind == "approval" and state == "held":
            return "approved" if record.get("approved") is True else "denied"
        if kind == "request" and state == "judged" and self.may_send(record):
            return "judged"
        if kind == "intent" and state == "judged" and self.may_apply(record):
            return "applying"
        if kind == "intent" and state == "undoing":
            return "applying"
        if kind == "outcome" and state == "judged" and status == "pending" and not self.approved:
            return "held"
        if kind == "outcome" and state in ("judged", "denied"):
            return "ended" if status != "done" or (state == "judged" and self.may_act(record)) else None
        return "ended" if kind == "outcome" and state in ("waiting", "undoing", "applying") else None


class Story:
    def __init__(self) -> None:
        self.policies: set[str] = set()
        self.tokens: set[object] = set()
        self.calls: dict[str, Call] = {}
        self.last_intent: dict[str | None, int] = {}  # By session.
        self.records = self.unchecked = 0
        self.pruned = self.prunable = 0  # The indexes below which lines are pruned, and may be.

    def read(self, index: int, fields: Any, blobs: Any, pruned: bool) -> None:
        record = {name: it for name, it in fields.items() if name not in TEXT_FIELDS or isinstance(it, str)}
        require("type" in record and "time" in record, "the record lacks its type or time")
        datetime.fromisoformat(match(TIME, record["time"], "time")[0])
        kind, owner = record["type"], (record.get("caller"), record.get("session"))
        loads = kind == "start" or (kind == "reload" and record.get("loaded") is True)
        self.records += 1
        if loads and "policy" in record and ("paths" in record or "paths" in blobs):
            self.policies.add(record["policy"])
            return
        require(not pruned, "a pruned segment keeps no record but a policy's")
        if kind == "token" and "id" in record:
            self.tokens.add((record["id"], owner))
        elif kind == "retention" and type(record.get("before")) is int:
            self.prunable = max(self.prunable, record["before"])
        elif kind == "recovery" and record.get("call") in self.calls:
            require(self.calls.pop(record["call"]).owner == owner, "the call changes its caller or session")
        elif kind in ("verdict", "undo", "approval", "request", "intent", "outcome"):
            self.step(index, record, kind, owner)

    def step(self, index: int, record: Any, kind: str, owner: tuple[Any, Any]) -> None:
        call = self.calls.setdefault(record["call"], Call(owner))
        require(owner == call.owner, "the call changes its caller or session")
        state, unchecked = call.after(record), False
        if kind == "verdict":
            require(record.get("policy") in self.policies, "the verdict's policy is not in the log")
            unchecked = (record.get("session_token"), owner) not in self.tokens
            require(self.pruned or not unchecked, "the verdict's token is not in the log")
            call.verdict = record
        if unchecked or (state is None and self.pruned and call.state in ("new", "unchecked")):
            ends = kind == "outcome" and record.get("status") != "pending"
            state, unchecked = "applying" if kind == "intent" else "ended" if ends else "unchecked", True
        if state is None:
            raise ValueError(f"nothing permits this {kind} of a call that is {call.state}")
        self.unchecked += unchecked
        call.state, call.approved = state, call.approved or state == "approved"
        if state == "held":
            call.held, call.awaits = changes(record), record.get("awaits")
        elif kind == "request" and record.get("digest") == call.awaits:
            call.awaits = None
        elif state == "applying":
            call.intent = self.last_intent[record.get("session")] = index
        elif state == "ended":
            del self.calls[record["call"]]

    def unfinished(self) -> list[int]:
        applying = {call.intent: call.owner[1] for call in self.calls.values() if call.state == "applying"}
        for index, session in applying.items():
            require(self.last_intent[session] == index, f"line {index}: the intent has no outcome")
        return sorted(applying)


class Log:
    def __init__(self, folder: Path, since: list[Checkpoint]) -> None:
        self.folder, self.size, self.story, self.story_fault = folder, 0, Story(), ""
        self.frontier: list[bytes] = []
        self.keys: list[Key] = []
        self.promised: Key | None = None  # The next segment's key, if the one before was closed.
        self.roots = dict.fromkeys((earlier.size for earlier in since), b"")

    def root(self) -> bytes:
        return reduce(lambda right, left: node(left, right), reversed(self.frontier))

    def add(self, leaf: bytes) -> None:
        self.size += 1
        self.frontier.append(leaf)
        while len(self.frontier) > bin(self.size).count("1"):
            self.frontier[-2:] = [node(*self.frontier[-2:])]
        if self.size in self.roots:
            self.roots[self.size] = self.root()

    def segments(self) -> list[tuple[Path, int]]:
        """Step 1: each segment with its length, at a moment when no commit is under way."""
        with shared_lock(self.folder / "lock"):
            paths = sorted(path for path in self.folder.iterdir() if path.suffix in (".jsonl", ".pruned"))
            paths = [path for path in paths if not path.name.startswith("._")]
            return [(path, path.stat().st_size) for path in {path.stem: path for path in paths}.values()]

    def read_segment(self, path: Path, length: int) -> None:
        """Steps 2 to 5. The last checkpoint covers the others, whose roots only hint at a fault's place."""
        require(path.is_file() and path.stem == f"{self.size:020}", f"line {self.size} should come next")
        require(self.promised or not self.keys, "the segment before it was not closed")
        start, pruned, previous, tags, hint = self.size, path.suffix == ".pruned", b"", "", ""
        with open(path, "rb") as file:
            while length or self.size == start:
                with at(f"{hint}line {self.size}"):
                    line = file.readline(min(length, 65534))
                    require(line.endswith(b"\n"), "the line is cut short or too long")
                    length, line = length - len(line), line[:-1]
                    dropped = pruned and not line.startswith(b"{")
                    leaf = unbase64(line.decode(), 32) if dropped else sha256(b"\0" + line).digest()
                    if self.size == start:
                        require(line.startswith(HEADER), "not a header")
                        self.read_header(parse(line))
                    elif line.startswith(CHECKPOINT):  # Step 3.
                        stated = Checkpoint(parse(line)["note"])
                        require(stated.size == self.size, "lines were added or lost before this checkpoint")
                        if not hint and stated.root != self.root():
                            hint = f"first wrong in the commit that ends at line {self.size}, found at "
                    elif not dropped and not line.startswith((SEGMENT_END, HEADER)):
                        self.read_record(line, pruned)
                    if not length:
                        self.read_end(previous, line, None if pruned else tags)
                tags = "" if line.startswith(CHECKPOINT) else (tags + leaf[:3].hex())[: 6 * 4096]
                previous = line
                self.add(leaf)
        if pruned:
            self.story.calls.clear()
            self.story.pruned = self.size

    def read_header(self, header: Any) -> None:
        """Step 2."""
        require(header["type"] == "segment" and header["version"] == 1, "not a header of version 1")
        tree = {"size": self.size, "frontier": [root.hex() for root in self.frontier]}
        require(all(header["tree"][name] == tree[name] for name in tree), "it continues some other log")
        require(not self.promised or self.promised.text == header["key"], "no hand-over names this key")
        self.keys.append(Key(header["key"]))

    def read_record(self, line: bytes, pruned: bool) -> None:
        """Step 3's blobs. The story's first fault waits for step 9, since damage would explain it."""
        blobs = parse(line)["blobs"] if line.startswith(b'{"blobs":') else {}
        for part, name in blobs.items():
            path = self.folder / "blobs" / match("([0-9a-f]{64})", name, "blob name")[0]
            require(path.is_file(), f"the blob {name} is missing")
            content = path.read_bytes()
            require(sha256(content).hexdigest() == name, f"the blob {name} was changed")
            if part == "record":
                short, whole, line = parse(line), parse(content), content
                said = set(short) - {"blobs"}
                is_abridged = said <= {"type", "time", "caller", "session", "call"}
                require(is_abridged and all(short[it] == whole[it] for it in said), "its blob differs")
        try:
            with at(f"line {self.size}"):
                self.story.read(self.size, parse(line), blobs, pruned)
        except ValueError as fault:
            self.story_fault = self.story_fault or str(fault)

    def read_end(self, previous: bytes, line: bytes, tags: str | None) -> None:
        """Steps 4 and 5. A pruned segment's tags are not known."""
        require(line.startswith(CHECKPOINT), "no checkpoint signs the segment's last lines")
        head, key = Checkpoint(parse(line)["note"]), self.keys[-1]
        head.require_signer(key)
        require(head.root == self.root(), "the lines before this checkpoint are not those it signs")
        tags = parse(line)["tags"] if tags is None else tags
        fields = {"type": "checkpoint", "note": head.note, "tags": tags}
        spelt = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
        require(line == spelt and head.note.count("\n") == 5, "the checkpoint's line was changed")
        self.promised = None
        if previous.startswith(SEGMENT_END):
            end = parse(previous)
            self.promised = key.successor(end["handover"]) if "handover" in end else key


def verify_log(folder: Path, key: Key, since: list[Checkpoint]) -> str:
    log = Log(folder, since)
    story = log.story
    with shared_lock(folder / "pruning"):
        for path, length in log.segments():
            with at(path.name):
                log.read_segment(path, length)
    require(story.records, "the log has no records")
    require(not log.promised and story.pruned < log.size, f"the segment from line {log.size} is missing")
    require(any(key.text == known.text for known in log.keys), "the log is signed by another key")  # Step 6.
    for earlier in since:  # Step 7.
        earlier.require_signer(*log.keys)
        require(earlier.size < log.size, f"the log was cut short of the checkpoint of {earlier.size} lines")
        require(log.roots[earlier.size] == earlier.root, f"the first {earlier.size} lines were rewritten")
    require(story.pruned <= story.prunable, f"no record permits pruning up to line {story.pruned}")  # Step 8.
    require(not log.story_fault, log.story_fault)  # Step 9.
    return (
        f"{log.size} lines and {story.records} records. Steps that pruning leaves unchecked: "
        f"{story.unchecked}. Intents under way or awaiting recovery: {story.unfinished() or 'none'}"
    )


def split(size: int) -> int:
    return 1 << ((size - 1).bit_length() - 1)


def inclusion_root(index: int, size: int, leaf: bytes, path: list[bytes]) -> bytes:
    """The root that an RFC 6962 audit path leads to."""
    require(index < size and (size > 1) == bool(path), "the proof does not fit the tree's size")
    if size == 1:
        return leaf
    if index < (left := split(size)):
        return node(inclusion_root(index, left, leaf, path[:-1]), path[-1])
    return node(path[-1], inclusion_root(index - left, size - left, leaf, path[:-1]))


def consistency_roots(old: int, size: int, path: list[bytes]) -> tuple[bytes, bytes]:
    """The earlier and later roots that an RFC 6962 consistency proof leads to."""
    require(0 < old <= size and (old < size) == (len(path) > 1) and path, "the proof does not fit the sizes")
    if old == size:
        return path[0], path[0]
    if old <= (left := split(size)):
        earlier, later = consistency_roots(old, left, path[:-1])
        return earlier, node(later, path[-1])
    earlier, later = consistency_roots(old - left, size - left, path[:-1])
    return node(path[-1], earlier), node(path[-1], later)


def verify_proof(text: str, key: Key, since: list[Checkpoint]) -> str:
    inclusion = text.startswith("c2sp.org/tlog-proof@v1\n")
    title, label = (".+", "index") if inclusion else ("paperclip consistency v1", "old")
    shape = rf"{title}\n(?:extra (.*)\n)?{label} {NUMBER}\n((?:.+\n)*)\n([\s\S]+)"
    extra, number, hashes, note = match(shape, text, "proof")
    lines = unbase64(extra).split(b"\n") if extra else []
    path, head = [unbase64(line, 32) for line in hashes.split("\n")[:-1]], Checkpoint(note)
    for line in lines[1:] if inclusion else lines:
        with suppress(ValueError), at("a hand-over from before this key"):
            require(line.startswith(SEGMENT_END), "not a segment end")
            key = key.successor(parse(line)["handover"])
    head.require_signer(key)
    if inclusion:
        require(not since, "--since goes with a log or a consistency proof")
        require(not lines[0].startswith((HEADER, CHECKPOINT, SEGMENT_END)), "the line is not a record")
        root = inclusion_root(int(number), head.size, sha256(b"\0" + lines[0]).digest(), path)
        require(root == head.root, f"the record is not line {number} of the signed log")
        return f"line {number} of {head.size} is {lines[0].decode()}"
    earlier = [old for old in since if (old.name, old.size) == (head.name, int(number))]
    require(earlier, f"--since must give this log's checkpoint of {number} lines")
    for old in earlier:
        # A proof leaves out the earlier root where that is itself a node of the later tree.
        known = [old.root] if old.size == head.size or bin(old.size).count("1") == 1 else []
        roots = consistency_roots(old.size, head.size, known + path)
        require(roots == (old.root, head.root), f"the first {number} lines were rewritten")
    return f"the log of {head.size} lines begins with that of {number}"


def tidy(file: bytes) -> str:
    """Undoes what an editor or a mail does to a key, a checkpoint or a proof."""
    return "".join(line.strip() + "\n" for line in file.decode("utf-8-sig").strip().split("\n"))


def read_checkpoints(file: Path) -> list[Checkpoint]:
    with at(file):
        notes = re.split(r"\n+(?=.+\n[0-9]+\n.+\n\n)", tidy(file.read_bytes()))
        return [Checkpoint(note.rstrip() + "\n") for note in notes]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="DIR|PROOF_FILE")
    parser.add_argument("--key", required=True, metavar="KEY_OR_FILE", help="a key of the log")
    parser.add_argument("--since", type=Path, action="append", metavar="FILE", help="earlier checkpoints")
    given = parser.parse_args(arguments)
    code = 2
    try:
        with at("--key"):
            key = Key(
                (tidy(Path(given.key).read_bytes()) if os.path.exists(given.key) else given.key).strip()
            )
        since = [checkpoint for file in given.since or [] for checkpoint in read_checkpoints(file)]
        with at(given.path):
            proof = None if given.path.is_dir() else given.path.read_bytes()
            code = 1
            if proof is None:
                found = verify_log(given.path, key, since)
            else:
                found = verify_proof(tidy(proof), key, since)
        code, message = 0, f"Verified: {found}\nNot checked: sealed parts, cosignatures and index files"
    except ValueError as fault:
        message = "Not verified: " + str(fault).replace("\n", " ")
    # Whatever the log says stays text in a terminal.
    print(re.sub("[^ -~\n]", lambda odd: ascii(odd[0])[1:-1], message), file=sys.stderr if code else None)
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
