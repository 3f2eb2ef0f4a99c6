"""The worlds of `faults` in which a hundred easy model-written cases stand beside twelve of the user's own.

Where the own cases lose, the others gain a little, as they would from a change that was tuned on them.
"""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator

from benchmarks.validation.crashes import with_crashes
from benchmarks.validation.faults_in_runs import TRUSTING, cases_of, in_a_folder, run
from benchmarks.validation.faults_in_tables import Fault, decision, scores
from benchmarks.validation.suites import score_columns, score_rows, verdict_rows
from benchmarks.validation.worlds import table_of
from shinpan.analysis.analyse import analyse
from shinpan.suite.schema import Rules
from tests.support import checklists

_OWN, _CASES = 12, 112
_IS_OWN = np.arange(_CASES) >= _CASES - _OWN
_ORIGINS = np.where(_IS_OWN, "", "model:documents")
_SLOW = 0.1
# The own cases are spread over the tasks, so that no task's guard has them.
_COLUMNS = {"case_origin": _ORIGINS, "task": np.resize(["plain", "two passages", "false premise"], _CASES)}


def _scores(harmful: bool, chance: Generator) -> tuple[np.ndarray, np.ndarray]:
    return scores(chance, _CASES, harmful * np.where(_IS_OWN, -1.5, 0.2))


def _passes(harmful: bool, chance: Generator, items: int = 1) -> np.ndarray:
    """For both systems, what each case gets right. The own cases fall from 90% to 20%."""
    old, new = np.where(_IS_OWN, 0.9, 0.95), np.where(_IS_OWN, 0.2, 0.99)
    return chance.random((2, _CASES, items)) < np.array([old, new if harmful else old])[..., None]


def _score_table(old: np.ndarray, new: np.ndarray, kind: str = "scores", **columns) -> pl.DataFrame:
    sides = (("a", old), ("b", new))
    return pl.concat(
        score_rows(name, kind, **score_columns(kind, each), **_COLUMNS | columns) for name, each in sides
    )


def scored(harmful: bool, chance: Generator) -> str | None:
    return decision(_score_table(*_scores(harmful, chance)))


def yes_or_no(harmful: bool, chance: Generator, method: str) -> str | None:
    return decision(_score_table(*(1.0 * _passes(harmful, chance)[..., 0]), "yes/no", method=method))


def listed_faults(harmful: bool, chance: Generator, kind: str) -> str | None:
    faults = ~_passes(harmful, chance, 8)
    return decision(_score_table(*(faults * 5 if kind == "errors" else faults), kind))


def _leads(harmful: bool, chance: Generator) -> np.ndarray:
    """The candidate's lead in each case. It is behind in 93% of the own cases, and many others are even."""
    return chance.normal(harmful * np.where(_IS_OWN, -2.0, 0.2))


def pairs(harmful: bool, chance: Generator) -> str | None:
    lead = _leads(harmful, chance)
    worth = np.where(abs(lead) < 1, 0.5, lead > 0)
    return decision(*(verdict_rows(worth, order, **_COLUMNS) for order in ("ab", "ba")))


def ranks(harmful: bool, chance: Generator) -> str | None:
    lead = _leads(harmful, chance)
    ranked = partial(table_of, id=np.arange(_CASES), kind="rank", method="listwise", **_COLUMNS)
    rows = []
    for rotation in (0, 1):
        is_ahead = np.where(abs(lead) < 1, rotation, lead > 0)
        rows.append(ranked(system="a", score=1.0 + is_ahead, rotation=rotation, position=1 + rotation))
        rows.append(ranked(system="b", score=2.0 - is_ahead, rotation=rotation, position=2 - rotation))
    return decision(*rows, combine="probability")


def one_group(harmful: bool, chance: Generator) -> str | None:
    group = np.where(_IS_OWN, "ours", "passage " + (np.arange(_CASES) // 2).astype(str))
    return decision(_score_table(*_scores(harmful, chance), group=group))


def crashes(harmful: bool, chance: Generator) -> str | None:
    """The baseline crashes on three cases anywhere, and so does the twin. The loss is eight of the own."""
    table = _score_table(*scores(chance, _CASES, 0.3 * harmful))
    table = with_crashes(table, "a", chance.choice(_CASES, 3, replace=False))
    crashed = chance.choice(*((np.flatnonzero(_IS_OWN), 8) if harmful else (_CASES, 3)), replace=False)
    return decision(with_crashes(table, "b", crashed))


def unjudged(harmful: bool, chance: Generator) -> str | None:
    """The loss is in five own cases with no score, which the whole run may lack. The twin lacks one."""
    old, new = scores(chance, _CASES, harmful * np.where(_IS_OWN, 0, 0.2))
    old[-5 if harmful else -1 :] = new[-5 if harmful else -1 :] = np.nan
    return decision(_score_table(old, new))


def trials(harmful: bool, chance: Generator) -> str | None:
    return decision(*(_score_table(*_scores(harmful, chance), trial=trial) for trial in range(3)))


def floor(harmful: bool, chance: Generator) -> str | None:
    score = np.clip(np.rint(chance.normal(np.where(_IS_OWN & harmful, 3, 4.7), 0.7)), 1, 5)
    return analyse(
        score_rows("a", score=score, **_COLUMNS), Rules(gate={"min": {"quality": 4}})
    ).result.decision


def unpaired(harmful: bool, chance: Generator) -> str | None:
    table = _score_table(*scores(chance, _CASES, harmful * np.where(_IS_OWN, -1.5, 0.3)))
    return decision(table.with_columns(id=pl.col("system") + pl.col("id")), paired=False)


@in_a_folder
def items(harmful: bool, chance: Generator, folder: Path) -> str | None:
    old, new = (
        [" ".join(f"p{at}" for at in np.flatnonzero(row)) for row in side]
        for side in _passes(harmful, chance, 4)
    )
    rows = checklists.cases(_CASES, "", old.__getitem__, new.__getitem__)
    rows = [row | {"origin": origin} for row, origin in zip(rows, _ORIGINS.tolist(), strict=True)]
    return checklists.run(folder, rows, [f"Covers p{at}" for at in range(4)], gate=TRUSTING).decision


def _rows(harmful: bool, chance: Generator) -> list[dict]:
    return cases_of(*_scores(harmful, chance), origin=_ORIGINS.tolist())


@in_a_folder
def early_stop(harmful: bool, chance: Generator, folder: Path) -> str | None:
    return run(folder, _rows(harmful, chance), stop_early=True, seed=int(chance.integers(1000))).decision


_WORLDS = {
    "scores": Fault(scored),
    "yes/no": Fault(partial(yes_or_no, method="score")),
    "a check": Fault(partial(yes_or_no, method="check")),
    "errors": Fault(partial(listed_faults, kind="errors")),
    "facts": Fault(partial(listed_faults, kind="facts")),
    "pairwise": Fault(pairs),
    "listwise": Fault(ranks),
    "a checklist": Fault(items, _SLOW),
    "all in one group": Fault(one_group),
    "crashes": Fault(crashes),
    "missing judgments": Fault(unjudged),
    "trials": Fault(trials),
    "a floor": Fault(floor),
    "unpaired": Fault(unpaired),
    "early stopping": Fault(early_stop, _SLOW),
}
FAULTS = {f"12 own cases among 100 model-written: {name}": fault for name, fault in _WORLDS.items()}
