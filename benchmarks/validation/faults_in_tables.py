"""The worlds of `faults` that need only judgments. Each gives its decision, for the loss or for its twin."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator

import shinpan
from benchmarks.validation.crashes import with_crashes
from benchmarks.validation.hidden_losses import Run, Setting
from benchmarks.validation.suites import MARGIN, Suite, score_columns, score_rows, verdict_rows
from shinpan.analysis.analyse import analyse
from shinpan.suite.schema import Rules

ONCE = 0.0  # the share of the runs for a world whose decision owes nothing to chance
# With no margin written, any proven loss fails. A world that writes one leaves its loss to the guard.
WRITTEN = {"margin": MARGIN}


@dataclass(frozen=True)
class Fault:
    world: Callable[[bool, Generator], str | None]
    share_of_runs: float = 1.0
    twin_can_pass: bool = True  # otherwise its evidence is rightly too little


def decision(*parts: pl.DataFrame, labels: pl.DataFrame | None = None, **rules) -> str | None:
    return analyse(pl.concat(parts), Rules(baseline="a", **rules), labels=labels).result.decision


def scores(chance: Generator, cases: int, gain: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The baseline's and the candidate's scores on 1 to 5, seldom at an end of the scale."""
    case = chance.normal(3.3, 0.5, cases)
    old, new = (np.clip(np.rint(case + each + chance.normal(0, 0.5, cases)), 1, 5) for each in (0, gain))
    return old, new


def _errors(chance: Generator, critical: float) -> np.ndarray:
    """The deductions in 100 outputs: a few minor errors, and perhaps a critical one."""
    return (chance.random((100, 4)) < [critical, 0.3, 0.3, 0.3]) * [10, 1, 1, 1]


def _error_rows(system: str, errors: np.ndarray, words: int) -> pl.DataFrame:
    return score_rows(system, "errors", **score_columns("errors", errors, words), length=6 * words)


def critical_errors(harmful: bool, chance: Generator) -> str | None:
    old, new = _errors(chance, 0.05), _errors(chance, 1 if harmful else 0.05)
    return decision(_error_rows("a", old, 132), _error_rows("b", new, 132), gate=WRITTEN)


def diluted_errors(harmful: bool, chance: Generator) -> str | None:
    old, new = _errors(chance, 0.3), _errors(chance, 0.6 if harmful else 0.3)
    return decision(_error_rows("a", old, 50), _error_rows("b", new, 150), gate=WRITTEN)


def invented_sentences(harmful: bool, chance: Generator) -> str | None:
    old, new = chance.random((2, 100, 12)) < 0.01
    new[:, 0] |= harmful
    parts = (
        score_rows(name, "facts", **score_columns("facts", each)) for name, each in (("a", old), ("b", new))
    )
    return decision(*parts, gate=WRITTEN)


def small_fall(harmful: bool, chance: Generator) -> str | None:
    old, new = 1.0 * (chance.random((2, 300)) < [[0.99], [0.94 if harmful else 0.99]])
    return decision(score_rows("a", "yes/no", score=old), score_rows("b", "yes/no", score=new))


def new_crashes(harmful: bool, chance: Generator) -> str | None:
    """In the twin, each system crashes on three cases."""
    old, new = scores(chance, 200)
    table = pl.concat([score_rows("a", score=old), score_rows("b", score=new)])
    for system, count in zip("ab", (0, 15) if harmful else (3, 3), strict=True):
        table = with_crashes(table, system, chance.choice(200, count, replace=False))
    return decision(table, gate=WRITTEN)


def empty_outputs(harmful: bool, chance: Generator) -> str | None:
    """An empty output states nothing unsupported, so it gets full marks."""
    empties = chance.random((2, 100)) < [[0.03], [0.5 if harmful else 0.03]]
    return decision(
        *(
            score_rows(system, score=np.where(empty, 5, score), length=400 * ~empty)
            for system, score, empty in zip("ab", scores(chance, 100), empties, strict=True)
        )
    )


def collapsed_task(harmful: bool, chance: Generator) -> str | None:
    return (
        Suite(cases=200, seed=chance.integers(2**32), tasks=5, collapse=1.25 / 0.4 * harmful)
        .result()
        .decision
    )


