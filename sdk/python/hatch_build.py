"""Puts the `paperclip` binary in the wheel: a release build, or the one that PAPERCLIP_BINARY names."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Binary(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        repository = Path(self.root).parents[1]
        binary = Path(os.environ.get("PAPERCLIP_BINARY") or build(repository)).resolve(strict=True)
        build_data["shared_scripts"][str(binary)] = "paperclip"
        for licence in repository.glob("LICENSE-*"):
            build_data["extra_metadata"][str(licence)] = licence.name
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")


def build(repository: Path) -> str:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    try:
        messages = subprocess.run(command, cwd=repository, stdout=subprocess.PIPE, check=True).stdout
    except FileNotFoundError:
        raise SystemExit("Install Rust, or set PAPERCLIP_BINARY to a `paperclip` that is built.") from None
    programs = (json.loads(line).get("executable") for line in messages.splitlines())
    return str(next(filter(None, programs)))
