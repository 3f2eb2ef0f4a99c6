"""A suite's human labels as they stand today, each tied to what its rater saw.

A label holds while its outputs, scale and method are the same. Descriptions, rubrics and steps are improved
for the judge against the same labels, so a label that was given under other wording is only flagged.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import polars as pl
from msgspec import structs

from shinpan.analysis.labels import is_random
from shinpan.calls import digest
from shinpan.cases import Case, label_hash, sample_place
from shinpan.data.cells import typo_warnings, with_one_spelling
from shinpan.data.labels import Labels, read_labels, without_copies
from shinpan.data.stale_labels import (
    Checklist,
    Conditions,
    CurrentSetup,
    changed_text,
    has_lost_output,
    labelled_systems,
    passages_fingerprint,
    seen_of,
)
from shinpan.data.table import json_text
from shinpan.judgments import (
    LEARNED,
    OVERALL,
    Details,
    Item,
    Judgment,
    Judgments,
    ListedError,
    Wording,
    judgments_table,
    read_details,
)
from shinpan.messages import message
from shinpan.methods.errors import issue_types, score_errors
from shinpan.methods.items import score_of, with_checks_answered
from shinpan.methods.registry import asks_a_judge, items_of, method_of, specs_in_use
from shinpan.methods.spec import JudgingSettings
from shinpan.runner.plan import Plan, SuiteLabels
from shinpan.store import Store, Tie, labelled_runs, latest_cases, load_labels, load_ties, past_cases
from shinpan.suite.models import BASE
from shinpan.suite.schema import Criterion, ErrorSettings, Rubric, Rules, Suite, criteria_for_unnamed_labels
from shinpan.text import Text, fold

_NO_WORDS = "0" * 6
_DERIVED_FLAGS = ("learned", "reworded", "assumed")  # worked out anew, whatever an exported file says
_TOLERATED_GAPS = 0.05  # of a random sample

Confirmed = Literal["wording", "outputs"]
_Question = tuple[str, str, frozenset[str]]  # a kind, a criterion and the systems
_Labels = TypeVar("_Labels", Judgments, Judgments | None)


def labels_for(
    suite: Suite, plan: Plan, store: Store | None, confirmed: Confirmed | None = None
) -> SuiteLabels:
    """Read the labels of the plan's cases. Nothing is written."""
    if not (read := list(_read(suite, plan, store))):
        return SuiteLabels()
    to_run = frozenset([*suite.systems_to_run, BASE] if suite.systems_to_run else ())
    ties = LabelTies(plan, store, to_run, confirmed)
    source = Path(suite.labels).name if isinstance(suite.labels, str | Path) else ""
    tied = [ties.tied(each, source) for each in read]
    stale = [pair for each in tied for pair in each.stale]
    warnings = [warning for each in read for warning in each.warnings] + [
        message("runs.labels_outdated", count=count, reason=message(f"data.stale_reason.{reason}"))
        for reason, count in Counter(reason for _, reason in stale).items()
    ]
    table = pl.concat([each.table for each in tied])
    if len(read) > 1:
        warnings += typo_warnings(table, {"rater": ()})
        table, of_copies = without_copies(with_one_spelling(table, "judge"))
        warnings += of_copies
    lost = pl.concat([*(each.stale for each in read), judgments_table([label for label, _ in stale])])
    table, of_sample = as_fair_sample(rescored(table, plan), lost, plan.cases, plan.rules)
    table = _with_cases_of_checks(table, plan)
    table, of_rubrics = with_learned_flags(table, plan.rules.criteria, plan.cases)
    warnings = list(dict.fromkeys([*warnings, *of_sample, *of_rubrics]))
    return SuiteLabels(table, warnings, [tie for each in tied for tie in each.new_ties])


def _read(suite: Suite, plan: Plan, store: Store | None) -> Iterator[Labels]:
    setup = current_setup(plan, store)
    systems = sorted(plan.judging.systems, key=lambda system: system != plan.rules.baseline)
    read = partial(read_labels, cases=plan.cases, systems=systems, scales=setup.scales)
    if suite.labels is not None:
        yield read(suite.labels, case_file=suite, notes=suite.notes, setup=setup)
    # A rater's places count through the verdicts that are stored beside them.
    if store is not None and len(reviewed := load_labels(store, plan.name).filter(pl.col("kind") != "rank")):
        yield read(reviewed, setup=replace(setup, from_store=True))


