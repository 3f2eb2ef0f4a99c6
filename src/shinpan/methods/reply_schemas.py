"""The shapes that a judge's reply may take, as JSON Schema and as an outline for the prompt."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

# Reply schemas are of a kind that every provider accepts: all properties required, enums, and no bounds.
Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}


def record(properties: Mapping[str, Schema]) -> Schema:
    """Return an object's schema. Judges write its properties in this order, so put reasons first."""
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def one_of(labels: Iterable[str]) -> Schema:
    return {"type": "string", "enum": list(labels)}


def integer_on(scale: tuple[int, int]) -> Schema:
    return {"type": "integer", "enum": list(range(scale[0], scale[1] + 1))}


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def outline(schema: Schema) -> str:
    """Write a reply's shape for the prompt, since not every server shows the schema to the model."""
    match schema:
        case {"properties": properties}:
            members = (f"{as_json(name)}: {outline(part)}" for name, part in properties.items())
            return "{" + ", ".join(members) + "}"
        case {"items": item}:
            return f"[{outline(item)}, ...]"
        case {"type": "integer", "enum": scores}:
            return f"<{scores[0]} to {scores[-1]}>"
        case {"enum": labels}:
            return "|".join(map(as_json, labels))
        case {"type": "number"}:
            return "<0.0 to 1.0>"
    return '"..."'
