"""BLEU and ROUGE against the reference, from 0 to 1, on the words of any language."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING

from shinpan.segmenting import words

if TYPE_CHECKING:
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu.metrics.bleu import BLEU

MAX_ROUGE_WORDS = 5_000  # ROUGE-L's time and memory grow with the product of the two lengths
_ROUGES = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L"}


def reference_metrics(metrics: Sequence[str], output: str, reference: str) -> dict[str, float]:
    """By the name under which results show them."""
    found = {}
    if "bleu" in metrics:
        bleu = _bleu().sentence_score(" ".join(_tokens(output)), [" ".join(_tokens(reference))])
        found["BLEU"] = round(bleu.score / 100, 10)
    if "rouge" in metrics:
        scores = _rouge().score(reference, output)
        found |= {name: float(scores[key].fmeasure) for key, name in _ROUGES.items()}
    return found


def _tokens(text: str) -> list[str]:
    return words(unicodedata.normalize("NFKC", text).casefold())


@cache
def _bleu() -> "BLEU":
    from sacrebleu.metrics.bleu import BLEU

    return BLEU(tokenize="none", effective_order=True)


@cache
def _rouge() -> "RougeScorer":
    from rouge_score.rouge_scorer import RougeScorer

    # Its own tokenizer drops all but ASCII.
    return RougeScorer(list(_ROUGES), tokenizer=SimpleNamespace(tokenize=_tokens))
