"""The app's labelling screen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase

import msgspec
from aiohttp import web

from shinpan.data.stale_labels import CheckedLabel, CurrentSetup
from shinpan.data.transcripts import turns_in
from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.methods.errors import issue_types
from shinpan.reports.html import page_parts, to_page
from shinpan.reports.result import run_report
from shinpan.runner.labels import current_setup, labels_for, with_learned_flags
from shinpan.runner.plan import Plan
from shinpan.runner.session import analysed
from shinpan.store import Store, load_run, save_labels
from shinpan.suite.schema import Suite
from shinpan.text import in_language
from shinpan.web import form
from shinpan.web.form import ReviewItem, Ticket, changed_fields, fields_for, has_run, read_ticket
from shinpan.web.labelling import (
    Saved,
    answers_to,
    delete_cleared,
    empty_field,
    is_finished,
    labels_from,
    rater_typos,
    saved_answers,
    stored_labels,
    usual_spelling,
)
from shinpan.web.site import SITE, html

_SCRIPTS = ("elements.js", "marks.js", "review_saving.js", "review_errors.js", "review.js")


class _Posted(msgspec.Struct, frozen=True):
    rater: str
    ticket: str
    answers: dict[str, str]


@dataclass(frozen=True)
class ReviewSite:
    """The routes of the labelling page."""

    suite: Suite
    plan: Plan
    queue: Sequence[ReviewItem]
    store: Store
    rater: str | None

    @cached_property
    def setup(self) -> CurrentSetup:
        return current_setup(self.plan, self.store)

    def labels(self) -> list[CheckedLabel]:
        return stored_labels(self.plan, [item.case for item in self.queue], self.store, self.setup)

    async def page(self, request: web.Request) -> web.Response:
        """Show the case numbered `case`, or else go to the rater's first unfinished one past `after`."""
        rater = self._rater_of(request)
        if not rater:
            return self._render(rater=None, item=None)
        labels = self.labels()
        saved = saved_answers(labels, self.queue, rater)
        finished = [is_finished(self.plan, item, saved) for item in self.queue]
        end = len(self.queue) + 1  # the closing page's number
        if (number := _number(request, "case")) is None:
            after = _number(request, "after") or 0
            unfinished = (number for number in range(after + 1, end) if not finished[number - 1])
            query = {"rater": rater, "case": str(next(unfinished, end))}
            raise web.HTTPFound(request.rel_url.with_query(query))
        number, typos = min(max(number, 1), end), rater_typos([usual_spelling(rater, labels)], labels)
        return self._render(
            rater=rater,
            number=number,
            finished=finished,
            notices=in_language(typos, self.plan.rules.language),
            has_report=self._is_sample_done(saved) and has_run(self.plan, self.store),
            **(self._questions(self.queue[number - 1], saved) if number < end else {"item": None}),
        )

    def _questions(self, item: ReviewItem, saved: Saved) -> dict[str, object]:
        say, asked = form.words_for(self.plan), form.worded_for(self.plan, item.case)
        fields = fields_for(self.plan, len(item.shown))
        return {
            "item": item,
            "ticket": form.ticket_for(self.plan, item),
            "texts": form.texts_of(item),
            "is_chat": bool(turns_in(item.case.input)),
            "answers": answers_to(item, saved),
            "fields": fields,
            "questions": {field.key: form.question_lines(asked, field, say) for field in fields},
            "guidance": form.guidance_for(asked, fields, say),
            "issue_types": issue_types(self.plan.judging.errors),
        }

    def _render(self, **content: object) -> web.Response:
        content |= {"plan": self.plan, "form": form, "sides": ascii_uppercase}
        say, scripts = form.words_for(self.plan), _SCRIPTS if content["item"] else ()
        return html(page_parts("review.html", say, scripts, ["review.css"], screens={}, **content))

    async def answers(self, request: web.Request) -> web.Response:
        """Return what the store holds of one rater's answers to one case."""
        (item, _), rater = self._item(request.query.get("ticket", "")), self._rater_of(request) or ""
        answers = answers_to(item, saved_answers(self.labels(), [item], rater))
        return web.json_response(answers)

    async def label(self, request: web.Request) -> web.Response:
        """Save the answers that are sent, and clear those that are sent empty. The others stay."""
        try:
            posted = msgspec.json.decode(await request.read(), type=_Posted)
        except msgspec.DecodeError as error:
            raise InputError(f"This is not a label ({error}).") from None
        if not posted.rater.strip():
            raise InputError("This label names no rater.")
        item, ticket = self._item(posted.ticket)
        fields = fields_for(self.plan, len(item.shown))
        cleared = {
            empty_field(item, each) for each in fields if not posted.answers.get(each.key, "-").strip()
        }
        with self.store.transaction():
            stored = self.labels()
            rater = usual_spelling(posted.rater.strip(), stored)
            answers = {**answers_to(item, saved_answers(stored, [item], rater)), **posted.answers}
            labels = labels_from(self.plan, item, ticket, answers, rater)
            delete_cleared(self.plan, [item.case], self.store, self.setup, rater, cleared)
            save_labels(self.store, self.plan.name, labels)
        return web.Response(status=204)

    async def report(self, request: web.Request) -> web.Response:
        """Show the latest run, analysed again with the labels as they stand."""
        stored, rater = self.labels(), self._rater_of(request)
        raters = {rater} if rater else {each.label.judge or "" for each in stored}
        if not any(self._is_sample_done(saved_answers(stored, self.queue, each)) for each in raters):
            raise InputError(message("review.page.blind")[self.plan.rules.language])
        record = load_run(self.store, name=self.plan.name)
        if record.rules.stop_early:
            raise InputError(message("review.page.stopped_early")[self.plan.rules.language])
        read = labels_for(self.suite, self.plan.for_cases(record.cases), self.store)
        labels, of_rubrics = with_learned_flags(read.table, record.rules.criteria, record.cases)
        rules = record.rules.changed(labels_are_random=self.plan.rules.labels_are_random)
        facts = record.facts.with_label_warnings([*read.warnings, *of_rubrics])
        record = analysed(record.name, record.judgments, rules, facts, record.cases, labels)
        return html(to_page(run_report(record)))

    def _rater_of(self, request: web.Request) -> str | None:
        return request.query.get("rater", "").strip() or self.rater

    def _item(self, written: str) -> tuple[ReviewItem, Ticket]:
        ticket = read_ticket(written)
        item = next((item for item in self.queue if ticket and item.ticket == ticket.texts), None)
        if not (ticket and item) or changed_fields(self.plan, item, ticket):
            raise InputError(message("review.page.changed")[self.plan.rules.language])
        return item, ticket

    def _is_sample_done(self, saved: Saved) -> bool:
        sample = [item for item in self.queue if item.sample == "random"] or self.queue
        return all(is_finished(self.plan, item, saved) for item in sample)


def _number(request: web.Request, name: str) -> int | None:
    written = request.query.get(name, "")
    return int(written) if written.isdecimal() and len(written) < 10 else None


def add_to(app: web.Application) -> None:
    site = app[SITE]
    if site.is_for_raters:
        plan, store = form.plan_to_review(site.suite, site.chosen_store), site.open_store()
        plan = form.with_judges_steps(plan, store)
        own = ReviewSite(site.suite, plan, form.queue_for(plan, store, site.sample), store, site.rater)
        pages = {"/": own.page, "/answers": own.answers, "/report": own.report}
        app.add_routes([*(web.get(*each) for each in pages.items()), web.post("/label", own.label)])
