"""The cases to label as they stand now, and saving answers about them."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from shinpan.cases import Case
from shinpan.data.stale_labels import CheckedLabel, CurrentSetup
from shinpan.errors import InputError
from shinpan.judgments import SETTLED_FLAG, ListedError
from shinpan.messages import message
from shinpan.methods.errors import is_of_the_output
from shinpan.methods.parsing import QuotedSource
from shinpan.runner.labels import current_setup
from shinpan.runner.live_systems import live_systems, secrets_in
from shinpan.runner.overwriting import inputs_of
from shinpan.runner.plan import Plan
from shinpan.store import Store, past_cases, save_labels, store_file
from shinpan.suite.schema import Suite
from shinpan.text import Language, short
from shinpan.web import form
from shinpan.web.form import ReviewItem, Ticket, fields_of
from shinpan.web.label_store import delete_cleared, empty_field, stored_labels, usual_spelling
from shinpan.web.labelling import (
    Answers,
    Saved,
    agreed_items,
    answers_no_item,
    answers_to,
    is_finished,
    labels_from,
    listed_errors,
    saved_answers,
    says_unsure,
)
from shinpan.web.site import Site

SETTLER = ""  # the rater of the answers that settle a disagreement

_Posted = TypeVar("_Posted")


class Unready(InputError):
    """The suite has nothing to label as it stands."""


class Changed(InputError):
    """A page shows texts or a question that are no longer today's."""


@dataclass(frozen=True, repr=False)
class ReviewSite:
    """What there is to label, for the page and for a sheet."""

    suite: Suite
    plan: Plan
    queue: Sequence[ReviewItem]
    store: Store
    rater: str | None
    setup: CurrentSetup
    secrets: frozenset[str]

    def labels(self, *, settled: bool = False) -> list[CheckedLabel]:
        return stored_labels(self.plan, self.plan.cases, self.store, self.setup, settled=settled)

    def items(self, labels: Sequence[CheckedLabel]) -> list[ReviewItem]:
        """Return the queue, and then the other cases that have labels, since those count too."""
        others = {each.label.id for each in labels} - {item.case.id for item in self.queue}
        seed = self.plan.rules.seed
        return [
            *self.queue,
            *(form.blinded(case, "routed", seed) for case in self.plan.cases if case.id in others),
        ]

    def is_sample_done(self, saved: Saved) -> bool:
        sample = [item for item in self.queue if item.sample == "random"] or self.queue
        return all(is_finished(self.plan, item, saved) for item in sample)

    def has_finished(self, rater: str | None) -> bool:
        return bool(rater) and self.is_sample_done(saved_answers(self.labels(), self.queue, rater or ""))

    def answers(self, rater: str, ticket: str) -> Answers:
        labels = self.labels(settled=rater == SETTLER)
        item, _ = self._item(ticket, labels)
        return answers_to(item, saved_answers(labels, [item], rater))

    def save(self, rater: str, written_ticket: str, given: Answers) -> None:
        """Save the answers that are given, and clear those that are given empty. The others stay."""
        plan, settles = self.plan, rater == SETTLER
        if settles and any(map(says_unsure, given.values())):
            raise InputError(message("review.answer.settles_nothing")[plan.rules.language])
        with self.store.transaction():
            stored = self.labels(settled=settles)
            item, ticket = self._item(written_ticket, stored)
            rater, fields = usual_spelling(rater, stored), fields_of(plan, item)
            earlier = answers_to(item, saved_answers(stored, [item], rater))
            if settles:
                given = {**given, **_rest_of_items(item, fields, stored, {**earlier, **given})}
            labels = labels_from(plan, item, ticket, {**earlier, **given}, rater or None)
            if settles:
                answered = (label for label in labels if not answers_no_item(label))
                labels = [msgspec.structs.replace(label, flags=SETTLED_FLAG) for label in answered]
            else:
                self._refuse_absent_words(item, earlier, given)
            cleared = {empty_field(item, each) for each in fields if not given.get(each.key, "-").strip()}
            delete_cleared(plan, [item.case], self.store, self.setup, rater, cleared)
            save_labels(self.store, plan.name, labels)

    def _item(self, written: str, labels: Sequence[CheckedLabel]) -> tuple[ReviewItem, Ticket]:
        ticket = form.read_ticket(written)
        item = next((item for item in self.items(labels) if ticket and item.ticket == ticket.texts), None)
        if not (ticket and item) or form.changed_fields(self.plan, item, ticket):
            raise Changed(message("review.page.changed")[self.plan.rules.language])
        return item, ticket

    def _refuse_absent_words(self, item: ReviewItem, earlier: Answers, given: Answers) -> None:
        """Refuse a new error whose words are in no text. One that came in a sheet may stay."""
        plan, case = self.plan, item.case
        wanted = QuotedSource(
            "\n".join([case.reference or "", case.guide or "", *plan.judging.errors.must_include])
        )
        for field in (each for each in fields_of(plan, item) if each.kind == "errors"):

            def errors(answers: Answers, field: form.FormField = field) -> list[ListedError]:
                answer = answers.get(field.key, "")
                return [] if says_unsure(answer) else listed_errors(plan, item, field, answer)

            known = {error.span for error in errors(earlier)}
            for error in (each for each in errors(given) if not each.found_in and each.span not in known):
                if is_of_the_output(error) or not wanted.holds(error.span):
                    said = message("review.answer.not_there", words=short(error.span))
                    raise InputError(said[plan.rules.language])


