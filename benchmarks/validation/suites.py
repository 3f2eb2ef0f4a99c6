"""Simulated suites as teams have them. One that grows keeps the judgments that it already had."""

import zlib
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.stats import norm

from benchmarks.validation.crashes import with_crashes
from benchmarks.validation.worlds import table_of
from shinpan.analysis.analyse import analyse
from shinpan.judgments import Claim, Details, ListedError
from shinpan.result import Result
from shinpan.run_record import RunFacts
from shinpan.suite.schema import ErrorSettings, Rules

SCALES = {"scores": (1, 5), "yes/no": (0, 1), "verdicts": (0, 1), "errors": (0, 100), "facts": (0, 1)}
MARGIN = 0.1
FLIPS = 0.15  # the share of pairs that go to whichever output was shown first
SENTENCES, WORDS = 8, 80  # of an output under `facts` and `errors`
# How far a case's two outputs lie apart, where cases lie 1 apart. For scores it gives a paired SD of 0.83.
_SPREAD = {"scores": 0.765, "yes/no": 0.55, "verdicts": 1.0, "errors": 0.8, "facts": 0.8}
# Its variance lasts from trial to trial, is drawn anew with each output, or is the judge's.
_LASTING, _SAMPLED, _JUDGED = np.sqrt([0.25, 0.55, 0.2])
_WEIGHTS = ErrorSettings().severity_weights