def current_setup(plan: Plan, store: Store | None) -> CurrentSetup:
    return CurrentSetup(
        scales={criterion.name: criterion.scale for criterion in plan.judging.criteria},
        questions=questions_of(plan.judging),
        error_names=_error_names(plan.judging.errors),
        checklists={each.name: _checklists(each, plan) for each in plan.judging.criteria if each.items},
        checklist_hash=partial(checklist_hash, criteria=plan.rules.criteria),
        seed=plan.rules.seed,
        scored=_scored_by_a_judge(plan.judging.criteria),
        past_cases=cache(partial(past_cases, store, plan.name)) if store else CurrentSetup.past_cases,
    )


def _checklists(criterion: Criterion, plan: Plan) -> Callable[[str, str], Checklist | None]:
    by_id = {case.id: case for case in plan.cases}

    def checklist(id: str, system: str) -> Checklist | None:
        if (case := by_id.get(id)) is None or (output := case.outputs.get(system)) is None:
            return None
        items = with_checks_answered(items_of(criterion, case), output, plan.judging.language)
        return Checklist(criterion.method or "", items, is_empty=not output.length)

    return checklist


def _with_cases_of_checks(labels: Judgments, plan: Plan) -> Judgments:
    """Label the cases that `review` passed over because their items are all checks, as far as raters got.

    Without them, the judge's error on the other cases would be charged to these too.
    """
    added, seed = [], plan.rules.seed
    for criterion in (each for each in plan.judging.criteria if each.items):
        own = labels.filter(kind="score", criterion=criterion.name)
        drawn = own.filter(sample="random").select("id", "judge", "details").rows()
        places = [
            (sample_place(id, seed), rater or "") for id, rater, cell in drawn if read_details(cell).ticket
        ]
        (reached, rater), checklist = max(places, default=("", "")), _checklists(criterion, plan)
        known = set(own.select("id", "system").rows())
        passed = (case for case in plan.cases if places and sample_place(case.id, seed) < reached)
        for case in (each for each in passed if not asks_a_judge(criterion, each)):
            for system in case.outputs:
                if (case.id, system) not in known and (found := checklist(case.id, system)):
                    added.append(
                        Judgment(
                            id=case.id,
                            kind="score",
                            criterion=criterion.name,
                            system=system,
                            judge=rater or None,
                            score=score_of(found.items, is_empty=found.is_empty),
                            scale_min=criterion.scale[0],
                            scale_max=criterion.scale[1],
                            method=found.method,
                            sample="random",
                            hash=label_hash(case, system),
                            details=Details(items=found.items).as_cell(),
                        )
                    )
    return pl.concat([labels, judgments_table(added)]) if added else labels


def checklist_hash(label: Judgment, case: Case | None, criteria: Sequence[Criterion]) -> str:
    """Hash the items that a label is about. Answers hold under other points, and a score does not."""
    own = _criteria_behind(criteria, label.kind, label.criterion) if label.kind == "score" else ()
    if not (items := [item for each in own for item in items_of(each, case)] if case else []):
        return ""
    return hash_of_items(items) if read_details(label.details).items else digest(items)[-16:]


def hash_of_items(items: Sequence[Item]) -> str:
    return digest([item.text for item in items])[-16:]


def questions_of(settings: JudgingSettings) -> dict[tuple[str, str], Conditions]:
    """Return the terms of each question to raters, by the kind and criterion of the label that answers it."""
    names = [each.name for each in settings.criteria]
    compared = [each.name for each in settings.criteria if method_of(each).compares]
    # A preference holds under any method: an audit measures a judge that only scores against it.
    questions: dict[tuple[str, str], Conditions] = {("verdict", name): {} for name in names}
    questions["verdict", OVERALL] = {"criteria": compared or names}
    questions |= {("rank", name): terms for (_, name), terms in questions.items()}
    scored = (each for each in settings.criteria if not method_of(each).compares)
    return questions | {("score", each.name): _score_terms(settings.errors, each) for each in scored}


