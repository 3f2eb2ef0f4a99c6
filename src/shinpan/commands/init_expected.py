"""For `init`: whether the cases expect JSON objects or one of a few classes, which code can check."""

from collections import Counter
from collections.abc import Sequence

from shinpan.cases import Case
from shinpan.data.columns import looks_like_classes
from shinpan.methods.checks import case_problems, cell_of, column_names
from shinpan.methods.classes import bare_answer, class_key
from shinpan.methods.fields import expected_json, json_in
from shinpan.methods.matching import number_in
from shinpan.suite.schema import Check
from shinpan.text import words

_MOST_WORDS = 8  # of a class
_MOST_NUMBERS = 10  # classes, past which numbers are more likely the answers to sums
_CASES_TO_A_CLASS = 3  # on average, at least
_MOST_ALONE = 0.15  # the share of the cases whose value no other case has


def expected_check(cases: Sequence[Case], reference: str | None) -> Check | None:
    """Return the check that suits the column of references or, with none, a column named like `label`."""
    names = column_names(cases)
    column = next((name for name in names if looks_like_classes(name)), None)
    if any(case.reference for case in cases):
        column = reference if reference in names else "reference"
    cells = [cell for case in cases if column and (cell := (cell_of(case, "", column) or "").strip())]
    if len(cells) <= len(cases) / 2:
        return None
    answers = [output.answer for case in cases for output in case.outputs.values()]
    if all(isinstance(expected_json(cell), dict) for cell in cells):
        check, fitting = Check(fields=column), [json_in(each, dict) is not None for each in answers]
    elif classes := _few_classes(cells):
        check, fitting = Check(label=column), [class_key(bare_answer(each)) in classes for each in answers]
    else:
        return None
    # Outputs that are mostly sentences need a judge, whatever the references look like.
    return check if 3 * sum(fitting) >= len(fitting) and not any(case_problems(check, cases)) else None


def _few_classes(cells: Sequence[str]) -> set[str]:
    """Return the cells' values if they are short and come again and again, as ordinary answers do not."""
    counts = Counter(class_key(bare_answer(cell)) for cell in cells)
    alone = sum(count == 1 for count in counts.values())
    are_few = 1 < len(counts) <= len(cells) / _CASES_TO_A_CLASS and alone <= _MOST_ALONE * len(cells)
    if not are_few or sum(number_in(each) is not None for each in counts) > _MOST_NUMBERS:
        return set()
    return set(counts) if all(len(words(each)) <= _MOST_WORDS for each in counts) else set()
