"""The `json_schema` check. It has a file of its own so that jsonschema is imported only on use."""

from collections.abc import Iterator
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from shinpan.messages import message
from shinpan.methods.prompting.reply_schemas import Schema
from shinpan.text import Text

_NOTHING_REMOTE: Registry[Any] = Registry()  # jsonschema's default registry would fetch a $ref


def json_failure(schema: Schema, output: str) -> Text | None:
    validator = validator_for(schema, default=Draft202012Validator)(schema, registry=_NOTHING_REMOTE)
    try:
        error = next(validator.iter_errors(msgspec.json.decode(output)), None)
    except msgspec.DecodeError:
        return message("checks.text.not_json")
    except RecursionError:
        return message("checks.text.too_deep")
    if error is None:
        return None
    return message("checks.text.breaks_schema", problem=f"{error.json_path}: {error.message}"[:179])


def schema_fault(schema: Schema) -> str | None:
    if not isinstance(schema.get("$schema", ""), str):
        return "$schema is not text"
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        resolver = _NOTHING_REMOTE.resolver_with_root(root)
        for reference in _references(root):
            resolver.lookup(reference)
    except SchemaError as error:
        return f"at {error.json_path}, {error.message}"
    except Unresolvable as error:
        return f"the $ref '{error.ref}' is not in the schema, and nothing is fetched. Put it under $defs"
    return None


def _references(resource: Resource[Schema]) -> Iterator[str]:
    if isinstance(resource.contents, dict):
        yield from (resource.contents[key] for key in ("$ref", "$dynamicRef") if key in resource.contents)
    for part in resource.subresources():
        yield from _references(part)
