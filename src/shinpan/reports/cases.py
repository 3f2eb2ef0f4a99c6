"""Single cases in a run's report: the worst few, and all that a page shows of each.

The words are chosen here, and the page's script lays them out.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count as counter
from operator import itemgetter
from statistics import fmean
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from shinpan.cases import Case, Output, Turn
from shinpan.data.transcripts import first_words, read_judged_output, turns_in
from shinpan.judgments import (
    CHECK,
    GRADED,
    MEASURE,
    METRIC,
    NOT_APPLICABLE,
    Claim,
    Details,
    ListedError,
    Quote,
    read_details,
)
from shinpan.messages import amount
from shinpan.methods.checks import cell_of
from shinpan.methods.errors import is_of_the_output, possible_spans, quotable_texts
from shinpan.methods.material import LABELS
from shinpan.nested_cells import as_text
from shinpan.origins import MODEL_ORIGINS
from shinpan.reports.blocks import Table, grouped, tabulate
from shinpan.reports.case_parts import Mark, Parts, PartTable, part_tables
from shinpan.reports.formatted import Node, markdown_nodes
from shinpan.reports.words import Words, count, number, one_line, percent
from shinpan.result import ChangedCase, Result, WorstCase

_LEAST_MOVE = 1e-9
_written = lru_cache(maxsize=1024)(count)  # a run has few different scores, and each many times
_REPLY = itemgetter("criterion", "trial", "judge", "repeat", "rotation")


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
Passage = tuple[str, str, str]  # a label, the text, and the key by which errors refer to it
TrialMark = tuple[int, str | None, bool]  # a trial's number, what is wrong with it, and whether it fails
Figure = tuple[str, float | None]  # as it is written, and the number behind that


class ErrorView(Struct, frozen=True, omit_defaults=True):
    issue_type: str
    severity: str
    span: str = ""
    reason: str = ""
    text: str | None = None  # the key of the text that it is marked in
    places: list[tuple[int, int]] = []
    doubt: str | None = None  # that its words are not found, or are found more than once


class JudgmentView(Struct, frozen=True, omit_defaults=True, gc=False):
    criterion: str
    answer: str
    system: str | None = None  # none for a verdict or a ranking, which is about several
    trial: int = 0
    score: float | None = None  # where there are trials
    worth: float | None = None  # from 0 to 1, to its system or to a pair's second
    about: str = ""  # the judge, the order and the confidence
    shown: tuple[str, ...] = ()  # the systems that the judge knew as A, B and so on
    reason: str | None = None
    asides: tuple[tuple[str, str], ...] = ()  # (label, text)
    evidence: tuple[Quote, ...] = ()
    errors: tuple[ErrorView, ...] = ()
    claims: tuple[Claim, ...] = ()
    is_itemised: bool = False  # its reason only repeats the case's table of items


class CriterionValue(Struct, frozen=True, omit_defaults=True, gc=False):
    """How one candidate did on one criterion."""

    candidate: str
    criterion: str
    after: Figure
    before: Figure | None = None  # the baseline's score or, for a lone system, its previous run's
    gain: float | None = None
    move: int | None = None  # 1 if it is better than before, -1 if worse; none where nothing is compared
    is_verdict: bool = False
    decides: bool = True
    doubt: str | None = None
    fails_rule: bool = False


class OutputView(Struct, frozen=True, omit_defaults=True, gc=False):
    system: str
    trial: int = 0
    text: str | None = None  # none where the system failed. Beside turns, only in a formatted view
    turns: list[TurnView] | None = None
    markdown: list[Node] | None = None
    failure: str | None = None
    measures: dict[str, Figure] = {}
    sources: list[Passage] = []  # what it retrieved


class CaseView(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    values: list[CriterionValue]
    remarks: list[JudgmentView]
    task: str | None = None
    is_own: bool = False  # the user's, beside model-written ones
    input: str = ""
    turns: list[TurnView] = []  # of an input that is a conversation
    outputs: list[OutputView] = []
    previous: OutputView | None = None  # in a lone system's previous run
    trials: list[TrialMark] = []  # the worst first
    sources: list[Passage] = []  # the reference, the context and the like
    kinds: list[tuple[str, str]] = []  # of failure, each with a system that shows it
    parts: list[PartTable] = []
    marks: list[Mark] = []
    is_formatted: bool = False


class PreviousRun(Struct, frozen=True):
    """What is known of a lone system's cases in its previous run, by their ids."""

    changes: Mapping[str, ChangedCase]
    outputs: Mapping[str, str | None]


