"""`review`: people's labels, from a page or from sheets. Each step returns what to tell the user."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from shinpan.messages import message
from shinpan.runner.labels import Confirmed
from shinpan.runner.plan import store_path
from shinpan.runner.planning import plan_from_store
from shinpan.store import Store
from shinpan.suite.schema import Suite
from shinpan.text import Text
from shinpan.web import label_store, labelling, sheet_importing, sheet_writing
from shinpan.web.form import plan_to_review, with_judges_steps
from shinpan.web.review_site import ReviewSite, against_option, review_site


@contextmanager
def open_site(suite: Suite, store: Path | None, sample: int, rater: str | None) -> Iterator[ReviewSite]:
    plan = plan_to_review(suite, store)
    with Store(plan.store) as opened:
        yield review_site(suite, plan, opened, sample, rater)


def run_command(suite: Suite, store: Path | None, arguments: str | None) -> str:
    """Return the command that repeats the last run, and so uses the labels that were given on it."""
    with Store(path := store_path(suite, store)) as opened:
        return f"shinpan run {arguments}{against_option(suite, path, opened)}"


def export_sheet(site: ReviewSite, path: Path, arguments: str | None) -> Iterator[Text]:
    plan, queue, rater, labels = site.plan, site.queue, site.rater, site.labels()
    saved = labelling.saved_answers(labels, queue, rater) if rater else {}
    name = rater and label_store.usual_spelling(rater, labels)
    if too_long := sheet_writing.export_sheet(plan, queue, path, name, saved):
        yield message("review.sheet.too_long", count=too_long)
    if saved:
        left = sum(not labelling.is_finished(plan, item, saved) for item in queue)
        yield message("review.sheet.carried", name=rater, count=left)
    elif not rater and (names := label_store.raters_of(site.store, plan.name)):
        yield message("review.sheet.blank", names=", ".join(names))
    command = f"shinpan review {arguments} --import {shlex.quote(str(path))}"
    yield message("review.sheet.written", cases=len(queue), command=command)


def import_sheets(
    suite: Suite, store: Path | None, files: Sequence[Path], rater: str | None, encoding: str | None
) -> Sequence[Text]:
    plan = plan_to_review(suite, store)
    with Store(plan.store) as opened:
        return sheet_importing.import_sheets(with_judges_steps(plan, opened), opened, files, rater, encoding)


def confirm_labels(suite: Suite, store: Path | None, what: Confirmed) -> Text:
    plan = plan_from_store(suite, store, labelled=False)
    with Store(plan.store) as opened:
        return label_store.confirm_labels(suite, plan, opened, what)


def change_rater(suite: Suite, store: Path | None, name: str, new_name: str | None = None) -> Text:
    """Rename a rater, or with no new name remove them."""
    with Store(store_path(suite, store)) as opened:
        if new_name is None:
            return label_store.remove_rater(opened, suite.name, name)
        return label_store.rename_rater(opened, suite.name, name, new_name)
