"""Loading a suite from its file or from Python, and the JSON Schema of what may be written in one."""

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from shinpan.errors import InputError
from shinpan.methods.registry import METHODS
from shinpan.providers.spec import with_default_model
from shinpan.suite import models
from shinpan.suite.models import BASE, KINDS, Judge, ModelSystem, SystemKeys
from shinpan.suite.schema import CaseSource, Criterion, Rubric, Rules, Suite
from shinpan.suite.validate import conflicts, model_conflicts
from shinpan.suite.yaml_file import Origin, parse_yaml, read_yaml, yaml_text
from shinpan.text import command_words

SuiteSource = str | PathLike[str] | Mapping[str, object] | Suite

# A system's lists that may be written as one text, and how that becomes the list.
_LISTS_AS_TEXT: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("command", "setup"), command_words),
    **dict.fromkeys(("files", "ignored_files"), lambda pattern: [pattern]),
}


def load_suite(source: SuiteSource, **overrides: object) -> Suite:
    """Return a valid suite with its defaults filled in. An override that is not None replaces its key."""
    written, origin, own_file = _read(source)
    folder = source.folder if isinstance(source, Suite) else own_file.parent if own_file else Path.cwd()
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if overrides.keys() & {"judge", "judges"}:
        written = {key: value for key, value in written.items() if key not in ("judge", "judges")}
    written |= overrides
    origin = Origin(origin.name, origin.text, single_judge="judge" in written)
    if "files" in written and not isinstance(source, Suite):
        raise origin.error((("files",), "unknown key. The cases' files go under `data`."))
    if "judge" in written and "judges" in written:
        raise origin.error((("judge",), "`judges` is set too. Keep one of the two."))
    files = (*(source.files if isinstance(source, Suite) else ()), *_rubric_files(written, folder))
    overrides_pin = "baseline" in overrides or (isinstance(source, Suite) and source.overrides_pin)
    loaded = {"folder": folder, "files": files, "own_file": own_file, "overrides_pin": overrides_pin}
    suite = origin.validate(Suite, _full_suite(written, folder) | loaded)
    if problems := list(conflicts(suite)):
        raise origin.error(*problems)
    if suite.cascade and not suite.cascade.stages:
        return suite.changed(cascade=suite.cascade.changed(stages=[[judge.name] for judge in suite.judges]))
    return suite


def is_suite(source: object) -> TypeGuard[SuiteSource]:
    """Tell a suite from recorded judgments. Those may be YAML too, but then they are a list."""
    if isinstance(source, str | PathLike):
        path = Path(source)
        return path.suffix.lower() in (".yaml", ".yml") and isinstance(read_yaml(path), dict)
    return isinstance(source, Suite) or (isinstance(source, Mapping) and "data" in source)


