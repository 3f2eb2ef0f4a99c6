"""What every importer makes: one score of one test, or the error that took its place."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from shinpan.data.cases.layouts import input_hash
from shinpan.data.formats.cells import cell_text, from_records
from shinpan.data.formats.tables import read_table
from shinpan.data.importers.imported import TOOL_ERROR, Imported, ToolCriterion
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable
from shinpan.text import Text

_NO_COLUMNS = ("named_by_user", "asserts", "failed")


class ToolScore(Struct, frozen=True, kw_only=True):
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


class ToolResults(Struct, frozen=True):
    scores: Sequence[ToolScore]
    criteria: Sequence[ToolCriterion]
    warnings: tuple[Text, ...] = ()


def imported(results: ToolResults, tool: str) -> Imported:
    return Imported(read_table(_table_of(results.scores, tool)), tuple(results.criteria), results.warnings)


def _table_of(scores: Sequence[ToolScore], tool: str) -> TextTable:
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
    return from_records(rows)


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