@dataclass(frozen=True)
class Suite:
    """The baseline is `a` and the candidate `b`. Shares are of the cases."""

    kind: str = "scores"
    cases: int = 100
    loss: float = 0.0  # the candidate's true loss on the first criterion, in margins
    seed: int = 0
    margin_is_written: bool = False
    criteria: int = 1
    tasks: int = 0
    collapse: float = 0.0  # the first task loses so many further margins, and the others make up for it
    trials: int = 1
    repeats: int = 1
    labels: int = 0  # of a random sample
    one_sided_gaps: float = 0.0  # the candidate's score is missing, or one order of a verdict
    shared_gaps: float = 0.0  # nothing of the case was judged
    mishaps: float = 0.0  # each system's chance to crash, to be empty, and to write text like a verdict
    lists_errors: bool = False  # a further criterion uses the `errors` method
    samples: bool = False  # shinpan ran the systems, so it could run them again
    tally: tuple[int, int, int] = (0, 0, 0)  # the wins, losses and ties of the first pairs that have no gap

    def result(self, **rules) -> Result:
        gate = {"margin": MARGIN} if self.margin_is_written else {}
        # The first releases have no such fact, and these same worlds are run against them.
        facts = RunFacts(**({"samples": self.samples} if hasattr(RunFacts(), "samples") else {}))
        return analyse(self.table(), Rules(baseline="a", gate=gate, **rules), facts, self.people()).result

    def table(self) -> pl.DataFrame:
        names = ["overall" if self.kind == "verdicts" else "quality"]
        names += [f"criterion {number}" for number in range(1, self.criteria)]
        harmless = replace(self, loss=0.0, collapse=0.0)
        parts = [(self, names[0]), *((harmless, name) for name in names[1:])]
        parts += [(replace(harmless, kind="errors"), "errors")] * self.lists_errors
        table = pl.concat(
            suite.rows(name, trial, repeat)
            for suite, name in parts
            for trial in range(self.trials)
            for repeat in range(self.repeats)
        )
        for system in "ab":
            table = with_crashes(table, system, np.flatnonzero(self.befalls("crash", system)))
        return table

    def people(self) -> pl.DataFrame | None:
        """People see the first trial, without the judge's noise and with no gap."""
        if not self.labels:
            return None
        whole = replace(self, one_sided_gaps=0.0, shared_gaps=0.0)
        rows = whole.rows("overall" if self.kind == "verdicts" else "quality", 0, None)
        has_outputs = np.flatnonzero(~self.befalls("crash", "a") & ~self.befalls("crash", "b"))
        rows = rows.filter(pl.col("id").cast(int).is_in(has_outputs[: self.labels].tolist()))
        return rows.with_columns(
            judge=pl.lit("rater"), sample=pl.lit("random"), flags=pl.lit(None, pl.String)
        )

    def normal(self, *name: object, each: tuple[int, ...] = ()) -> np.ndarray:
        """Every source of chance has its own stream, in the order of the cases."""
        chance = np.random.default_rng([self.seed, zlib.crc32(repr(name).encode())])
        return chance.normal(size=(self.cases, *each))

    def befalls(self, mishap: str, system: str) -> np.ndarray:
        return self.normal(mishap, system) < norm.ppf(self.mishaps) if self.mishaps else self.every(0)

    def every(self, share: float) -> np.ndarray:
        """That very share of the cases, rounded down."""
        return np.diff(np.floor(np.arange(self.cases + 1) * share + 1e-9)) > 0

    @property
    def task(self) -> np.ndarray:
        return (norm.cdf(self.normal("task")) * self.tasks).astype(int)

    def shift(self) -> np.ndarray | float:
        if not self.collapse:
            return _shift_for(self.kind, self.loss)
        first, others = self.loss + self.collapse, self.loss - self.collapse / (self.tasks - 1)
        return np.where(self.task == 0, _shift_for(self.kind, first), _shift_for(self.kind, others))

    def merit(self, criterion: str, system: str, trial: int, repeat: int | None) -> np.ndarray:
        own = _LASTING * self.normal(criterion, system) + _SAMPLED * self.normal(criterion, system, trial)
        own += 0 if repeat is None else _JUDGED * self.normal(criterion, system, trial, repeat)
        return self.normal("case") + _SPREAD[self.kind] * own

    def judged(self, criterion: str, trial: int, repeat: int | None, shift: np.ndarray | float) -> list:
        """For each system: a score, a verdict's worth, a deduction by sentence, or a claim's being false."""
        merits = [self.merit(criterion, system, trial, repeat) for system in "ab"]
        merits[1] += shift
        usual = np.hypot(1, _SPREAD[self.kind])
        if self.kind == "scores":
            return [np.clip(np.rint(3.6 + 0.69 * merit), 1, 5) for merit in merits]
        if self.kind == "yes/no":
            return [1.0 * (merit > usual * norm.ppf(0.15)) for merit in merits]
        if self.kind == "verdicts":
            lead = merits[1] - merits[0]
            worth = (np.sign(lead) * (np.abs(lead) > 0.18) + 1) / 2
            return [np.full(self.cases, 0.5), worth]
        found = []
        for system, merit in zip("ab", merits, strict=True):
            flaw, gravity = self.normal(criterion, system, trial, "flaws", each=(2, SENTENCES)).swapaxes(0, 1)
            weights = np.select([gravity > 1.5, gravity > 0.4], [_WEIGHTS["critical"], _WEIGHTS["major"]], 1)
            is_flawed = flaw + 0.4 * merit[:, None] < (-1.0 if self.kind == "errors" else -1.7)
            found.append(is_flawed * weights if self.kind == "errors" else is_flawed)
        return found

    def rows(self, criterion: str, trial: int, repeat: int | None) -> pl.DataFrame:
        """One criterion's judgments in one trial and repeat. With no repeat, they are people's."""
        old, new = self.judged(criterion, trial, repeat, self.shift())
        shared = {"id": np.arange(self.cases), "criterion": criterion, "repeat": repeat or 0}
        shared |= {"trial": trial if self.trials > 1 else None, "task": self.task if self.tasks else None}
        length, flagged = {}, {system: self.befalls("verdict", system) for system in "ab"}
        for system in "ab":
            drawn = np.exp(6 + 0.4 * self.normal("length") + 0.2 * self.normal("length", system, trial))
            length[system] = drawn.astype(int) * ~self.befalls("empty", system)
        neither = self.every(self.shared_gaps)
        second = neither | self.every(self.one_sided_gaps)
        if self.kind == "verdicts":
            shared |= {"length_a": length["a"], "length_b": length["b"]}
            shared |= {"flags": np.where(flagged["a"] | flagged["b"], "verdict_in_output", "")}
            flips = self.normal(criterion, trial, repeat, "flip") < norm.ppf(FLIPS * (not any(self.tally)))
            fixed = np.repeat([1.0, 0.0, 0.5], self.tally)
            new[np.flatnonzero(~self._tally_gaps())[: len(fixed)]] = fixed
            new = np.where(length["a"] * length["b"], new, (np.sign(length["b"] - length["a"]) + 1) / 2)
            if repeat is None:
                return verdict_rows(new, None, **shared)
            orders = (("ab", 0.0, neither), ("ba", 1.0, second))
            return pl.concat(
                verdict_rows(np.where(gap, np.nan, np.where(flips, first, new)), order, **shared)
                for order, first, gap in orders
            )
        parts = []
        for system, found, gap in (("a", old, neither), ("b", new, second)):
            columns, empty = score_columns(self.kind, found), length[system] == 0
            columns["score"] = np.where(gap, np.nan, np.where(empty, SCALES[self.kind][0], columns["score"]))
            if "details" in columns:
                columns["details"] = np.where(gap | empty, "", columns["details"])
            flags = np.where(flagged[system] & ~empty, "verdict_in_output", "")
            parts.append(
                score_rows(system, self.kind, **columns, **shared, length=length[system], flags=flags)
            )
        return pl.concat(parts)

    def _tally_gaps(self) -> np.ndarray:
        """The pairs that a tally leaves out are spread evenly, and stay the same once they are judged."""
        return self.every(1 / 25) if any(self.tally) else self.every(0)


