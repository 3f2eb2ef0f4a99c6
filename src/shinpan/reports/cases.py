"""Single cases in a run's report: the worst few, and the page's list of them all.

The words are chosen here, and the page's script lays them out.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count as counter
from typing import Any

import polars as pl
from msgspec import Struct

from shinpan.cases import Case, Output, Turn
from shinpan.data.transcripts import first_words, read_judged_output
from shinpan.judgments import NOT_APPLICABLE, OVERALL, Claim, ListedError, Quote, read_details
from shinpan.methods.checks import cell_of
from shinpan.methods.errors import is_of_the_output, possible_spans, quotable_texts
from shinpan.nested_cells import as_text
from shinpan.reports.blocks import Table, Widget, grouped, tabulate
from shinpan.reports.words import Words, count, number, one_line, percent
from shinpan.result import Result, WorstCase
from shinpan.run_record import RunRecord

MAX_CASES = 10_000  # the worst are kept, so that the page opens quickly whatever the run's size
_CASES_AT_ONCE = 100

_READING_ORDER = [
    pl.col("criterion") != OVERALL,
    *map(pl.col, ("criterion", "trial", "judge", "repeat", "order")),
]

_SCRIPTS = ("elements.js", "marks.js", "differences.js", "turns.js", "case.js", "case_list.js")


class CallView(Struct, frozen=True, omit_defaults=True):
    number: int  # from 1, as reasons count
    tool: str
    arguments: str = ""
    fault: str | None = None


class TurnView(Struct, frozen=True, omit_defaults=True):
    role: str
    speaker: str
    text: str = ""
    thinking: str = ""
    calls: tuple[CallView, ...] = ()


TableRow = dict[str, Any]  # a row of a Polars table
Shown = str | list[TurnView]
Passage = tuple[str, Shown, str]  # a label, the text, and the key by which errors refer to it


class ErrorView(Struct, frozen=True, omit_defaults=True):
    issue_type: str
    severity: str
    span: str = ""
    reason: str = ""
    text: str | None = None  # the key of the text that it is marked in
    places: list[tuple[int, int]] = []
    doubt: str | None = None  # that its words are not found, or are found more than once


class JudgmentView(Struct, frozen=True, omit_defaults=True):
    criterion: str
    answer: str
    system: str | None = None  # none for a verdict, which is about a pair
    about: str = ""  # the judge, the order and the confidence
    reason: str | None = None
    asides: tuple[tuple[str, str], ...] = ()  # (label, text)
    evidence: tuple[Quote, ...] = ()
    errors: tuple[ErrorView, ...] = ()
    claims: tuple[Claim, ...] = ()


class CriterionValue(Struct, frozen=True, omit_defaults=True):
    """How one candidate did on one criterion."""

    candidate: str
    criterion: str
    text: str
    gain: float | None = None
    decides: bool = True
    doubt: str | None = None
    fails_rule: bool = False


class CaseView(Struct, frozen=True, omit_defaults=True):
    id: str
    values: list[CriterionValue]
    remarks: list[JudgmentView]
    task: str | None = None
    start: str = ""  # the first words of its input
    input: str = ""
    outputs: list[Passage] = []  # the baseline first
    sources: list[Passage] = []  # the reference, the context, further trials and the like
    kinds: list[tuple[str, str]] = []  # of failure, each with a system that shows it


def worst_case_tables(result: Result, cases: Sequence[Case], say: Words) -> list[Table]:
    """List the worst cases with each input's first words, since an id may be only a hash."""
    ids = {case.id for case in result.worst_cases}
    inputs = {case.id: say.excerpt(first_words(case.input)) for case in cases if case.id in ids}
    several = len(({each.system for each in result.systems} | {*result.candidates}) - {result.baseline}) > 1
    verdicts = {each.criterion for each in result.comparisons if each.kind == "verdict"}
    errors = {error.error for each in result.failures for error in each.errors}

    def values(case: WorstCase) -> str:
        if case.fails_rule:
            return say("worth.fails_rule")
        kind = "verdict" if case.criterion in verdicts and case.baseline_value is None else "score"
        return _case_values(kind, case.baseline_value, case.candidate_value, say)

    def reason(case: WorstCase) -> str:
        """Say what a method's reason is, where it is no judge's own words."""
        method = result.methods.get(case.criterion, "")
        said = say.reason(case.reason or "", case.shown, method)
        if not said:
            return say.section("no_reason_of").get(method, "")
        is_named = method in say.section("reason_of") and case.reason not in errors
        return say(f"reason_of.{method}", reason=said) if is_named else said

    rows = (
        {
            "case": case.id,
            "input": inputs.get(case.id) or None,
            "system": case.candidate if several else None,
            "values": f"{say.criterion(case.criterion)}: {values(case)}",
            "reason": one_line(reason(case), 200) or None,
        }
        for case in result.worst_cases
    )
    return tabulate(say, say("title.worst"), rows)


