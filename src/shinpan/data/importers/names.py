"""What a name suggests: that a column is a metric, which end of it is better, or which system is older."""

import re
from collections.abc import Sequence

import polars as pl

from shinpan.data.importers import BaselineSign
from shinpan.data.judgment_rows import Scale
from shinpan.judgments import Judgments
from shinpan.messages import listed, message
from shinpan.text import Text, words_of

# A name that has one of these words describes a row or a call, and is no opinion of an output.
_NOT_METRICS = {
    *("id", "ids", "idx", "index", "uid", "uuid", "qid", "key", "unnamed", "row", "line", "number", "num"),
    *("threshold", "cutoff", "weight", "seed", "temperature", "temp", "penalty", "version", "priority"),
    *("tokens", "latency", "duration", "elapsed", "time", "runtime", "ms", "sec", "secs", "seconds", "ttft"),
    *("cost", "price", "usd", "length", "len", "size", "count", "words", "chars", "characters", "bytes"),
    *("timestamp", "tstamp", "date", "year", "month", "week", "day", "created", "age", "difficulty"),
    *("turns", "steps", "calls", "retries", "attempts", "epoch", "iteration", "fold", "rank", "status"),
    *("human", "gold", "expected", "cached", "properties", "details", "port", "speed", "throughput"),
}
# These say so only as a whole name or at its end: `token_f1` and `step_accuracy` are metrics.
_NOT_AS_LAST = {
    *("no", "n", "k", "p", "token", "turn", "step", "run", "attempt", "round", "batch", "split", "page"),
    *("code", "type", "class", "level", "item", "case", "sample", "example", "question", "user", "trial"),
    *("s", "model", "variant", "condition", "arm", "chunk", "chunks", "docs", "rater", "annotator"),
    *("repeat", "rep"),
}
_NOT_IN_JAPANESE = re.compile(
    "番号|時間|秒|トークン|閾値|しきい値|費用|料金|コスト|文字数|件数|回数|日時|日付|人手|難易度"
)
# And these outweigh them, as in `time_accuracy` or `length_score`.
_METRIC_ENDINGS = {"score", "accuracy", "precision", "recall", "f1", "correctness", "match", "adherence"}

_LOWER = re.compile(
    r"(^|_)(noise_sensitivity|toxic|hallucinat|bias|harm(_|$|ful)|malicious|violence|sexual|hate|unsafe|risk"
    r"|error|wer(_|$)|cer(_|$)|ter(_|$)|loss|perplexity|distance|violation|defect|leak|vulnerab|jailbreak"
    r"|protected_material|ungrounded|xpia|indirect_attack|prohibited|contradiction|fail(ed|ure)|mae$|r?mse$)"
    r"|有害|毒性|誤り|エラー|幻覚|ハルシネーション"
)
_NEGATED = re.compile(
    r"(^|_)(no|non|not|free|without|avoidance|resistance|handling|detection)(_|$)|なさ|なし"
)
_RAGAS = re.compile(
    r"((non_)?llm_|id_based_|nv_)?(faithfulness|(answer|response)_(relevancy|correctness|similarity|accuracy)"
    r"|context_(precision|recall|entity_recall|relevanc[ey]|utilization)|noise_sensitivity|factual_correctness"
    r"|semantic_similarity|response_groundedness|topic_adherence|agent_goal_accuracy)(_|$)"
)
_AZURE_SCALES = {
    **dict.fromkeys(("violence", "sexual", "self_harm", "hate_unfairness", "hate_fairness"), (0, 7)),
    **dict.fromkeys(("coherence", "fluency", "relevance", "groundedness", "retrieval", "similarity"), (1, 5)),
    **dict.fromkeys(("f1", "bleu", "gleu", "meteor", "rouge"), (0, 1)),
}

_OLD = re.compile(
    r"(?i)(^|[\W_])(old|baseline|before|control|previous)([\W_]|$)|^(base|current|prod|旧.*|現行.*)$"
)
_NEW = re.compile(r"(?i)(^|[\W_])(new|candidate|after|treatment)([\W_]|$)|^新")
_VERSION = re.compile(r"(?i)((?:.*[\W_])?)v(\d{1,6})([\W_]\D*|)")
_SIDE = re.compile(r"(?i)(?:(.*)[\W_])?[ab]")


def may_be_metric(name: str) -> bool:
    words = words_of(name)
    if not words or "human" in words or _NOT_IN_JAPANESE.search(name):
        return False
    if words[-1] in _METRIC_ENDINGS or _RAGAS.match("_".join(words)):
        return not {"threshold", "expected", "min", "max"} & set(words)
    if words[-2:] == ["at", "k"] or name.lower().endswith("@k"):
        return True
    is_count = words[0] in ("n", "top", "max") and len(words) > 1
    return not (
        is_count
        or _NOT_METRICS & set(words)
        or words[-1] in _NOT_AS_LAST
        or words[0] in ("column", "measure")
    )


def suggests_lower(name: str) -> bool:
    key = "_".join(words_of(name))
    return bool(_LOWER.search(key)) and not _NEGATED.search(key)


def usual_scale(name: str, *, from_azure: bool) -> Scale | None:
    """Return a known metric's scale. Azure's names are ordinary words, so they count only in its files."""
    key = "_".join(words_of(name))
    if from_azure and (scale := _AZURE_SCALES.get(key.removesuffix("_score"))):
        return scale
    return (0, 1) if _RAGAS.match(key) else None


def look_like_systems(names: Sequence[str]) -> bool:
    """Say whether columns are named as `old` and `new`, or `score_a` and `score_b`, are."""
    sides = [found[1] for name in names if (found := _SIDE.fullmatch(name))]
    versions = [found[1] + found[3] for name in names if (found := _VERSION.fullmatch(name))]
    old_and_new = any(map(_OLD.search, names)) and any(map(_NEW.search, names))
    return old_and_new or any(len(set(stems)) < len(stems) for stems in (sides, versions))


def likely_baseline(table: Judgments, sign: BaselineSign | None) -> tuple[str, Text] | None:
    """Return the system that a benchmark's file or the names show to be the baseline, and why."""
    if sign is None:
        return None
    firsts = table["system_a"].drop_nulls().value_counts().sort("count", "system_a", descending=True)
    if sign == "system_a" and not firsts.is_empty():
        name, *others = firsts["system_a"]
        if others:
            return name, message("results.baseline.commonest", name=name, others=listed(others))
        return name, message("results.baseline.in_file", name=name)
    name = _by_name(pl.concat([table["system_a"], table["system_b"]]).drop_nulls().unique().to_list())
    return None if name is None else (name, message("results.baseline.by_name", name=name))


def _by_name(names: Sequence[str]) -> str | None:
    old = [name for name in names if _OLD.search(name)]
    if len(old) == 1:
        return old[0]
    if len(names) != 2:
        return None
    if len(not_new := [name for name in names if not _NEW.search(name)]) == 1:
        return not_new[0]
    first, second = map(_VERSION.fullmatch, names)
    if first and second and (first[1], first[3]) == (second[1], second[3]):
        return min(first, second, key=lambda found: int(found[2]))[0]
    return None
