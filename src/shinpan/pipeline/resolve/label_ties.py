"""A label belongs to what its rater saw. Where it does not say what that was, the store remembers it.

A plain label, from a column or a file, is tied to the outputs and the wording that a run first met it with.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec
import polars as pl
from msgspec.structs import replace

from shinpan.analysis.frames.human_labels import is_random
from shinpan.calls import digest
from shinpan.cases import Case, label_hash, sample_place
from shinpan.data.formats.cells import json_text
from shinpan.data.labels.label_reader import Labels
from shinpan.data.labels.rater_view import changed_text, has_lost_output, labelled_systems, seen_of
from shinpan.details import read_details
from shinpan.judgments import Judgment, Judgments, judgments_table
from shinpan.messages import message
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import is_reworded, wording_of
from shinpan.store.database import Store
from shinpan.store.runs import labelled_runs, latest_cases
from shinpan.store.saved_labels import Tie, load_ties
from shinpan.suite.criteria import Criterion
from shinpan.suite.rules import Rules
from shinpan.text import Text

Confirmed = Literal["wording", "outputs"]
_Question = tuple[str, str, frozenset[str]]  # a kind, a criterion and the systems

_DERIVED_FLAGS = ("learned", "reworded", "assumed")  # worked out anew, whatever an exported file says
_TOLERATED_GAPS = 0.05  # of a random sample


@dataclass(frozen=True)
class TiedLabels:
    table: Judgments  # those that hold; each now says what it is about, so that an export keeps its tie
    stale: list[tuple[Judgment, str]]  # with what has changed
    new_ties: list[tuple[str, Tie]]  # for a run to save, by the label's key


@dataclass(frozen=True)
class LabelTies:
    """The ties of one suite's labels, as the store knows them."""

    plan: Plan
    store: Store | None
    run_systems: frozenset[str] = frozenset()  # those whose outputs a run makes
    confirmed: Confirmed | None = None

    def tied(self, read: Labels, source: str) -> TiedLabels:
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
        return TiedLabels(judgments_table(held), stale, new_ties)

    def is_reworded(self, label: Judgment) -> bool:
        """Whether a label from `shinpan review` was given under other words, and not confirmed since."""
        _, ties, new = self._ties_of(label, "")
        return all(self._is_reworded(label, tie) for tie in (*ties, *new))

    def _ties_of(self, label: Judgment, plain_key: str) -> tuple[str, list[Tie], list[Tie]]:
        """Return a label's key, the ties that it has, and the first one if it has none."""
        own = read_details(label.details).wording
        key = digest(_subject(label), own) if label.hash else plain_key
        ties = [*([Tie(wording=own)] if label.hash and own else []), *self._known.get(key, ())]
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
        """Those releases kept no ties, but their saved runs show what each label was first used with."""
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
        return [replace(now, assumed=is_of_a_run)] if now else []

    def _confirming(self, label: Judgment, ties: Sequence[Tie]) -> list[Tie]:
        """Return the tie that the user's word adds, if the label lacks it."""
        if not self.confirmed or not (now := _tie(label, self._cases, self.plan.rules.criteria)):
            return []
        holding = [tie for tie in ties if not self._change(label, tie)]
        if self.confirmed == "outputs":
            return [now] if all(tie.assumed for tie in holding) else []
        is_needed = holding and all(self._is_reworded(label, tie) for tie in holding)
        assumed = all(tie.assumed for tie in holding)
        return [replace(now, assumed=assumed)] if is_needed else []

    def _change(self, label: Judgment, tie: Tie) -> str | None:
        """Return what has changed since the tie, as a key of `stale_reason` in messages/data.toml."""
        case, systems = self._cases.get(label.id), labelled_systems(label)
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
            return replace(label, flags=" ".join(flags) or None)
        tie = min(ties, key=lambda each: (each.assumed, self._is_reworded(label, each)))
        flags += ["reworded"] * self._is_reworded(label, tie) + ["assumed"] * tie.assumed
        label = replace(label, flags=" ".join(flags) or None)
        case, systems = self._cases.get(label.id), labelled_systems(label)
        if label.hash:
            return _with_details(label, wording=tie.wording)
        if tie.assumed or case is None or not case.outputs.keys() >= set(systems):
            return label
        shown = list(case.outputs)
        sides = tuple(map(shown.index, systems))
        label = _with_details(label, seen=seen_of(case, shown), sides=sides, wording=tie.wording)
        return replace(label, hash=label_hash(case, *systems))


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
    if label.hash:
        return Tie(wording=wording)
    case, systems = cases.get(label.id), labelled_systems(label)
    if case is None or not case.outputs.keys() >= set(systems):
        return None
    return Tie(wording=wording, seen=seen_of(case, systems), scale=_scale(label))


def _subject(label: Judgment) -> Hashable:
    """A label with a hash is the same label under another rater's or system's name."""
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
    return replace(label, details=json_text(written | added))
