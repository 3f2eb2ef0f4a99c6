"""The short ways to write a suite, spelled out in full. What is not understood is left for validation."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shinpan.methods.registry import METHODS
from shinpan.providers.registry import with_default_model
from shinpan.suite.criteria import Criterion, Rubric
from shinpan.suite.key_errors import Origin, problems_in
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge
from shinpan.suite.systems import BASE
from shinpan.suite.yaml_file import parse_yaml, yaml_text
from shinpan.text import command_words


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
