"""The gate's one kind of test. Criteria, floors, measures, rules and guards all become a `Test`.

Each turns its figure into a gain: more is better, and zero is no change, or the limit that must be met.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.gate.findings import GateFinding
from shinpan.result import Decision
from shinpan.stats.inference import ALPHA, Inference
from shinpan.stats.power import Outlook, z_of

# `gaps` would hold, but not had all that is missing gone as badly as it could.
Outcome = Literal["holds", "fails", "open", "gaps"]
NO_LIMIT = math.inf
# Outcomes that borrow another's sentences, wherever they have none of their own.
_SAME_WORDS = {
    **{f"limit.{outcome}": f"floor.{outcome}" for outcome in ("holds", "fails", "open")},
    "limit.gaps": "measure.gaps",
    "floor.gaps": "criterion.gaps",
    "length.open": "length.fails",
}


@dataclass(frozen=True)
class Gain:
    estimate: float
    low: float
    high: float
    inference: Inference | None = field(default=None, compare=False)  # that it was read from

    @classmethod
    def of(cls, inference: Inference, alpha: float, even: float = 0.0, sign: int = 1) -> "Gain":
        """Measure an estimate from the value `even`. With a `sign` of -1, lower is better."""
        low, high = sorted(sign * (end - even) for end in inference.interval(alpha))
        return cls(round(sign * (inference.estimate - even), 10), low, high, inference)


@dataclass(frozen=True, kw_only=True)
class Test:
    kind: str  # with the outcome, it names the test's sentences in messages/gate.toml
    system: str
    gain: Gain | None  # none where there are too few cases for an interval
    worst_cases: Callable[[], Iterable[Gain]] = tuple  # the same with the gaps at their worst
    margin: float = 0.0  # a pass must rule out a loss of this size. A guard has NO_LIMIT
    accepted: float = 0.0  # a proven loss counts once its estimate is past this
    is_proven: bool = True  # false where a loss that the interval shows may still be chance, or position
    on_loss: Decision = "fail"
    level: float = ALPHA  # of its interval, over all of a run's looks
    units: int | None = None  # the cases or groups that it rests on, where it needs a number of them
    sample: Sample | None = None
    values: Callable[[], Mapping[str, object]] = dict  # for its sentences
    variants: tuple[str, ...] = ()  # of its sentences, the most particular first
    prominence: float = 0.0

    @property
    def shows_loss(self) -> bool:
        return self.gain is not None and self.is_proven and self._is_past_accepted(self.gain)

    @property
    def passes(self) -> bool:
        """Whether it holds on what was judged."""
        return self.gain is not None and not self.shows_loss and self._rules_out_margin(self.gain)

    @cached_property
    def outcome(self) -> Outcome:
        if not self.passes:
            return "fails" if self.shows_loss else "open"
        return "gaps" if self.worst_case else "holds"

    @cached_property
    def worst_case(self) -> Gain | None:
        """The worst case that undoes a pass: it reaches the margin, or where there is none, shows a loss."""
        if self.margin == NO_LIMIT:
            return next(filter(self._is_past_accepted, self.worst_cases()), None)
        return next((each for each in self.worst_cases() if not self._rules_out_margin(each)), None)

    @property
    def decision(self) -> Decision:
        return "pass" if self.outcome == "holds" else self.on_loss if self.shows_loss else "inconclusive"

    @property
    def finding(self) -> GateFinding:
        if self.gain is None:
            return GateFinding("inconclusive", "no_estimate", self.values(), self.variants)
        key = f"{self.kind}.{self.outcome}"
        key = _SAME_WORDS.get(key, key)
        return GateFinding(
            self.decision,
            key,
            self.values(),
            [*(f"{key}.{variant}" for variant in self.variants), f"{self.kind}.{self.outcome}"],
            # No rerun gives a measure the values that it lacks, and a rule has advice of its own.
            more_data_helps=self.outcome == "open" or (self.outcome == "gaps" and self.sample is not None),
            lies_in_cases=self.sample is not None and self.sample.quantity.method != self.kind,
            is_in_table=self.kind in ("criterion", "measure", "limit", "rule")
            and self.outcome != "gaps"
            and "at_equal_length" not in self.variants,
            prominence=self.prominence,
        )

    def outlook(self, alpha: float, later_alpha: float) -> Outlook | None:
        """Describe it for a forecast. Its interval is at `alpha`, and will be read at `later_alpha`."""
        gain = self.gain
        if gain is None or not math.isfinite(gain.high - gain.low):
            return None
        down, up = (
            (end - start) / z_of(alpha) for start, end in pairwise((gain.low, gain.estimate, gain.high))
        )
        z = z_of(later_alpha)
        return Outlook(gain.estimate, (down + up) / 2, z * down, z * up, self.margin, self.accepted)

    def _rules_out_margin(self, gain: Gain) -> bool:
        return self.margin == NO_LIMIT or gain.low > -self.margin or gain.low >= 0

    def _is_past_accepted(self, gain: Gain) -> bool:
        return gain.high < 0 and gain.estimate < -self.accepted
