"""A function of the program's own, as a tool: its manifest, and its arguments to and from JSON.

pydantic is imported only when a function is decorated.
"""

from __future__ import annotations

import inspect
import json
import typing
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

if TYPE_CHECKING:
    from pydantic import BaseModel

PathAccess = Literal["read", "write", "read-write"]


class Function:
    def __init__(
        self,
        body: Callable[..., Any],
        *,
        name: str | None,
        description: str | None,
        paths: Mapping[str, PathAccess],
        read_only: bool,
        arguments: type[BaseModel] | None,
    ) -> None:
        import docstring_parser

        from ._schema import schema_of

        if not name and not hasattr(body, "__name__"):
            raise TypeError(f"A {type(body).__name__} has no name of its own. Give it one with `name=`.")
        self.body, self.name, self._paths = body, name or body.__name__, dict(paths)
        self.is_async = inspect.iscoroutinefunction(body)
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError(f"`{self.name}` is a generator, so it would run after its report. Return a list.")
        self._signature = inspect.signature(body)
        self._takes_model = arguments is not None
        self._model = arguments or self._model_from_hints()

        schema, docstring = schema_of(self._model), docstring_parser.parse(inspect.getdoc(body) or "")
        for parameter in docstring.params:
            if parameter.description and parameter.arg_name in schema["properties"]:
                schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
        for argument, access in paths.items():
            if argument not in schema["properties"] or access not in typing.get_args(PathAccess):
                raise ValueError(
                    f"`paths` of `{self.name}` has {argument!r}: {access!r}. "
                    "Name one of its arguments, with `read`, `write` or `read-write`."
                )
        self.manifest: dict[str, Any] = {
            "name": self.name,
            "description": description or (docstring.description or "").strip() or f"Calls `{self.name}`.",
            "input_schema": schema,
            "read_only": read_only,
        }
        if paths:
            self.manifest["paths"] = self._paths

    def plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        """A direct call, as if a planner had asked for it."""
        from pydantic import ValidationError
        from pydantic_core import PydanticSerializationError, to_json

        if self._takes_model and args:
            raise TypeError(f"`{self.name}` takes its arguments by name.")
        given = kwargs if self._takes_model else self._signature.bind_partial(*args, **kwargs).arguments
        try:
            meant = self._model.model_validate(given)
        except ValidationError:
            meant = None  # The gate refuses them, and logs that it did.
        made = {} if meant is None else _made_by_factories(meant)
        try:
            text = to_json(given | made)
        except PydanticSerializationError as error:
            raise TypeError(f"The arguments of `{self.name}` must be JSON to be judged: {error}") from None
        if meant is not None:
            self._check_survives_json(meant, text)
        return b'{"tool":%b,"args":%b}' % (to_json(self.name), text)

    def bind(self, authorized: dict[str, Any]) -> Callable[[], Any]:
        """The call with the arguments that were judged, which an operator may have declared otherwise."""
        from ._schema import left_out

        args = authorized["args"]
        values = dict(self._model.model_validate_json(json.dumps(args)))
        for argument in left_out(self.manifest["input_schema"], args):
            raise PermissionError(
                f"`{self.name}` was not called, since the default of `{argument}` was not judged. "
                "Give it in the call, or declare it in the tool's `input_schema`."
            )
        for argument, access in self._paths.items():
            judged_for = authorized["paths"].get(argument)
            if args.get(argument) is not None and judged_for not in (access, "read-write"):
                raise PermissionError(
                    f"`{self.name}` was not called, since `{argument}` was not judged as a path to {access}. "
                    "Declare it under the tool's `paths`."
                )
        if self._takes_model:
            return lambda: self.body(**values)
        by_name = dict(zip(self._signature.parameters, values.values(), strict=True))
        bound = inspect.BoundArguments(self._signature, by_name)
        return lambda: self.body(*bound.args, **bound.kwargs)

    def rebuild(self, returned: bytes, output: dict[str, Any]) -> Any:
        """What the function would have returned, had it made the gate's redactions itself."""
        from pydantic import TypeAdapter

        value = output if returned.startswith(b"{") else output["content"]
        return TypeAdapter(self._hints().get("return", Any)).validate_json(json.dumps(value))

    def _check_survives_json(self, meant: BaseModel, text: bytes) -> None:
        rebuilt = self._model.model_validate_json(text)
        for key, field in self._model.model_fields.items():
            was_sent = key in meant.model_fields_set or field.default_factory
            if was_sent and getattr(meant, key) != getattr(rebuilt, key):
                raise TypeError(
                    f"`{field.alias or key}` of `{self.name}` does not come back from JSON as it was, "
                    "so it cannot be judged."
                )

    def _hints(self) -> dict[str, Any]:
        try:
            return typing.get_type_hints(getattr(self.body, "func", self.body), include_extras=True)
        except NameError as error:
            raise TypeError(
                f"A type hint of `{self.name}` is not defined at the module's top level: {error}"
            ) from None

    def _model_from_hints(self) -> type[BaseModel]:
        from pydantic import ConfigDict, Field, create_model

        hints, fields = self._hints(), dict[str, Any]()
        for number, (name, parameter) in enumerate(self._signature.parameters.items()):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(
                    f"`{self.name}` takes `{parameter}`. Name each argument, or give `arguments=`."
                )
            if number == 0 and name in ("self", "cls"):
                raise TypeError(
                    f"`{self.name}` is a method. Guard it bound: `guard.tool(instance.{self.name})`."
                )
            # Under its own name, an argument such as `schema` or `_id` would clash with pydantic's.
            hint = Annotated[hints.get(name, Any), Field(alias=name)]  # type: ignore[valid-type]
            fields[f"argument_{number}"] = (
                hint,
                ... if parameter.default is parameter.empty else parameter.default,
            )
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)


def _made_by_factories(arguments: BaseModel) -> dict[str, Any]:
    return {
        field.validation_alias if isinstance(field.validation_alias, str) else key: getattr(arguments, key)
        for key, field in type(arguments).model_fields.items()
        if field.default_factory and key not in arguments.model_fields_set
    }
