"""What a ranking rests on, whether scores or verdicts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from shinpan.analysis.frames.quantities import Quantity
from shinpan.result import Estimate
from shinpan.stats.inference import Inference

# By how much the first system is ahead of the second. None where that cannot be told.
Lead = Callable[[str, str], Inference | None]


@dataclass(frozen=True, kw_only=True)
class RankingEvidence:
    quantity: Quantity
    means: Mapping[str, Estimate]
    cases: Mapping[str, int]
    units: Mapping[str, int]  # groups, or cases where there are none
    lead: Lead
    sure_lead: Lead  # had all that is missing gone against the first system
    margin: float  # in a lead's units
    as_gap: Callable[[float], float]  # a lead in the units that are shown
    is_corrected: bool = False  # by people's labels
    strengths: Mapping[str, float] = field(default_factory=dict)
