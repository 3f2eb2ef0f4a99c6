"""The labelling page."""

from collections.abc import Sequence
from string import ascii_uppercase

from shinpan.methods.error_listing import issue_types
from shinpan.methods.registry import specs_in_use
from shinpan.pipeline.plan import Plan
from shinpan.reports.interface_words import Words
from shinpan.reports.renderers.html_page import render_page
from shinpan.review.answers import Answers
from shinpan.review.form import fields_for, note_key, note_key_of
from shinpan.review.queue import ReviewItem
from shinpan.review.saved import Saved
from shinpan.review.tickets import ticket_for
from shinpan.text import Text, in_language


def rater_page(plan: Plan) -> str:
    return _render(plan, rater=None, item=None)


def item_page(
    plan: Plan,
    queue: Sequence[ReviewItem],
    saved: Saved,
    rater: str,
    place: int | None,
    notices: Sequence[Text] = (),
) -> str:
    """The item at `place`, by default the first that this rater has not finished; or the closing page."""
    finished = [_is_finished(plan, item, saved) for item in queue]
    if place is None:
        place = [*finished, False].index(False)
    place = min(max(place, 0), len(queue))
    item = queue[place] if place < len(queue) else None
    return _render(
        plan,
        rater=rater,
        item=item,
        notices=in_language(notices, plan.rules.language),
        ticket=item and ticket_for(plan, item),
        number=place + 1,
        total=len(queue),
        finished=sum(finished),
        sides=ascii_uppercase,
        fields=item and fields_for(plan, len(item.shown)),
        # A case first labelled as routed and now drawn into the sample is shown again, to be confirmed.
        answers=item and {**saved.get((item.ticket, "routed"), {}), **_answers(item, saved)},
        severities=plan.judging.errors.severity_weights,
        issue_types=issue_types(plan.judging.errors),
    )


def _answers(item: ReviewItem, saved: Saved) -> Answers:
    return {**saved.get((item.ticket, item.sample), {}), **saved.get((item.ticket, "random"), {})}


def _is_finished(plan: Plan, item: ReviewItem, saved: Saved) -> bool:
    answers = _answers(item, saved)
    return bool(answers) and all(field.key in answers for field in fields_for(plan, len(item.shown)))


def _render(plan: Plan, **content: object) -> str:
    say = Words(plan.rules.language)
    return render_page(
        "review.html",
        say,
        scripts=["review.js"],
        styles=["review.css"],
        served=True,
        plan=plan,
        note_key=note_key,
        note_key_of=note_key_of,
        lists_errors=any(spec.lists_errors for spec in specs_in_use(plan.judging)),
        **content,
    )
