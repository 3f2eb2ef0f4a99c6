"""The app's Raters screen: progress, the disagreements to settle, and renaming or removing a rater."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress

import polars as pl
from aiohttp import web
from msgspec import Struct

from shinpan.data.cells import name_key
from shinpan.data.transcripts import first_words
from shinpan.errors import InputError
from shinpan.judgments import CHOSEN
from shinpan.messages import message
from shinpan.providers.secrets import masked_text
from shinpan.reports.html import page_parts
from shinpan.reports.words import Words
from shinpan.store import load_labels
from shinpan.web import form, label_store, labelling
from shinpan.web.blindness import is_kept_blind, rater_at_hand, remember_rater, unready_notice
from shinpan.web.form import FormField, ReviewItem
from shinpan.web.label_pages import PostedAnswers, about_a_case, case_page
from shinpan.web.labelling import (
    UNSURE,
    Answers,
    Saved,
    agreed_items,
    answers_to,
    is_finished,
    listed_errors,
    saved_answers,
)
from shinpan.web.review_site import REVIEW, SETTLER, ReviewSite, Unready, in_a_thread
from shinpan.web.site import SCREENS, SITE, html, query_number


class Progress(Struct, frozen=True):
    done: Mapping[str, int]  # cases, by sample
    unsure: int  # answers


class GivenAnswer(Struct, frozen=True):
    rater: str
    answer: str  # as it is saved
    lines: list[str]  # as it is shown
    note: str = ""


class Dispute(Struct, frozen=True):
    """A case on which raters differ, or of which none is sure."""

    number: int
    item: ReviewItem
    start: str  # the first words of its input
    fields: list[FormField]
    given: dict[str, list[GivenAnswer]]  # by field
    settled: dict[str, list[str]]  # by field, the lines of its answer

    @property
    def is_settled(self) -> bool:
        return len(self.settled) == len(self.fields)


class _RaterChange(Struct, frozen=True):
    rater: str
    name: str = ""


def add_to(app: web.Application) -> None:
    pages = {"/raters": _raters_page, "/raters/settle": _settling_page, "/raters/settled": _settled_answers}
    steps = {"/raters/settle": _settle, "/raters/rename": _rename, "/raters/remove": _remove}
    app.add_routes([web.get(address, in_a_thread(page)) for address, page in pages.items()])
    app.add_routes([web.post(address, in_a_thread(step)) for address, step in steps.items()])


def _raters_page(request: web.Request, _: bytes) -> web.Response:
    site, current, is_blind = request.app[SITE], request.app[REVIEW], is_kept_blind(request)
    # With nothing to label, raters can still be renamed and removed.
    content: dict[str, object] = {"progress": None, "disputes": []}
    say = Words(current.language)
    with suppress(Unready), current.open() as review:
        items, saved = _all_answers(review)
        say = form.words_for(review.plan)
        content = {
            "progress": {name: _progress(review, items, own) for name, own in saved.items()},
            "masked": lambda text: masked_text(text, review.secrets),
            "totals": Counter(item.sample for item in review.queue),
            "disputes": [] if is_blind else list(_disputes(review, items, saved)),
        }
    with site.open_store() as store:
        suite = site.suite.name
        chosen = load_labels(store, suite).filter(CHOSEN, pl.col("kind") != "rank")["judge"]
        content |= {"suite": suite, "names": label_store.raters_of(store, suite), "chosen": Counter(chosen)}
    content |= {"is_blind": is_blind, "rater": rater_at_hand(request), "command": current.run_command()}
    screens = {} if is_blind else SCREENS
    return html(page_parts("raters.html", say, ["raters.js"], ["review.css"], screens=screens, **content))


def _all_answers(review: ReviewSite) -> tuple[list[ReviewItem], dict[str, Saved]]:
    """Return the cases, and the answers of each rater and of the settler."""
    labels = review.labels(settled=True)
    items, names = review.items(labels), label_store.raters_of(review.store, review.plan.name)
    return items, {name: saved_answers(labels, items, name) for name in (*names, SETTLER)}


def _progress(review: ReviewSite, items: Sequence[ReviewItem], saved: Saved) -> Progress:
    done = Counter(item.sample for item in review.queue if is_finished(review.plan, item, saved))
    answers = (
        own.get(field.key)
        for item in items
        if (own := answers_to(item, saved))
        for field in form.fields_of(review.plan, item)
    )
    return Progress(
        {sample: done[sample] for sample in ("random", "routed")}, sum(each == UNSURE for each in answers)
    )


def _disputes(
    review: ReviewSite, items: Sequence[ReviewItem], saved: Mapping[str, Saved]
) -> Iterator[Dispute]:
    plan, say = review.plan, form.words_for(review.plan)

    def masked(text: str) -> str:
        return masked_text(text, review.secrets)

    def lines(item: ReviewItem, field: FormField, answer: str) -> list[str]:
        if answer in (UNSURE, "tie", "none") or field.item:
            return [say(f"review.{'no_errors' if answer == 'none' else answer}")]
        if field.kind != "errors":
            return [answer]
        return [
            " · ".join(
                (
                    say.name("severity", each.severity),
                    say.name("issue_type", each.issue_type),
                    masked(each.span),
                )
            )
            for each in listed_errors(plan, item, field, answer)
        ]

    for number, item in enumerate(items, 1):
        answers = {
            name: found for name, own in saved.items() if name != SETTLER and (found := answers_to(item, own))
        }
        if not answers:
            continue
        # A settled answer stays in view once its raters agree, since it still takes their place.
        fields = _disputed(form.fields_of(plan, item), answers, answers_to(item, saved[SETTLER]))
        settled = labelling.standing_answers(item, saved[SETTLER])
        given = {
            field.key: [
                GivenAnswer(
                    name,
                    own[field.key],
                    lines(item, field, own[field.key]),
                    masked(own.get(form.note_key_of(field), "")),
                )
                for name, own in answers.items()
                if field.key in own
            ]
            for field in fields
        }
        shown = {
            field.key: lines(item, field, settled[field.key]) for field in fields if field.key in settled
        }
        if fields:
            yield Dispute(number, item, first_words(masked(item.case.input)), fields, given, shown)


def _disputed(
    fields: Sequence[FormField], answers: Mapping[str, Answers], settled: Answers
) -> list[FormField]:
    """Return the questions to settle. A ranking is settled whole, since a place alone gives no verdict.

    An output's items are one label, so beside one that is in doubt, those that nobody answered are asked too.
    """
    agreed = agreed_items(fields, answers.values())

    def unit(field: FormField) -> Hashable:
        return field.question if field.kind == "place" else field.label_key

    def is_agreed(field: FormField) -> bool:
        return field.key in agreed and settled.get(field.key) in (None, agreed[field.key])

    def is_open(field: FormField) -> bool:
        given = {tuple(sorted(own[field.key].split("\n"))) for own in answers.values() if field.key in own}
        if field.item:
            return (bool(given) or field.key in settled) and not is_agreed(field)
        return field.key in settled or (bool(given) and len(given - {(UNSURE,)}) != 1)

    units = {unit(field) for field in fields if is_open(field)}
    return [field for field in fields if unit(field) in units and not is_agreed(field)]


def _settling_page(request: web.Request, _: bytes) -> web.Response:
    """Show the case numbered `case`, or else go to the next one to settle, past `after`."""
    try:
        with request.app[REVIEW].open() as review:
            items, saved = _all_answers(review)
            disputes = list(_disputes(review, items, saved))
    except Unready as error:
        return unready_notice(request, error)
    number, after = query_number(request, "case"), query_number(request, "after") or 0
    dispute = next((each for each in disputes if each.number == number), None)
    if dispute is None:
        left = [
            each.number for each in disputes if each.number > after and not each.is_settled and not number
        ]
        raise web.HTTPFound(f"/raters/settle?case={left[0]}" if left else "/raters")
    answers = answers_to(dispute.item, saved[SETTLER])
    return case_page("settle.html", review, dispute.item, dispute.fields, answers, SCREENS, dispute=dispute)


def _settled_answers(request: web.Request, _: bytes) -> web.Response:
    ticket = request.query.get("ticket", "")
    return about_a_case(request, lambda review: web.json_response(review.answers(SETTLER, ticket)))


def _settle(request: web.Request, body: bytes) -> web.Response:
    posted = request.app[REVIEW].read(body, PostedAnswers)

    def save(review: ReviewSite) -> web.Response:
        review.save(SETTLER, posted.ticket, posted.answers)
        return web.Response(status=204)

    return about_a_case(request, save)


def _rename(request: web.Request, body: bytes) -> web.Response:
    site, language, change = request.app[SITE], request.app[REVIEW].language, _change_in(request, body)
    if not change.name.strip():
        raise InputError(message("review.raters.no_name")[language])
    with site.open_store() as store:
        said = label_store.rename_rater(store, site.suite.name, change.rater, change.name)
    response = web.Response(text=said[language])
    if name_key(rater_at_hand(request) or "") == name_key(change.rater):
        remember_rater(request, response, change.name.strip())
    return response


def _remove(request: web.Request, body: bytes) -> web.Response:
    site, change = request.app[SITE], _change_in(request, body)
    with site.open_store() as store:
        said = label_store.remove_rater(store, site.suite.name, change.rater)
    return web.Response(text=said[request.app[REVIEW].language])


def _change_in(request: web.Request, body: bytes) -> _RaterChange:
    site, current = request.app[SITE], request.app[REVIEW]
    change = current.read(body, _RaterChange)
    with site.open_store() as store:
        if change.rater not in label_store.raters_of(store, site.suite.name):
            raise InputError(message("review.raters.gone", name=change.rater)[current.language])
    return change
