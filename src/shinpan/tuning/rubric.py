"""Choose the teacher model, have a model write a rubric, and save a rubric as YAML.

The teacher writes guidelines or names kinds of failure. By default it is one of the judges.
"""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import walk_tree

from shinpan.calls import Reply, Request
from shinpan.errors import InputError
from shinpan.methods.parsing import JsonNode, items, member, required_json, text_at, texts_at
from shinpan.methods.prompting import bundled_request
from shinpan.methods.reply_schemas import TEXT, list_of, record
from shinpan.methods.spec import Unreadable
from shinpan.runner.plan import Plan
from shinpan.runner.planning import check_models
from shinpan.suite.load import load_suite
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion, EdgeCase, Level, Rubric, Suite
from shinpan.text import Language, printable

Strictness = Literal["lenient", "balanced", "strict"]

_MOST_LEVELS = 11
_CONNECTION = ("base_url", "api_key_env", "region")


def teacher_of(suite: Suite, named: object | None) -> Judge:
    """Return the named teacher, or else the first judge (of the last stage, in a cascade).

    A teacher from that judge's provider uses the judge's connection settings.
    """
    last_stage = suite.cascade.stages[-1] if suite.cascade else ()
    usual = next((judge for judge in suite.judges if judge.name in last_stage or not last_stage), None)
    if named is None and usual is None:
        raise InputError(
            f"The suite '{suite.name}' has no judge. Name a model, as in --teacher openai:MODEL."
        )
    if known := next((judge for judge in suite.judges if named in (judge.name, judge.model)), None):
        return known
    if named is None and usual:
        return usual
    [teacher] = load_suite({"data": [], "criteria": ["teacher"]}, judge=named).judges
    if usual and usual.provider == teacher.provider and teacher.base_url is None:
        teacher = teacher.changed(
            **{key: getattr(teacher, key) or getattr(usual, key) for key in _CONNECTION}
        )
    is_taken = any(judge.name == teacher.name for judge in suite.judges)
    return teacher.changed(name=f"{teacher.name} (teacher)") if is_taken else teacher


def with_teacher(plan: Plan, teacher: Judge, *, calling: bool = True) -> Plan:
    """Add the teacher to a plan, and check its models. The AWS stack serves whole runs only."""
    is_remote = plan.execution.executor == "aws"
    execution = plan.execution.changed(executor="local") if is_remote else plan.execution
    return check_models(replace(plan, teacher=teacher, execution=execution), calling=calling)


def rubric_request(
    judge: Judge, criterion: Criterion, domain: str, strictness: Strictness, language: Language
) -> Request:
    level = record({"label": TEXT, "description": TEXT, "characteristics": list_of(TEXT), "example": TEXT})
    schema = {
        "qualities": list_of(TEXT),
        "levels": record({str(score): level for score in described_scores(criterion)}),
        "edge_cases": list_of(record({"situation": TEXT, "guidance": TEXT})),
        "guidelines": list_of(TEXT),
    }
    return bundled_request(
        judge, "rubric", language, record(schema), criterion=criterion, domain=domain, strictness=strictness
    )


def read_rubric(criterion: Criterion, reply: Reply) -> tuple[Rubric, list[str]]:
    """Read the rubric, and the separate qualities that the judge finds in the criterion."""
    answer = required_json(reply.text, "levels")
    levels = member(answer, "levels")
    rubric = Rubric(
        levels=tuple(_level(score, member(levels, str(score))) for score in described_scores(criterion)),
        edge_cases=tuple(
            EdgeCase(situation=_filled(edge, "situation"), guidance=_filled(edge, "guidance"))
            for edge in items(answer, "edge_cases")
        ),
        guidelines=tuple(texts_at(answer, "guidelines")),
    )
    return rubric, texts_at(answer, "qualities")


def described_scores(criterion: Criterion) -> Sequence[int]:
    """Return every score of the scale, or five evenly spaced ones if there are too many to tell apart."""
    low, high = criterion.scale
    if high - low < _MOST_LEVELS:
        return range(low, high + 1)
    return [low + round((high - low) * quarter / 4) for quarter in range(5)]


def _level(score: int, level: JsonNode) -> Level:
    return Level(
        score=score,
        label=text_at(level, "label") or "",
        description=_filled(level, "description"),
        characteristics=tuple(texts_at(level, "characteristics")),
        example=text_at(level, "example") or None,
    )


def _filled(node: JsonNode, key: str) -> str:
    text = text_at(node, key) or ""
    if not text.strip():
        raise Unreadable(f"a '{key}' of the rubric is empty")
    return text


def check_new_yaml(path: Path, option: str) -> None:
    if path.exists() or not path.parent.is_dir() or path.suffix not in (".yaml", ".yml"):
        raise InputError(
            f"{option} {path}: name a .yaml file that does not exist yet, in a folder that does."
        )


def rubric_yaml(rubric: Rubric, remarks: Sequence[str] = ()) -> str:
    return editable_yaml(rubric.model_dump(mode="json", exclude_defaults=True) or {"guidelines": []}, remarks)


def editable_yaml(value: object, remarks: Sequence[str]) -> str:
    """Format a value as YAML that is easy to edit, with the `remarks` as comments at its top."""
    content = _printable(value)
    walk_tree(content)  # texts of several lines become blocks, which are easy to edit
    yaml, text = YAML(), io.StringIO()
    yaml.width = 2**20  # folding would add spaces inside Japanese
    yaml.indent(sequence=4, offset=2)
    yaml.dump(content, text)
    return "".join(f"# {remark}\n" for remark in remarks) + text.getvalue()


def _printable(value: object) -> object:
    """Remove control characters, which YAML's blocks cannot hold."""
    match value:
        case dict():
            return {key: _printable(each) for key, each in value.items()}
        case list():
            return [_printable(each) for each in value]
        case str():
            return printable("\n".join(value.strip().splitlines()))
    return value