@lru_cache(maxsize=64)
def _hash_of_words(texts: tuple[str, ...]) -> str:
    words = [fold(text).rstrip(".。") for text in texts if text]
    return digest(words)[-len(_NO_WORDS) :] if words else _NO_WORDS


def wording_of(criteria: Sequence[Criterion], kind: str, name: str) -> Wording:
    """Hash the words that say what a label answers, whatever their case and spacing."""
    asked, levels, guidance = [], [], []
    for each in _criteria_behind(criteria, kind, name):
        rubric = each.rubric or Rubric()
        asked += [each.description or each.name, *(() if each.steps == "auto" else each.steps)]
        levels += [f"{level.score} {level.description} {level.characteristics}" for level in rubric.levels]
        guidance += [*rubric.guidelines, *(edge.situation + edge.guidance for edge in rubric.edge_cases)]
    return tuple(_hash_of_words(tuple(texts)) for texts in (asked, levels, guidance))


def is_reworded(then: Wording, criteria: Sequence[Criterion], kind: str, name: str) -> bool:
    """Whether the question has other words now. What a rubric learned from labels is no new question."""
    now, behind = wording_of(criteria, kind, name), _criteria_behind(criteria, kind, name)
    if any(each.rubric and each.rubric.learned_from for each in behind):
        # Learning adds guidance, and may write levels or a criterion where there were none.
        return any(old not in (new, _NO_WORDS) for old, new in zip(then[:2], now, strict=False))
    return bool(then) and then != now


def _criteria_behind(criteria: Sequence[Criterion], kind: str, name: str) -> list[Criterion]:
    if (named := [each for each in criteria if each.name == name]) or name != OVERALL:
        return named
    compared = [each.name for each in criteria if method_of(each).compares and kind != "score"]
    meant = compared or _scored_by_a_judge(criteria)
    return sorted((each for each in criteria if each.name in meant), key=lambda each: each.name)


def rescored(labels: Judgments, plan: Plan) -> Judgments:
    """Score the errors that raters listed by today's weights, as the judge's are."""
    if not any(spec.lists_errors for spec in specs_in_use(plan.judging)):
        return labels
    by_id, weights = {case.id: case for case in plan.cases}, plan.judging.errors.severity_weights

    def score(label: Judgment) -> float | None:
        details, case = read_details(label.details), by_id.get(label.id)
        if not details.ticket or details.errors is None or case is None:
            return label.score
        if (output := case.outputs.get(label.system or "")) is None:
            return label.score
        errors = [ListedError(each.issue_type, "", each.severity, "", "") for each in details.errors]
        return score_errors(errors, output.own_text, weights)

    scores = [score(Judgment(**row)) for row in labels.iter_rows(named=True)]
    return labels.with_columns(score=pl.Series(scores, dtype=pl.Float64))


def _scored_by_a_judge(criteria: Sequence[Criterion]) -> list[str]:
    scored = (each.name for each in criteria if method_of(each).bind and not method_of(each).compares)
    return criteria_for_unnamed_labels(list(scored), criteria)


def _score_terms(errors: ErrorSettings, criterion: Criterion) -> Conditions:
    terms = {
        "method": criterion.method,
        "scale": "{} to {}".format(*criterion.scale),
        "direction": "lower" if criterion.lower_is_better else "higher",
    }
    if isinstance(criterion.items, tuple):
        terms["items"] = digest(criterion.items)[-16:]
    if method_of(criterion).lists_errors:
        terms["error_names"] = passages_fingerprint(sorted(_error_names(errors)))
        terms["must_include"] = passages_fingerprint(sorted(errors.must_include))
        terms["may_omit"] = passages_fingerprint(sorted(errors.may_omit))
    return {name: [value] for name, value in terms.items() if value}


def _error_names(errors: ErrorSettings) -> list[str]:
    return [*issue_types(errors), *errors.severity_weights]