class Reading(Struct, frozen=True, kw_only=True):
    """What it takes to word any of a run's cases."""

    say: Words
    baseline: str | None
    is_compared: bool
    lower_is_better: Collection[str]
    least_moves: Mapping[str, float]  # by criterion, where scores that are weighted never quite tie
    failing: Collection[tuple[str, str, str]]  # the id, criterion and system of each failure of a rule
    kinds: Mapping[str, list[tuple[str, str]]]
    columns: Sequence[str]  # that checks read
    names_judges: bool
    marks_own: bool  # some cases are the user's own, and some model-written
    parts: Parts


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


def case_view(
    case: Case,
    values: Sequence[TableRow],
    rows: Sequence[TableRow],
    reading: Reading,
    previous: PreviousRun | None,
    *,
    formatted: bool,
) -> CaseView:
    """Word a case from its rows. Only a `formatted` one has its Markdown read, which takes long."""
    say, first = reading.say, min((row["trial"] or 0 for row in rows), default=0)
    rows = [row | {"trial": row["trial"] and row["trial"] - first} for row in rows] if first else rows
    # A system with fewer trials than its rival was compared on the same output again.
    trials = list(case.each_trial(complete=any(row["kind"] != "score" for row in rows)))
    outputs = [each for trial in trials for each in _outputs(trial, rows, say, formatted)]
    remarks = list(_remarks(rows, trials, reading))
    return CaseView(
        id=case.id,
        task=values[0]["task"] if values else case.task,
        is_own=reading.marks_own and not any(row["case_origin"] in MODEL_ORIGINS for row in rows),
        values=[_value(row, reading, previous) for row in values],
        remarks=remarks,
        input=case.input,
        turns=[TurnView(role, say(f"speaker.{role}"), text) for role, text in turns_in(case.input)],
        outputs=outputs,
        previous=_previous_output(case.id, previous, say, formatted),
        trials=_trials_worst_first(rows, outputs, reading),
        sources=_sources(case, reading.columns, say),
        kinds=reading.kinds.get(case.id, []),
        parts=list(part_tables(rows, reading.parts)),
        marks=reading.parts.marks.get(case.id, []),
        is_formatted=formatted,
    )


def _outputs(case: Case, rows: Sequence[TableRow], say: Words, formatted: bool) -> Iterator[OutputView]:
    trial = case.trial or 0
    for system, output in case.outputs.items():
        own = [row for row in rows if row["system"] == system and (row["trial"] or 0) == trial]
        yield output_view(system, output, own, say, formatted=formatted, trial=trial)
    for system, fault in (case.faults or {}).items():
        yield OutputView(system, trial, failure=say.failure(fault.message) or say.name("cause", fault.cause))


def output_view(
    system: str, output: Output, rows: Sequence[TableRow], say: Words, *, formatted: bool, trial: int = 0
) -> OutputView:
    turns = _turn_views(read_judged_output(output).turns, rows, say)  # the first release kept a chat's JSON
    recorded = {name.removeprefix(MEASURE): cell for row in rows[:1] for name, cell in _measures_in(row)}
    measures = {**recorded, **(output.measures or {})}
    sources = [
        (say("case.retrieved"), ", ".join(output.retrieved), "") if output.retrieved else None,
        (say("case.context"), "\n\n".join(output.passages), f"context {trial} {system}")
        if output.passages
        else None,
    ]
    return OutputView(
        system=system,
        trial=trial,
        text=output.text if formatted or not turns else None,
        turns=turns,
        markdown=markdown_nodes(output.text) if formatted and not turns else None,
        measures={name: (_amount(name, value), value) for name, value in measures.items()},
        sources=[each for each in sources if each],
    )


def _amount(measure: str, value: float) -> str:
    is_a_count = measure not in ("latency", "cost") and value % 1 == 0
    return count(value) if is_a_count else amount(measure, value)


def _measures_in(row: TableRow) -> Iterator[tuple[str, float]]:
    """Yield the measures of a recorded row. They are its last columns."""
    for name in reversed(row):
        if not name.startswith(MEASURE):
            return
        if isinstance(row[name], float):
            yield name, row[name]


def _previous_output(id: str, previous: PreviousRun | None, say: Words, formatted: bool) -> OutputView | None:
    if previous is None or id not in previous.outputs:
        return None
    if (text := previous.outputs[id]) is None:
        return OutputView("", failure=say("since.failed"))
    return output_view("", Output(text), (), say, formatted=formatted)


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


