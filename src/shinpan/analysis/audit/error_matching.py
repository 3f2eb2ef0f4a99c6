"""The errors that a judge listed, against those that people listed for the same outputs."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from shinpan.analysis.audit.people import with_intervals
from shinpan.analysis.estimates.error_counts import LISTS_ERRORS
from shinpan.analysis.frames.ratings import units_of
from shinpan.analysis.frames.schemas import columns
from shinpan.audit_result import ErrorMatches, HumanAgreement, LabelScore
from shinpan.details import Details, ListedError
from shinpan.errors import InputError
from shinpan.judgments import Judgments
from shinpan.stats import agreement as stats

_OUTPUT = ["id", "system"]
_MATCHED_ON = ("issue_type", "span", "found_in", "start", "end")


ErrorListings = pl.DataFrame
LISTINGS_SCHEMA = columns(text="judge criterion id system group details")
PairedListings = pl.DataFrame
PAIRED_LISTINGS_SCHEMA = LISTINGS_SCHEMA | columns(text="rater true_details")


def listing_rows(table: Judgments) -> ErrorListings:
    """For each judge and output, the first repeat that lists errors. An empty list says there are none."""
    rows = table.filter(LISTS_ERRORS)
    key = ["judge", "criterion", *_OUTPUT]
    firsts = rows.sort(*key, "repeat").unique(key, keep="first", maintain_order=True)
    return firsts.select(LISTINGS_SCHEMA.names())


def paired_listings(listings: ErrorListings, people: ErrorListings) -> PairedListings:
    theirs = people.select(*_OUTPUT, rater="judge", true_details="details")
    return listings.join(theirs, on=_OUTPUT, maintain_order="left_right")


def error_agreement(pairs: PairedListings) -> tuple[HumanAgreement, ...]:
    """By criterion."""
    return tuple(
        _agreement(rows) for rows in pairs.sort("criterion", maintain_order=True).partition_by("criterion")
    )


def match_errors(judged: Sequence[ListedError], truth: Sequence[ListedError]) -> ErrorMatches:
    """Each error is matched once, and matches of the same type are made first."""
    extra, missed, matched = list(judged), list(truth), []
    for needs_same_type in (True, False):
        before = len(missed)
        for error in list(missed):
            fitting = (each for each in extra if _label(each) == _label(error) or not needs_same_type)
            if partner := next((each for each in fitting if _overlap(each, error)), None):
                extra.remove(partner)
                missed.remove(error)
        matched.append(before - len(missed))
    return ErrorMatches(same=matched[0], partial=matched[1], missed=len(missed), extra=len(extra))


def _overlap(one: ListedError, other: ListedError) -> bool:
    if one.start is None or one.end is None or other.start is None or other.end is None:
        return bool(one.span and other.span) and (one.span in other.span or other.span in one.span)
    same_text = (one.found_in or "output") == (other.found_in or "output")
    return same_text and one.start < other.end and other.start < one.end


def _label(error: ListedError) -> str:
    return " ".join(error.issue_type.casefold().replace("_", " ").replace("-", " ").split())


def _listed(case: str, details: str) -> list[ListedError]:
    """People write these, so what is matched on must be right, and the rest may be anything."""
    try:
        given = msgspec.json.decode(details, type=dict[str, Any]).get("errors") or []
        kept = [
            {key: each[key] for key in _MATCHED_ON if key in each} if isinstance(each, dict) else each
            for each in given
        ]
        errors = list(msgspec.convert({"errors": kept}, Details).errors or ())
        for place in (place for place, each in enumerate(kept) if "issue_type" not in each):
            raise msgspec.DecodeError(f"Object missing required field `issue_type` - at `$.errors[{place}]`")
        return errors
    except msgspec.DecodeError as problem:
        raise InputError(
            f"Case '{case}': `details` is not a list of errors ({problem}). "
            'Write it as {"errors": [{"issue_type": "...", "span": "..."}]}.'
        ) from problem


def _agreement(pairs: PairedListings) -> HumanAgreement:
    judged, truth = (
        [_listed(*row) for row in pairs.select("id", column).iter_rows()]
        for column in ("details", "true_details")
    )
    names = {_label(error): error.issue_type for errors in (*judged, *truth) for error in errors}
    labels = sorted(names)
    found, wanted = (_indicators(listings, labels) for listings in (judged, truth))
    figures = {
        "micro_f1": stats.f1,
        "macro_f1": stats.macro_f1,
        "precision": stats.precision,
        "recall": stats.recall,
    }
    matches = [msgspec.structs.asdict(match_errors(*pair)) for pair in zip(judged, truth, strict=True)]
    return HumanAgreement(
        criterion=pairs["criterion"][0],
        kind="multi_label",
        n=pairs.n_unique(_OUTPUT),
        varied=sum(map(bool, truth)),
        labels=tuple(
            _label_score(names[label], found[:, at], wanted[:, at]) for at, label in enumerate(labels)
        ),
        errors=ErrorMatches(**{name: sum(each[name] for each in matches) for name in matches[0]}),
        **with_intervals(
            {name: (figure, found, wanted, units_of(pairs)) for name, figure in figures.items()}
        ),
    )


def _indicators(listings: list[list[ListedError]], labels: list[str]) -> stats.Ratings:
    present = [{_label(error) for error in errors} for errors in listings]
    return np.array([[label in each for label in labels] for each in present], dtype=np.float64)


def _label_score(label: str, found: stats.Ratings, wanted: stats.Ratings) -> LabelScore:
    return LabelScore(
        label=label,
        support=int(wanted.sum()),
        precision=stats.precision(found, wanted),
        recall=stats.recall(found, wanted),
        f1=stats.f1(found, wanted),
    )
