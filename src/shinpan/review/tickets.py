"""The ticket that goes out with a case, on the page or in a sheet, and says on return what was answered."""

import re
from collections import defaultdict

from msgspec import Struct

from shinpan.calls import digest
from shinpan.data.labels.rater_view import Conditions, replaced_conditions, seen_of
from shinpan.details import Wording
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import questions_of, wording_of
from shinpan.review.form import FormField, fields_for
from shinpan.review.queue import ReviewItem

# The first release's tickets end after the hash.
_TICKET = re.compile(r"(sha256:[0-9a-f]{32})(?:-(random|routed)((?:-[0-9a-f]{12})*)-end)?")
_NAME_DIGITS = 6


class Ticket(Struct, frozen=True):
    texts: str  # Item.ticket
    sample: str | None
    terms: Conditions  # names and values, as short hashes

    def wording(self, question: tuple[str, str]) -> Wording:
        """Return the words that the rater was asked in. Tickets of formats 1 and 2 do not say."""
        return tuple(self.terms.get(_wording_name(question), ()))


def ticket_for(plan: Plan, item: ReviewItem) -> str:
    terms = _shown_with(item)
    for field in fields_for(plan, len(item.shown)):
        terms |= _asked(plan, field)
        terms[_wording_name(field.question)] = list(wording_of(plan.rules.criteria, *field.question))
    marks = (name + value for name, values in terms.items() for value in values)
    return "-".join([item.ticket, item.sample, *marks, "end"])


def read_ticket(written: str) -> Ticket | None:
    found = _TICKET.fullmatch(written.strip().lower())
    if found is None:
        return None
    terms = defaultdict(list)
    for mark in (found[3] or "").split("-")[1:]:
        terms[mark[:_NAME_DIGITS]].append(mark[_NAME_DIGITS:])
    return Ticket(found[1], found[2], dict(terms))


def changed_fields(plan: Plan, item: ReviewItem, ticket: Ticket) -> list[FormField]:
    """The fields whose answer would be stale, for an item that has the ticket's texts."""
    fields = fields_for(plan, len(item.shown))
    if any(replaced_conditions(ticket.terms, _shown_with(item))):
        return fields
    return [field for field in fields if any(replaced_conditions(ticket.terms, _asked(plan, field)))]


def _wording_name(question: tuple[str, str]) -> str:
    return digest(question, "wording")[-_NAME_DIGITS:]


def _shown_with(item: ReviewItem) -> dict[str, list[str]]:
    seen = seen_of(item.case, item.shown)
    contexts = {f"context {side}": context for side, context in enumerate(seen.contexts)}
    texts = contexts | {"reference": seen.reference, "guide": seen.guide}
    return _hashed({name: [text] for name, text in texts.items() if text}, "")


def _asked(plan: Plan, field: FormField) -> dict[str, list[str]]:
    terms = dict(questions_of(plan.judging)[field.question])
    if "method" in terms:  # one mark for these three keeps the ticket short
        terms["method"] = [str([terms.pop(name) for name in ("method", "scale", "direction")])]
    return _hashed(terms, field.question)


def _hashed(terms: Conditions, owner: object) -> dict[str, list[str]]:
    return {
        digest(owner, name)[-_NAME_DIGITS:]: [digest(value)[-_NAME_DIGITS:] for value in values]
        for name, values in terms.items()
    }
