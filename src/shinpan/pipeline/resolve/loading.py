"""Loading a suite, from its file or from Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

from pydantic import ValidationError

from shinpan.pipeline.resolve.conflicts import conflicts
from shinpan.pipeline.resolve.shorthand import full_cascade, full_measures, rubric_files, spelled_out
from shinpan.suite.key_errors import Origin, problems_in
from shinpan.suite.keys import Suite
from shinpan.suite.rules import Rules
from shinpan.suite.yaml_file import parse_yaml, read_yaml, yaml_text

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
