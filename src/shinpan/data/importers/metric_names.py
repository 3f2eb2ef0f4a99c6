"""What a column's name says: whether it can be a metric, which end is better, and its usual scale."""

import re

from shinpan.text import words_of

Scale = tuple[float, float]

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
    *(
        "code",
        "type",
        "class",
        "level",
        "item",
        "case",
        "sample",
        "example",
        "question",
        "user",
        "trial",
        "s",
    ),
    *(
        "model",
        "variant",
        "condition",
        "arm",
        "chunk",
        "chunks",
        "docs",
        "rater",
        "annotator",
        "repeat",
        "rep",
    ),
}
_NOT_IN_JAPANESE = re.compile(
    "番号|時間|秒|トークン|閾値|しきい値|費用|料金|コスト|文字数|件数|回数|日時|日付|人手|難易度"
)
# And these outweigh them, as in `time_accuracy` or `length_score`.
_METRIC_ENDINGS = {"score", "accuracy", "precision", "recall", "f1", "correctness", "match", "adherence"}

_HARMS = {"violence", "sexual", "self_harm", "hate_unfairness", "hate_fairness"}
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
_AZURE: dict[str, Scale] = {
    **dict.fromkeys(_HARMS, (0, 7)),
    **dict.fromkeys(("coherence", "fluency", "relevance", "groundedness", "retrieval", "similarity"), (1, 5)),
    **dict.fromkeys(("f1", "bleu", "gleu", "meteor", "rouge"), (0, 1)),
}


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
    """Azure's names are ordinary words, which other tables use with other scales."""
    key = "_".join(words_of(name))
    if from_azure and (scale := _AZURE.get(key.removesuffix("_score"))):
        return scale
    return (0, 1) if _RAGAS.match(key) else None