@dataclass(frozen=True)
class _TiedLabels:
    table: Judgments  # those that hold; each now says what it is about, so that an export keeps its tie
    stale: list[tuple[Judgment, str]]  # with what has changed
    new_ties: list[tuple[str, Tie]]  # for a run to save, by the label's key


@dataclass(frozen=True)
class LabelTies:
    """What each of a suite's labels is about, where the store remembers it for a label that does not say.

    A label from a column or a file is tied to the outputs and the wording that a run first met it with.
    """

    plan: Plan
    store: Store | None
    run_systems: frozenset[str] = frozenset()  # those whose outputs a run makes
    confirmed: Confirmed | None = None

    def tied(self, read: Labels, source: str) -> _TiedLabels:
        """Check each label against its ties. `source` names the column or the file that it came from."""
        held, stale, new_ties = [], [], []
        for row, as_written in zip(read.table.iter_rows(named=True), read.as_written, strict=True):
            label = Judgment(**row)
            key, ties, new = self._ties_of(label, digest(source, as_written))
            new += self._confirming(label, [*ties, *new])
            new_ties += [(key, tie) for tie in new]
            ties += new
            changes = [self._change(label, tie) for tie in ties]
            holding = [tie for tie, change in zip(ties, changes, strict=True) if not change]
            if ties and not holding:
                stale.append((label, changes[-1] or "texts"))
            else:
                held.append(self._marked(label, holding))
        return _TiedLabels(judgments_table(held), stale, new_ties)

    def is_reworded(self, label: Judgment) -> bool:
        """Whether a label from `shinpan review` was given under other words, and not confirmed since."""
        _, ties, new = self._ties_of(label, "")
        return all(self._is_reworded(label, tie) for tie in (*ties, *new))

    def _ties_of(self, label: Judgment, plain_key: str) -> tuple[str, list[Tie], list[Tie]]:
        """Return a label's key, the ties that it has, and the first one if it has none."""
        details = read_details(label.details)
        key = digest(_subject(label), details.wording) if label.hash else plain_key
        ties = [*self._known.get(key, ())]
        if label.hash and details.wording:
            own = Tie(wording=details.wording, checklist=details.checklist)
            # One that does not say what its items were is tied to those of the run before it.
            case = self._cases.get(label.id)
            if not own.checklist and (now := checklist_hash(label, case, self.plan.rules.criteria)):
                then = checklist_hash(label, self._last_run.get(label.id), self.plan.rules.criteria)
                return key, ties, [] if ties else [structs.replace(own, checklist=then or now)]
            ties.insert(0, own)
        return key, ties, [] if ties else self._first_tie(label)

    @cached_property
    def _known(self) -> Mapping[str, Sequence[Tie]]:
        return load_ties(self.store, self.plan.name) if self.store else {}

    @cached_property
    def _cases(self) -> dict[str, Case]:
        return {case.id: case for case in self.plan.cases}

    @cached_property
    def _last_run(self) -> dict[str, Case]:
        return {case.id: case for case in latest_cases(self.store, self.plan.name)} if self.store else {}

    @cached_property
    def _in_earlier_releases(self) -> dict[Hashable, Tie]:
        """Find what each label was first used with in the saved runs of releases that kept no ties."""
        first: dict[Hashable, Tie] = {}
        for run in labelled_runs(self.store, self.plan.name) if self.store and not self._known else ():
            cases = {case.id: case for case in run.cases}
            for row in () if run.labels is None else run.labels.iter_rows(named=True):
                label = Judgment(**row)
                if _subject(label) not in first and (tie := _tie(label, cases, run.rules.criteria)):
                    first[_subject(label)] = tie
        return first

    def _first_tie(self, label: Judgment) -> list[Tie]:
        criteria = self.plan.rules.criteria
        if earlier := self._in_earlier_releases.get(_subject(label)):
            return [earlier]
        is_of_a_run = label.hash is None and not self.run_systems.isdisjoint(labelled_systems(label))
        # Nobody has seen what a run is only now making, so such a label is about the run before.
        if is_of_a_run and (before := _tie(label, self._last_run, criteria)):
            return [before]
        now = _tie(label, self._cases, criteria)
        return [structs.replace(now, assumed=is_of_a_run)] if now else []

    def _confirming(self, label: Judgment, ties: Sequence[Tie]) -> list[Tie]:
        """Return the tie that the user's word adds, if the label lacks it."""
        if not self.confirmed or not (now := _tie(label, self._cases, self.plan.rules.criteria)):
            return []
        holding = [tie for tie in ties if not self._change(label, tie)]
        if self.confirmed == "outputs":
            return [now] if all(tie.assumed for tie in holding) else []
        is_needed = holding and all(self._is_reworded(label, tie) for tie in holding)
        assumed = all(tie.assumed for tie in holding)
        return [structs.replace(now, assumed=assumed)] if is_needed else []

    def _change(self, label: Judgment, tie: Tie) -> str | None:
        """Return what has changed since the tie, as a key of `stale_reason` in messages/data.toml."""
        case, systems = self._cases.get(label.id), labelled_systems(label)
        if tie.checklist and case and tie.checklist != checklist_hash(label, case, self.plan.rules.criteria):
            return "items"
        if tie.seen is None or case is None:
            return None
        if not case.outputs.keys() >= set(systems):
            return "texts" if has_lost_output(case, systems, self.plan.judging.systems) else None
        now, sides = seen_of(case, systems), range(len(systems))
        if now.outputs != tie.seen.outputs:
            return "texts"
        is_rescaled = None not in (*tie.scale, label.scale_max) and tie.scale != _scale(label)
        return changed_text(tie.seen, sides, now) or ("scale" if is_rescaled else None)

    def _is_reworded(self, label: Judgment, tie: Tie) -> bool:
        return is_reworded(tie.wording, self.plan.rules.criteria, label.kind, label.criterion)

    def _marked(self, label: Judgment, ties: Sequence[Tie]) -> Judgment:
        flags = [flag for flag in (label.flags or "").split() if flag not in _DERIVED_FLAGS]
        if not ties:  # its case or its system is not being judged
            return structs.replace(label, flags=" ".join(flags) or None)
        tie = min(ties, key=lambda each: (each.assumed, self._is_reworded(label, each)))
        flags += ["reworded"] * self._is_reworded(label, tie) + ["assumed"] * tie.assumed
        label = structs.replace(label, flags=" ".join(flags) or None)
        case, systems = self._cases.get(label.id), labelled_systems(label)
        label = _with_details(label, checklist=tie.checklist) if tie.checklist else label
        if label.hash:
            return _with_details(label, wording=tie.wording)
        if tie.assumed or case is None or not case.outputs.keys() >= set(systems):
            return label
        shown = list(case.outputs)
        sides = tuple(map(shown.index, systems))
        label = _with_details(label, seen=seen_of(case, shown), sides=sides, wording=tie.wording)
        return structs.replace(label, hash=label_hash(case, *systems))


