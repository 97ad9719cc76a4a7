"""Puts what pydantic finds into the words of someone editing a config."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic_core import ErrorDetails

from spcmon.config.document import Node
from spcmon.config.inheritance import Keys, Problem, suggestion
from spcmon.config.plant import Config

# A value under one of these is never shown.
_PRIVATE = re.compile(r"password|token|secret|url|store|options")
_OTHER_NAMES = {
    "usl": "spec",
    "lsl": "spec",
    "limits": "spec",
    "specification": "spec",
    "min": "low",
    "lower": "low",
    "max": "high",
    "upper": "high",
    "range": "valid",
    "mean": "centre",
    "std": "sigma",
    "start": "from",
    "end": "to",
    "database": "store",
    "tz": "timezone",
    "user": "username",
    "name": "label",
}
_REMEDIES = {
    "greater_than": "use a value above {gt}",
    "greater_than_equal": "use {ge} or more",
    "less_than": "use a value below {lt}",
    "less_than_equal": "use {le} or less",
    "finite_number": "use a finite number",
    "too_short": "list at least {min_length}",
    "too_long": "list at most {max_length}",
    "string_too_short": "give some text",
    "string_pattern_mismatch": "write it to fit the pattern {pattern}",
}
_REMEDIES_BY_TYPE = {
    "int": "use a whole number",
    "float": "use a number, with a point for decimals",
    "bool": "use true or false",
    "string": "use one piece of text, in quotes",
    "path": "use the name of a file",
    "tuple": "use a list, such as [a, b]",
    "list": "use a list, such as [a, b]",
    "dict": "write name: value pairs beneath it",
    "model": "write name: value pairs beneath it",
}


@cache
def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Config.model_json_schema()


def explain(error: ErrorDetails, root: Node) -> Problem:
    kind, context, location = error["type"], error.get("ctx", {}), error["loc"]
    if kind.startswith("union_tag"):
        location = (*location, "type")
    along = root.along(location)
    keys, node = tuple(key for key, _ in along), along[-1][1] if along else root
    if kind == "extra_forbidden":
        return _unknown(keys, _settings_at(location[:-1]))
    if kind in ("missing", "union_tag_not_found"):
        return Problem(keys, f"{location[-1]} is missing", "add it")

    private = any(_PRIVATE.search(str(key)) for key in keys) or "://" in (node.text or "")
    private |= len(keys) < 3 and keys[:1] in (("notifications",), ("sources",))
    shown = "this" if private or node.text is None else f'"{node.text[:60]}"'
    problem = "it is empty" if node.value is None else f"{shown} cannot be used"
    if kind == "value_error":
        said, _, remedy = str(context["error"]).rpartition("; ")
        return Problem(keys, said or problem, remedy)
    if kind in ("literal_error", "union_tag_invalid"):
        choices = re.findall(r"'([^']*)'", context.get("expected") or context["expected_tags"])
        listed = f"use one of {', '.join(choices)}"
        return Problem(keys, problem, suggestion(node.text or "", choices, listed))
    if kind in _REMEDIES:
        return Problem(keys, problem, _REMEDIES[kind].format(**context))
    return Problem(keys, problem, _REMEDIES_BY_TYPE.get(kind.split("_")[0], error["msg"].lower()))


def _unknown(keys: Keys, known: list[str]) -> Problem:
    key = str(keys[-1])
    if ":" in key:
        return Problem(keys[:-1], f"{key.split(':')[0]}: runs into its value", "add a space")
    if key.isdigit():
        return Problem(keys[:-1], "a comma cuts a number in two", "use a point for decimals")
    if _OTHER_NAMES.get(key.lower()) in known:
        remedy = f'did you mean "{_OTHER_NAMES[key.lower()]}"?'
    elif key in _settings_at(("defaults",)) and "defaults" in known:
        remedy = "put it under defaults"
    elif key in Config.model_fields and key not in ("name", "read"):
        remedy = "check its indentation: it belongs at the start of a line"
    else:
        remedy = suggestion(key, known, f"use one of {', '.join(known)}")
    return Problem(keys, "there is no such setting", remedy)


@cache
def _settings_at(location: Keys) -> list[str]:
    """The names that the schema allows in the section at one of pydantic's locations."""
    schemas = [json_schema()]
    for step in location:
        schemas = [inner for outer in schemas for inner in _beneath(outer, step)] or schemas
    options = (option for schema in schemas for option in alternatives(schema))
    return [name for option in options for name in option.get("properties", ())]


def _beneath(schema: dict[str, Any], step: str | int) -> Iterator[dict[str, Any]]:
    if tagged := schema.get("discriminator", {}).get("mapping", {}).get(step):
        yield {"$ref": tagged}
        return
    for option in alternatives(schema):
        named = option.get("properties", {}).get(step) or option.get("additionalProperties")
        if inner := option.get("items") if isinstance(step, int) else named:
            yield inner


def alternatives(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "$ref" in schema:
        yield json_schema()["$defs"][schema["$ref"].rpartition("/")[2]]
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from alternatives(option)
    else:
        yield schema