def _case_values(kind: str, baseline: float | None, candidate: float | None, say: Words) -> str:
    """Say what one case came to, from the candidate's side."""
    if kind == "verdict" and candidate is not None:
        return say("worth.loss" if candidate < 0.5 else "worth.win" if candidate > 0.5 else "worth.tie")
    value = say("worth.missing") if candidate is None else count(candidate)
    return value if baseline is None else f"{count(baseline)} → {value}"


def case_list(record: RunRecord, say: Words) -> Widget:
    result, total = record.result, record.by_case["id"].n_unique()
    is_compared = bool(result.comparisons) and record.rules.paired
    content = {
        "capped": total > MAX_CASES and say("page.capped", shown=count(MAX_CASES), total=count(total)),
        "is_compared": is_compared,
        "filters": {"rule": bool(result.rules), "doubt": True, "missing": True},  # the others compare
        "has_errors": bool(result.errors),
        "settings": {
            "baseline": result.baseline if is_compared else None,
            "words": say.section("script"),
            "severities": say.section("severity"),
            "kinds": [kind.name for kind in result.failure_kinds],
        },
        "cases": partial(_case_views, record, say),
    }
    return Widget("cases.html", content, _SCRIPTS)


def _case_views(record: RunRecord, say: Words) -> Iterator[CaseView]:
    """Yield the result's worst cases, then the rest in the same order: by rules, then by the gated loss."""
    gated = {each.criterion for each in record.result.comparisons if each.gated}
    rules = [rule for rule in record.result.rules if rule.gated]
    gated |= {rule.criterion for rule in rules if gated}
    failing = {(id, rule.criterion, rule.system) for rule in rules for id in rule.cases}
    by_case = record.by_case.with_columns(decides=pl.col("criterion").is_in(gated) if gated else pl.lit(True))
    gain = pl.col("gain").filter("decides")
    confidence = pl.col("confidence").filter("decides").fill_null(0).filter(gain == gain.min())
    order = by_case.group_by("id").agg(worst=gain.min(), doubt=-confidence.max())
    keeps_rules = ~pl.col("id").is_in(list({id for id, *_ in failing}))
    rest = order.sort(keeps_rules, "worst", "doubt", "id", nulls_last=True)["id"]
    named = (case.id for case in record.result.worst_cases if case.id in rest)
    ids = list(dict.fromkeys([*named, *rest.head(MAX_CASES)]))[:MAX_CASES]

    values, judgments = _rows_of_each(by_case, ids), _rows_of_each(record.judgments, ids, _READING_ORDER)
    cases = {case.id: case for case in record.cases}
    checks = (criterion.check for criterion in record.rules.criteria if criterion.check)
    columns = list(dict.fromkeys(column for check in checks for column in check.columns.values()))
    name_judges = record.judgments["judge"].drop_nulls().n_unique() > 1

    kinds: dict[str, list[tuple[str, str]]] = {}
    for kind in record.result.failure_kinds:
        for system, rate in kind.rates.items():
            for id in rate.cases:
                kinds.setdefault(id, []).append((kind.name, system))

    def view(case: Case, own_values: Sequence[TableRow], rows: Sequence[TableRow]) -> CaseView:
        outputs = [_output(system, output, system, 0, rows, say) for system, output in case.outputs.items()]
        return CaseView(
            id=case.id,
            task=own_values[0]["task"],
            values=[_value(row, failing, say) for row in own_values],
            remarks=[_judgment_view(row, case, name_judges, say) for row in rows],
            start=first_words(case.input),
            input=case.input,
            outputs=sorted(outputs, key=lambda output: output[0] != record.result.baseline),
            sources=_sources(case, columns, rows, say),
            kinds=kinds.get(case.id, []),
        )

    shown = (cases.get(id) or Case(id=id, input="", outputs={}) for id in ids)
    return map(view, shown, values, judgments)


