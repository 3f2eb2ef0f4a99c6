"""BLEU and ROUGE of an output against its reference. They are shown beside the scores, and never gated."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.judgments import METRIC, Details, Judgment
from shinpan.methods.rows import score_row
from shinpan.text import TOKENIZER, words

if TYPE_CHECKING:
    from sacrebleu.metrics.bleu import BLEU

MAX_ROUGE_WORDS = 100_000  # ROUGE-L's time grows with the product of the two lengths


def metric_rows(metrics: Sequence[str], case: Case, system: str) -> Iterator[Judgment]:
    if not (metrics and case.reference and system in case.outputs):
        return
    details = Details(tokenizer=TOKENIZER).as_cell()
    for name, value in reference_metrics(metrics, case.outputs[system].answer, case.reference).items():
        filled = {"method": METRIC, "score": value, "signature": digest(name, TOKENIZER), "details": details}
        yield score_row(case, system, f"{name} ({TOKENIZER} words)", (0, 1), **filled)


def reference_metrics(metrics: Sequence[str], output: str, reference: str) -> dict[str, float]:
    """Return BLEU and ROUGE from 0 to 1, on the words of any language, by the names that results show."""
    from rapidfuzz.distance import LCSseq

    written, wanted = (words(unicodedata.normalize("NFKC", text).casefold()) for text in (output, reference))
    found = {}
    if "bleu" in metrics:
        found["BLEU"] = round(_bleu().sentence_score(" ".join(written), [" ".join(wanted)]).score / 100, 10)
    if "rouge" in metrics:
        for size in (1, 2):
            ours, theirs = _ngrams(written, size), _ngrams(wanted, size)
            found[f"ROUGE-{size}"] = _f_measure((ours & theirs).total(), ours.total(), theirs.total())
        found["ROUGE-L"] = _f_measure(LCSseq.similarity(written, wanted), len(written), len(wanted))
    return found


def _ngrams(tokens: Sequence[str], size: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(size)), strict=False))


def _f_measure(shared: int, written: int, wanted: int) -> float:
    precision, recall = shared / max(written, 1), shared / max(wanted, 1)
    return 2 * precision * recall / (precision + recall) if shared else 0.0


@cache
def _bleu() -> "BLEU":
    from sacrebleu.metrics.bleu import BLEU

    return BLEU(tokenize="none", effective_order=True)
