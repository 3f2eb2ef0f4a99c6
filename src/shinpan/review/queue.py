"""Which cases people are shown, in what order, and with their outputs on which side."""

from collections.abc import Sequence
from typing import Literal

import polars as pl
from msgspec import Struct

from shinpan.cases import Case, blind_order, sample_place, shown_hash
from shinpan.run_record import ByCase

Sample = Literal["random", "routed"]

_CLOSE_GAP = 0.1


class ReviewItem(Struct, frozen=True):
    case: Case
    shown: tuple[str, ...]  # the systems, shuffled; raters see only A, B, ...
    sample: Sample

    @property
    def ticket(self) -> str:
        """Names the texts on each side. A page or a sheet adds the questions: see `tickets`."""
        return shown_hash(self.case, self.shown)


def blinded(case: Case, sample: Sample, seed: int) -> ReviewItem:
    return ReviewItem(case, blind_order(case, seed), sample)


def review_queue(cases: Sequence[Case], by_case: ByCase | None, size: int, seed: int) -> list[ReviewItem]:
    """The random sample, drawn from all cases before any routing, and then the doubtful cases.

    Any first part of the sample is itself a random sample, so a rater may stop anywhere.
    """
    sample = sorted(cases, key=lambda case: sample_place(case.id, seed))[:size]
    others = {case.id: case for case in cases}
    for case in sample:
        del others[case.id]
    routed = [others[id] for id in _doubtful(by_case) if id in others] if by_case is not None else []
    return [blinded(case, "random", seed) for case in sample] + [
        blinded(case, "routed", seed) for case in routed
    ]


def _doubtful(by_case: ByCase) -> list[str]:
    flipped = pl.col("doubt") == "position_flip"
    close = flipped & (pl.col("quality_gap") < _CLOSE_GAP).fill_null(False)
    urgency = pl.when(close).then(0).when(flipped).then(1).when(pl.col("doubt") == "low_confidence").then(2)
    doubtful = by_case.drop_nulls("doubt").sort(urgency.otherwise(3), "confidence", "id")
    return doubtful["id"].unique(maintain_order=True).to_list()
