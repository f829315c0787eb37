"""Builds the component, with the packages of requirements.txt in an environment of their own."""

import os
import subprocess
import sys
from pathlib import Path


def run(*command: str) -> None:
    if code := subprocess.run(command, check=False).returncode:
        sys.exit(code)


os.chdir(Path(__file__).resolve().parent)
if not Path(".venv/bin/pip").exists():
    run(sys.executable, "-m", "venv", ".venv")
run(".venv/bin/pip", "install", "--quiet", "--disable-pip-version-check", "--requirement", "requirements.txt")

os.environ["VIRTUAL_ENV"] = str(Path(".venv").resolve())
world = ["--wit-path", "paperclip/wit", "--world", "tool"]
sources = ["--python-path", ".", "--python-path", "paperclip", "paperclip_component"]
run(".venv/bin/componentize-py", *world, "componentize", *sources, "--output", "TOOL_NAME.wasm")
