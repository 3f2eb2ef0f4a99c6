"""The labelling page."""

from collections.abc import Sequence
from string import ascii_uppercase

from shinpan.data.cases.conversations import turns_in
from shinpan.messages.names import criterion_title
from shinpan.methods.error_listing import issue_types
from shinpan.pipeline.plan import Plan
from shinpan.reports.interface_words import Words
from shinpan.reports.renderers.html_page import render_page
from shinpan.review.form import fields_for, note_key, note_key_of
from shinpan.review.guidance import guidance_for, question_lines, worded_for
from shinpan.review.queue import ReviewItem
from shinpan.review.saved import Saved, answers_to, is_finished
from shinpan.review.sheet_texts import texts_of
from shinpan.review.tickets import ticket_for
from shinpan.text import Text, in_language


def words_for(plan: Plan) -> Words:
    titles = {each.name: criterion_title(each.name, each.method) for each in plan.judging.criteria}
    return Words(plan.rules.language, titles)


def rater_page(plan: Plan) -> str:
    return _render(plan, rater=None, item=None)


def item_page(
    plan: Plan,
    queue: Sequence[ReviewItem],
    saved: Saved,
    rater: str,
    place: int,
    notices: Sequence[Text],
    *,
    has_report: bool,
) -> str:
    """The item at `place`; or past the last, the closing page."""
    finished = [is_finished(plan, item, saved) for item in queue]
    item = queue[place] if place < len(queue) else None
    fields = fields_for(plan, len(item.shown)) if item else []
    say, asked = words_for(plan), worded_for(plan, item.case) if item else plan
    return _render(
        plan,
        rater=rater,
        item=item,
        notices=in_language(notices, plan.rules.language),
        number=min(place, len(queue)) + 1,
        finished=finished,
        has_report=has_report,
        ticket=item and ticket_for(plan, item),
        texts=item and texts_of(item),
        is_chat=item and bool(turns_in(item.case.input)),
        answers=item and answers_to(item, saved),
        fields=fields,
        questions={field.key: question_lines(asked, field, say) for field in fields},
        guidance=guidance_for(asked, fields, say),
    )


def _render(plan: Plan, **content: object) -> str:
    scripts = ["elements.js", "marks.js", "review_saving.js", "review_errors.js", "review.js"]
    return render_page(
        "review.html",
        words_for(plan),
        scripts=scripts if content["item"] else (),
        styles=["review.css"],
        served=True,
        plan=plan,
        sides=ascii_uppercase,
        severities=plan.judging.errors.severity_weights,
        issue_types=issue_types(plan.judging.errors),
        note_key=note_key,
        note_key_of=note_key_of,
        **content,
    )
