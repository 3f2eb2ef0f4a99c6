"""The app's labelling screen, and the result that a rater is given at its end."""

from collections.abc import Callable, Sequence
from string import ascii_uppercase
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from shinpan.errors import InputError
from shinpan.judgments import ListedError
from shinpan.messages import message
from shinpan.methods.errors import is_of_the_output, issue_types
from shinpan.providers.secrets import masked_text
from shinpan.reports.html import Screens, page_parts, to_page
from shinpan.reports.result import run_report
from shinpan.runner.labels import labels_for, with_learned_flags
from shinpan.runner.saved_runs import with_secrets_masked
from shinpan.runner.session import analysed_again
from shinpan.store import load_run
from shinpan.text import in_language
from shinpan.web import form
from shinpan.web.blindness import keep_raters_blind, named_rater, notice, remember_rater, unready_notice
from shinpan.web.form import FormField, ReviewItem
from shinpan.web.label_store import rater_typos, usual_spelling
from shinpan.web.labelling import Answers, answers_to, is_finished, saved_answers
from shinpan.web.review_site import REVIEW, Changed, CurrentReview, ReviewSite, Unready, in_a_thread
from shinpan.web.shown_texts import shown_texts
from shinpan.web.site import SCREENS, SITE, html, query_number

_SCRIPTS = ("elements.js", "marks.js", "review_saving.js", "review_errors.js", "review.js")


class PostedAnswers(msgspec.Struct, frozen=True):
    rater: str
    ticket: str
    answers: dict[str, str]


def add_to(app: web.Application) -> None:
    app[REVIEW] = CurrentReview(app[SITE])
    if app[SITE].is_for_raters:
        with app[REVIEW].open():  # `review` refuses to start with nothing to label
            pass
    app.middlewares.append(keep_raters_blind)
    pages = {"/label": _label_page, "/answers": _answers, "/report": _report}
    app.add_routes([web.get(address, in_a_thread(page)) for address, page in pages.items()])
    app.add_routes([web.post("/label", in_a_thread(_save))])


def _label_page(request: web.Request, _: bytes) -> web.Response:
    try:
        with request.app[REVIEW].open() as review:
            rater = named_rater(request)
            return _page_of(request, review, rater) if rater else notice(request, "who")
    except Unready as error:
        return unready_notice(request, error)


def _page_of(request: web.Request, review: ReviewSite, rater: str) -> web.Response:
    """Show the case numbered `case`, or else go to the rater's first unfinished one past `after`."""
    plan, queue, labels = review.plan, review.queue, review.labels()
    saved = saved_answers(labels, queue, rater)
    finished = [is_finished(plan, item, saved) for item in queue]
    end = len(queue) + 1  # the closing page's number

    def link(**query: int) -> str:
        return "/label?" + urlencode({"rater": rater, **query})

    if (number := query_number(request, "case")) is None:
        after = query_number(request, "after") or 0
        unfinished = (number for number in range(after + 1, end) if not finished[number - 1])
        raise web.HTTPFound(link(case=next(unfinished, end)))
    number, is_done = min(max(number, 1), end), review.is_sample_done(saved)
    is_open = is_done or not request.app[SITE].is_for_raters
    screens = SCREENS | {"label": link()} if is_open else {}
    typos = in_language(rater_typos([usual_spelling(rater, labels)], labels), plan.rules.language)
    content = {"rater": rater, "number": number, "finished": finished, "link": link, "notices": typos}
    if number < end:
        item = queue[number - 1]
        fields = form.fields_of(plan, item)
        response = case_page("review.html", review, item, fields, answers_to(item, saved), screens, **content)
    else:
        content |= {"plan": plan, "command": request.app[REVIEW].run_command(), "is_done": is_done}
        content |= {"has_run": form.has_run(plan, review.store)}
        say = form.words_for(plan)
        response = html(page_parts("review_end.html", say, (), ["review.css"], screens=screens, **content))
    remember_rater(request, response, rater, is_midway=bool(saved) and not is_done)
    return response


def case_page(
    template: str,
    review: ReviewSite,
    item: ReviewItem,
    fields: Sequence[FormField],
    answers: Answers,
    screens: Screens,
    **content: object,
) -> web.Response:
    """Draw one blinded case with these questions."""
    plan, to_mark = review.plan, any(field.kind == "errors" for field in fields)
    say, asked = form.words_for(plan), form.worded_for(plan, item.case)
    texts, hidden = shown_texts(item, review.secrets, to_mark=to_mark), form.texts_with_points(plan, item)
    content |= {
        "plan": plan,
        "masked": lambda text: masked_text(text, review.secrets),
        "note_key_of": form.note_key_of,
        "sides": ascii_uppercase[: len(item.shown)],
        "sample": item.sample,
        "ticket": form.ticket_for(plan, item),
        "texts": {name: text for name, text in texts.items() if name not in hidden},
        "to_mark": to_mark,
        "answers": answers,
        "fields": fields,
        "questions": {
            field.key: form.question_lines(asked, field, say) for field in fields if not field.item
        },
        "guidance": form.guidance_for(asked, fields, say),
        # Whether an error of each type may quote a source.
        "issue_types": {
            name: not is_of_the_output(ListedError(name)) for name in issue_types(plan.judging.errors)
        },
    }
    return html(page_parts(template, say, _SCRIPTS, ["review.css"], screens=screens, **content))


def about_a_case(request: web.Request, answer: Callable[[ReviewSite], web.Response]) -> web.Response:
    """Answer an open page. The status 409 tells it that what it shows is out of date."""
    current = request.app[REVIEW]
    try:
        with current.open() as review:
            return answer(review)
    except (Changed, Unready):
        return web.Response(status=409, text=message("review.page.changed")[current.language])


def _answers(request: web.Request, _: bytes) -> web.Response:
    """Return what the store holds of one rater's answers to one case."""
    rater, ticket = _required(request, named_rater(request)), request.query.get("ticket", "")
    return about_a_case(request, lambda review: web.json_response(review.answers(rater, ticket)))


def _save(request: web.Request, body: bytes) -> web.Response:
    posted = request.app[REVIEW].read(body, PostedAnswers)
    rater = _required(request, posted.rater.strip())

    def save(review: ReviewSite) -> web.Response:
        review.save(rater, posted.ticket, posted.answers)
        response = web.Response(status=204)
        remember_rater(request, response, rater, is_midway=not review.has_finished(rater))
        return response

    return about_a_case(request, save)


def _required(request: web.Request, rater: str | None) -> str:
    if not rater:
        raise InputError(message("review.page.no_rater")[request.app[REVIEW].language])
    return rater


def _report(request: web.Request, _: bytes) -> web.Response:
    """Show the latest run, analysed again with the labels as they stand."""
    try:
        with request.app[REVIEW].open() as review:
            plan, record = review.plan, load_run(review.store, name=review.plan.name)
            if record.rules.stop_early:
                raise InputError(message("review.page.stopped_early")[plan.rules.language])
            read = labels_for(review.suite, plan.for_cases(record.cases), review.store)
    except Unready as error:
        return unready_notice(request, error)
    labels, of_rubrics = with_learned_flags(read.table, record.rules.criteria, record.cases)
    rules = record.rules.changed(labels_are_random=plan.rules.labels_are_random, language=plan.rules.language)
    facts = record.facts.with_label_warnings([*read.warnings, *of_rubrics])
    record = analysed_again(record, rules=rules, facts=facts, labels=labels)
    return html(to_page(run_report(with_secrets_masked(record, review.secrets)), SCREENS))
