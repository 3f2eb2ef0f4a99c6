"""The suite file's JSON Schema, for editors."""

from typing import Any

from shinpan.methods.registry import METHODS
from shinpan.suite.keys import Suite

_TEXT = {"type": "string"}


def suite_schema() -> dict[str, Any]:
    """The model's own schema, widened to admit what `shorthand` spells out."""
    schema = Suite.model_json_schema()
    keys, parts = schema["properties"], schema["$defs"]
    del keys["folder"], keys["files"], keys["own_file"]
    names = {"enum": list(METHODS)}
    keys["method"] |= names
    keys["prompts"]["propertyNames"] = names
    parts["Criterion"]["properties"]["method"]["anyOf"][0] |= names
    _admit(keys["judges"], "items", _TEXT)
    keys["judge"] = {"description": "The judge, or just its model string.", **keys["judges"]["items"]}
    _admit(keys["criteria"], "items", _TEXT)
    column, *kinds = keys["systems"]["additionalProperties"]["oneOf"]
    keys["systems"]["additionalProperties"] = {"anyOf": [column, {"oneOf": kinds}]}
    _admit(keys, "systems", {"type": "array", "items": _TEXT})
    _admit(parts["CommandSystem"]["properties"], "command", _TEXT)
    for kind in ("PythonSystem", "CommandSystem", "UrlSystem"):
        _admit(parts[kind]["properties"], "files", _TEXT)
    for kind in ("PythonSystem", "CommandSystem"):
        _admit(parts[kind]["properties"], "setup", _TEXT)
        _admit(parts[kind]["properties"], "ignored_files", _TEXT)
    _admit(keys["measures"], "additionalProperties", {"type": "null"})
    _admit(keys, "measures", {"type": "array", "items": _TEXT})
    _admit(keys, "cascade", {"type": "boolean"})
    _admit(parts["Cascade"]["properties"]["stages"], "items", _TEXT)
    by_score = {"type": "object", "propertyNames": {"pattern": "^[0-9]+$"}, "additionalProperties": _TEXT}
    _admit(parts["Criterion"]["properties"], "rubric", _TEXT, by_score)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _admit(parent: dict[str, Any], key: str, *others: dict[str, Any]) -> None:
    described = {"description": parent[key]["description"]} if "description" in parent[key] else {}
    parent[key] = {**described, "anyOf": [parent[key], *others]}
