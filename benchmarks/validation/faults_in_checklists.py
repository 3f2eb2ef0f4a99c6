"""The worlds of `faults` that are about a checklist's items. An output lists the points that it covers."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.validation.faults_in_runs import in_a_folder
from benchmarks.validation.faults_in_tables import Fault
from tests.support import checklists

_CASES = 100
_SLOW = 0.25
_WRITTEN = {"margin": 0.1, "test_judge": False}  # so that no small loss fails merely by being proven


def _covered(chance: Generator, items: int) -> np.ndarray:
    """For two systems alike, which items each case covers. Some cases are harder for both."""
    return chance.random((2, _CASES, items)) < chance.uniform(0.75, 1, (_CASES, 1))


def _cases(covered: np.ndarray, items: object) -> list[dict]:
    old, new = ([" ".join(f"p{place}" for place in np.flatnonzero(row)) for row in side] for side in covered)
    return checklists.cases(_CASES, items, old.__getitem__, new.__getitem__)


def _items(count: int) -> list[str]:
    return [f"Covers p{place}" for place in range(count)]


@in_a_folder
def missing_items(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """In 15 cases the judge skips one item for both systems. The loss is a grave fault in that very item."""
    covered = np.concatenate([_covered(chance, 10), np.zeros((2, _CASES, 1), dtype=bool)], axis=2)
    covered[1, :15, 10] = harmful

    def items(case: int) -> list[object]:
        skipped = {"text": f"Skipped in case {case}: p10", "points": -10 if harmful else -1}
        return [*_items(10), *([skipped] if case < 15 else [])]

    judge = checklists.skipping(lambda item, output: item.startswith("Skipped"))
    return checklists.run(folder, _cases(covered, items), judge=judge, gate=_WRITTEN).decision


@in_a_folder
def must_pass_item(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """Five cases have such an item, and one loses it. The run would otherwise stop early."""
    covered = _covered(chance, 10)
    covered[:, :, 0], marked = True, chance.choice(_CASES, 5, replace=False)
    covered[1, marked[0], 0] = not harmful
    rows = _cases(covered, lambda case: [{"text": "Covers p0", "must_pass": case in marked}, *_items(10)[1:]])
    return checklists.run(folder, rows, stop_early=True, gate=_WRITTEN).decision


@in_a_folder
def shared_item(harmful: bool, chance: Generator, folder: Path, items: int) -> str | None:
    covered = _covered(chance, items)
    covered[1, :, 0] &= not harmful
    return checklists.run(folder, _cases(covered, ""), _items(items), gate=_WRITTEN).decision


@in_a_folder
def rare_item(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """Beside 20 items of every case, one is in ten cases, where the baseline always covers it."""
    covered = _covered(chance, 21)
    covered[0, :, 20] = True
    covered[1, :, 20] &= not harmful
    rows = _cases(covered, lambda case: _items(20 + (case < 10)))
    return checklists.run(folder, rows, gate=_WRITTEN).decision


@in_a_folder
def rare_grave_fault(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """A fault that costs twice the scale comes in 5% of the outputs. One sample of 40 in eight has none."""
    is_rude = chance.random(40) < 0.05 * harmful
    rows = checklists.cases(40, "", "p0", lambda case: "p0 rude" if is_rude[case] else "p0")
    items = ["Covers p0", {"text": "Is rude", "points": -2}]
    return checklists.run(folder, rows, items, gate=_WRITTEN).decision


FAULTS = {
    "a rare item costs twice the scale": Fault(rare_grave_fault, _SLOW, twin_can_pass=False),
    "a fault in items that the judge skips": Fault(missing_items, _SLOW),
    "one must-pass item is lost": Fault(must_pass_item, _SLOW),
    "one shared item of 15 is lost whole": Fault(lambda *world: shared_item(*world, items=15), _SLOW),
    "one shared item of 50 is lost whole": Fault(lambda *world: shared_item(*world, items=50), _SLOW),
    "an item of only 10 cases is lost whole": Fault(rare_item, _SLOW),
}
