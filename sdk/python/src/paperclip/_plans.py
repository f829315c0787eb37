"""Turns what an SDK returned back into the JSON that it came as. Only the gate reads that."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any


def encode(response: object) -> bytes:
    if isinstance(response, bytes | bytearray | memoryview):
        return bytes(response)
    text = response if isinstance(response, str) else _ENCODER.encode(response)
    # The gate refuses half of a surrogate pair, and logs that it did.
    return text.encode(errors="surrogatepass")


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        # SDKs build their objects without validation, which pydantic would warn of.
        return value.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray | memoryview):
        return list(value)
    raise TypeError(
        f"A {type(value).__name__} cannot be part of a plan. "
        "Give an SDK's response, the chunks of its stream, JSON values, text or bytes."
    )


_ENCODER = json.JSONEncoder(default=_plain, ensure_ascii=False, separators=(",", ":"))
