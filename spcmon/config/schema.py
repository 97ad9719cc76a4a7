"""The JSON Schema of a config."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import BeforeValidatorFunctionSchema

from spcmon.config.inheritance import Keys
from spcmon.config.plant import Config


class _WithShorthand(GenerateJsonSchema):
    def function_before_schema(self, schema: BeforeValidatorFunctionSchema) -> dict[str, Any]:
        """Wherever a list of text is read through a validator, one item may stand for it."""
        found = super().function_before_schema(schema)
        if found.get("items", {}).get("type") != "string":
            return found
        item = {**found["items"], "type": ["string", "number"]}
        return {**found, "type": ["array", "string", "number"], "items": item}


@cache
def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_WithShorthand)
    return {"$schema": _WithShorthand.schema_dialect, **schema}


@cache
def settings_at(location: Keys) -> list[str]:
    """The names that the schema allows in the section at one of pydantic's locations."""
    schemas = [json_schema()]
    for step in location:
        schemas = [inner for outer in schemas for inner in _beneath(outer, step)] or schemas
    options = (option for schema in schemas for option in _alternatives(schema))
    return [name for option in options for name in option.get("properties", ())]


def _beneath(schema: dict[str, Any], step: str | int) -> Iterator[dict[str, Any]]:
    if tagged := schema.get("discriminator", {}).get("mapping", {}).get(step):
        yield {"$ref": tagged}
        return
    for option in _alternatives(schema):
        named = option.get("properties", {}).get(step) or option.get("additionalProperties")
        if inner := option.get("items") if isinstance(step, int) else named:
            yield inner


def _alternatives(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "$ref" in schema:
        yield json_schema()["$defs"][schema["$ref"].rpartition("/")[2]]
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from _alternatives(option)
    else:
        yield schema
