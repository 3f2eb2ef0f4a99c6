"""Tables with a column for each metric, as Ragas and Azure write them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from shinpan.data.cells import as_scores, error_marks, is_empty_word, read_distinct
from shinpan.data.importers import (
    PASS_RATE,
    PASS_RATE_CRITERION,
    TOOL_ERROR,
    Imported,
    ToolCriterion,
    lower_passes,
)
from shinpan.data.importers.names import look_like_systems, may_be_metric, suggests_lower, usual_scale
from shinpan.data.table import (
    ALIASES,
    ROW,
    TextTable,
    field_columns,
    find_column,
    first_column,
    has_values,
    headers,
)
from shinpan.judgments import CHECK, SCHEMA
from shinpan.messages import listed, message
from shinpan.text import Text, words_of

_AZURE_OUTPUT = re.compile(r"outputs\.([^.]+)\.(.+)")  # an evaluator, and one of its keys
_AZURE_TEXTS = {"query": "input", "ground_truth": "reference"}
_BESIDE = ("reason", "threshold", "result", "passed", "status", "error")  # as in `coherence_threshold`
_TOTAL = r"(?i)^\s*((grand )?totals?|sum|mean|average|avg|合計|総計|平均値?)\s*:?\s*$"
_LEAST_READABLE = 0.5
_LEAST_IN_RANGE = 0.9
_HIGHEST = 100  # of the usual scales
_DIGITS = 12  # a cosine of 1.0000000000000002 is on the scale of 0 to 1


@dataclass(frozen=True)
class _MetricColumn:
    column: str
    name: str
    scores: pl.Series
    beside: dict[str, str]  # by a word of _BESIDE, its column
    from_azure: bool


def from_metric_columns(table: TextTable) -> Imported | None:
    """Return a row for each metric of each row, or None where no column is a metric."""
    table, of_totals = _without_totals(table)
    numeric = list(_numeric_columns(table))
    metrics = _named_apart(_without_copies([each for each in numeric if _is_metric(each, table)]))
    if len(metrics) > 1:  # one that is alone, or is called a score, is kept whatever its scale
        metrics = [each for each in metrics if _in_range(each.scores) or "score" in words_of(each.name)]
    if not any(each.scores.count() for each in metrics):
        return None
    if not has_values(table, "system") and look_like_systems([each.name for each in metrics]):
        return None
    if has_values(table, "criterion"):
        return _by_criterion_column(table, metrics, of_totals)
    used = {name for each in metrics for name in (each.column, *each.beside.values())}
    shared, of_systems = _with_systems(table.drop(used))
    shared = _with_repeats(shared)
    parts = [shared.with_columns(**_cells(table, each)) for each in metrics]
    criteria = [_criterion(table, each) for each in metrics]
    if (passed := _pass_marks(table, metrics)) is not None:
        parts.append(shared.with_columns(criterion=pl.lit(PASS_RATE), score=passed, method=pl.lit(CHECK)))
        criteria.append(PASS_RATE_CRITERION)
    unused = [each.column for each in numeric if each.column not in used and each.scores.count()]
    taken = message("results.metrics.taken", names=listed(each.name for each in metrics))
    warnings = [taken, *of_systems, *of_totals]
    warnings += [message("results.metrics.unused", names=listed(unused))] if unused else []
    return Imported(pl.concat(parts, how="diagonal"), tuple(criteria), tuple(warnings))


def without_azure_prefixes(table: TextTable) -> TextTable:
    """Rename `inputs.query` to `input`. A target function's `outputs.response` comes before the data's."""
    if not any(_AZURE_OUTPUT.fullmatch(name.lower()) for name in table.columns):
        return table
    names: dict[str, str] = {}
    for prefix in ("outputs", "inputs"):
        for column in headers(table):
            own, _, key = column.lower().partition(".")
            name = _AZURE_TEXTS.get(key, key)
            is_field = field_columns(
                [name], *(field for field in ALIASES if field not in ("score", "winner"))
            )
            if own == prefix and is_field and name not in (*names.values(), *table.columns):
                names[column] = name
    asked = "input" in names.values()
    return table.rename({old: new for old, new in names.items() if not (asked and new in ALIASES["input"])})


def _without_totals(table: TextTable) -> tuple[TextTable, list[Text]]:
    """Drop the row of means that spreadsheets often end in."""
    columns = headers(table)
    names = {*columns[:1], *field_columns(columns, "id", "input")}
    is_total = pl.any_horizontal(pl.col(name).str.contains(_TOTAL).fill_null(False) for name in names)
    at_the_end = is_total.reverse().cum_min().reverse()
    totals = table.filter(at_the_end)
    if not 0 < totals.height < table.height:
        return table, []
    return table.remove(at_the_end), [message("results.metrics.totals", row=totals[ROW][0])]


def _numeric_columns(table: TextTable) -> Iterator[_MetricColumn]:
    """Yield the columns of mostly scores, and the empty ones: a metric may have failed on every row."""
    columns = headers(table)
    for column in columns:
        if column in SCHEMA or field_columns([column], *ALIASES):
            continue
        scores = as_scores(table[column]).round(_DIGITS)
        unread = (~read_distinct(table[column].filter(scores.is_null()), is_empty_word, pl.Boolean)).sum()
        if scores.count() < _LEAST_READABLE * (scores.count() + int(unread)):
            continue
        stem = re.sub(r"(?i)(?<!f1)_(score|label)$", "", column)
        found = {word: first_column(columns, (f"{stem}_{word}", f"{column}_{word}")) for word in _BESIDE}
        beside = {word: name for word, name in found.items() if name}
        azure = _AZURE_OUTPUT.fullmatch(stem.lower())
        name = column if azure is None else azure[1] if azure[2] in ("score", "value", "label") else azure[2]
        has_severity = stem != column and find_column(columns, stem) is not None
        from_azure = azure is not None or has_severity or {"threshold", "result"} <= beside.keys()
        yield _MetricColumn(column, name.removeprefix("gpt_") if azure else name, scores, beside, from_azure)


def _is_metric(each: _MetricColumn, table: TextTable) -> bool:
    scores, column = each.scores.drop_nulls(), each.column.lower()
    if column.startswith("inputs.") or not may_be_metric(each.name):
        return False
    stem, _, last = column.replace(" ", "_").rpartition("_")
    if last in _BESIDE and stem and first_column(table.columns, (stem, f"{stem}_score", f"{stem}_label")):
        return False
    if scores.is_empty():
        return usual_scale(each.name, from_azure=each.from_azure) is not None
    # Whatever it is called, a column that only counts up numbers the rows.
    return not (len(scores) > 10 and (scores.diff().drop_nulls() == 1).all())


def _in_range(scores: pl.Series) -> bool:
    return bool(scores.is_between(0, _HIGHEST).sum() >= _LEAST_IN_RANGE * scores.count())


def _without_copies(metrics: Sequence[_MetricColumn]) -> list[_MetricColumn]:
    """Keep one column of a score that Azure writes as `coherence`, `coherence_score` and `gpt_coherence`."""
    kept: dict[tuple[str, ...], _MetricColumn] = {}
    for each in sorted(metrics, key=lambda each: -len(each.beside)):
        words = (
            word for word in words_of(each.column) if not each.from_azure or word not in ("gpt", "score")
        )
        first = kept.setdefault(key := tuple(words), each)
        if first is not each and first.scores.equals(each.scores):
            kept[key] = replace(first, beside=first.beside | {each.column: each.column})
        elif first is not each:
            kept[(each.column,)] = each
    places = [each.column for each in metrics]
    return sorted(kept.values(), key=lambda each: places.index(each.column))


def _named_apart(metrics: Sequence[_MetricColumn]) -> list[_MetricColumn]:
    """Keep the evaluator in the name, where two of Azure's give a key of the same name."""
    uses = Counter(each.name for each in metrics)
    return [
        replace(each, name=each.column.removeprefix("outputs.")) if uses[each.name] > 1 else each
        for each in metrics
    ]


