"""A Paperclip tool. Build it with `python3 build.py`.

Import every module at the top of the file: one that is first imported during a call is not in the component.
"""

from typing import Annotated, TypedDict

from paperclip_tool import ReadPath, WritePath, tool


class Summary(TypedDict):
    lines: int


@tool(name="TOOL_NAME")
def copy_in_capitals(
    source: Annotated[ReadPath, "The file to read."],
    target: Annotated[WritePath, "The file to create or replace."],
) -> Summary:
    """Copies a text file in capital letters."""
    with open(source, newline="") as file:
        text = file.read()
    with open(target, "w") as file:
        file.write(text.upper())
    return {"lines": len(text.splitlines())}
