"""Checks what the Python template's `tool` makes of a function."""

import gzip
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from paperclip_tool import FUNCTIONS, MANIFESTS, ReadPath, ReadWritePath, WritePath, tool


def manifest(function: Callable[..., Any], **fields: Any) -> dict[str, Any]:
    tool(**fields)(function)
    return MANIFESTS[-1]


def search(paths: list[ReadPath], order: Literal["name", "size"] = "name") -> str:
    """Searches."""
    return f"{paths} {order}"


def tidy(weights: dict[str, float], log: ReadWritePath | None = None) -> None:
    """Tidies."""


class TypeHints(unittest.TestCase):
    def test_a_tool_asks_for_no_more_than_its_arguments_name(self) -> None:
        for made, needs in [
            (manifest(search), ({"paths": "read"}, True)),
            (manifest(tidy), ({"log": "read-write"}, False)),
            (manifest(search, paths=None), (None, False)),
            (manifest(search, paths=None, read_only=True), (None, True)),
        ]:
            self.assertEqual((made["paths"], made["read_only"]), needs)

    def test_the_schema_follows_from_the_hints(self) -> None:
        order = manifest(search)["input_schema"]["properties"]["order"]
        self.assertEqual(order, {"enum": ["name", "size"], "default": "name"})
        schema = manifest(tidy)["input_schema"]
        self.assertEqual(schema["required"], ["weights"])
        self.assertEqual(schema["properties"]["weights"]["additionalProperties"], {"type": "number"})
        self.assertEqual(schema["properties"]["log"], {"anyOf": [{"type": "string"}, {"type": "null"}]})

    def test_a_function_that_cannot_be_a_tool_is_told_why(self) -> None:
        def undescribed() -> None: ...
        def variadic(*words: str) -> None: ...
        def binary(data: bytes) -> None: ...
        async def waiting() -> None: ...

        self.assertRaisesRegex(TypeError, "needs a docstring", manifest, undescribed)
        self.assertRaisesRegex(TypeError, "`name: type`", manifest, variadic)
        self.assertRaisesRegex(TypeError, "`name: type`", manifest, lambda untyped: untyped)
        self.assertRaisesRegex(TypeError, "no JSON form", manifest, binary)
        self.assertRaisesRegex(TypeError, "cannot be async", manifest, waiting)

    def test_what_a_tool_wrote_to_a_file_that_it_left_open_is_kept(self) -> None:
        left_open = []

        @tool()
        def forgetful(plain: WritePath, packed: WritePath) -> None:
            """Forgets to close."""
            left_open.extend([open(plain, "w"), gzip.open(packed, "wt")])  # noqa: SIM115
            for file in left_open:
                file.write("kept")

        with tempfile.TemporaryDirectory() as folder:
            plain, packed = Path(folder, "plain"), Path(folder, "packed")
            FUNCTIONS["forgetful"](plain=plain, packed=packed)
            self.assertEqual([plain.read_bytes(), gzip.decompress(packed.read_bytes())], [b"kept"] * 2)


unittest.main()
