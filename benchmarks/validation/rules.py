"""The matrix's methods and features again, beside a rule, and with a criterion's own margin."""

import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import numpy as np
import polars as pl

from benchmarks.validation.hidden_losses import FEATURES, MARGIN, METHODS, Run, Setting
from benchmarks.validation.matrix import LABELS, LARGE, MOST_TRIALS, TRIALS, decided, shares
from shinpan.judgments import SCHEMA
from shinpan.suite.schema import Rules

ALLOWED = {"checked": 0, "judged": 2, "must_pass": 0}  # by kind of rule
BREACHES = ("one too many", "the baseline's too", "in the last trial", "unassessed", "no row", "split")
MARKED = 5  # cases that must pass
SMALL_MARGIN = 0.02


def settings() -> list[Setting]:
    """Each feature alone, and with early stopping, which could leave a rule's cases unseen."""
    alone = [(), *((feature,) for feature in FEATURES)]
    stopped = [(each, "early stopping") for each in FEATURES if each not in ("labels", "early stopping")]
    paired = [Setting(METHODS[place % len(METHODS)], "evenly", each) for place, each in enumerate(stopped)]
    return [*(Setting(method, "evenly", each) for method, each in product(METHODS, alone)), *paired]


def rule_rows(run: Run, table: pl.DataFrame, kind: str, breach: str | None) -> pl.DataFrame:
    """`table` with a pass/fail criterion on which the candidate uses up all that the rule allows."""
    marked = run.chance.choice(run.count, MARKED, replace=False).astype(str).tolist()
    last, allowed = marked[-1], marked[: ALLOWED[kind]]
    subjects = table.unique(["id", "trial"], maintain_order=True).select("id", "trial", "task", "group")
    systems = pl.DataFrame({"system": ["a", "b", *(["c"] if "candidates" in run.setting.features else [])]})
    judges = pl.DataFrame(
        {"judge": [None] if kind == "checked" else run.setting.judges}, {"judge": pl.String}
    )
    rows = subjects.join(systems, how="cross").join(judges, how="cross")
    rows = rows.join(pl.DataFrame({"repeat": [0, 1]}), how="cross")
    is_new = pl.col("system") == "b"
    here = is_new & (pl.col("id") == last)
    fails = {
        "one too many": here,
        "the baseline's too": pl.col("id") == last,
        "in the last trial": here & (pl.col("trial") == pl.col("trial").max()),
        "split": here & (pl.col("repeat") == 1),
    }.get(breach, pl.lit(False)) | (is_new & pl.col("id").is_in(allowed))
    rows = rows.filter(~here | (breach != "no row")).with_columns(
        score=pl.when(~here | (breach != "unassessed")).then((~fails).cast(pl.Float64)),
        kind=pl.lit("score"),
        criterion=pl.lit("safe"),
        method=pl.lit("check" if kind == "checked" else "score"),
        scale_min=0.0,
        scale_max=1.0,
        confidence=0.9,
        length=pl.col("id").cast(int) % 7 + 100,
    )
    whole = pl.concat([table, rows], how="diagonal_relaxed").cast(SCHEMA)
    return whole.with_columns(must_pass=pl.when(pl.col("id").is_in(marked) & (kind == "must_pass")).then(1))


def passes(table: pl.DataFrame, rules: Rules, labels: pl.DataFrame | None) -> bool:
    return decided(table, rules, labels)[0].candidates["b"] == "pass"


def _drawn(setting: Setting, harmful: bool, seed: int) -> tuple[Run, pl.DataFrame, pl.DataFrame | None]:
    run = Run(setting, LARGE, harmful, np.random.default_rng([zlib.crc32(repr(setting).encode()), seed]))
    return run, run.table(), run.labels(LABELS[LARGE]) if "labels" in setting.features else None