def score_columns(kind: str, found: np.ndarray, words: int = WORDS) -> dict[str, np.ndarray]:
    """The scores, with the `details` that `errors` and `facts` give."""
    if kind not in ("errors", "facts"):
        return {"score": found}
    severities = {weight: name for name, weight in _WEIGHTS.items()}

    def details(row: np.ndarray) -> Details:
        if kind == "facts":
            return Details(claims=tuple(Claim(f"Claim {place}.", not each) for place, each in enumerate(row)))
        errors = (ListedError("Mistranslation", "Object", severities[each], "word") for each in row if each)
        return Details(errors=tuple(errors), words=words)

    return {
        "score": _score(kind, found, words),
        "details": np.array([details(row).as_cell() for row in found]),
    }


def score_rows(system: str, kind: str = "scores", *, score: np.ndarray, **columns) -> pl.DataFrame:
    """A system's rows. A score of NaN is a gap."""
    low, high = SCALES[kind]
    usual = {"id": np.arange(len(score)), "criterion": "quality", "length": 400}
    usual |= {"method": kind if kind in ("errors", "facts") else "score", "scale_min": low, "scale_max": high}
    cause = np.where(np.isnan(score), "timeout", "")
    return table_of(**usual | columns, kind="score", system=system, score=score, cause=cause)


def verdict_rows(worth: np.ndarray, order: str | None, **columns) -> pl.DataFrame:
    """The rows of one order, from each verdict's worth to the candidate. NaN is a gap."""
    winner = np.select([worth == 0, worth == 0.5, worth == 1], ["a", "tie", "b"], "")
    usual = {"id": np.arange(len(worth)), "method": "pairwise", "system_a": "a", "system_b": "b"}
    cause = np.where(np.isnan(worth), "timeout", "")
    return table_of(**usual | columns, kind="verdict", order=order, winner=winner, cause=cause)


def _score(kind: str, found: np.ndarray, words: int = WORDS) -> np.ndarray:
    if kind == "errors":
        return np.maximum(words - found.sum(axis=1), 0) * 100 / words
    return 1 - found.mean(axis=1) if kind == "facts" else found


@cache
def _shift_for(kind: str, loss: float) -> float:
    """Search for the fall in merit that costs so many margins. A verdict's is that of pairs with no flip."""
    if not loss:
        return 0.0
    many, (low, high) = Suite(kind, cases=100_000), SCALES[kind]

    def gain(shift: float) -> float:
        return _score(kind, many.judged("", 0, 0, shift)[1]).mean() / (high - low)

    even = gain(0)
    return brentq(lambda shift: gain(shift) - even + loss * MARGIN, -6, 6, xtol=1e-3)
