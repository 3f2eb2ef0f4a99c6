"""Re-anchoring a rubric: level examples from labelled cases, and the other cases to measure it on."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.judgments import OVERALL, Judgments, meaning_of_overall
from shinpan.methods.prompting.case_text import tagged
from shinpan.suite.criteria import Rubric

MIN_HELD_OUT = 10
_MOST_CHARACTERS = 1000  # of each text in an example, since every later call pays for it


@dataclass(frozen=True)
class LabelSplit:
    """Labelled outputs, divided. No case or group is on both sides."""

    examples: dict[int, tuple[Case, str]]  # by score: the case, and the system whose output it is
    held_out: tuple[Case, ...]  # with their labelled outputs only
    labels: Judgments  # of the held-out cases


def split_labels(
    labels: Judgments, cases: Sequence[Case], criterion: str, scores: Sequence[int], criteria: Sequence[str]
) -> LabelSplit:
    """`criteria` are all of the suite's, which say what a label that names none is about."""
    by_id = {case.id: case for case in cases}
    outputs = pl.DataFrame(
        [
            (case.id, system, len(case.input) + len(output.text))
            for case in cases
            for system, output in case.outputs.items()
        ],
        schema=["id", "system", "size"],
        orient="row",
    )
    about = pl.col("criterion").replace(OVERALL, meaning_of_overall(criteria))
    usable = (
        labels.filter(about == criterion, pl.col("score").is_not_null(), kind="score")
        .with_columns(criterion=pl.lit(criterion))
        .join(outputs, on=["id", "system"])
    )
    examples = {score: (by_id[id], system) for score, (id, system) in _clearest(usable, scores).items()}
    used = {case.group or case.id for case, _ in examples.values()}
    free = [case.id for case in cases if (case.group or case.id) not in used]
    # Routed labels are the judge's hardest cases: good examples, but no fair test.
    kept = usable.filter(pl.col("id").is_in(free), pl.col("sample").ne_missing("routed")).drop("size")
    held_out = tuple(
        replace(by_id[id], outputs={system: by_id[id].outputs[system] for system in systems})
        for id, systems in kept.group_by("id").agg(pl.col("system").unique().sort()).sort("id").iter_rows()
    )
    if not examples or len(held_out) < MIN_HELD_OUT:
        raise InputError(
            f"Re-anchoring '{criterion}' needs labelled cases for its levels, and {MIN_HELD_OUT} more to "
            f"measure on. The labels give {len(examples)} and {len(held_out)}. "
            "Score more cases with `shinpan review`."
        )
    return LabelSplit(examples, held_out, kept)


def with_examples(rubric: Rubric, split: LabelSplit) -> Rubric:
    levels = [
        level.changed(example=_example(*split.examples[level.score]))
        if level.score in split.examples
        else level
        for level in rubric.levels
    ]
    return rubric.changed(levels=levels)


def _clearest(labels: Judgments, scores: Sequence[int]) -> dict[int, tuple[str, str]]:
    """For each score, the output that raters gave it most unanimously, and then the shortest one."""
    outputs = labels.group_by("id", "system").agg(
        pl.col("size").first(),
        mean=pl.col("score").mean(),
        spread=pl.col("score").max() - pl.col("score").min(),
        raters=pl.len(),
    )
    ranked = outputs.sort("spread", -pl.col("raters").cast(pl.Int64), "size", "id", "system")
    at_level = {score: ranked.filter((pl.col("mean") - score).abs() < 0.5) for score in scores}
    return {score: (rows["id"][0], rows["system"][0]) for score, rows in at_level.items() if len(rows)}


def _example(case: Case, system: str) -> str:
    texts = {"example_input": case.input, "example_output": case.outputs[system].text}
    return tagged([(tag, _cut(text)) for tag, text in texts.items()])


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"
