"""What every importer makes: one score of one test, or the error that took its place."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from shinpan.data.cases.layouts import input_hash
from shinpan.data.formats.cells import cell_text, from_records
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable


class ToolScore(Struct, frozen=True, kw_only=True):
    test: str  # the tool's own name or number for the test
    named_by_user: bool  # numbers shift when a test is added, so they never pair
    system: str | None = None
    criterion: str
    judge: str | None = None
    score: object = None
    failed: bool = False
    reason: str | None = None
    input: object = None
    output: object = None
    reference: object = None
    context: object = None


def table_of(scores: Sequence[ToolScore], tool: str) -> TextTable:
    if not scores:
        raise TableError(
            f"this {tool} file holds no scores. Run {tool} again with a metric, keeping its samples."
        )
    judges = {each.criterion: each.judge for each in scores if each.judge}
    past_one = {
        each.criterion for each in scores if isinstance(each.score, float) and abs(each.score - 0.5) > 0.5
    }
    seen: Counter[tuple[str, str | None, str]] = Counter()
    rows = []
    for each in scores:
        id = each.test if each.named_by_user else input_hash(cell_text(each.input) or each.test)
        judge = each.judge or judges.get(each.criterion)
        row = {name: cell for name, cell in asdict(each).items() if name not in ("named_by_user", "failed")}
        row |= {"id": id, "judge": judge, "signature": judge, "repeat": seen[id, each.system, each.criterion]}
        row |= {"score": None, "cause": "tool_error"} if each.failed else {}
        row |= {} if each.criterion in past_one else {"scale_min": 0, "scale_max": 1}
        seen[id, each.system, each.criterion] += 1
        rows.append(row)
    return from_records(rows)
