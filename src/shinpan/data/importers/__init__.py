"""Other tools' result files. An importer is a module with `detect` and `rows`, and this is what it makes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from msgspec import Struct
from msgspec.structs import asdict

from shinpan.data.cells import input_hash
from shinpan.data.files import as_table
from shinpan.data.table import TableError, TextTable, cell_text
from shinpan.text import Text

PASS_RATE = "pass rate"  # the criterion of a tool's own pass marks
TOOL_ERROR = "tool_error"  # the cause of a row where the tool failed

Mark = tuple[float | None, float | None, bool | None]  # a score, its threshold, and whether it passed
BaselineSign = Literal["system_a", "name"]  # the file has it as `system_a`, or only a name can show it

_NO_COLUMNS = ("named_by_user", "asserts", "failed")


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


class ToolScore(Struct, frozen=True, kw_only=True):
    """One score of one test, or the error that took its place."""

    test: str  # the tool's own name or number for the test
    named_by_user: bool  # numbers shift when a test is added, so they never pair
    asserts: str = ""  # what tells it from other tests of the same input or name
    system: str | None = None
    criterion: str
    method: str | None = None
    judge: str | None = None
    score: object = None
    failed: bool = False
    reason: str | None = None
    input: object = None
    output: object = None
    reference: object = None
    context: object = None


@dataclass(frozen=True)
class Imported:
    """One file's judgments as a table of text, and what the file says about how to read them."""

    table: TextTable
    criteria: tuple[ToolCriterion, ...] = ()
    warnings: tuple[Text, ...] = ()
    baseline_sign: BaselineSign | None = None


class Importer(Protocol):
    TOOL: str

    def detect(self, content: object) -> bool:
        """Say whether a JSON document or a table is this tool's."""

    def rows(self, content: Any) -> Imported: ...


def from_scores(
    tool: str, scores: Sequence[ToolScore], criteria: Iterable[ToolCriterion], *warnings: Text
) -> Imported:
    if not scores:
        raise TableError(
            f"this {tool} file holds no scores. Run {tool} again with a metric, keeping its samples."
        )
    judges = {each.criterion: each.judge for each in scores if each.judge}
    seen: Counter[tuple[str, str | None, str]] = Counter()
    rows = []
    for each, id in zip(scores, _ids(scores), strict=True):
        judge = each.judge or judges.get(each.criterion)
        row = {name: cell for name, cell in asdict(each).items() if name not in _NO_COLUMNS}
        row |= {"id": id, "judge": judge, "signature": judge, "repeat": seen[id, each.system, each.criterion]}
        row |= {"score": None, "cause": TOOL_ERROR} if each.failed else {}
        seen[id, each.system, each.criterion] += 1
        rows.append(row)
    return Imported(as_table(rows), tuple(criteria), warnings)


def _ids(scores: Sequence[ToolScore]) -> list[str]:
    """Return each score's case. Tests that are alike in everything are repeats of one case."""
    ids = [
        each.test if each.named_by_user else input_hash(cell_text(each.input) or each.test) for each in scores
    ]
    tests = defaultdict(set)
    for id, each in zip(ids, scores, strict=True):
        tests[id].add(each.asserts)
    return [
        f"{id}-{input_hash(each.asserts)[:6]}" if len(tests[id]) > 1 else id
        for id, each in zip(ids, scores, strict=True)
    ]


def lower_passes(marks: Iterable[Mark]) -> bool | None:
    """Say whether it is low scores that pass. One at its threshold passes either way, and shows nothing."""
    shown = Counter(
        passed == (score < threshold)
        for score, threshold, passed in marks
        if score is not None and threshold is not None and passed is not None and score != threshold
    )
    return None if shown[True] == shown[False] else shown[True] > shown[False]
