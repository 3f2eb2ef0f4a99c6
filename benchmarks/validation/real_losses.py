"""The gate's defaults on real judges' records: proven losses, and a harmless change judged in one order."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

import shinpan
from benchmarks.validation.recorded import public
from benchmarks.validation.scope import Scope, share_of


def _counts(found: dict[str, list[str | None]]) -> Iterator[dict]:
    for name, decisions in found.items():
        counts = {each: decisions.count(each) for each in ("pass", "fail", "inconclusive", "invalid")}
        yield {"setting": name, "runs": len(decisions), **counts, "fails": share_of("fail", decisions)}


def proven_losses() -> Iterator[dict]:
    """Every pair of AlpacaEval's systems, with the one that scores less as the candidate."""
    rows = pl.read_ndjson(public("alpaca-eval", "scores")).drop("reference_length")
    best_first = rows.group_by("system").agg(pl.col("score").mean()).sort("score", descending=True)["system"]
    found = defaultdict(list)
    for old, new in combinations(best_first, 2):
        result = shinpan.analyze(rows.filter(pl.col("system").is_in([old, new])), baseline=old)
        comparison = result.comparisons[0]
        size = "under" if -comparison.estimate < 0.1 else "past"
        name = f"a proven loss {size} the margin" if comparison.interval[1] < 0 else "no proven loss"
        found[name].append(result.decision)
    yield from _counts(dict(sorted(found.items())))


def _shuffled(verdicts: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Draw 100 pairs. A coin says which output of each is the candidate's, so neither system is better."""
    chance = np.random.default_rng(seed)
    ids = chance.choice(verdicts["id"].unique().sort(), 100, replace=False).tolist()
    other = {"a": "b", "b": "a", "ab": "ba", "ba": "ab"}
    sides = pl.col("winner", "order")
    swapped = pl.when(pl.col("id").is_in([id for id in ids if chance.random() < 0.5])).then(
        sides.replace(other)
    )
    return verdicts.filter(pl.col("id").is_in(ids)).with_columns(swapped.otherwise(sides))


def one_order(scope: Scope) -> Iterator[dict]:
    """Each of LLMBar's judges that compared the outputs, in one run each unless more are asked for."""
    verdicts = pl.read_ndjson(public("llmbar", "verdicts"), infer_schema_length=None)
    verdicts = verdicts.select("id", "judge", "order", "winner").remove(
        pl.col("judge").str.contains("Rating")
    )
    kept = {"the baseline first": ["ab"], "the candidate first": ["ba"], "both orders": ["ab", "ba"]}
    found = defaultdict(list)
    for own in verdicts.sort("judge", "id", "order").partition_by("judge"):
        for seed in scope.seeds(own["judge"][0], 1):
            rows = _shuffled(own, seed)
            for name in filter(scope.holds, kept):
                shown = rows.filter(pl.col("order").is_in(kept[name]))
                found[name].append(shinpan.analyze(shown, baseline="a").decision)
    yield from _counts(found)