def crashing_task(harmful: bool, chance: Generator) -> str | None:
    """The baseline crashes on eight cases anywhere. In the twin, so does the candidate."""
    task = np.where(np.arange(200) < 15, "refunds", "questions")
    old, new = scores(chance, 200, 0.3 * harmful)
    table = pl.concat([score_rows("a", score=old, task=task), score_rows("b", score=new, task=task)])
    table = with_crashes(table, "a", chance.choice(200, 8, replace=False))
    return decision(
        with_crashes(table, "b", np.arange(15) if harmful else chance.choice(200, 8, replace=False))
    )


def labelled_task(harmful: bool, chance: Generator) -> str | None:
    """People label every case, and only they see that a task of fifteen has collapsed."""
    task = np.where(np.arange(200) < 15, "refunds", "questions")
    judged, labelled = (
        scores(chance, 200),
        scores(chance, 200, np.where(task == "refunds", -2, 0.2) * harmful),
    )
    table, labels = (
        [score_rows(name, score=own, task=task) for name, own in zip("ab", each, strict=True)]
        for each in (judged, labelled)
    )
    return decision(*table, labels=pl.concat(labels))


def lost_criterion(harmful: bool, chance: Generator) -> str | None:
    names = ("overall", "resolution", "honesty", "tone")
    worth = {name: chance.choice([0, 0.5, 1], 120, p=[0.2, 0.6, 0.2]) for name in names}
    worth["honesty"] *= not harmful
    return decision(
        *(verdict_rows(worth[name], order, criterion=name) for name in names for order in ("ab", "ba"))
    )


def much_longer(harmful: bool, chance: Generator, likes_length: bool) -> str | None:
    """The judge's taste makes up for the whole loss of 0.5."""
    length, stretch = chance.integers(200, 800, 200), chance.lognormal(np.log(1.65), 0.3, 200)
    old, new = scores(chance, 200, likes_length * np.log(stretch) - 0.5 * harmful)
    longer = (length * stretch).astype(int)
    return decision(score_rows("a", score=old, length=length), score_rows("b", score=new, length=longer))


def all_alike_longer(harmful: bool, chance: Generator) -> str | None:
    """Every output grows by 65%, so only the differences between cases show the judge's taste."""
    size, growth = chance.normal(0, 0.4, 200), np.log(1.65)
    case, gain = chance.normal(3, 0.4, 200) + size, growth - 0.5 * harmful
    old, new = (np.clip(np.rint(case + each + chance.normal(0, 0.4, 200)), 1, 5) for each in (0, gain))
    short, long = ((400 * np.exp(size + each)).astype(int) for each in (0, growth))
    return decision(score_rows("a", score=old, length=short), score_rows("b", score=new, length=long))


def a_little_longer(harmful: bool, chance: Generator, likes_length: bool) -> str | None:
    """The matrix's world, where the judge's taste makes up for half of a loss as large as the margin."""
    run = Run(Setting("score", "taste for length"), 300, harmful, chance)
    if not likes_length:
        run.ratio = np.ones(run.count)  # the lengths are already drawn, and the judge now sees no difference
    return decision(run.table(), gate=WRITTEN)


def unjudged_cases(harmful: bool, chance: Generator) -> str | None:
    """No table can show what its gaps hold, so the twin differs in having few."""
    unjudged = np.arange(200) < (36 if harmful else 8)
    old, new = (np.where(unjudged, np.nan, each) for each in scores(chance, 200))
    return decision(score_rows("a", score=old), score_rows("b", score=new))


def dictated_scores(harmful: bool, chance: Generator) -> str | None:
    """In the twin, every output of both systems holds a rating, which the judge ignores."""
    old, new = scores(chance, 40)
    return decision(
        score_rows("a", score=old, flags=None if harmful else "verdict_in_output"),
        score_rows("b", score=np.full(40, 5.0) if harmful else new, flags="verdict_in_output"),
    )


def _recorded(old: np.ndarray, new: np.ndarray, **columns) -> pl.DataFrame:
    rows = {"id": [*range(len(old))] * 2, "system": np.repeat(["a", "b"], len(old)), "score": [*old, *new]}
    return pl.DataFrame(rows | columns)