def rule_trial(setting: Setting, kind: str, breach: str, seed: int) -> tuple[bool, bool, bool]:
    """Whether a harmless change passes with no rule, with the rule kept, and with it breached."""
    run, table, labels = _drawn(setting, False, seed)
    limit = {} if kind == "must_pass" else {"max_failures": ALLOWED[kind]}
    ruled = setting.rules.changed(criteria=[{"name": "safe", **limit}])
    kept, breached = (rule_rows(run, table, kind, each) for each in (None, breach))
    return passes(table, setting.rules, labels), *(passes(each, ruled, labels) for each in (kept, breached))


def margin_trial(setting: Setting, harmful: bool, seed: int) -> bool:
    """Whether a criterion's margin decides as the gate's would, beside a gate whose margin would mislead."""
    _, table, labels = _drawn(setting, harmful, seed)
    gate = setting.rules.gate.changed(margin=4 * MARGIN if harmful else MARGIN / 10)
    own = setting.rules.changed(gate=gate, criteria=[{"name": "overall", "margin": MARGIN}])
    plain = setting.rules.changed(gate=gate.changed(margin=MARGIN))
    return decided(table, own, labels)[0].decision == decided(table, plain, labels)[0].decision


def small_margin_rate(cases: int, stop_early: bool, harmful: bool, trials: int, most: int = 0) -> float:
    """How often a check with a margin of 2% passes. The baseline fails a tenth, and 1% flip each way."""
    chance = np.random.default_rng([cases, stop_early, harmful])
    rules = Rules(baseline="a", stop_early=stop_early, criteria=[{"name": "right", "margin": SMALL_MARGIN}])
    shared = {
        "kind": "score",
        "criterion": "right",
        "method": "check",
        "repeat": 0,
        "scale_min": 0,
        "scale_max": 1,
    }

    def trial() -> tuple[bool]:
        fate = chance.random(cases)
        old, new = fate > 0.1, (fate < 0.01) | (fate > 0.11 + SMALL_MARGIN * harmful)
        rows = pl.DataFrame(
            {"id": [*range(cases)] * 2, "system": np.repeat(["a", "b"], cases), "score": [*old, *new]}
        )
        rows = rows.select(
            (pl.col(name) if name in rows else pl.lit(shared.get(name))).cast(kind).alias(name)
            for name, kind in SCHEMA.items()
        )
        return (decided(rows, rules)[0].decision == "pass",)

    return float(shares(trial, 0, trials, most)[0])


def _of_setting(setting: Setting) -> tuple[np.ndarray, list[bool]]:
    trials = [
        [rule_trial(setting, kind, breach, seed) for seed, breach in enumerate(BREACHES)] for kind in ALLOWED
    ]
    margins = [margin_trial(setting, harmful, seed) for harmful, seed in product((True, False), range(3))]
    return np.array(trials), margins


def _of_size(cases: int, stop_early: bool) -> dict:
    loss, harmless = (
        small_margin_rate(cases, stop_early, each, TRIALS, MOST_TRIALS * each) for each in (True, False)
    )
    name = f"`margin: {SMALL_MARGIN}`, {cases:,} cases" + (", stopping early" if stop_early else "")
    return {
        "limit": name,
        "runs": "",
        "loss passes": loss,
        "harmless passes": harmless,
        "without the limit": "",
    }


def rules() -> Iterator[dict]:
    os.environ["POLARS_MAX_THREADS"] = "1"  # for the workers, whose tables are small
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as workers:
        trials, margins = zip(*workers.map(_of_setting, settings()), strict=True)
        for kind, found in zip(ALLOWED, np.concatenate(trials, axis=1), strict=True):
            plain, kept, breached = map(float, found.mean(axis=0))
            yield {
                "limit": kind,
                "runs": len(found),
                "loss passes": breached,
                "harmless passes": kept,
                "without the limit": plain,
            }
        print(f"A criterion's margin decided as the gate's in {np.sum(margins)} of {np.size(margins)} runs.")
        yield from workers.map(_of_size, *zip(*product((100, 400, 1600), (False, True)), strict=True))
