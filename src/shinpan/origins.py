"""Which cases a model wrote, as a file of cases and the judgments table both say it."""

from functools import lru_cache

from shinpan.text import fold

ORIGIN_COLUMNS = ("case_origin", "origin")  # the first is used where the second means something else
FROM_DOCUMENTS = "model:documents"
MODEL_ORIGINS = (FROM_DOCUMENTS, "model:examples")  # a case with any other origin is the user's own


@lru_cache(maxsize=4096)
def names_an_origin(column: str) -> bool:
    return fold(column) in map(fold, ORIGIN_COLUMNS)
