"""Puts what pydantic finds into the words of someone editing a config."""

import re

from pydantic_core import ErrorDetails

from spcmon.config.document import Node
from spcmon.config.inheritance import Keys, Problem
from spcmon.config.plant import Config
from spcmon.config.schema import settings_at
from spcmon.errors import suggestion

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


def explain(error: ErrorDetails, root: Node) -> Problem:
    kind, context, location = error["type"], error.get("ctx", {}), error["loc"]
    if kind.startswith("union_tag"):
        location = (*location, "type")
    along = root.along(location)
    keys, node = tuple(key for key, _ in along), along[-1][1] if along else root
    if kind == "extra_forbidden":
        return _unknown(keys, settings_at(location[:-1]))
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
    elif key in settings_at(("defaults",)) and "defaults" in known:
        remedy = "put it under defaults"
    elif key in Config.model_fields and key not in ("name", "read"):
        remedy = "check its indentation: it belongs at the start of a line"
    else:
        remedy = suggestion(key, known, f"use one of {', '.join(known)}")
    return Problem(keys, "there is no such setting", remedy)
