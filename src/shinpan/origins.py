"""Which cases a model wrote, as a file of cases and the judgments table both say it."""

from functools import lru_cache

from shinpan.text import fold

ORIGIN, CASE_ORIGIN = "origin", "case_origin"  # the second is used where the first means something else
FROM_DOCUMENTS, FROM_EXAMPLES = "model:documents", "model:examples"
MODEL_ORIGINS = (FROM_DOCUMENTS, FROM_EXAMPLES)  # a case with any other origin is the user's own


@lru_cache(maxsize=4096)
def names_an_origin(column: str) -> bool:
    return fold(column) in map(fold, (ORIGIN, CASE_ORIGIN))