def _by_criterion_column(
    table: TextTable, metrics: Sequence[_MetricColumn], said: Sequence[Text]
) -> Imported | None:
    """Take the one metric as the score of rows that name their criterion already."""
    if len(metrics) > 1:
        return None
    column = metrics[0].column
    return Imported(
        table.rename({column: "score"}), warnings=(message("results.metrics.score", name=column), *said)
    )


def _with_systems(table: TextTable) -> tuple[TextTable, list[Text]]:
    column = find_column(headers(table), "model")
    if column is None or has_values(table, "system") or table[column].drop_nulls().n_unique() < 2:
        return table, []
    return table.with_columns(system=column), [message("results.metrics.system", name=column)]


def _with_repeats(table: TextTable) -> TextTable:
    """Number the rows of a question that was asked twice, where no id or other column tells them apart."""
    columns = headers(table)
    inputs = field_columns(columns, "input")[:1]
    if "id" in table or "repeat" in table or not inputs or not table[inputs[0]].is_duplicated().any():
        return table
    texts = field_columns(columns, "output", "context", "reference")
    others = (name for name in columns if name not in (*texts, "reason"))
    few = (name for name in others if table[name].n_unique() <= max(table.height // 2, 2))
    return table.with_columns(repeat=pl.int_range(pl.len()).over({*inputs, *few}).cast(pl.String))


def _errors(table: TextTable, metric: _MetricColumn) -> pl.Series:
    """Mark the rows that failed. A tool may put a stand-in score beside the error or the status."""
    said = [table[metric.beside[word]] for word in ("status", "result") if word in metric.beside]
    failed = (each.str.contains(r"(?i)^\s*(error|skipped|not.applicable)").fill_null(False) for each in said)
    errors = [error_marks(table[metric.beside["error"]])] if "error" in metric.beside else []
    return pl.select(pl.any_horizontal(pl.repeat(False, table.height), *failed, *errors)).to_series()


def _cells(table: TextTable, metric: _MetricColumn) -> dict[str, pl.Expr]:
    failed, written = _errors(table, metric), table[metric.column]
    # Words such as pass stay as they are, since they are scores on 0 to 1 only.
    score = pl.when(written.str.contains(r"\d")).then(metric.scores.cast(pl.String).fill_null(written))
    cells = {
        "criterion": pl.lit(metric.name),
        "score": pl.when(~failed).then(score.otherwise(written)),
        "cause": pl.when(failed).then(pl.lit(TOOL_ERROR)),
    }
    return cells | ({"reason": pl.lit(table[metric.beside["reason"]])} if "reason" in metric.beside else {})


def _marks(table: TextTable, metric: _MetricColumn) -> pl.Series | None:
    """Return 1 or 0 by the tool's own pass mark, and null where it had no score to mark."""
    column = metric.beside.get("result") or metric.beside.get("passed")
    if column is None or not has_values(table, column):
        return None
    return as_scores(table[column]).set(metric.scores.is_null() | _errors(table, metric), None)


def _criterion(table: TextTable, metric: _MetricColumn) -> ToolCriterion:
    shown, marks = None, _marks(table, metric)
    if marks is not None and "threshold" in metric.beside:
        thresholds = as_scores(table[metric.beside["threshold"]])
        shown = lower_passes(zip(metric.scores, thresholds, marks == 1, strict=True))
    key = metric.name.rpartition(".")[2] if metric.from_azure else metric.name
    return ToolCriterion(
        metric.name,
        scale=usual_scale(key, from_azure=metric.from_azure),
        marks_show_lower=shown,
        name_suggests_lower=suggests_lower(metric.column if metric.from_azure else metric.name),
    )


def _pass_marks(table: TextTable, metrics: Sequence[_MetricColumn]) -> pl.Series | None:
    """Say whether each row passed on every metric that has a mark."""
    marks = [found for each in metrics if (found := _marks(table, each)) is not None]
    if not marks or any(each.name == PASS_RATE for each in metrics):
        return None
    unmarked = pl.any_horizontal(each.is_null() for each in marks)
    return pl.select(pl.when(~unmarked).then(pl.min_horizontal(marks)).cast(pl.String)).to_series()
