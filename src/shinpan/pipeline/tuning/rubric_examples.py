"""Re-anchoring a rubric: an example for each level, from labelled cases."""

from collections.abc import Mapping, Sequence

import polars as pl

from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.judgments import Judgments
from shinpan.methods.prompting.case_text import tagged
from shinpan.pipeline.tuning.label_parts import TEST_SHARE, LabelledCases, LabelParts, place_of, split_labels
from shinpan.suite.criteria import Rubric
from shinpan.text import short

MIN_HELD_OUT = 10
EXAMPLE_CHARACTERS = 1000  # of each text in an example, since every later call pays for it

LevelExamples = Mapping[int, tuple[Case, str]]  # by score: the case, and the system whose output it is


def anchoring_parts(labelled: LabelledCases, learned_before: dict[str, str]) -> LabelParts:
    """As for `align`. Where the third part is too small, it takes the last cases of the second."""
    earlier = sorted({place for case in labelled.cases if (place := place_of(case)) < 1 - TEST_SHARE})
    parts = split_labels(labelled, learned_before)
    while len(parts.test.cases) < MIN_HELD_OUT and earlier:
        parts = split_labels(labelled, learned_before, earlier.pop())
    return parts


def level_examples(parts: LabelParts, criterion: str, scores: Sequence[int]) -> LevelExamples:
    by_id = {case.id: case for case in (*parts.learn.cases, *parts.choose.cases)}
    sizes = pl.DataFrame(
        [
            (case.id, system, len(case.input) + len(output.text))
            for case in by_id.values()
            for system, output in case.outputs.items()
        ],
        schema={"id": pl.String, "system": pl.String, "size": pl.Int64},
        orient="row",
    )
    labels = pl.concat([parts.learn.labels, parts.choose.labels]).join(sizes, on=["id", "system"])
    examples = {score: (by_id[id], system) for score, (id, system) in _clearest(labels, scores).items()}
    if not examples or len(parts.test.cases) < MIN_HELD_OUT:
        raise InputError(
            f"Re-anchoring '{criterion}' needs labelled cases for its levels, and {MIN_HELD_OUT} more to "
            f"measure on. The labels give {len(examples)} and {len(parts.test.cases)}. "
            "Score more cases with `shinpan review`."
        )
    return examples


def with_examples(rubric: Rubric, examples: LevelExamples) -> Rubric:
    levels = [
        level.changed(example=_example(*examples[level.score])) if level.score in examples else level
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
    return tagged([(tag, short(text, EXAMPLE_CHARACTERS)) for tag, text in texts.items()])
