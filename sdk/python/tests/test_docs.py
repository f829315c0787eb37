"""The quick start does what the page shows, with nothing but the wheel."""

import re
import subprocess
from pathlib import Path

import paperclip
from conftest import REPOSITORY, Project


def test_the_quick_start(project: Project) -> None:
    assert REPOSITORY not in Path(paperclip.__file__).parents and REPOSITORY not in project.root.parents
    page = (REPOSITORY / "docs/python.md").read_text().split("\n## ")[1]
    blocks = re.findall(r"```(\w+) ?(\S*)\n(.*?)```", page, re.DOTALL)
    for _, file, text in blocks:
        if file:
            (project.root / file).write_text(text)
    (transcript,) = (text for language, _, text in blocks if language == "console")
    commands = "\n".join(line[2:] for line in transcript.splitlines() if line.startswith("$ "))
    shown = "".join(line for line in transcript.splitlines(keepends=True) if not line.startswith("$ "))
    project.workspace.rmdir()
    printed = subprocess.check_output(["bash", "-ec", commands], cwd=project.root, text=True)
    assert re.fullmatch(re.escape(shown).replace("…", ".*"), printed, re.DOTALL), printed
