"""The public interface as plain data, so that one release's can be compared with another's."""

import importlib
import inspect
import json
import re
import typing
from pathlib import Path

import msgspec
from ruamel.yaml import YAML

from tests.release.support import printed

LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def lost(old, new, place=""):
    """What `old` offered and `new` does not. Whatever `new` adds is allowed, unless it is a demand."""
    name = place.rpartition("/")[2]
    if isinstance(old, dict) and isinstance(new, dict):
        if name == "limits":
            return [f"{place}/{key} is now {new[key]}" for key in new if _is_tighter(key, old, new)]
        gone = [f"{place}/{key} is gone" for key in old if key not in new]
        return gone + [
            each for key in old if key in new for each in lost(old[key], new[key], f"{place}/{key}")
        ]
    if isinstance(old, list) and isinstance(new, list):
        if name == "demands":
            return [f"{place} has gained {each}" for each in new if each not in old]
        if name == "in_order":
            return [] if new[: len(old)] == old else [f"{place} was {old}, and is {new}"]
        return [f"{place} has lost {each}" for each in old if not _is_among(each, new)]
    return [] if old == new else [f"{place} was {old!r}, and is {new!r}"]


def _is_among(value, values):
    """`string=en` is among values that take any `string`."""
    return value in values or str(value).partition("=")[0] in values


def _is_tighter(key, old, new):
    return key not in old or (new[key] > old[key] if key in LOWER_LIMITS else new[key] < old[key])


def python_name(dotted):
    module, _, name = dotted.rpartition(".")
    value = getattr(importlib.import_module(module), name)
    if typing.get_origin(value) is typing.Literal:
        return {"choices": list(typing.get_args(value))}
    if typing.get_origin(value):
        return {"is": "a type"}
    if inspect.isclass(value):
        return _class(value)
    return _call(value) if callable(value) else {"value": _constant(value)}


def _constant(value):
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, dict):  # a sentence may be reworded
        return {key: each if isinstance(each, int) else "a sentence" for key, each in value.items()}
    return value


def _class(cls):
    fields = getattr(cls, "__struct_fields__", ())
    own = {
        name: member for base in cls.__mro__[::-1] if _is_ours(base) for name, member in vars(base).items()
    }
    return {
        "bases": [base.__name__ for base in cls.__mro__[1:] if issubclass(base, Exception)],
        "members": {
            name: _call(member) if callable(member) else member if isinstance(member, int) else "a property"
            for name, member in own.items()
            if name not in fields and (name == "_repr_html_" or not name.startswith("_"))
        },
        **({"fields": _call(cls)} if fields else {}),
    }


def _is_ours(cls):
    return cls.__module__.startswith("shinpan")


def _call(function):
    every = inspect.signature(function).parameters.values()
    named = [each for each in every if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return {
        "is_async": inspect.iscoroutinefunction(function),
        "in_order": [each.name for each in named if each.kind == each.POSITIONAL_OR_KEYWORD],
        "keywords": [each.name for each in named] + ["**" for each in every if each.kind == each.VAR_KEYWORD],
        "demands": [each.name for each in named if each.default is each.empty],
        "defaults": {
            each.name: repr(each.default)
            for each in named
            if isinstance(each.default, int | float | str | tuple | None)
        },
    }


def commands(*path):
    """A command and those under it, read from their help."""
    page = printed(*path, "--help")
    arguments = _section(page, "Arguments")
    found = {
        " ".join(("shinpan", *path)): {
            "arguments": {str(place): ["one", *["many"] * ("..." in head)] for place, (head, _) in arguments},
            "flags": {
                flag: _flag(head, text)
                for _, (head, text) in _section(page, "Options")
                for flag in re.findall(r"--[\w-]+", head)
            },
            "demands": [
                head.split()[0] if head.startswith("-") else place
                for place, (head, text) in [*arguments, *_section(page, "Options")]
                if "required]" in text
            ],
        }
    }
    for _, (name, _) in _section(page, "Commands"):
        found |= commands(*path, name)
    return found


def _section(page, title):
    """Numbered entries of a help page, each as its head and its text."""
    body = page.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
    entries = (re.split(r"\s{2,}", entry.strip()) for entry in re.split(r"\n(?=  \S)", body) if entry.strip())
    return list(enumerate((head, " ".join(text)) for head, *text in entries))


def _flag(head, text):
    values = [word for word in head.split() if not word.startswith(("-", "/"))]
    choices = re.search(r"<(\w+(?:\|\w+)+)>", head)
    default = re.search(r"\[default: ([^;\]]+)", text)
    return {
        "values": len(values),
        "takes": [f"text={choice}" for choice in choices[1].split("|")] if choices else ["text"],
        **({"default": default[1]} if default else {}),
    }


def suite_keys():
    return _paths(json.loads(printed("schema")))


def json_fields(cls):
    """Every field that the JSON of a result can hold. Its makers' demands are no matter to its readers."""
    return {path: found["accepts"] for path, found in _paths(msgspec.json.schema(cls)).items()}


def _paths(root):
    """A JSON Schema by dotted path, free of the names that its parts happen to have."""
    found = {}

    def visit(schema, path):
        entry = found.setdefault(path, {"accepts": [], "demands": [], "limits": {}})
        if "default" in schema:
            entry["default"] = schema["default"]
        if "$ref" in schema:
            return visit(root["$defs"][schema["$ref"].rpartition("/")[2]], path)
        for option in schema.get("anyOf", ()):
            visit(option, path)
        entry["accepts"] += [each for each in _accepted(schema) if each not in entry["accepts"]]
        entry["demands"] += schema.get("required", [])
        entry["limits"] |= {key: schema[key] for key in (*LOWER_LIMITS, *UPPER_LIMITS) if key in schema}
        parts = {
            **schema.get("properties", {}),
            **{str(place): part for place, part in enumerate(schema.get("prefixItems", ()))},
            "[]": schema.get("items"),
            "*": schema.get("additionalProperties"),
            "(key)": schema.get("propertyNames"),
        }
        for name, part in parts.items():
            if isinstance(part, dict):
                visit(part, f"{path}.{name}")
        return None

    visit(root, "$")
    return found


def _accepted(schema):
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return [f"string={choice}" for choice in choices]
    return [schema["type"]] if "type" in schema else []


def fields_in(value, path="$"):
    """The dotted paths in a JSON value."""
    if isinstance(value, dict):
        return {path}.union(*(fields_in(part, f"{path}.{key}") for key, part in value.items()))
    if isinstance(value, list):
        return {path}.union(*(fields_in(part, f"{path}[]") for part in value))
    return {path}


def action(path=Path(__file__).parents[2] / "action.yml"):
    written = YAML(typ="safe").load(path)
    return {
        "inputs": {
            name: {"default": each["default"]} if "default" in each else {}
            for name, each in written["inputs"].items()
        },
        "demands": [name for name, each in written["inputs"].items() if each.get("required")],
        "outputs": list(written["outputs"]),
    }