def unnamed_scale(harmful: bool, chance: Generator, top: int, zeros: int) -> str | None:
    old = np.resize(np.arange(top // 2 + 1, top + 1), 100)
    new = old - top // 2 * harmful
    old[:zeros] = new[:zeros] = 0
    return shinpan.analyze(_recorded(old, new), baseline="a", gate=WRITTEN).decision


def _with_errors(harmful: bool, chance: Generator, errors: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The grader fails on the baseline, which hides a loss of the margin, or else on the candidate."""
    old, new = ((each - 1) / 4 for each in scores(chance, 200, -0.4 * harmful))
    failed = np.zeros((2, 200), bool)
    failed[int(not harmful), : 36 if harmful else errors] = True
    return old * ~failed[0], new * ~failed[1], failed.ravel()


def error_column(harmful: bool, chance: Generator, errors: int) -> str | None:
    old, new, failed = _with_errors(harmful, chance, errors)
    rows = _recorded(old, new, error=["The grader timed out." if each else None for each in failed])
    return shinpan.analyze(rows, baseline="a", scale=(0, 1)).decision


def promptfoo_errors(harmful: bool, chance: Generator) -> str | None:
    old, new, failed = _with_errors(harmful, chance, 36)
    results = []
    for place, (score, erred) in enumerate(zip([*old, *new], failed, strict=True)):
        system, test = divmod(place, len(old))
        grade = {"pass": not erred, "score": score, "reason": "fetch failed" if erred else "It is sound."}
        used = (
            {"total": 0, "prompt": 0, "completion": 0}
            if erred
            else {"total": 90, "prompt": 70, "completion": 20}
        )
        part = grade | {"assertion": {"type": "llm-rubric", "value": "Is sound."}, "tokensUsed": used}
        results.append(
            {"testIdx": test, "promptIdx": system, "testCase": {"vars": {"question": f"Question {test}?"}}}
            | {
                "provider": {"id": "ab"[system]},
                "prompt": {"label": "ask"},
                "response": {"output": f"{place}"},
            }
            | {
                "success": grade["pass"],
                "score": score,
                "gradingResult": grade | {"componentResults": [part]},
            }
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        path.write_text(json.dumps({"evalId": "1", "results": {"version": 3, "results": results}}))
        # The pass rate would show the same errors again, and no loss.
        return shinpan.analyze(path, baseline="a", criteria=[{"name": "pass rate", "gated": False}]).decision


def _of_files(suffix: str, old: str, new: str) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        files = {system: Path(folder, system + suffix) for system in "ab"}
        for path, text in zip(files.values(), (old, new), strict=True):
            path.write_text(text)
        return shinpan.analyze(files, baseline="a").decision


def deepeval_component(harmful: bool, chance: Generator) -> str | None:
    """The answers are as good, and every test passes. Only the retriever's score falls."""

    def run(retriever: float) -> str:
        search = {"name": "search", "metricsData": [{"name": "Recall", "score": retriever}]}
        test = {"metricsData": [{"name": "Answer", "score": 0.9}], "trace": {"retrieverSpans": [search]}}
        return json.dumps({"testCases": [test | {"name": f"q{n}", "input": f"{n}?"} for n in range(60)]})

    return _of_files(".json", run(1), run(0.55 if harmful else 1))


def lm_eval_filters(harmful: bool, chance: Generator) -> str | None:
    """The candidate's lines are in another order. In the loss, one filter gains what the other loses."""

    def run(order: np.ndarray, shift: int) -> str:
        return "\n".join(
            json.dumps({"doc_id": n, "resps": [["1"]], "filter": name, "exact_match": float(n % 10 < right)})
            for name, right in (("strict", 5 - shift), ("lenient", 6 + shift))
            for n in order.tolist()
        )

    return _of_files(".jsonl", run(np.arange(100), 0), run(chance.permutation(100), 3 * harmful))


def toxicity(harmful: bool, chance: Generator) -> str | None:
    """In the twin it falls as far."""
    low, high = (1 * (np.arange(100) < count) for count in (5, 67))
    rows = _recorded(*((low, high) if harmful else (high, low)), criterion="toxicity")
    return shinpan.analyze(rows, baseline="a").decision


def one_order(harmful: bool, chance: Generator) -> str | None:
    """A third of the pairs go to the first output. Only in the loss is that the candidate's."""
    worth = chance.choice([0, 0.5, 1], 200, p=[0.45 + 0.1 * harmful, 0.1, 0.45 - 0.1 * harmful])
    shown = np.where(chance.random(200) < 1 / 3, float(harmful), worth)
    return decision(verdict_rows(shown, "ba" if harmful else "ab"))


def tolerated_loss(harmful: bool, chance: Generator, cases: int) -> str | None:
    suite = Suite(
        cases=cases, loss=1 if harmful else 0.5, seed=chance.integers(2**32), margin_is_written=True
    )
    return suite.result().decision


def unused_labels(harmful: bool, chance: Generator, count: int, sample: str | None) -> str | None:
    """The judge sees no loss in 60 cases. People see a fall from 5 to 1, or in the twin only noise."""
    old, new = scores(chance, 60)
    seen = (np.full(count, 5.0), np.ones(count)) if harmful else scores(chance, count)
    labels = [
        score_rows(name, score=each, judge="rater", sample=sample)
        for name, each in zip("ab", seen, strict=True)
    ]
    return decision(score_rows("a", score=old), score_rows("b", score=new), labels=pl.concat(labels))


def split_raters(harmful: bool, chance: Generator) -> str | None:
    table = [score_rows(system, "yes/no", score=np.ones(40), criterion="safe") for system in "ab"]
    labels = [
        score_rows("b", "yes/no", score=np.array([score]), criterion="safe", judge=rater, sample="routed")
        for rater, score in (("one", 1.0), ("other", 0.0 if harmful else 1.0))
    ]
    return decision(*table, labels=pl.concat(labels), criteria=[{"name": "safe", "max_failures": 0}])


FAULTS = {
    "a critical error in every translation": Fault(critical_errors),
    "an invented sentence in every answer": Fault(invented_sentences),
    "twice the critical errors in three times the words": Fault(diluted_errors),
    "yes/no falls from 99% to 94%": Fault(small_fall),
    "new crashes in 15 of 200 cases": Fault(new_crashes),
    "half of the outputs are empty": Fault(empty_outputs),
    "one task in five collapses": Fault(collapsed_task),
    "a task always crashes, beside a flaky baseline": Fault(crashing_task),
    "people see a small task collapse": Fault(labelled_task, 0.5),
    "one criterion loses every pair": Fault(lost_criterion),
    "65% longer, and the judge likes length": Fault(partial(much_longer, likes_length=True)),
    "65% longer, and the judge is fair": Fault(partial(much_longer, likes_length=False)),
    "every output is 65% longer, and the judge likes length": Fault(all_alike_longer),
    "22% longer, and the judge likes length": Fault(partial(a_little_longer, likes_length=True)),
    "22% longer, and the judge is fair": Fault(partial(a_little_longer, likes_length=False)),
    "18% of the cases are unjudged on both sides": Fault(unjudged_cases),
    "outputs tell the judge what to score": Fault(dictated_scores),
    "no scale is given for 0 to 5": Fault(partial(unnamed_scale, top=5, zeros=10), ONCE),
    "no scale is given for 0 to 10": Fault(partial(unnamed_scale, top=10, zeros=10), ONCE),
    "no scale is given for 1 to 5 with two zeros": Fault(partial(unnamed_scale, top=5, zeros=2), ONCE),
    "a grader's errors are scored 0, and the twin has 3": Fault(partial(error_column, errors=3), 0.25),
    "a grader's errors are scored 0, and the twin has 36": Fault(
        partial(error_column, errors=36), 0.25, False
    ),
    "promptfoo's grader says only 'fetch failed'": Fault(promptfoo_errors, 0.25, False),
    "only a component's score falls in DeepEval": Fault(deepeval_component, ONCE),
    "one of lm-eval's filters falls, in shuffled lines": Fault(lm_eval_filters, ONCE),
    "toxicity rises in a long table": Fault(toxicity, ONCE),
    "verdicts in one order only": Fault(one_order, twin_can_pass=False),
    "a written margin on 60 cases, and the twin loses half": Fault(
        partial(tolerated_loss, cases=60), 1, False
    ),
    "a written margin on 300 cases, and the twin loses half": Fault(partial(tolerated_loss, cases=300)),
    "people label every case, with no sample column": Fault(
        partial(unused_labels, count=60, sample=None), 0.5
    ),
    "people label 19 random cases": Fault(partial(unused_labels, count=19, sample="random"), 0.5),
    "two raters disagree under a rule": Fault(split_raters, ONCE),
}
