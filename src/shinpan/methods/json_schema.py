"""The `json_schema` check. It has a file of its own so that jsonschema is imported only on use."""

import re
from collections.abc import Callable, Iterator
from datetime import date
from functools import partial
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from shinpan.messages import message, section
from shinpan.methods.matching import fenced_json
from shinpan.methods.reply_schemas import Schema
from shinpan.text import Text, short

_NOTHING_REMOTE: Registry[Any] = Registry()  # jsonschema's default registry would fetch a $ref

_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:(?:[0-5]\d|60)(?:\.\d+)?(?:Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)"
_LABEL = r"[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?"
_HOST = rf"{_LABEL}(?:\.{_LABEL})*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_URI = r"(?:[\w.~:/?#\[\]@!$&'(),*+;=-]|%[\da-f]{2})*"
_TEXT_FORMATS = {
    "date-time": rf"(?P<day>\d{{4}}-\d\d-\d\d)T{_TIME}",
    "time": _TIME,
    "duration": r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)",
    "email": rf'(?:{_ATOM}(?:\.{_ATOM})*|"[ !#-~]*")@(?:{_HOST}|\[[\w:.]+\])',
    "hostname": rf"(?!.{{254}}){_HOST}",
    "uri": rf"[a-z][a-z\d+.-]*:{_URI}",
    "uri-reference": _URI,
    "json-pointer": r"(?:/(?:[^~/]|~[01])*)*",
}


def _fits_pattern(pattern: str, value: object) -> bool:
    if not isinstance(value, str):
        return True
    found = re.fullmatch(pattern, value, re.ASCII | re.I)
    return bool(found and ("day" not in found.groupdict() or date.fromisoformat(found["day"])))


def _fits_bits(bits: int, value: object) -> bool:
    return not isinstance(value, int) or -(2 ** (bits - 1)) <= value < 2 ** (bits - 1)


def _format_checker() -> FormatChecker:
    """Check common formats here: jsonschema lets them pass unless certain packages are installed."""
    checker = FormatChecker(["date", "ipv4", "ipv6", "regex", "uuid"])
    tests: dict[str, Callable[[object], bool]] = {
        **{name: partial(_fits_pattern, pattern) for name, pattern in _TEXT_FORMATS.items()},
        # These are OpenAPI's. The last four allow any value of their type.
        **{f"int{bits}": partial(_fits_bits, bits) for bits in (32, 64)},
        **dict.fromkeys(("float", "double", "password", "binary"), lambda _: True),
    }
    for name, test in tests.items():
        checker.checks(name, raises=ValueError)(test)
    return checker


_FORMATS = _format_checker()


def json_failure(schema: Schema, output: str) -> Text | None:
    draft = validator_for(schema, default=Draft202012Validator)
    validator = draft(schema, registry=_NOTHING_REMOTE, format_checker=_FORMATS)
    try:
        error = next(validator.iter_errors(msgspec.json.decode(output)), None)
    except msgspec.DecodeError:
        return message("checks.text.fenced" if fenced_json(output) else "checks.text.not_json")
    except RecursionError:
        return message("checks.text.too_deep")
    if error is None:
        return None
    problems = (f"{error.json_path}: {said}"[:179] for said in (error.message, _in_japanese(error)))
    return message("checks.text.breaks_schema", problem=Text(*problems))


def _in_japanese(error: ValidationError) -> str:
    """Word an error by its keyword, since jsonschema speaks only English."""
    keyword, wanted, given = str(error.validator or "false"), error.validator_value, error.instance
    if keyword == "required" and isinstance(wanted, list) and isinstance(given, dict):
        wanted = next((name for name in wanted if name not in given), wanted)
    key = keyword if keyword in section("checks.schema") else "other"
    values = {
        "wanted": msgspec.json.encode(wanted).decode(),
        "given": short(msgspec.json.encode(given).decode()),
    }
    return message(f"checks.schema.{key}", keyword=keyword, message=error.message, **values).ja


def schema_fault(schema: Schema) -> str | None:
    if not isinstance(schema.get("$schema", ""), str):
        return "$schema is not text"
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        formats = {part.get("format") for part in _parts(root)}
    except SchemaError as error:
        return f"at {error.json_path}, {error.message}"
    except Unresolvable as error:
        return f"the $ref '{error.ref}' is not in the schema, and nothing is fetched. Put it under $defs"
    for name in sorted(formats - {None, *_FORMATS.checkers}, key=str):
        return (
            f"the format '{name}' cannot be checked. Remove it, or write a `pattern` in its place. "
            f"These can: {', '.join(sorted(_FORMATS.checkers))}"
        )
    return None


def _parts(root: Resource[Schema]) -> Iterator[Schema]:
    """Yield each schema inside the root once, with those that only a reference leads to."""
    resolver = _NOTHING_REMOTE.resolver_with_root(root)
    waiting, seen = [root], set()
    while waiting:
        resource = waiting.pop()
        if not isinstance(part := resource.contents, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        yield part
        targets = (resolver.lookup(part[key]).contents for key in ("$ref", "$dynamicRef") if key in part)
        waiting += [*resource.subresources(), *map(DRAFT202012.create_resource, targets)]
