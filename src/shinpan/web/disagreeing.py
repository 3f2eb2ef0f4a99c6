"""Labels from "I disagree". Their rater chose the case and saw the judge's answer, so none is random."""

from dataclasses import replace

from msgspec import Struct, structs

from shinpan.cases import Case
from shinpan.data.stale_labels import answer_key, current_labels
from shinpan.errors import InputError
from shinpan.judgments import CHOSEN, CHOSEN_FLAG, Judgment, read_details
from shinpan.messages import message
from shinpan.methods.registry import METHODS, method_of
from shinpan.run_record import RunRecord
from shinpan.runner.labels import current_setup
from shinpan.runner.plan import Plan
from shinpan.runner.planning import plan_of
from shinpan.store import Store, delete_labels, load_labels, save_labels
from shinpan.suite.schema import Suite
from shinpan.web.form import (
    NO,
    YES,
    FormField,
    ReviewItem,
    blinded,
    fields_for,
    itemised,
    note_key_of,
    read_ticket,
    ticket_for,
)
from shinpan.web.labelling import labels_from

TIE = "tie"
_ITEM_ANSWERS = {"y": YES, "n": NO}


class Disagreement(Struct, frozen=True, kw_only=True):
    """What a person makes of one output, or of a candidate beside the baseline."""

    id: str
    criterion: str
    system: str  # whose output is scored, or the candidate of a verdict
    # A score; or for a verdict, "candidate", "baseline" or "tie"; or for `errors`, a sheet's list of them.
    # For a checklist, it has a "y" or an "n" for each item that the judge answers.
    # An empty one takes the label back.
    answer: str
    rater: str
    note: str = ""
    trial: int = 0


def save_disagreement(suite: Suite, store: Store, record: RunRecord, given: Disagreement) -> None:
    """Save a label about the very outputs that a run or a comparison shows."""
    if not (rater := given.rater.strip()):
        raise InputError(message("review.chosen.no_rater")[record.rules.language])
    plan, item, field = _question(suite, record, given)
    answer = given.answer
    if field.kind == "preference" and answer:
        side = item.shown.index(given.system)
        answer = {"candidate": "AB"[side], "baseline": "BA"[side]}.get(answer, answer)
    answers = {field.key: answer}
    if field.kind == "item" and answer:
        keys = [each.key for each in itemised(field, item.case)]
        if len(answer) != len(keys) or not _ITEM_ANSWERS.keys() >= set(answer):
            raise InputError(message("review.chosen.not_each_item", count=len(keys))[record.rules.language])
        answers = {key: _ITEM_ANSWERS[letter] for key, letter in zip(keys, answer, strict=True)}
    ticket = read_ticket(ticket_for(plan, item))
    assert ticket
    labels = labels_from(plan, item, ticket, {**answers, note_key_of(field): given.note}, rater)
    with store.transaction():
        same = structs.replace(given, rater=rater, answer="", note="")
        earlier = _chosen(plan, store, item.case, given.trial)
        delete_labels(
            store,
            suite.name,
            [at for at, each in earlier if structs.replace(each, answer="", note="") == same],
        )
        save_labels(store, suite.name, [structs.replace(each, flags=CHOSEN_FLAG) for each in labels])


def disagreements_in(suite: Suite, store: Store, record: RunRecord, id: str) -> list[Disagreement]:
    """Return those that are about one case's outputs in this run, wherever they were given."""
    plan = _plan_of_run(suite, record)
    trials = (trial for case in record.cases if case.id == id for trial in case.each_trial(complete=True))
    return [each for trial in trials for _, each in _chosen(plan, store, trial, trial.trial or 0)]


def _plan_of_run(suite: Suite, record: RunRecord) -> Plan:
    """Ask the questions as the run asked them, so that a label goes stale if the suite's have changed."""
    plan, rules = plan_of(suite), record.rules.changed(baseline=record.result.baseline)
    used = {each.method for each in rules.criteria} | set(record.judgments["method"].unique())
    methods = tuple(name for name in METHODS if name in used)
    return replace(plan, rules=rules, judging=replace(plan.judging, criteria=rules.criteria, methods=methods))


def _question(suite: Suite, record: RunRecord, given: Disagreement) -> tuple[Plan, ReviewItem, FormField]:
    plan = _plan_of_run(suite, record)
    own = next((each for each in plan.rules.criteria if each.name == given.criterion), None)
    is_verdict = own is None or method_of(own).compares
    systems = {given.system, *([plan.rules.baseline or ""] if is_verdict else [])}
    trials = (
        trial for case in record.cases if case.id == given.id for trial in case.each_trial(complete=True)
    )
    case = next((each for each in trials if (each.trial or 0) == given.trial), None)
    if case and case.outputs.keys() >= systems:
        item = blinded(case.of_systems(systems), "routed", plan.rules.seed)
        # Raters are asked only about the verdicts that are gated, and any verdict can be disagreed with.
        plan = replace(
            plan, rules=plan.rules.changed(gate=plan.rules.gate.changed(criteria=[given.criterion]))
        )
        for field in fields_for(plan, len(systems)):
            is_meant = field.criterion.name == given.criterion and (field.kind == "preference") == is_verdict
            if is_meant and itemised(field, case):
                return plan, item, field
    raise InputError(message("review.chosen.no_question")[record.rules.language])


def _chosen(plan: Plan, store: Store, case: Case, trial: int) -> list[tuple[int, Disagreement]]:
    """Return the chosen labels that are about a trial's outputs, each with its place in the store."""
    rows = load_labels(store, plan.name).with_row_index("place").filter(CHOSEN, id=case.id)
    labels = [Judgment(**row) for row in rows.drop("place").iter_rows(named=True)]
    current, _ = current_labels(labels, [case], plan.rules.baseline, current_setup(plan, None))
    return [(rows["place"][each.index], _as_given(each.label, plan, trial)) for each in current]


def _as_given(label: Judgment, plan: Plan, trial: int) -> Disagreement:
    if label.kind == "verdict":
        system = (label.system_a if label.system_b == plan.rules.baseline else label.system_b) or ""
        winner = {"a": label.system_a, "b": label.system_b}.get(label.winner or "")
        answer = TIE if winner is None else "candidate" if winner == system else "baseline"
    elif items := read_details(label.details).items:
        system = label.system or ""
        answer = "".join("y" if each.met else "n" for each in items if not each.check)
    else:
        system = label.system or ""
        answer = read_details(label.details).answers[answer_key("score", label.criterion, 0)]
    return Disagreement(
        id=label.id,
        criterion=label.criterion,
        system=system,
        answer=answer,
        rater=label.judge or "",
        note=label.reason or "",
        trial=trial,
    )
