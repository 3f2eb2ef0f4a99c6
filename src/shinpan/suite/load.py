"""Loading a suite from its file, from Python or from a bundled template, with its shorthand spelled out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

from pydantic import ValidationError

from shinpan.methods.registry import METHODS
from shinpan.providers.spec import with_default_model
from shinpan.suite.models import BASE, Judge
from shinpan.suite.schema import Criterion, Rubric, Rules, Suite
from shinpan.suite.validate import conflicts
from shinpan.suite.yaml_file import Origin, parse_yaml, problems_in, read_yaml, yaml_text
from shinpan.text import command_words

# The short ways to write a suite, spelled out in full. What is not understood is left for validation.


def spelled_out(written: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    full = {key: value for key, value in written.items() if value is not None}
    if "judge" in full:
        full["judges"] = [full.pop("judge")]
    if isinstance(full.get("judges"), list | tuple):
        full["judges"] = _full_judges(full["judges"])
    if isinstance(full.get("systems"), list | tuple):
        full["systems"] = {str(name): name for name in full["systems"]}
    if isinstance(full.get("systems"), Mapping):
        full["systems"] = {str(name): full_system(entry) for name, entry in full["systems"].items()}
    if "measures" in full:
        full["measures"] = full_measures(full["measures"])
    if "against" in full:
        full["baseline"] = BASE
    if "cascade" in full:
        full["cascade"] = full_cascade(full["cascade"])
    method = full.get("method", Suite.model_fields["method"].default)
    spec = METHODS.get(str(method))  # one whose score code computes is a criterion by itself
    criteria = full.get("criteria") or ([method] if spec and spec.scale and spec.bind else [])
    if isinstance(criteria, list | tuple):
        full["criteria"] = [_full_criterion(criterion, method, folder) for criterion in criteria]
    return full | _located_files(full, folder)


def _full_judges(written: Sequence[Any]) -> list[Any]:
    """Different functions with one name, such as two lambdas, are numbered from the second on."""
    judges = [full_judge(judge) for judge in written]
    functions: dict[str, list[object]] = {}
    for judge in judges:
        if isinstance(judge, dict) and judge.get("function") and judge["name"] == judge["model"]:
            earlier = functions.setdefault(judge["name"], [])
            if judge["function"] not in earlier:
                earlier.append(judge["function"])
            if place := earlier.index(judge["function"]):
                judge["name"] += f"#{place + 1}"
    return judges


def full_judge(written: Any) -> Any:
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


def full_system(written: Any) -> Any:
    if callable(written):
        return {"python": written}
    if not isinstance(written, Mapping):
        return written
    system = dict(written)
    if isinstance(system.get("model"), str):
        system["model"] = with_default_model(system["model"])
    for key in ("command", "setup"):
        if isinstance(system.get(key), str):
            with suppress(ValueError):
                system[key] = command_words(system[key])
    for key in ("files", "ignored_files"):
        if isinstance(system.get(key), str):
            system[key] = [system[key]]
    return system


def full_measures(written: Any) -> Any:
    if isinstance(written, list | tuple):
        written = dict.fromkeys(map(str, written))
    return {name: keys or {} for name, keys in written.items()} if isinstance(written, Mapping) else written


def full_cascade(written: Any) -> Any:
    if isinstance(written, bool):
        return {} if written else None
    if isinstance(written, Mapping) and isinstance(written.get("stages"), list):
        return {
            **written,
            "stages": [[each] if isinstance(each, str) else each for each in written["stages"]],
        }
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
    if isinstance(written, str | Path):
        return _read_rubric(folder / written) if _is_rubric_file(written) else {"guidelines": [written]}
    if isinstance(written, Mapping) and written and all(str(key).isdecimal() for key in written):
        return {"levels": [{"score": score, "description": text} for score, text in written.items()]}
    return written


def _is_rubric_file(written: Any) -> bool:
    return isinstance(written, str | Path) and str(written).lower().endswith((".yaml", ".yml", ".json"))


def rubric_files(written: Mapping[str, Any], folder: Path) -> list[Path]:
    criteria = written.get("criteria")
    listed = criteria if isinstance(criteria, list | tuple) else ()
    rubrics: list[Any] = [each.get("rubric") for each in listed if isinstance(each, Mapping)]
    return [folder / rubric for rubric in rubrics if _is_rubric_file(rubric)]


def _read_rubric(path: Path) -> Rubric:
    origin = Origin(str(path), yaml_text(path))
    written = parse_yaml(origin.text, origin.name)
    try:
        return Rubric.model_validate(
            _full_rubric(written, path.parent) if isinstance(written, dict) else written
        )
    except ValidationError as error:
        raise origin.error(problems_in(error, Rubric)) from None


def _located_files(full: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def locate(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): locate(each) for key, each in value.items()}
        return folder / Path(value).expanduser() if isinstance(value, str | Path) else value

    files = {key: locate(full[key]) for key in ("data", "prompts") if key in full}
    labels = full.get("labels")
    # Labels without a file's suffix are a column of the data.
    if isinstance(labels, str | Path) and Path(labels).suffix:
        files["labels"] = locate(labels)
    return files


# Loading a suite, from its file or from Python.

SuiteSource = str | PathLike[str] | Mapping[str, object] | Suite


def load_suite(source: SuiteSource, **overrides: object) -> Suite:
    """A valid suite with its defaults filled in. An override replaces a top-level key, unless it is None."""
    written, origin, folder = _read(source)
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if overrides.keys() & {"judge", "judges"}:
        written = {key: value for key, value in written.items() if key not in ("judge", "judges")}
    written |= overrides
    origin = Origin(origin.name, origin.text, single_judge="judge" in written)
    if "files" in written and not isinstance(source, Suite):
        raise origin.error([(("files",), "unknown key. The cases' files go under `data`.")])
    if "judge" in written and "judges" in written:
        raise origin.error([(("judge",), "`judges` is set too. Keep one of the two.")])
    files = source.files if isinstance(source, Suite) else ()
    files += tuple(rubric_files(written, folder))
    loaded = {"folder": folder, "files": files, "own_file": _own_file(source)}
    try:
        suite = Suite.model_validate(spelled_out(written, folder) | loaded)
    except ValidationError as error:
        raise origin.error(problems_in(error, Suite)) from None
    if problems := list(conflicts(suite)):
        raise origin.error(problems)
    if suite.cascade and not suite.cascade.stages:
        return load_suite(suite, cascade=dict(suite.cascade, stages=[judge.name for judge in suite.judges]))
    return suite


def is_suite(source: object) -> TypeGuard[SuiteSource]:
    """Recorded judgments may be YAML too, but then they are a list."""
    if isinstance(source, str | PathLike):
        path = Path(source)
        return path.suffix.lower() in (".yaml", ".yml") and isinstance(read_yaml(path), dict)
    return isinstance(source, Suite) or (isinstance(source, Mapping) and "data" in source)


def load_rules(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Rules:
    """Rules for recorded judgments. Overrides of `gate` and `cascade` change only the keys they name."""
    written = dict(base)
    for key, value in {**overrides, "measures": full_measures(overrides.get("measures"))}.items():
        if isinstance(value, Mapping):
            written[key] = {**(written.get(key) or {}), **value}
        elif value is not None:
            written[key] = value
    try:
        return Rules.model_validate(written | {"cascade": full_cascade(written.get("cascade"))})
    except ValidationError as error:
        raise Origin("The options").error(problems_in(error, Rules)) from None


def _own_file(source: SuiteSource) -> Path | None:
    if isinstance(source, Suite):
        return source.own_file
    return None if isinstance(source, Mapping) else Path(source).absolute()


def _read(source: SuiteSource) -> tuple[dict[str, Any], Origin, Path]:
    if isinstance(source, Suite):
        return dict(source), Origin(f"The suite '{source.name}'"), source.folder
    if isinstance(source, Mapping):
        return dict(source), Origin("The suite"), Path.cwd()
    path = Path(source)
    if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet", ".gz"):
        raise Origin(str(path)).error(
            [((), f"this is data, not a suite. Write one with: shinpan init {path}")]
        )
    origin = Origin(str(path), yaml_text(path))
    written = parse_yaml(origin.text, origin.name)
    if not isinstance(written, dict):
        raise origin.error(
            [((), "a suite is YAML keys such as `data` and `judge`. `shinpan init` writes one.")]
        )
    return {"name": path.stem} | written, origin, path.absolute().parent


# The suite file's JSON Schema, for editors.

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
