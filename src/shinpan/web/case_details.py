"""What only the app shows of a case: the prompts as they were filled, earlier runs, and "I disagree"."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.judgments import OVERALL
from shinpan.methods.errors import issue_types
from shinpan.methods.registry import method_of
from shinpan.providers.secrets import masked_value
from shinpan.reports.case_list import plain_title
from shinpan.reports.cases import CaseView, Figure, TurnView, figure, value_figure
from shinpan.reports.words import Words
from shinpan.store import load_case, run_names
from shinpan.suite.schema import ErrorSettings
from shinpan.systems.versions import saved_model
from shinpan.web.disagreeing import Disagreement, disagreements_in
from shinpan.web.shown_runs import Shown

_RUNS_AT_ONCE = 5  # each one's cases must be unpacked to find one


class Question(Struct, frozen=True):
    """Something that a judge was asked, and that a person may answer otherwise."""

    criterion: str
    title: str
    kind: str  # score, errors, checklist or verdict
    scale: tuple[int, int] = (0, 1)
    is_whole: bool = True


class CaseDetails(Struct, frozen=True, kw_only=True):
    view: CaseView
    seen: str  # comes back with a label, which is refused if it would be about other texts
    sent: list[tuple[str, list[TurnView]]]
    questions: list[Question]
    severities: list[tuple[str, str]]
    issue_types: list[tuple[str, str]]
    disagreements: list[Disagreement]


class EarlierOutput(Struct, frozen=True):
    system: str
    text: str | None
    scores: list[tuple[str, Figure]]


class EarlierRun(Struct, frozen=True, kw_only=True):
    number: int
    title: str
    outputs: list[EarlierOutput]
    has_other_input: bool
    has_other_judging: bool


class EarlierRuns(Struct, frozen=True):
    runs: list[EarlierRun]  # the latest first
    has_more: bool


def seen_in(shown: Shown, id: str) -> str:
    return digest(shown.cases.by_id.get(id), shown.record.result.baseline)


def case_details(shown: Shown, id: str) -> CaseDetails:
    say, case, suite = shown.cases.say, shown.cases.by_id.get(id), shown.address.suite
    errors = suite.part(ErrorSettings)
    view = shown.cases.views([id], shown.previous, {id})[0]
    questions = list(_questions(shown, view, say)) if case else []
    return CaseDetails(
        view=view,
        seen=seen_in(shown, id),
        sent=list(_sent(shown, case, say)) if case else [],
        questions=questions,
        severities=[(name, say.name("severity", name)) for name in errors.severity_weights],
        issue_types=[(name, say.name("issue_type", name)) for name in issue_types(errors)],
        disagreements=saved_disagreements(shown, id) if questions else [],
    )


def saved_disagreements(shown: Shown, id: str) -> list[Disagreement]:
    address = shown.address
    with address.open_store() as store:
        return masked_value(disagreements_in(address.suite, store, shown.record, id), address.secrets)


def _sent(shown: Shown, case: Case, say: Words) -> Iterator[tuple[str, list[TurnView]]]:
    """Yield the messages that each model was sent, from the prompts that the run kept."""
    for name in (each for each in shown.cases.systems if each in case.trials[0].systems):
        with suppress(InputError):  # the case as it was saved cannot fill them
            if system := saved_model(name, shown.record.versions.get(name)):
                request = system.request(case)
                turns = [("system", request.instructions), *request.dialogue]
                yield name, [TurnView(role, say(f"speaker.{role}"), text) for role, text in turns if text]


def _questions(shown: Shown, view: CaseView, say: Words) -> Iterator[Question]:
    record = shown.record
    asked = set(record.by_case.select("criterion", "kind").unique().rows())
    own = {each.name: each for each in record.rules.criteria}
    has_judged_items = {each.criterion for each in view.parts if not all(row.is_check for row in each.rows)}
    for name, criterion in own.items():
        if (name, "score") in asked and (method := method_of(criterion)).bind:
            if method.items_of and name not in has_judged_items:
                continue
            kind = "errors" if method.lists_errors else "checklist" if method.items_of else "score"
            yield Question(name, say.criterion(name), kind, criterion.scale, method.scores_by_rubric)
    for name in (OVERALL, *own) if shown.cases.is_compared else ():
        if (name, "verdict") in asked:
            yield Question(name, say.criterion(name), "verdict")


def earlier_runs(shown: Shown, id: str, before: int | None) -> EarlierRuns:
    """Return what a few runs made of a case: those before this number, or else before the one shown."""
    address, now = shown.address, shown.cases.by_id.get(id)
    before = before or max(int(side.partition(":")[0]) for side in address.sides)
    with address.open_store() as store:
        numbers = [each for each in reversed(run_names(store, address.suite.name)) if each < before]
        found = [load_case(store, number, id) for number in numbers[:_RUNS_AT_ONCE]]
    runs = []
    for entry, case, values in found:
        result, say = entry.result, Words(shown.cases.say.language, entry.result.titles)
        scores: dict[str, dict[str, Figure]] = {name: {} for name in (case.trials[0].systems if case else ())}
        for row in values.sort(values["criterion"] == OVERALL, maintain_order=True).iter_rows(named=True):
            title = say.criterion(row["criterion"])
            scores.setdefault(row["candidate"], {})[title] = value_figure(row, bool(row["baseline"]), say)
            if row["baseline"] and row["baseline_value"] is not None:
                scores.setdefault(row["baseline"], {})[title] = figure(row["baseline_value"], say)
        runs.append(
            EarlierRun(
                number=entry.id,
                title=plain_title(entry.id, entry.run_name, say),
                outputs=[
                    EarlierOutput(name, case.text_of(name) if case else None, [*own.items()])
                    for name, own in scores.items()
                ],
                has_other_input=bool(case and now and masked_value(case.input, address.secrets) != now.input),
                has_other_judging=result.signature != shown.record.result.signature and not shown.needs_calls,
            )
        )
    return masked_value(EarlierRuns(runs, len(numbers) > _RUNS_AT_ONCE), address.secrets)
