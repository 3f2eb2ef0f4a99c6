"""What the report's script needs to show each case. The words are chosen here; the script lays them out."""

from typing import Any

import msgspec
import polars as pl
from msgspec import Struct

from shinpan.cases import Case
from shinpan.judgments import OVERALL
from shinpan.reports.detail_tables import case_values
from shinpan.reports.display import count, number, percent
from shinpan.reports.table import grouped
from shinpan.reports.words import Words
from shinpan.run_record import RunRecord

MAX_CASES = 10_000  # the worst are kept, so that the page opens quickly whatever the run's size

_READING_ORDER = [pl.col("criterion") != OVERALL, *map(pl.col, ("criterion", "judge", "repeat", "order"))]

Record = dict[str, Any]  # a row of a Polars table


class Quote(Struct, frozen=True):
    quote: str
    verified: bool = True


class Error(Struct, frozen=True, omit_defaults=True):
    issue_type: str = ""
    severity: str = ""
    span: str = ""
    reason: str = ""
    found_in: str | None = None
    start: int | None = None
    end: int | None = None


class Claim(Struct, frozen=True):
    claim: str
    supported: bool
    evidence: str | None = None


class Details(Struct, frozen=True):
    """The parts of a judgment's `details` that the page shows."""

    evidence: tuple[Quote, ...] = ()
    errors: tuple[Error, ...] = ()
    claims: tuple[Claim, ...] = ()
    improvement: str | None = None
    analysis_a: str | None = None
    analysis_b: str | None = None
    message: str | None = None


class Remark(Struct, frozen=True, omit_defaults=True):
    """One judgment."""

    criterion: str
    answer: str
    system: str | None = None  # none for a verdict, which is about a pair
    about: str = ""  # the judge, the order and the confidence
    reason: str | None = None
    asides: tuple[tuple[str, str], ...] = ()  # (label, text)
    evidence: tuple[Quote, ...] = ()
    errors: tuple[Error, ...] = ()
    claims: tuple[Claim, ...] = ()


class Value(Struct, frozen=True, omit_defaults=True):
    """How one candidate did on one criterion."""

    candidate: str
    criterion: str
    text: str
    gain: float | None = None
    decides: bool = True
    doubt: str | None = None


class CaseView(Struct, frozen=True, omit_defaults=True):
    id: str
    values: list[Value]
    remarks: list[Remark]
    task: str | None = None
    input: str = ""
    outputs: list[tuple[str, str]] = []  # the baseline first
    sources: list[tuple[str, str]] = []  # (label, text): the reference, the context and the marking guide


def case_views(record: RunRecord, say: Words) -> list[CaseView]:
    """Worst first. The criteria that decide the gate decide the order."""
    gated = {each.criterion for each in record.result.comparisons if each.gated}
    by_case = record.by_case.with_columns(decides=pl.col("criterion").is_in(gated) if gated else pl.lit(True))
    gain = pl.col("gain").filter("decides")
    order = by_case.group_by("id").agg(worst=gain.min(), total=gain.sum())
    ids = order.sort("worst", "total", "id", nulls_last=True)["id"].head(MAX_CASES).to_list()

    def rows_by_id(table: pl.DataFrame) -> dict[str, list[Record]]:
        return grouped(table.filter(pl.col("id").is_in(ids)).iter_rows(named=True), lambda row: row["id"])

    values, judgments = rows_by_id(by_case), rows_by_id(record.judgments.sort(_READING_ORDER))
    cases = {case.id: case for case in record.cases}
    name_judges = record.judgments["judge"].drop_nulls().n_unique() > 1
    views = []
    for id in ids:
        case = cases.get(id) or Case(id=id, input="", outputs={})
        views.append(
            CaseView(
                id=id,
                task=values[id][0]["task"],
                values=[_value(row, say) for row in values[id]],
                remarks=[_remark(row, name_judges, say) for row in judgments.get(id, [])],
                input=case.input,
                outputs=sorted(
                    ((name, each.text) for name, each in case.outputs.items()),
                    key=lambda output: output[0] != record.result.baseline,
                ),
                sources=_sources(case, say),
            )
        )
    return views


def _sources(case: Case, say: Words) -> list[tuple[str, str]]:
    sources = [
        (say("case.reference"), case.reference),
        (say("case.context"), "\n\n".join(case.context)),
        *(
            (f"{say('case.context')}: {name}", "\n\n".join(own.passages or ()))
            for name, own in case.outputs.items()
        ),
        (say("case.guide"), case.guide),
    ]
    return [(label, text) for label, text in sources if text]


def _value(row: Record, say: Words) -> Value:
    text = case_values(row["kind"], row["baseline_value"], row["candidate_value"], say).replace("->", "→")
    if row["tie_reason"] not in (None, "judged", row["doubt"]):
        text += f" ({say.name('why', row['tie_reason'])})"
    return Value(
        candidate=row["candidate"],
        criterion=say.criterion(row["criterion"]),
        text=text,
        gain=None if row["gain"] is None else round(row["gain"], 4),
        decides=row["decides"],
        doubt=row["doubt"] and say.name("why", row["doubt"]),
    )


def _details(text: str | None) -> Details:
    try:
        return msgspec.json.decode(text or "{}", type=Details)
    except msgspec.DecodeError:  # a recorded file may use the column for something else
        return Details()


def _answer(row: Record, say: Words) -> str:
    if row["winner"]:
        return (
            say("worth.tie")
            if row["winner"] == "tie"
            else say("case.wins", system=row[f"system_{row['winner']}"])
        )
    if row["score"] is None:
        return say("case.missing", cause=say.name("cause", row["cause"] or "not_judged"))
    if row["kind"] == "rank":
        return say("case.rank", rank=count(row["score"]))
    return f"{count(row['score'])} / {count(row['scale_max'])}"


def _about(row: Record, name_judge: bool, say: Words) -> str:
    shown = [row[f"system_{side}"] for side in row["order"] or ""]
    parts = [
        name_judge and row["judge"],
        shown and say("case.order", first=shown[0], second=shown[1]),
        row["position"] and say("case.position", position=row["position"]),
        row["repeat"] and say("case.repeat", repeat=row["repeat"] + 1),
        row["confidence"] is not None and say("case.confidence", confidence=number(row["confidence"])),
        row["probability"] is not None
        and say("case.probability", system=row["system_b"], probability=percent(row["probability"])),
        *(say.name("flag", flag) for flag in (row["flags"] or "").split()),
    ]
    return " · ".join(part for part in parts if part)


def _remark(row: Record, name_judge: bool, say: Words) -> Remark:
    details = _details(row["details"])
    asides = [
        (row["system_a"], details.analysis_a),
        (row["system_b"], details.analysis_b),
        (say("case.improvement"), details.improvement),
        (say("case.message"), details.message),
    ]
    return Remark(
        criterion=say.criterion(row["criterion"]),
        answer=_answer(row, say),
        system=row["system"],
        about=_about(row, name_judge, say),
        reason=row["reason"],
        asides=tuple((label, text) for label, text in asides if text),
        evidence=details.evidence,
        errors=tuple(
            msgspec.structs.replace(error, issue_type=say.name("issue_type", error.issue_type))
            for error in details.errors
        ),
        claims=details.claims,
    )
