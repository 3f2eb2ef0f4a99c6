"""The errors that a judge listed, against those that people listed for the same outputs."""

from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct

from shinpan.analysis.audit.people import units_of, with_intervals
from shinpan.audit_result import ErrorMatches, HumanAgreement, LabelScore
from shinpan.errors import InputError
from shinpan.stats import agreement as stats

_OUTPUT = ["id", "system"]


class ListedError(Struct, frozen=True):
    issue_type: str
    span: str = ""
    found_in: str | None = None
    start: int | None = None
    end: int | None = None

    @property
    def label(self) -> str:
        return " ".join(self.issue_type.casefold().replace("_", " ").replace("-", " ").split())


class _Details(Struct):
    errors: list[ListedError] | None = None


def listing_rows(table: pl.DataFrame) -> pl.DataFrame:
    """For each judge and output, the first repeat that lists errors. An empty list says there are none."""
    rows = table.filter(pl.col("details").str.contains(r'"errors"\s*:\s*\['))
    key = ["judge", "criterion", *_OUTPUT]
    return (
        rows.sort(*key, "repeat")
        .unique(key, keep="first", maintain_order=True)
        .select(*key, "group", "details")
    )


def listings_beside(listings: pl.DataFrame, people: pl.DataFrame) -> pl.DataFrame:
    theirs = people.select(*_OUTPUT, rater="judge", true_details="details")
    return listings.join(theirs, on=_OUTPUT, maintain_order="left_right")


def error_agreement(pairs: pl.DataFrame) -> tuple[HumanAgreement, ...]:
    """By criterion, from rows of `listings_beside`."""
    return tuple(
        _agreement(rows) for rows in pairs.sort("criterion", maintain_order=True).partition_by("criterion")
    )


def match_errors(judged: Sequence[ListedError], truth: Sequence[ListedError]) -> ErrorMatches:
    """Each error is matched once, and matches of the same type are made first."""
    extra, missed, matched = list(judged), list(truth), []
    for needs_same_type in (True, False):
        before = len(missed)
        for error in list(missed):
            fitting = (each for each in extra if each.label == error.label or not needs_same_type)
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


def _listed(case: str, details: str) -> list[ListedError]:
    try:
        return msgspec.json.decode(details, type=_Details).errors or []
    except msgspec.DecodeError as problem:
        raise InputError(
            f"Case '{case}': `details` is not a list of errors ({problem}). "
            'Write it as {"errors": [{"issue_type": "...", "span": "..."}]}.'
        ) from problem


def _agreement(pairs: pl.DataFrame) -> HumanAgreement:
    judged, truth = (
        [_listed(*row) for row in pairs.select("id", column).iter_rows()]
        for column in ("details", "true_details")
    )
    names = {error.label: error.issue_type for errors in (*judged, *truth) for error in errors}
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
    present = [{error.label for error in errors} for errors in listings]
    return np.array([[label in each for label in labels] for each in present], dtype=np.float64)


def _label_score(label: str, found: stats.Ratings, wanted: stats.Ratings) -> LabelScore:
    return LabelScore(
        label=label,
        support=int(wanted.sum()),
        precision=stats.precision(found, wanted),
        recall=stats.recall(found, wanted),
        f1=stats.f1(found, wanted),
    )
