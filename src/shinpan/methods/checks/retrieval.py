"""`retrieval`: recall, precision, MRR and nDCG at k, as trec_eval defines them."""

import math
from collections.abc import Iterable, Mapping, Sequence

from shinpan.messages import listed, message
from shinpan.nested_cells import name_of, names_in_cell, nested_in
from shinpan.suite.criteria import RetrievalCheck
from shinpan.text import Text, short
from shinpan.trajectory import paths_in


def relevant_grades(cell: str) -> dict[str, float] | None:
    """By id, a grade over 0. None where the cell is neither ids nor a mapping from id to grade."""
    graded = nested_in(cell)
    if isinstance(graded, list):
        graded = {name: _grade(item) for item in graded if (name := name_of(item))}
        if unnamed_item(graded):
            return None
    if not isinstance(graded, dict):
        is_broken = graded is None and cell.lstrip().startswith(("{", '["', "['"))
        return None if is_broken else dict.fromkeys(names_in_cell(cell), 1.0)
    if not all(isinstance(grade, int | float) and abs(grade) < 1e100 for grade in graded.values()):
        return None
    return {name_of(id): float(grade) for id, grade in graded.items() if grade > 0}


def _grade(item: object) -> object:
    match item:
        case {"grade": grade} | {"relevance": grade} | {"score": grade} | [_, int() | float() as grade]:
            return grade
    return 1.0


def unnamed_item(ids: Iterable[str]) -> str | None:
    """Return the paths of the first item that has no id, or several. Its JSON stands in for its id."""
    return next((paths_in(item) for id in ids if (item := nested_in(id, json_only=True))), None)


def retrieval_score(check: RetrievalCheck, retrieved: Sequence[str], grades: Mapping[str, float]) -> float:
    """An id that comes again takes up its place, and earns nothing more. Something must be relevant."""
    unseen = dict(grades)
    gains = [unseen.pop(id, 0.0) for id in retrieved[: check.k]]
    places = [place for place, gain in enumerate(gains, 1) if gain]
    if not places:
        return 0.0
    match check.metric:
        case "recall":
            return len(places) / len(grades)
        case "precision":
            return len(places) / (check.k or len(retrieved))
        case "mrr":
            return 1 / places[0]
    return min(_discounted(gains) / _discounted(sorted(grades.values(), reverse=True)[: check.k]), 1.0)


def retrieval_reason(check: RetrievalCheck, retrieved: Sequence[str], grades: Mapping[str, float]) -> Text:
    first = retrieved[: check.k]
    if absent := [id for id in grades if id not in first]:
        key = "not_retrieved" if check.k is None else "not_in_first"
        return message(f"checks.retrieval.{key}", ids=listed(map(short, absent)), k=check.k)
    return message(
        "checks.retrieval.places", places=listed(map(str, sorted(first.index(id) + 1 for id in grades)))
    )


def _discounted(gains: Iterable[float]) -> float:
    return math.fsum(gain / math.log2(place + 1) for place, gain in enumerate(gains, 1))
