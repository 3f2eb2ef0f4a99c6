"""What every importer makes: rows of scores, and what their names say."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl
from msgspec import Struct
from msgspec.structs import asdict

from shinpan.data.files import read_table
from shinpan.data.layouts import input_hash
from shinpan.data.table import TableError, TextTable, cell_text, from_records
from shinpan.judgments import Judgments
from shinpan.messages import listed, message
from shinpan.text import Text, words_of

# What reading one result file gives: its rows, and what it says about how to read them.

PASS_RATE = "pass rate"  # the criterion of a tool's own pass marks
TOOL_ERROR = "tool_error"  # the cause of a row where the tool failed

Mark = tuple[float | None, float | None, bool | None]  # a score, its threshold, and whether it passed
BaselineSign = Literal["system_a", "name"]  # the file has it as `system_a`, or only a name can show it


@dataclass(frozen=True)
class ToolCriterion:
    """What one file says of a criterion. Direction and scale are settled over all files."""

    name: str
    weight: float = 1
    gated: bool = True
    scale: tuple[float, float] | None = (0, 1)  # the usual one, which holds only if the scores fit it
    marks_show_lower: bool | None = None  # whether lower is better, where pass marks show it
    name_suggests_lower: bool = False
    complemented: bool = False  # where lower is better, it is given as 1 - score
    reducer: str | None = None  # how a sample's epochs became one score


PASS_RATE_CRITERION = ToolCriterion(PASS_RATE, weight=0)


@dataclass(frozen=True)
class Imported:
    table: TextTable
    criteria: tuple[ToolCriterion, ...] = ()
    warnings: tuple[Text, ...] = ()
    baseline_sign: BaselineSign | None = None


def lower_passes(marks: Iterable[Mark]) -> bool | None:
    """Whether it is low scores that pass. A score at its threshold passes either way, and shows nothing."""
    shown = Counter(
        passed == (score < threshold)
        for score, threshold, passed in marks
        if score is not None and threshold is not None and passed is not None and score != threshold
    )
    return None if shown[True] == shown[False] else shown[True] > shown[False]


# What every importer makes: one score of one test, or the error that took its place.

_NO_COLUMNS = ("named_by_user", "asserts", "failed")


class ToolScore(Struct, frozen=True, kw_only=True):
    test: str  # the tool's own name or number for the test
    named_by_user: bool  # numbers shift when a test is added, so they never pair
    asserts: str = ""  # what tells it from other tests of the same input or name
    system: str | None = None
    criterion: str
    method: str | None = None
    judge: str | None = None
    score: object = None
    failed: bool = False
    reason: str | None = None
    input: object = None
    output: object = None
    reference: object = None
    context: object = None


class ToolResults(Struct, frozen=True):
    scores: Sequence[ToolScore]
    criteria: Sequence[ToolCriterion]
    warnings: tuple[Text, ...] = ()


def imported(results: ToolResults, tool: str) -> Imported:
    return Imported(read_table(_table_of(results.scores, tool)), tuple(results.criteria), results.warnings)


def _table_of(scores: Sequence[ToolScore], tool: str) -> TextTable:
    if not scores:
        raise TableError(
            f"this {tool} file holds no scores. Run {tool} again with a metric, keeping its samples."
        )
    judges = {each.criterion: each.judge for each in scores if each.judge}
    seen: Counter[tuple[str, str | None, str]] = Counter()
    rows = []
    for each, id in zip(scores, _ids(scores), strict=True):
        judge = each.judge or judges.get(each.criterion)
        row = {name: cell for name, cell in asdict(each).items() if name not in _NO_COLUMNS}
        row |= {"id": id, "judge": judge, "signature": judge, "repeat": seen[id, each.system, each.criterion]}
        row |= {"score": None, "cause": TOOL_ERROR} if each.failed else {}
        seen[id, each.system, each.criterion] += 1
        rows.append(row)
    return from_records(rows)


def _ids(scores: Sequence[ToolScore]) -> list[str]:
    """Return each score's case. Tests that are alike in everything are repeats of one case."""
    ids = [
        each.test if each.named_by_user else input_hash(cell_text(each.input) or each.test) for each in scores
    ]
    tests = defaultdict(set)
    for id, each in zip(ids, scores, strict=True):
        tests[id].add(each.asserts)
    return [
        f"{id}-{input_hash(each.asserts)[:6]}" if len(tests[id]) > 1 else id
        for id, each in zip(ids, scores, strict=True)
    ]


# What a column's name says: whether it can be a metric, which end is better, and its usual scale.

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


# Which system a benchmark's file, or the systems' own names, show to be the baseline.

_OLD = re.compile(
    r"(?i)(^|[\W_])(old|baseline|before|control|previous)([\W_]|$)|^(base|current|prod|旧.*|現行.*)$"
)
_NEW = re.compile(r"(?i)(^|[\W_])(new|candidate|after|treatment)([\W_]|$)|^新")
_VERSION = re.compile(r"(?i)((?:.*[\W_])?)v(\d{1,6})([\W_]\D*|)")
_SIDE = re.compile(r"(?i)(?:(.*)[\W_])?[ab]")


def likely_baseline(table: Judgments, sign: BaselineSign | None) -> tuple[str, Text] | None:
    """With the sentence that says why."""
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


def look_like_systems(names: Sequence[str]) -> bool:
    """As the columns `old` and `new`, or `score_a` and `score_b`, do."""
    sides = [found[1] for name in names if (found := _SIDE.fullmatch(name))]
    versions = [found[1] + found[3] for name in names if (found := _VERSION.fullmatch(name))]
    old_and_new = any(map(_OLD.search, names)) and any(map(_NEW.search, names))
    return old_and_new or any(len(set(stems)) < len(stems) for stems in (sides, versions))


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
