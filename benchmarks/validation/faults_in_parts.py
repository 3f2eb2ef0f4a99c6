"""The worlds of `faults` in which one class or field is lost, and how often macro-F1's interval covers."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from numpy.random import Generator

from benchmarks.validation.faults_in_tables import WRITTEN, Fault, decision
from benchmarks.validation.scope import Scope
from benchmarks.validation.suites import score_rows
from shinpan.judgments import Details
from shinpan.stats.classes import Answers, macro_f1

FRAUD = [8, 64, 64, 64]


def fifty(rarest: int) -> list[int]:
    return [rarest, *[10] * 49]


LONG_TAIL = [max(round(110 / rank), 1) for rank in range(50, 0, -1)]  # 2 to 110 cases, 495 in all


def are_right(chance: Generator, merit: np.ndarray, trials: int = 1) -> np.ndarray:
    """By system and trial. At a merit of 1.5, 90% are right, and two outputs of a case differ in a tenth."""
    return merit + chance.normal(size=merit.shape) + 0.6 * chance.normal(size=(2, trials, *merit.shape)) > 0


def label_rows(system: str, expected: np.ndarray, is_right: np.ndarray, **columns) -> pl.DataFrame:
    given = np.where(is_right, expected, (expected + 1) % (expected.max() + 1))
    details = [
        Details(expected_class=f"k{wanted}", given_class=f"k{answer}").as_cell()
        for wanted, answer in zip(expected, given, strict=True)
    ]
    own = {"method": "check", "mode": "check", "judge": None, "details": np.array(details)}
    return score_rows(system, "yes/no", score=1.0 * is_right, **own | columns)


def field_rows(
    system: str, is_right: np.ndarray, invents: np.ndarray, values: np.ndarray | None = None, **columns
) -> pl.DataFrame:
    """`values` has the expected value of each case and field, where the fields have few."""
    details = [
        Details(
            fields={f"f{place}": float(each) for place, each in enumerate(row)},
            field_values=None
            if values is None
            else {f"f{place}": {str(values[case, place]): float(each)} for place, each in enumerate(row)},
            invented_fields=("extra",) * int(has_extra),
        ).as_cell()
        for case, (row, has_extra) in enumerate(zip(is_right, invents, strict=True))
    ]
    own = {"method": "check", "mode": "graded", "judge": None, "details": np.array(details)}
    return score_rows(
        system, "yes/no", score=is_right.sum(1) / (is_right.shape[1] + invents), **own | columns
    )


def lost_class(
    harmful: bool, chance: Generator, sizes: list[int], trials: int = 1, group: int = 1, **rules
) -> str | None:
    """The baseline has the first class right, and the candidate never does. Some classes are harder."""
    expected = np.repeat(range(len(sizes)), sizes)
    groups = np.arange(len(expected)) // group
    merit = chance.normal(1.6, 0.4, len(sizes))[expected]
    found = are_right(chance, merit, trials)
    if group > 1:  # a group's cases go right or wrong together
        found = found[..., groups * group]
    if harmful:
        found[..., expected == 0] = np.reshape([True, False], (2, 1, 1))
    ids = np.arange(len(expected))
    parts = (
        label_rows(
            system,
            expected,
            found[side, trial],
            id=ids + side * len(ids) * (not rules.get("paired", True)),
            trial=trial if trials > 1 else None,
            group=groups if group > 1 else None,
        )
        for (side, system), trial in product(enumerate("ab"), range(trials))
    )
    return decision(*parts, gate=WRITTEN, **rules)


def lost_field(
    harmful: bool, chance: Generator, fields: int, cases: int, *, invented: bool = False, **rules
) -> str | None:
    """A hard case is hard in every field. Each system invents a field in 3% of the cases."""
    merit = chance.normal(1.8, 0.4, fields) + chance.normal(0, 0.5, (cases, 1))
    found, invents = are_right(chance, merit)[:, 0], chance.random((2, cases)) < 0.03
    invents[1] |= harmful and invented
    found[1, :, 0] &= not harmful or invented
    parts = (field_rows(system, found[side], invents[side]) for side, system in enumerate("ab"))
    return decision(*parts, gate=WRITTEN, **rules)


def lost_value(harmful: bool, chance: Generator, fields: int, cases: int = 200) -> str | None:
    """The first field is true in 8 cases. Each of the others has five values, of which the last are rare."""
    values = chance.choice(5, (cases, fields), p=[0.6, 0.25, 0.1, 0.04, 0.01])
    values[:, 0] = np.arange(cases) < 8
    merit = chance.normal(1.8, 0.4, (5, fields))[values, range(fields)] + chance.normal(0, 0.5, (cases, 1))
    found = are_right(chance, merit)[:, 0]
    if harmful:
        found[:, :8, 0] = [[True], [False]]
    parts = (field_rows(system, found[side], np.zeros(cases), values) for side, system in enumerate("ab"))
    return decision(*parts, gate=WRITTEN)


FAULTS = {
    "a class of 8 in 200 cases is lost": Fault(partial(lost_class, sizes=FRAUD)),
    "a class of 8 in 200 cases is lost, with three trials": Fault(
        partial(lost_class, sizes=FRAUD, trials=3), 0.5
    ),
    "a class of 8 in 200 cases is lost, with early stopping": Fault(
        partial(lost_class, sizes=FRAUD, stop_early=True), 0.25
    ),
    "a class of 8 in 400 cases is lost, unpaired": Fault(
        partial(lost_class, sizes=[8, 130, 131, 131], paired=False), 0.5
    ),
    "a class of 8 groups in 200 is lost": Fault(
        partial(lost_class, sizes=[3 * each for each in FRAUD], group=3), 0.5
    ),
    "a class of 8 cases among 50 classes is lost": Fault(partial(lost_class, sizes=fifty(8))),
    "a class of 3 cases among 50 classes is lost": Fault(partial(lost_class, sizes=fifty(3))),
    "a class of 2 cases among 50 classes with a long tail is lost": Fault(
        partial(lost_class, sizes=LONG_TAIL)
    ),
    "a field of 15 is lost, in 40 cases": Fault(partial(lost_field, fields=15, cases=40)),
    "a field of 50 is lost, in 100 cases": Fault(partial(lost_field, fields=50, cases=100)),
    "a value of 8 in 200 cases is lost, in a field of 15": Fault(partial(lost_value, fields=15), 0.5),
    "a value of 8 in 200 cases is lost, in a field of 50": Fault(partial(lost_value, fields=50), 0.25),
    "a field is invented beside 15, in 40 cases": Fault(
        partial(lost_field, fields=15, cases=40, invented=True)
    ),
}


def covers(
    chance: Generator, shares: np.ndarray, recall: np.ndarray, units: int, group: int
) -> tuple[bool, float]:
    """Whether one sample's interval holds the population's macro-F1 over its classes, and its width.

    A wrong answer is the next class, or no class. In a group the class is one, and so is the answer in 80%.
    """
    count, wrong = len(shares), shares * (1 - recall)
    f1 = 2 * shares * recall / (shares + shares * recall + 0.8 * np.roll(wrong, 1))
    expected = chance.choice(count, units, p=shares).repeat(group)
    draws = np.where(
        chance.random(units * group) < 0.8,
        chance.random((2, units)).repeat(group, 1),
        chance.random((2, units * group)),
    )
    given = np.where(
        draws[0] < recall[expected], expected, np.where(draws[1] < 0.8, (expected + 1) % count, -1)
    )
    given[~np.isin(given, expected)] = -1
    answers = Answers(expected, given, np.ones(len(given)), np.arange(units).repeat(group), count)
    low, high = macro_f1(answers)[1]
    return bool(low <= f1[np.unique(expected)].mean() <= high), high - low


def f1_coverage(scope: Scope) -> Iterator[dict]:
    shapes = {
        "2 even classes": np.ones(2),
        "4% fraud": np.array([4.0, 96]),
        "5 classes, one of 3%": np.array([3.0, 10, 20, 30, 37]),
        "50 even classes": np.ones(50),
        "50 classes with a long tail": np.array(LONG_TAIL, dtype=float),
    }
    for (shape, sizes), units, group in product(shapes.items(), (50, 200, 1000), (1, 5)):
        name = f"{shape}, {units} {'cases' if group == 1 else 'groups of 5'}"
        if scope.holds(name):
            # Every class is about as easy, or the rarest are the hardest.
            recalls = [np.full(len(sizes), each) for each in (0.6, 0.85, 0.98)]
            recalls.append(np.linspace(0.3, 0.98, len(sizes)))
            found = [
                np.mean(
                    [
                        covers(np.random.default_rng(seed), sizes / sizes.sum(), recall, units, group)
                        for seed in scope.seeds(name, 1000)
                    ],
                    axis=0,
                )
                for recall in recalls
            ]
            yield {
                "setting": name,
                "covers at worst": float(min(each[0] for each in found)),
                "covers on average": float(np.mean([each[0] for each in found])),
                "mean width": f"{np.mean([each[1] for each in found]):.3f}",
            }
