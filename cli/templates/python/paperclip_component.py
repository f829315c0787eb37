"""Exports the tools of tool.py as a component."""

import gc
import importlib
import json

import wit_world
from componentize_py_types import Err
from paperclip_tool import FUNCTIONS, MANIFESTS

importlib.import_module("tool")


class WitWorld(wit_world.WitWorld):
    def describe(self) -> str:
        return json.dumps({"version": 1, "tools": MANIFESTS})

    def call(self, name: str, args: str) -> wit_world.Output:
        try:
            result = FUNCTIONS[name](**json.loads(args))
            if isinstance(result, str):
                return wit_world.Output_Text(result)
            result = result if isinstance(result, dict) else {"result": result}
            return wit_world.Output_Json(json.dumps(result, allow_nan=False))
        except Exception as error:
            raise Err(f"{type(error).__name__}: {error}") from error


def _rehearse(path: str) -> str:
    with open(path) as file:
        return file.read()


# Each call starts from a copy of the interpreter as it is after this. So Python fills its caches now, once.
FUNCTIONS[""] = _rehearse
for _ in range(20):
    WitWorld().call("", json.dumps({"path": __file__}))
del FUNCTIONS[""]
gc.freeze()