def as_fair_sample(
    labels: Judgments, lost: Judgments, cases: Sequence[Case], rules: Rules
) -> tuple[Judgments, list[Text]]:
    """Keep the random sample fair after some of its labels were lost to a change.

    The labels that survive a change are those of the outputs that stayed the same, so alone they would say
    that nothing changed. They stay in the sample only in the share in which the others were given again.
    The rest count as routed ones do.
    """
    ids, systems = {case.id for case in cases}, {system for case in cases for system in case.outputs}
    subjects = [*_sampled(labels, rules)]
    held: dict[_Question, set[str]] = defaultdict(set)
    gone: dict[_Question, set[str]] = defaultdict(set)
    for subject, id in filter(None, subjects):
        (held if subject[2] <= systems else gone)[subject].add(id)
    for subject, id in filter(None, _sampled(lost, rules)):
        gone[subject].add(id)
    aside = set()
    for subject, kept in held.items():
        # A system that has gone may be this one under its earlier name.
        own = (
            each
            for other, each in gone.items()
            if other[:2] == subject[:2] and (other == subject or not other[2] <= systems)
        )
        changed = set[str]().union(*own) & ids
        if len(changed - kept) > _TOLERATED_GAPS * len(changed | kept):
            survivors = sorted(kept - changed, key=lambda id: sample_place(id, rules.seed))
            fair = len(survivors) * len(changed & kept) // len(changed)
            aside |= {(subject, id) for id in survivors[fair:]}
    is_aside = pl.Series([each in aside for each in subjects], dtype=pl.Boolean)
    sample = pl.when(is_aside).then(pl.lit("routed")).otherwise("sample")
    said = [message("runs.labels_left_over", count=is_aside.sum())] if aside else []
    return labels.with_columns(sample=sample), said


