"""What reading one result file gives: its rows, and what it says about how to read them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from shinpan.data.text_table import TextTable
from shinpan.text import Text

PASS_RATE = "pass rate"  # the criterion of a tool's own pass marks
TOOL_ERROR = "tool_error"  # the cause of a row where the tool failed

Mark = tuple[float | None, float | None, bool | None]  # a score, its threshold, and whether it passed
BaselineSign = Literal["system_a", "name"]  # the file has it as `system_a`, or only a name can show it


@dataclass(frozen=True)
class ToolCriterion:
    """What one file says of a criterion. Direction and scale are settled over all files."""

    name: str
    weight: float = 1
    gated: bool = True
    scale: tuple[float, float] | None = (0, 1)  # the usual one, which holds only if the scores fit it
    marks_show_lower: bool | None = None  # whether lower is better, where pass marks show it
    name_suggests_lower: bool = False
    complemented: bool = False  # where lower is better, it is given as 1 - score
    reducer: str | None = None  # how a sample's epochs became one score


PASS_RATE_CRITERION = ToolCriterion(PASS_RATE, weight=0)


@dataclass(frozen=True)
class Imported:
    table: TextTable
    criteria: tuple[ToolCriterion, ...] = ()
    warnings: tuple[Text, ...] = ()
    baseline_sign: BaselineSign | None = None


def lower_passes(marks: Iterable[Mark]) -> bool | None:
    """Whether it is low scores that pass. A score at its threshold passes either way, and shows nothing."""
    shown = Counter(
        passed == (score < threshold)
        for score, threshold, passed in marks
        if score is not None and threshold is not None and passed is not None and score != threshold
    )
    return None if shown[True] == shown[False] else shown[True] > shown[False]
