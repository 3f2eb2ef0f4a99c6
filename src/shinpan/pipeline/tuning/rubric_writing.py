"""Having a judge write a rubric, and the file that holds it."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import walk_tree

from shinpan.calls import Reply, Request
from shinpan.errors import InputError
from shinpan.methods.parsing.json_answers import items, member, required_json, text_at, texts_at
from shinpan.methods.parsing.loose_json import JsonNode
from shinpan.methods.prompting.questions import bundled_request
from shinpan.methods.prompting.reply_schemas import TEXT, list_of, record
from shinpan.methods.spec import Unreadable
from shinpan.suite.criteria import Criterion, EdgeCase, Level, Rubric
from shinpan.suite.models import Judge
from shinpan.text import Language, printable

Strictness = Literal["lenient", "balanced", "strict"]

_MOST_LEVELS = 11


def described_scores(criterion: Criterion) -> Sequence[int]:
    """Every score of the scale, or five evenly spaced ones where that would be too many to tell apart."""
    low, high = criterion.scale
    if high - low < _MOST_LEVELS:
        return range(low, high + 1)
    return [low + round((high - low) * quarter / 4) for quarter in range(5)]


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
    """The rubric, and the separate qualities that the judge finds in the criterion."""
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


def check_new_yaml(path: Path, option: str) -> None:
    if path.exists() or not path.parent.is_dir() or path.suffix not in (".yaml", ".yml"):
        raise InputError(
            f"{option} {path}: name a .yaml file that does not exist yet, in a folder that does."
        )


def rubric_yaml(rubric: Rubric, remarks: Sequence[str] = ()) -> str:
    return editable_yaml(rubric.model_dump(mode="json", exclude_defaults=True) or {"guidelines": []}, remarks)


def editable_yaml(value: object, remarks: Sequence[str]) -> str:
    """`remarks` are comments at its top."""
    content = _printable(value)
    walk_tree(content)  # texts of several lines become blocks, which are easy to edit
    yaml, text = YAML(), io.StringIO()
    yaml.width = 2**20  # folding would add spaces inside Japanese
    yaml.indent(sequence=4, offset=2)
    yaml.dump(content, text)
    return "".join(f"# {remark}\n" for remark in remarks) + text.getvalue()


def _printable(value: object) -> object:
    """YAML's blocks cannot hold control characters."""
    match value:
        case dict():
            return {key: _printable(each) for key, each in value.items()}
        case list():
            return [_printable(each) for each in value]
        case str():
            return printable("\n".join(value.strip().splitlines()))
    return value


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