def _sources(case: Case, columns: Sequence[str], say: Words) -> list[Passage]:
    """Return the case's other texts. `columns` are those that its checks read."""
    expected = {column: cell_of(case, "", column) for column in columns}
    reference = None if case.reference in expected.values() else case.reference
    own = (("reference", reference), ("context", "\n\n".join(case.context)), ("guide", case.guide))
    return [
        *((column, cell, "") for column, cell in expected.items() if cell),
        *((say(f"case.{key}"), text, key) for key, text in own if text),
    ]


def figure(value: float | None, say: Words) -> Figure:
    return say("worth.missing") if value is None else _written(value), value


def value_figure(row: TableRow, is_compared: bool, say: Words) -> Figure:
    """Write a candidate's score, or its verdict. Among several rivals, that is the share that it beat."""
    value = row["candidate_value"]
    if row["kind"] != "verdict" or value is None:
        return figure(value, say)
    if not is_compared:
        return say("case.beats", share=f"{value:.0%}"), value
    text = _case_values("verdict", None, value, say)
    is_said = row["tie_reason"] in (None, "judged", row["doubt"])
    return text if is_said else f"{text} ({say.name('why', row['tie_reason'])})", value


def _value(row: TableRow, reading: Reading, previous: PreviousRun | None) -> CriterionValue:
    say, criterion, is_verdict = reading.say, row["criterion"], row["kind"] == "verdict"
    before, after = row["baseline_value"] if reading.is_compared else None, row["candidate_value"]
    origin = 0.5 if is_verdict and reading.is_compared else before
    if previous and (changed := previous.changes.get(row["id"])):
        origin = before = next((each.before for each in changed.scores if each.criterion == criterion), None)
    move = None
    if origin is not None and after is not None:
        rise = (after - origin) * (-1 if criterion in reading.lower_is_better and not is_verdict else 1)
        least = _LEAST_MOVE if is_verdict else reading.least_moves.get(criterion, _LEAST_MOVE)
        move = (rise > least) - (rise < -least)
    return CriterionValue(
        candidate=row["candidate"],
        criterion=criterion,
        after=value_figure(row, reading.is_compared, say),
        before=figure(before, say)
        if before is not None or (reading.is_compared and not is_verdict)
        else None,
        gain=None if row["gain"] is None else round(row["gain"], 4),
        move=move,
        is_verdict=is_verdict,
        decides=row["decides"],
        doubt=row["doubt"] and say.name("why", row["doubt"]),
        fails_rule=(row["id"], criterion, row["candidate"]) in reading.failing,
    )


def _worth(row: TableRow, reading: Reading) -> float | None:
    if row["kind"] == "verdict":
        return {"a": 0.0, "tie": 0.5, "b": 1.0}.get(row["winner"])
    score, low, high = row["score"], row["scale_min"], row["scale_max"]
    if score is None or low is None or high is None or high <= low:
        return None
    share: float = (score - low) / (high - low)
    return round(
        1 - share if row["kind"] == "rank" or row["criterion"] in reading.lower_is_better else share, 2
    )


def _trials_worst_first(
    rows: Sequence[TableRow], outputs: Sequence[OutputView], reading: Reading
) -> list[TrialMark]:
    """Order a case's trials by how its candidates did, and mark those that fail, or else the lowest."""
    numbers = sorted({row["trial"] or 0 for row in rows} | {each.trial for each in outputs})
    if len(numbers) < 2:
        return []
    failing = {each.trial for each in outputs if each.failure and each.system != reading.baseline}
    worths: dict[int, list[float]] = {}
    for row in rows:
        if (row["system"] or row["system_b"]) != reading.baseline and (
            worth := _worth(row, reading)
        ) is not None:
            worths.setdefault(row["trial"] or 0, []).append(worth)
            failing |= {row["trial"] or 0} if worth == 0 and _passes_or_fails(row) else set()
    means = {number: fmean(worths.get(number, [1.0])) for number in numbers}
    lowest = None if failing or len(set(means.values())) == 1 else min(means.values())

    def fault(number: int) -> str | None:
        key = "trial_fails" if number in failing else "trial_lowest" if means[number] == lowest else None
        return key and reading.say(f"case.{key}")

    ordered = sorted(numbers, key=lambda number: (number not in failing, means[number]))
    return [(number, fault(number), number in failing) for number in ordered]


def _passes_or_fails(row: TableRow) -> bool:
    is_binary: bool = row["kind"] == "score" and row["scale_max"] - row["scale_min"] == 1
    return is_binary and bool(row["mode"] != GRADED and row["method"] != METRIC)


