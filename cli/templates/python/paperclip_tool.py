"""Turns a function with type hints into a Paperclip tool."""

import contextlib
import functools
import gc
import inspect
import io
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NewType, TypeVar, get_args, get_origin

ReadPath = NewType("ReadPath", str)
WritePath = NewType("WritePath", str)
ReadWritePath = NewType("ReadWritePath", str)

MANIFESTS: list[dict[str, Any]] = []
FUNCTIONS: dict[str, Callable[..., Any]] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ACCESS = {ReadPath: "read", WritePath: "write", ReadWritePath: "read-write"}
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", types.NoneType: "null"}
_FILE: Any = io.IOBase.__base__
# Each is closed before those that it may write to. A compressor, or any other kind, is at 0.
_LAYERS: dict[type, int] = {io.TextIOWrapper: -1, io.BufferedWriter: 1, io.BufferedRandom: 1, io.FileIO: 2}
_UNIONS = (typing.Union, types.UnionType)


def tool(**fields: Any) -> Callable[[_Function], _Function]:
    """Makes a function a tool. Each keyword replaces that field of the manifest that is derived from it."""

    def register(function: _Function) -> _Function:
        manifest = _manifest(function) | fields
        if not manifest["description"]:
            raise TypeError(f"{function.__name__} needs a docstring, which tells the planner what it does")
        writes = manifest["paths"] is None or any(access != "read" for access in manifest["paths"].values())
        MANIFESTS.append({"read_only": not writes} | manifest)
        FUNCTIONS[manifest["name"]] = functools.partial(_closing_files, function) if writes else function
        return function

    return register


def _closing_files(function: Callable[..., Any], /, **args: Any) -> Any:
    """Python never exits after a call, so what was written to a file that is still open would be lost."""
    # From here on, the collector sees only what the call makes.
    gc.freeze()
    result = function(**args)
    files = [thing for thing in gc.get_objects() if issubclass(type(thing), _FILE)]
    for file in sorted(files, key=lambda file: _LAYERS.get(type(file), 0)):
        # One whose buffer has been detached has nothing to close.
        with contextlib.suppress(ValueError):
            file.close()
    return result


def _manifest(function: Callable[..., Any]) -> dict[str, Any]:
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{function.__name__}: a tool cannot be async; remove `async`")
    hints = typing.get_type_hints(function, include_extras=True)
    properties, required, paths = {}, [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in hints or parameter.kind not in (
            parameter.POSITIONAL_OR_KEYWORD,
            parameter.KEYWORD_ONLY,
        ):
            raise TypeError(f"{function.__name__}: write the parameter `{parameter}` as `name: type`")
        properties[name] = _schema(hints[name])
        if parameter.default is parameter.empty:
            required.append(name)
        elif parameter.default is not None:
            properties[name]["default"] = parameter.default
        if access := _access(hints[name]):
            paths[name] = access
    return {
        "name": function.__name__,
        "description": inspect.getdoc(function),
        "input_schema": _object(properties, required),
        "output_schema": _schema(hints["return"]) if typing.is_typeddict(hints.get("return")) else None,
        "paths": paths,
    }


def _access(hint: Any) -> str | None:
    if get_origin(hint) in (Annotated, list, *_UNIONS):
        return next(filter(None, map(_access, get_args(hint))), None)
    return _ACCESS.get(hint)


def _schema(hint: Any) -> dict[str, Any]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _schema(parts[0]) | {"description": parts[1]}
    if origin in _UNIONS:
        return {"anyOf": [_schema(part) for part in parts]}
    if origin is Literal:
        return {"enum": list(parts)}
    if origin is list:
        return {"type": "array", "items": _schema(parts[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(parts[1])}
    if typing.is_typeddict(hint):
        properties = {name: _schema(part) for name, part in typing.get_type_hints(hint).items()}
        return _object(properties, sorted(hint.__required_keys__))
    if hint in _ACCESS or hint in _SCALARS:
        return {"type": _SCALARS.get(hint, "string")}
    if hint is Any:
        return {}
    raise TypeError(
        f"{hint} has no JSON form: use str, int, float, bool, list[T], dict[str, T] or a TypedDict"
    )


def _object(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
