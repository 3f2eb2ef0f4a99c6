"""The samples that lm-evaluation-harness logs: a line for each document and filter."""

from collections.abc import Iterator, Mapping
from statistics import fmean

import msgspec

from shinpan.data.importers import Imported, ToolCriterion, ToolScore, from_scores
from shinpan.data.importers.names import suggests_lower
from shinpan.data.table import ROW, TableError, TextTable
from shinpan.messages import listed, message
from shinpan.nested_cells import decoded

TOOL = "lm-eval"

_NOT_METRICS = {
    *(ROW, "doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"),
    *("doc_hash", "prompt_hash", "target_hash", "system", "task"),
}


def detect(content: object) -> bool:
    columns = content.columns if isinstance(content, TextTable) else ()
    return "doc_id" in columns and ("resps" in columns or "filtered_resps" in columns)


def rows(samples: TextTable) -> Imported:
    read = [score for sample in samples.iter_rows(named=True) for score in _scores(sample)]
    of_corpus = dict.fromkeys(each.criterion for each in read if isinstance(each.score, list | dict))
    scores = [each for each in read if each.criterion not in of_corpus]
    if of_corpus and not scores:
        raise TableError(
            f"lm-eval computes {listed(of_corpus).en} over all documents together, so none has a score. "
            "Add a metric that scores each one, such as `acc` or `exact_match`."
        )
    names = dict.fromkeys(each.criterion for each in scores)
    criteria = [ToolCriterion(name, name_suggests_lower=suggests_lower(name.split(",")[0])) for name in names]
    warnings = (message("results.lm_eval.of_corpus", names=listed(of_corpus)),) if of_corpus else ()
    return from_scores(TOOL, scores, criteria, *warnings)


def _scores(sample: Mapping[str, str | None]) -> Iterator[ToolScore]:
    """Yield the scores. Each filter takes its own answer from the reply, so it has criteria of its own."""
    named = msgspec.convert(decoded(sample.get("metrics")), list[str] | None)
    suffix = "" if sample.get("filter") in (None, "none") else f",{sample['filter']}"
    for metric in named or (key for key, cell in sample.items() if cell and key not in _NOT_METRICS):
        yield ToolScore(
            test=sample["doc_id"] or "",
            named_by_user=True,  # its place in the data set, whatever the order of the lines
            asserts=sample.get("doc_hash") or sample.get("doc") or "",  # every task counts from 0
            system=sample.get("system"),
            criterion=metric + suffix,
            score=_score(metric, sample.get(metric)),
            input=sample.get("doc"),
            output=_reply(decoded(sample.get("resps"))),
            reference=sample.get("target"),
        )


def _score(metric: str, cell: str | None) -> object:
    """Return a list for what is only an input to a figure of the whole corpus, as BLEU's pair of texts is."""
    value = decoded(cell)
    if isinstance(value, list) and value and all(isinstance(each, bool) for each in value):
        return fmean(value)  # IFEval marks each instruction
    if metric == "perplexity":  # a document's value is its log-likelihood
        return [cell]
    return value if isinstance(value, list | dict) else cell


def _reply(replies: object) -> str | None:
    """Return the reply's text. A multiple-choice task has a likelihood for each choice, and none."""
    match replies:
        case [[str(text)]]:
            return text
    return None