def _rest_of_items(
    item: ReviewItem, fields: Sequence[form.FormField], labels: Sequence[CheckedLabel], settled: Answers
) -> Answers:
    """Complete an output's settled items with those that the raters agree on, since they are one label.

    Where nothing else is left of it, those are cleared.
    """
    raters = {each.label.judge for each in labels if each.label.judge and each.label.id == item.case.id}
    agreed = agreed_items(fields, [answers_to(item, saved_answers(labels, [item], name)) for name in raters])
    begun = {each.label_key for each in fields if settled.get(each.key, "") not in ("", agreed.get(each.key))}
    return {
        each.key: (settled.get(each.key) or agreed[each.key]) if each.label_key in begun else ""
        for each in fields
        if each.key in agreed
    }


def review_site(suite: Suite, plan: Plan, store: Store, sample: int, rater: str | None = None) -> ReviewSite:
    plan = form.with_judges_steps(plan, store)

    @cache
    def past(ids: frozenset[str]) -> Mapping[str, Sequence[Case]]:
        with Store(plan.store) as own:  # the site outlasts the connection that it was made with
            return past_cases(own, plan.name, ids)

    setup = replace(current_setup(plan, None), past_cases=past)
    return ReviewSite(
        suite, plan, form.queue_for(plan, store, sample), store, rater, setup, secrets_in(suite)
    )


def against_option(suite: Suite, path: Path, store: Store) -> str:
    """Return the `--against` that the last run had, as its commit, since a branch may have moved on."""
    if not suite.needs_a_ref:
        return ""
    commit = live_systems(suite, path, store, to_run=False)[0].against
    return f" --against {commit[:12]}" if commit else ""


class CurrentReview:
    """Keeps the plan, which takes seconds for a large suite, until a file, the runs or the outputs change."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._lock = threading.Lock()
        self._stamp: object = None
        self._against: str | None = None  # worked out when it is first asked for
        self._kept: ReviewSite | str = ""  # or why there is none
        self.language: Language = (
            site.language or site.suite.language
        )  # the last known, should the suite break

    @contextmanager
    def open(self) -> Iterator[ReviewSite]:
        try:
            suite = self._site.suite
        except InputError as error:
            raise Unready(str(error)) from None
        self.language = self._site.language or suite.language
        with self._site.open_store() as store:
            with self._lock:
                # The stamp is taken first, so that a change during the planning is seen next time.
                if (stamp := _stamp_of(suite, self._site.chosen_store, store)) != self._stamp:
                    self._kept, self._stamp, self._against = self._planned(suite, store), stamp, None
                kept = self._kept
            if isinstance(kept, str):
                raise Unready(kept)
            yield replace(kept, store=store)

    def run_command(self) -> str:
        """Return the command that repeats the last run, as of the last `open`."""
        site = self._site
        with self._lock:
            if self._against is None:
                with suppress(InputError), site.open_store() as store:
                    self._against = against_option(site.suite, site.store_path, store)
            return f"shinpan run {site.arguments}{self._against or ''}"

    def read(self, body: bytes, kind: type[_Posted]) -> _Posted:
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(message("review.page.unreadable", error=error)[self.language]) from None

    def _planned(self, suite: Suite, store: Store) -> ReviewSite | str:
        try:
            plan = form.plan_to_review(suite, self._site.chosen_store)
        except InputError as error:
            return str(error)
        plan = replace(plan, rules=plan.rules.changed(language=self.language))
        return review_site(suite, plan, store, self._site.sample)


REVIEW = web.AppKey("review", CurrentReview)


def _stamp_of(suite: Suite, chosen_store: Path | None, store: Store) -> object:
    """Return what changes whenever the plan may. Saving a label does not change it."""
    files = [_file_stamp(path) for path in inputs_of(suite, chosen_store) if path != store_file(store.file)]
    last_run = store.query("SELECT id, created FROM runs WHERE name = ? ORDER BY id DESC LIMIT 1", suite.name)
    # An output that is saved goes to the end, whether or not it replaces one.
    last_outputs = store.query("SELECT rowid, key, outcome FROM outputs ORDER BY rowid DESC LIMIT 20")
    return suite, files, last_run, last_outputs


def _file_stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def in_a_thread(handler: Callable[[web.Request, bytes], web.Response]) -> Handler:
    """Run a handler off the event loop, so that one slow plan holds up no other screen."""

    async def handle(request: web.Request) -> web.Response:
        return await asyncio.to_thread(handler, request, await request.read())

    return handle