def _remarks(rows: Sequence[TableRow], trials: Sequence[Case], reading: Reading) -> Iterator[JudgmentView]:
    """Yield a view of each judgment. The ranks of one reply are one, as are verdicts with the same words."""
    ranks = [row for row in rows if row["kind"] == "rank" and row["position"]]
    several = [_ranking_view(own, reading) for own in grouped(ranks, _REPLY).values()]
    for row in rows:
        if row["kind"] == "verdict":
            several.append(_judgment_view(row, trials, reading))
        elif not (row["kind"] == "rank" and row["position"]):
            yield _judgment_view(row, trials, reading)
    for same in grouped(several, lambda each: repr(replace(each, criterion=""))).values():
        yield replace(same[0], criterion=", ".join(dict.fromkeys(each.criterion for each in same)))


def _ranking_view(rows: Sequence[TableRow], reading: Reading) -> JudgmentView:
    say, first = reading.say, rows[0]
    shown = tuple(row["system"] for row in sorted(rows, key=lambda row: row["position"]))
    places = grouped(sorted(rows, key=lambda row: row["score"] or 0), lambda row: row["score"])
    order = " > ".join(" = ".join(row["system"] for row in tied) for tied in places.values())
    is_whole = sorted(row["position"] for row in rows) == list(range(1, len(rows) + 1))
    message = read_details(first["details"]).message
    return JudgmentView(
        criterion=say.criterion(first["criterion"]),
        answer=_answer(first, say) if None in places else order,
        trial=first["trial"] or 0,
        about=_about(first, reading.names_judges, say),
        shown=shown if is_whole and len(shown) <= len(LABELS) else (),
        reason=first["reason"],
        asides=((say("case.message"), say.failure(message)),) if message else (),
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
    return f"{_written(row['score'])} / {_written(row['scale_max'])}"


def _about(row: TableRow, name_judge: bool, say: Words) -> str:
    if not (name_judge or row["repeat"] or row["flags"]) and row["confidence"] is row["probability"] is None:
        return ""
    parts = [
        name_judge and row["judge"],
        row["repeat"] and say("case.repeat", repeat=row["repeat"] + 1),
        row["confidence"] is not None and say("case.confidence", confidence=number(row["confidence"])),
        row["probability"] is not None
        and say("case.probability", system=row["system_b"], probability=percent(row["probability"])),
        *(say.name("flag", flag) for flag in (row["flags"] or "").split()),
    ]
    return " · ".join(part for part in parts if part)


def _judgment_view(row: TableRow, trials: Sequence[Case], reading: Reading) -> JudgmentView:
    say, details, trial = reading.say, read_details(row["details"]), row["trial"] or 0
    judged = trials[trial if trial < len(trials) else 0]
    return JudgmentView(
        criterion=say.criterion(row["criterion"]),
        answer=_answer(row, say),
        system=row["system"],
        trial=trial,
        score=None if row["trial"] is None else row["score"],
        worth=_worth(row, reading),
        about=_about(row, reading.names_judges, say),
        shown=tuple(row[f"system_{side}"] for side in row["order"]) if row["order"] else (),
        reason=None if details.errors_of_systems else _reason(row, say),
        asides=tuple(_asides(row, details, say)),
        evidence=details.evidence,
        errors=tuple(_error_views(details.errors, row, judged, say)) if details.errors else (),
        claims=details.claims or (),
        is_itemised=bool(details.items) and "empty_output" not in (row["flags"] or ""),
    )


def _reason(row: TableRow, say: Words) -> str | None:
    """Return a judge's words as they are, and a check's in the report's language."""
    reason: str | None = row["reason"]
    return say.reason(reason, method=CHECK) if reason and row["method"] == CHECK else reason


def _asides(row: TableRow, details: Details, say: Words) -> Iterator[tuple[str, str]]:
    if details.analysis_a:
        yield row["system_a"] or "A", details.analysis_a
    if details.analysis_b:
        yield row["system_b"] or "B", details.analysis_b
    if details.improvement:
        yield say("case.improvement"), details.improvement
    if details.message:
        yield say("case.message"), say.failure(details.message)
    for name, error in (details.errors_of_systems or {}).items():
        yield say("case.failed", system=name), say.failure(error)


def _error_views(errors: Sequence[ListedError], row: TableRow, case: Case, say: Words) -> Iterator[ErrorView]:
    system, trial = row["system"], row["trial"] or 0
    texts = quotable_texts(case, system)
    has_passages = system in case.outputs and case.outputs[system].passages is not None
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