def _rows_of_each(
    table: pl.DataFrame, ids: Sequence[str], order: Sequence[pl.Expr] = ()
) -> Iterator[list[TableRow]]:
    """Yield each case's rows. Only a few cases' are made at a time, since a dict takes much room."""
    for start in range(0, len(ids), _CASES_AT_ONCE):
        some = ids[start : start + _CASES_AT_ONCE]
        part = table.filter(pl.col("id").is_in(some)).sort("id", *order, maintain_order=True)
        by_id = grouped(part.iter_rows(named=True), lambda row: row["id"])
        yield from (by_id.pop(id, []) for id in some)


def _output(
    label: str, output: Output, system: str, trial: int, rows: Sequence[TableRow], say: Words
) -> Passage:
    own = (row for row in rows if row["system"] == system and (row["trial"] or 0) == trial)
    turns = read_judged_output(output).turns  # the first release kept a chat's JSON
    return label, _turn_views(turns, own, say) or output.text, f"output {trial} {system}"


def _turn_views(
    turns: Sequence[Turn], rows: Iterable[Mapping[str, Any]], say: Words
) -> list[TurnView] | None:
    """Return an output's turns with the first wrong call marked, or None if its errors are marked in text."""
    details = [(read_details(row["details"]), row) for row in rows] if turns else []
    if not turns or any(each.errors for each, _ in details):
        return None
    wrong = [(each.wrong_call + 1, row["reason"]) for each, row in details if each.wrong_call is not None]
    faults, numbers = dict(sorted(wrong, key=lambda each: each[0])[:1]), counter(1)
    return [
        TurnView(
            role=turn.role,
            speaker=" · ".join(filter(None, (say(f"speaker.{turn.role}"), turn.tool))),
            text=turn.text,
            thinking=turn.thinking,
            calls=tuple(
                CallView(number, call.name, as_text(call.arguments or ""), faults.get(number))
                for call, number in zip(turn.calls, numbers, strict=False)
            ),
        )
        for turn in turns
    ]


def _sources(case: Case, columns: Sequence[str], rows: Sequence[TableRow], say: Words) -> list[Passage]:
    """Return the case's other texts. `columns` are those that its checks read."""
    context, expected = say("case.context"), {column: cell_of(case, "", column) for column in columns}
    outputs = case.outputs.items()
    sources: list[tuple[str, Shown | None, str]] = [
        (say("case.reference"), None if case.reference in expected.values() else case.reference, ""),
        *((column, cell, "") for column, cell in expected.items()),
        *((f"{say('case.retrieved')}: {name}", ", ".join(own.retrieved or ()), "") for name, own in outputs),
        (context, "\n\n".join(case.context), "context"),
        *(
            (f"{context}: {name}", "\n\n".join(own.passages or ()), f"context 0 {name}")
            for name, own in outputs
        ),
        (say("case.guide"), case.guide, ""),
        *(
            _output(f"{name}: {say('case.trial', trial=number + 1)}", own, name, number, rows, say)
            for number, trial in enumerate(case.further_trials, 1)
            for name, own in trial.outputs.items()
        ),
    ]
    return [(label, text, key) for label, text, key in sources if text]