def load_rules(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Rules:
    """Return the rules for recorded judgments. An override of `gate` changes only the keys that it names."""
    written = dict(base)
    for key, value in {**overrides, "measures": _full_measures(overrides.get("measures"))}.items():
        if isinstance(value, Mapping):
            written[key] = {**(written.get(key) or {}), **value}
        elif value is not None:
            written[key] = value
    return Origin("The options").validate(Rules, written | {"cascade": _full_cascade(written.get("cascade"))})


def load_system(file: Path, name: str) -> SystemKeys | None:
    """Return the system of this name that a suite file runs, or else its only one, or None if it runs none.

    The file's other keys are not checked, since it may be an old commit's.
    """
    origin = Origin(file.name, yaml_text(file))
    systems = origin.validate(CaseSource, {"data": (), "systems": _systems_in(origin)}).systems_to_run
    if len(systems) > 1 and name not in systems:
        raise InputError(
            f"{file.name} runs no system called '{name}'. Commit the suite as it is, then compare."
        )
    keys = systems.get(name) or next(iter(systems.values()), None)
    if isinstance(keys, ModelSystem) and (problems := list(model_conflicts(keys, ("systems", name)))):
        raise origin.error(*problems)
    return keys


def has_system(file: Path, name: str) -> bool:
    with suppress(InputError):  # not every YAML file is a suite
        return name in _systems_in(Origin(file.name, yaml_text(file)))
    return False


def _systems_in(origin: Origin) -> dict[str, Any]:
    match parse_yaml(origin.text, origin.name):
        case {"systems": dict(entries)}:
            return {str(name): _full_system(entry) for name, entry in entries.items()}
    return {}


def _read(source: SuiteSource) -> tuple[dict[str, Any], Origin, Path | None]:
    """Return a suite's keys as they are written, their origin, and its file if it has one."""
    if isinstance(source, Suite):
        return dict(source), Origin(f"The suite '{source.name}'"), source.own_file
    if isinstance(source, Mapping):
        return dict(source), Origin("The suite"), None
    path = Path(source)
    if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet", ".gz"):
        raise InputError(f"{path}: this is data, not a suite. Write one with: shinpan init {path}")
    origin = Origin(str(path), yaml_text(path))
    written = parse_yaml(origin.text, origin.name)
    if not isinstance(written, dict):
        raise InputError(
            f"{path}: a suite is YAML keys such as `data` and `judge`. `shinpan init` writes one."
        )
    return {"name": path.stem} | written, origin, path.absolute()


def _full_suite(written: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Spell out a suite's short forms. What is not understood is left as it is, for validation to name."""
    full = {key: value for key, value in written.items() if value is not None}
    if "judge" in full:
        full["judges"] = [full.pop("judge")]
    if isinstance(full.get("judges"), list | tuple):
        full["judges"] = _numbered_functions([_full_judge(judge) for judge in full["judges"]])
    if isinstance(full.get("systems"), list | tuple):
        full["systems"] = {str(name): name for name in full["systems"]}
    if isinstance(full.get("systems"), Mapping):
        full["systems"] = {str(name): _full_system(entry) for name, entry in full["systems"].items()}
    if "measures" in full:
        full["measures"] = _full_measures(full["measures"])
    if "against" in full:
        full["baseline"] = BASE
    if "cascade" in full:
        full["cascade"] = _full_cascade(full["cascade"])
    method = full.get("method", Suite.model_fields["method"].default)
    spec = METHODS.get(str(method))  # one whose score code computes is a criterion by itself
    criteria = full.get("criteria") or ([method] if spec and spec.scale and spec.bind else [])
    if isinstance(criteria, list | tuple):
        full["criteria"] = [_full_criterion(criterion, method, folder) for criterion in criteria]
    # Labels without a file's suffix are a column of the data.
    has_label_file = isinstance(full.get("labels"), str | Path) and bool(Path(full["labels"]).suffix)
    paths = {"data", "prompts", *["labels"] * has_label_file}
    return full | {key: _full_paths(full[key], folder) for key in paths & full.keys()}


def _full_paths(written: Any, folder: Path) -> Any:
    if isinstance(written, Mapping):
        return {str(key): _full_paths(each, folder) for key, each in written.items()}
    return folder / Path(written).expanduser() if isinstance(written, str | Path) else written


def _full_judge(written: Any) -> Any:
    if isinstance(written, str):
        written = {"model": written}
    elif callable(written):
        written = {"function": written}
    if not isinstance(written, Mapping | Judge):
        return written
    judge = dict(written)
    if judge.get("function"):
        judge.setdefault("model", f"python:{getattr(judge['function'], '__name__', 'function')}")
    if isinstance(judge.get("model"), str):
        judge["model"] = with_default_model(judge["model"])
    return judge | {"name": judge.get("name") or str(judge.get("model"))}


def _numbered_functions(judges: Sequence[Any]) -> Sequence[Any]:
    """Number different functions that have one name, such as two lambdas, from the second on."""
    functions: dict[str, list[object]] = {}
    for judge in judges:
        if isinstance(judge, dict) and judge.get("function") and judge["name"] == judge["model"]:
            earlier = functions.setdefault(judge["name"], [])
            if judge["function"] not in earlier:
                earlier.append(judge["function"])
            if place := earlier.index(judge["function"]):
                judge["name"] += f"#{place + 1}"
    return judges


def _full_system(written: Any) -> Any:
    if callable(written):
        return {"python": written}
    if not isinstance(written, Mapping):
        return written
    system = dict(written)
    for key, spell_out in {"model": with_default_model, **_LISTS_AS_TEXT}.items():
        if isinstance(system.get(key), str):
            with suppress(ValueError):  # a command with an open quote
                system[key] = spell_out(system[key])
    return system


def _full_measures(written: Any) -> Any:
    if isinstance(written, list | tuple):
        written = dict.fromkeys(map(str, written))
    return {name: keys or {} for name, keys in written.items()} if isinstance(written, Mapping) else written


def _full_cascade(written: Any) -> Any:
    match written:
        case bool():
            return {} if written else None
        case {"stages": list(stages)}:
            return {**written, "stages": [[each] if isinstance(each, str) else each for each in stages]}
    return written


def _full_criterion(written: Any, suite_method: Any, folder: Path) -> Any:
    if isinstance(written, str):
        written = {"name": written}
    if not isinstance(written, Mapping | Criterion):
        return written
    criterion = dict(written)
    implied = (name for name, spec in METHODS.items() if criterion.get(spec.criterion_key or ""))
    criterion["method"] = criterion.get("method") or next(implied, suite_method)
    if (spec := METHODS.get(str(criterion["method"]))) and spec.scale:
        criterion["scale"] = spec.scale
    if "rubric" in criterion:
        criterion["rubric"] = _full_rubric(criterion["rubric"], folder)
    return criterion


def _full_rubric(written: Any, folder: Path) -> Any:
    if _is_rubric_file(written):
        origin = Origin(str(folder / written), yaml_text(folder / written))
        rubric = parse_yaml(origin.text, origin.name)
        return origin.validate(Rubric, _full_rubric(rubric, folder) if isinstance(rubric, dict) else rubric)
    if isinstance(written, str | Path):
        return {"guidelines": [written]}
    if isinstance(written, Mapping) and written and all(str(key).isdecimal() for key in written):
        return {"levels": [{"score": score, "description": text} for score, text in written.items()]}
    return written


def _is_rubric_file(written: Any) -> bool:
    return isinstance(written, str | Path) and str(written).lower().endswith((".yaml", ".yml", ".json"))


def _rubric_files(written: Mapping[str, Any], folder: Path) -> list[Path]:
    criteria = written.get("criteria")
    listed = criteria if isinstance(criteria, list | tuple) else ()
    rubrics: list[Any] = [each.get("rubric") for each in listed if isinstance(each, Mapping)]
    return [folder / rubric for rubric in rubrics if _is_rubric_file(rubric)]


def suite_schema() -> dict[str, Any]:
    """Return the JSON Schema of a suite file: that of `Suite`, widened to admit the short forms."""
    whole = Suite.model_json_schema(schema_generator=_WithDescriptions)
    keys, parts = whole["properties"], {name: each["properties"] for name, each in whole["$defs"].items()}
    text, methods = {"type": "string"}, {"enum": list(METHODS)}
    texts = {"type": "array", "items": text}
    by_score = {"type": "object", "propertyNames": {"pattern": "^[0-9]+$"}, "additionalProperties": text}
    keys["method"] |= methods
    keys["prompts"]["propertyNames"] = methods
    parts["Criterion"]["method"]["anyOf"][0] |= methods
    _admit(keys["judges"], "items", text)
    keys["judge"] = {"description": "The judge, or just its model string.", **keys["judges"]["items"]}
    _admit(keys["criteria"], "items", text)
    column, *kinds = keys["systems"]["additionalProperties"]["oneOf"]
    keys["systems"]["additionalProperties"] = {"anyOf": [column, {"oneOf": kinds}]}
    _admit(keys, "systems", texts)
    for system in (parts[kind.__name__] for kind in KINDS.values()):
        for key in system.keys() & _LISTS_AS_TEXT.keys():
            _admit(system, key, text)
    _admit(keys["measures"], "additionalProperties", {"type": "null"})
    _admit(keys, "measures", texts)
    _admit(keys, "cascade", {"type": "boolean"})
    _admit(parts["Cascade"]["stages"], "items", text)
    _admit(parts["Criterion"], "rubric", text, by_score)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **whole}


def _admit(parent: dict[str, Any], key: str, *others: Mapping[str, Any]) -> None:
    described = {"description": parent[key]["description"]} if "description" in parent[key] else {}
    parent[key] = {**described, "anyOf": [parent[key], *others]}


class _WithDescriptions(GenerateJsonSchema):
    """Describes each key by its docstring. Pydantic can, but it would read them on every import."""

    def model_schema(self, schema: ModelSchema) -> dict[str, Any]:
        described = super().model_schema(schema)
        for base in (each for each in reversed(schema["cls"].__mro__) if issubclass(each, models.Settings)):
            for key, keys in described["properties"].items():
                if text := field_docstrings(base.__module__).get((base.__name__, key)):
                    keys["description"] = text
        return described


@cache
def field_docstrings(module: str) -> dict[tuple[str, str], str]:
    """Return the docstring below each field in a module, by the name of its class and its own."""
    docstrings = {}
    for node in ast.parse(inspect.getsource(import_module(module))).body:
        for pair in pairwise(node.body) if isinstance(node, ast.ClassDef) else ():
            match node, *pair:
                case ast.ClassDef(name), ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name, key] = inspect.cleandoc(text)
    return docstrings