def _sampled(labels: Judgments, rules: Rules) -> Iterator[tuple[_Question, str] | None]:
    """Yield each label's question and systems, and its case; or None if it is not of the random sample."""
    rows = labels.select(is_random(rules), "id", "kind", "criterion", "system", "system_a", "system_b")
    for is_sampled, id, kind, criterion, *systems in rows.iter_rows():
        yield ((kind, criterion, frozenset(filter(None, systems))), id) if is_sampled else None


def _tie(label: Judgment, cases: Mapping[str, Case], criteria: Sequence[Criterion]) -> Tie | None:
    """Tie a label to these cases and criteria. One with a hash names its outputs itself."""
    wording = wording_of(criteria, label.kind, label.criterion)
    case, systems = cases.get(label.id), labelled_systems(label)
    checklist = checklist_hash(label, case, criteria)
    if label.hash:
        return Tie(wording=wording, checklist=checklist)
    if case is None or not case.outputs.keys() >= set(systems):
        return None
    return Tie(wording=wording, seen=seen_of(case, systems), scale=_scale(label), checklist=checklist)


def _subject(label: Judgment) -> Hashable:
    """Identify a label. One with a hash is the same label under another rater's or system's name."""
    if label.hash:
        return label.id, label.kind, label.criterion, label.hash
    return label.id, label.criterion, labelled_systems(label), label.judge, label.score, label.winner


def _scale(label: Judgment) -> tuple[float | None, float | None]:
    return label.scale_min, label.scale_max


def _with_details(label: Judgment, **added: object) -> Judgment:
    try:
        written = msgspec.json.decode(label.details or "{}", type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        written = {}
    return structs.replace(label, details=json_text(written | added))


def question_hash(case: Case) -> str:
    """Name a case whatever its id and its outputs."""
    return digest(case.input, case.context)[-10:]


def learned_from(criteria: Iterable[Criterion]) -> dict[str, str]:
    """Return the cases that any rubric learned from, since the criteria of one call see each other's."""
    return {id: hash for each in criteria if each.rubric for id, hash in each.rubric.learned_from.items()}


def learned_ids(learned: Mapping[str, str], cases: Sequence[Case]) -> set[str]:
    """Return the learned cases' ids, with those that ask the same under another id, and their groups'."""
    hashes = set(learned.values())
    same = [case for case in cases if learned and (case.id in learned or question_hash(case) in hashes)]
    groups = {case.group for case in same if case.group}
    return {*learned, *(case.id for case in same), *(case.id for case in cases if case.group in groups)}


def with_learned_flags(
    labels: _Labels, criteria: Iterable[Criterion], cases: Sequence[Case]
) -> tuple[_Labels, list[Text]]:
    """Flag the labels of the cases that a rubric learned from. The judge saw them, so they prove nothing.

    Those that agreed with the judge are flagged too: leaving out only the others would hide its errors.
    """
    learned = learned_from(criteria)
    if labels is None or not learned:
        return labels, []
    is_learned = pl.col("id").is_in(list(learned_ids(learned, cases)))
    flagged = pl.concat_str("flags", pl.lit("learned"), separator=" ", ignore_nulls=True)
    count = labels.filter(is_learned)["id"].n_unique()
    marked = labels.with_columns(flags=pl.when(is_learned & ~LEARNED).then(flagged).otherwise("flags"))
    return marked, [message("runs.labels_learned", count=count)] if count else []


def with_all_labels(suite: Suite) -> Suite:
    """Return the suite for learning from its labels, so that none is set aside as learned from already."""
    criteria = [
        each.changed(rubric=each.rubric and each.rubric.changed(learned_from={})) for each in suite.criteria
    ]
    return suite.changed(criteria=criteria, stop_early=False)