def _value(row: TableRow, failing: Collection[tuple[str, str, str]], say: Words) -> CriterionValue:
    text = _case_values(row["kind"], row["baseline_value"], row["candidate_value"], say)
    if row["tie_reason"] not in (None, "judged", row["doubt"]):
        text += f" ({say.name('why', row['tie_reason'])})"
    return CriterionValue(
        candidate=row["candidate"],
        criterion=say.criterion(row["criterion"]),
        text=text,
        gain=None if row["gain"] is None else round(row["gain"], 4),
        decides=row["decides"],
        doubt=row["doubt"] and say.name("why", row["doubt"]),
        fails_rule=(row["id"], row["criterion"], row["candidate"]) in failing,
    )


def _answer(row: TableRow, say: Words) -> str:
    if winner := row["winner"]:
        return say("worth.tie") if winner == "tie" else say("case.wins", system=row[f"system_{winner}"])
    if row["cause"] == NOT_APPLICABLE:
        return say("case.not_applicable")
    if row["score"] is None:
        return say("case.missing", cause=say.name("cause", row["cause"] or "not_judged"))
    if row["kind"] == "rank":
        return say("case.rank", rank=count(row["score"]))
    return f"{count(row['score'])} / {count(row['scale_max'])}"


def _about(row: TableRow, name_judge: bool, say: Words) -> str:
    shown = [row[f"system_{side}"] for side in row["order"] or ""]
    parts = [
        name_judge and row["judge"],
        shown and say("case.order", first=shown[0], second=shown[1]),
        row["position"] and say("case.position", position=row["position"]),
        row["trial"] is not None and say("case.trial", trial=row["trial"] + 1),
        row["repeat"] and say("case.repeat", repeat=row["repeat"] + 1),
        row["confidence"] is not None and say("case.confidence", confidence=number(row["confidence"])),
        row["probability"] is not None
        and say("case.probability", system=row["system_b"], probability=percent(row["probability"])),
        *(say.name("flag", flag) for flag in (row["flags"] or "").split()),
    ]
    return " · ".join(part for part in parts if part)


def _judgment_view(row: TableRow, case: Case, name_judge: bool, say: Words) -> JudgmentView:
    details = read_details(row["details"])
    asides = [
        (row["system_a"], details.analysis_a),
        (row["system_b"], details.analysis_b),
        (say("case.improvement"), details.improvement),
        (say("case.message"), say.failure(details.message or "")),
        *(
            (say("case.failed", system=name), say.reason(error))
            for name, error in (details.errors_of_systems or {}).items()
        ),
    ]
    return JudgmentView(
        criterion=say.criterion(row["criterion"]),
        answer=_answer(row, say),
        system=row["system"],
        about=_about(row, name_judge, say),
        reason=None if details.errors_of_systems else row["reason"],
        asides=tuple((label, text) for label, text in asides if text),
        evidence=details.evidence,
        errors=tuple(_error_views(details.errors or (), row, case, say)),
        claims=details.claims or (),
    )


def _error_views(errors: Sequence[ListedError], row: TableRow, case: Case, say: Words) -> Iterator[ErrorView]:
    system, trial = row["system"], row["trial"] or 0
    judged = (
        next((each for each in case.each_trial() if (each.trial or 0) == trial), case) if errors else case
    )
    texts = quotable_texts(judged, system) if errors else {}
    has_passages = system in judged.outputs and judged.outputs[system].passages is not None
    for error in errors:
        where = error.found_in or ""
        places = possible_spans(error, errors, texts.get(where, ""))
        lost = "not_in_output" if is_of_the_output(error) else "unverified"
        doubt = "ambiguous" if len(places) > 1 else lost if error.span and not where else None
        is_own = where == "output" or (where == "context" and has_passages)
        yield ErrorView(
            issue_type=say.name("issue_type", error.issue_type),
            severity=error.severity,
            span=error.span,
            reason=error.reason,
            text=f"{where} {trial} {system}" if is_own else error.found_in,
            places=places,
            doubt=doubt and say(f"script.{doubt}"),
        )
