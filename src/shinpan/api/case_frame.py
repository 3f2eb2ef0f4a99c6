"""`Result.cases_frame()`: the cases behind a result, as a data frame."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from shinpan.analysis.explanation.case_scores import CaseScores, case_scores
from shinpan.analysis.gate.preparing import of_all_judged
from shinpan.cases import Case
from shinpan.data.cases.conversations import as_transcript, turns_in
from shinpan.judgments import SCHEMA
from shinpan.result import Result, with_cases
from shinpan.run_record import RunRecord

_KEY = {"id": pl.String, "system": pl.String}
_TEXTS = ("input", "output", "reference")
_LISTS = ("context", "retrieved")


def result_of(record: RunRecord) -> Result:
    return with_cases(record.result, partial(_cases_frame, record))


def _cases_frame(record: RunRecord) -> pl.DataFrame:
    scores = case_scores(record.judgments, of_all_judged(record)).drop("details")
    texts, own = _texts_and_columns(scores, record.cases)
    frame = pl.concat([scores, texts], how="horizontal")
    for column in (*own, *_recorded_columns(scores, record)):
        if column.name not in frame:
            frame = frame.with_columns(column)
        elif column.name not in (*_TEXTS, *_LISTS, "trial") and not frame[column.name].equals(column):
            frame = frame.with_columns(column.alias(f"own_{column.name}"))
    place = {case.id: number for number, case in enumerate(record.cases)}
    return frame.sort(
        pl.col("id").replace_strict(place, default=None, return_dtype=pl.Int64), maintain_order=True
    )


def _texts_and_columns(scores: CaseScores, cases: Sequence[Case]) -> tuple[pl.DataFrame, list[pl.Series]]:
    by_id = {case.id: case for case in cases}
    texts, cells = [], []
    for id, system, number in scores["id", "system", "trial"].iter_rows():
        whole = by_id.get(id) or Case(id=id, input="", outputs={})
        case = next((each for each in whole.each_trial(complete=True) if each.trial == number), whole)
        output = case.outputs.get(system)
        retrieved = None if output is None or output.retrieved is None else list(output.retrieved)
        texts.append(
            (
                _input_of(case) or None,
                case.text_of(system),
                case.reference,
                list(case.context_of(system)),
                retrieved,
            )
        )
        cells.append({**case.columns, **((output and output.columns) or {})})
    schema = dict.fromkeys(_TEXTS, pl.String()) | dict.fromkeys(_LISTS, pl.List(pl.String))
    names = [name for name in dict.fromkeys(name for row in cells for name in row) if name not in _KEY]
    own = [pl.Series(name, [row.get(name) or None for row in cells], pl.String) for name in names]
    return pl.DataFrame(texts, schema, orient="row"), own


def _input_of(case: Case) -> str:
    """Return a conversation as its messages in JSON, so that the frame can be given back as data."""
    cells = case.columns.values() if turns_in(case.input) else ()
    return next((cell for cell in cells if as_transcript(cell) == case.input), case.input)


def _recorded_columns(scores: CaseScores, record: RunRecord) -> Iterator[pl.Series]:
    """Those that stand beside the judgments: a recorded file's own, and the measures."""
    further = [name for name in record.judgments.columns if name not in SCHEMA]
    key = ["id", "system", "criterion", "trial"]
    rows = record.judgments.with_columns(system=pl.coalesce("system", "system_b")).select(*key, *further)
    joined = scores.select(key).join(
        rows.unique(key, keep="first"), on=key, how="left", nulls_equal=True, maintain_order="left"
    )
    return (joined[name] for name in further)
