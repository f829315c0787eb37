"""The JSON Schema of a function's arguments, written so that the gate judges all that the function gets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

_PREFIX = "#/$defs/"
_EMPTY = (list, dict, set, frozenset, tuple)


class _Closed(GenerateJsonSchema):
    """A key that the schema does not name could be an alias, which would set a field that no rule had seen."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return _close(super().model_schema(schema))

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return _close(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return _close(super().typed_dict_schema(schema))

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if (factory := schema.get("default_factory")) in _EMPTY:
            schema = core_schema.with_default_schema(schema["schema"], default=cast(type, factory)())
        return super().default_schema(schema)

    def field_is_required(self, field: Any, total: bool) -> bool:
        """A default that the schema cannot state would be made after the call has been judged."""
        inner = field["schema"]
        is_unstated = inner["type"] == "default" and "default" not in self.default_schema(inner)
        return is_unstated or super().field_is_required(field, total)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """Nested models are written in place, where the gate fills in their defaults before it judges."""
    schema = model.model_json_schema(schema_generator=_Closed)
    definitions, is_recursive = schema.pop("$defs", {}), False

    def inline(value: Any, inside: tuple[str, ...]) -> Any:
        nonlocal is_recursive
        if isinstance(value, list):
            return [inline(item, inside) for item in value]
        if not isinstance(value, dict):
            return value
        reference = value.get("$ref")
        if isinstance(reference, str) and (name := reference.removeprefix(_PREFIX)) in definitions:
            if name in inside:
                is_recursive = True
                return value
            rest = {key: item for key, item in value.items() if key != "$ref"}
            return inline(definitions[name] | rest, (*inside, name))
        # A discriminator only points at definitions, and decides nothing.
        return {
            key: inline(item, inside)
            for key, item in value.items()
            if key != "discriminator" or "oneOf" not in value
        }

    whole: dict[str, Any] = inline(schema, ())
    whole.pop("title", None)
    if is_recursive:
        whole["$defs"] = definitions
    _require_unfilled(whole, is_filled=True)
    return whole


def left_out(schema: Any, value: Any) -> Iterator[str]:
    """The names that `value` lacks, and that the function would get a value for all the same."""
    if not isinstance(schema, dict):
        return
    kind = "array" if isinstance(value, list) else "object" if isinstance(value, dict) else None
    branches = [it for key in ("anyOf", "oneOf") for it in schema.get(key, ()) if it.get("type") == kind]
    yield from min((list(left_out(it, value)) for it in branches), key=len, default=())
    if kind == "array":
        for item in value:
            yield from left_out(schema.get("items"), item)
    elif kind == "object":
        properties = schema.get("properties", {})
        for name, inner in properties.items():
            if name not in value and (inner.get("default") is not None or name in schema.get("required", ())):
                yield name
        for name, item in value.items():
            yield from left_out(properties.get(name, schema.get("additionalProperties")), item)


def _require_unfilled(schema: Any, *, is_filled: bool) -> None:
    """The gate fills in defaults only along `properties` and `items`. Elsewhere, no rule would see one."""
    if not isinstance(schema, dict):
        return
    properties = schema.get("properties", {})
    for name, inner in properties.items():
        if not is_filled and inner.get("default") is not None:
            schema["required"] = list(dict.fromkeys([*schema.get("required", ()), name]))
    for inner in (*properties.values(), schema.get("items")):
        _require_unfilled(inner, is_filled=is_filled)
    listed = (inner for key in ("anyOf", "oneOf", "allOf", "prefixItems") for inner in schema.get(key, ()))
    named = (inner for key in ("patternProperties", "$defs") for inner in schema.get(key, {}).values())
    for inner in (*listed, *named, schema.get("additionalProperties")):
        _require_unfilled(inner, is_filled=False)


def _close(schema: JsonSchemaValue) -> JsonSchemaValue:
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
