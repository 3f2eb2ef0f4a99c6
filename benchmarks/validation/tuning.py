"""What `explain` calls a real rise, and what `align` calls a gain."""

from collections.abc import Iterator

import numpy as np

from benchmarks.validation.ranking import table_of
from shinpan.analysis.agreement import before_and_after
from shinpan.suite.schema import Rules
from shinpan.tuning.explain import measured_kinds


def rise_rate(old: float, new: float, trials: int, *, group: int = 1, paired: bool = True) -> float:
    """Of 200 cases and eight kinds: how often the first is called a rise, or any where none has risen."""
    chance, kinds, found = np.random.default_rng(0), dict.fromkeys("abcdefgh", ""), []
    case, kind, side = (each.ravel() for each in np.indices((200, len(kinds), 2)))
    ids = (case if paired else 2 * case + side).astype(str)
    for _ in range(trials):
        shows = chance.random((200, len(kinds), 2))[case // group, kind, side] < np.where(
            (kind == 0) & side, new, old
        )
        marks = table_of(
            id=ids,
            group=(case // group).astype(str) if group > 1 else None,
            criterion=np.array(list(kinds))[kind],
            system=np.array(["old", "new"])[side],
            score=shows,
            kind="score",
            scale_min=0,
            scale_max=1,
            reason="A quote.",
        )
        measured = measured_kinds(marks, kinds, set(ids[case >= 100]), Rules(baseline="old", paired=paired))
        found.append(any(each.rises[0].real for each in measured if old == new or each.name == "a"))
    return float(np.mean(found))


def rises() -> Iterator[dict]:
    for design, keys in (("paired", {}), ("groups of five", {"group": 5}), ("unpaired", {"paired": False})):
        rates = {
            f"{old:.0%} to {new:.0%}": rise_rate(old, new, 200, **keys)
            for old, new in ((0.05, 0.05), (0.3, 0.3), (0.05, 0.25))
        }
        yield {"design": design} | rates


def gain_rate(
    cases: int, passing: float, before: tuple[float, float], after: tuple[float, float], trials: int
) -> float:
    """On the third part. A judge is how often it passes what people fail, and what they pass."""
    chance, found = np.random.default_rng(cases), []
    about = {
        "id": np.arange(cases).astype(str),
        "system": "s",
        "kind": "score",
        "scale_min": 0,
        "scale_max": 1,
    }
    for _ in range(trials):
        labels = chance.random(cases) < passing
        old, new = (
            table_of(score=chance.random(cases) < np.array(each)[labels * 1], **about)
            for each in (before, after)
        )
        found.append(before_and_after(old, new, table_of(score=labels, **about), Rules()).outcome == "closer")
    return float(np.mean(found))


def gains() -> Iterator[dict]:
    settings = {
        "shuffled labels, and the judge changes at random": (0.5, (0.5, 0.5), (0.5, 0.5)),
        "shuffled labels, and it learns their usual answer": (0.8, (0.3, 0.3), (0.9, 0.9)),
        "shuffled labels, and it always gives that answer": (0.8, (0.5, 0.5), (1, 1)),
        "true labels, and agreement rises from 60% to 90%": (0.5, (0.4, 0.6), (0.1, 0.9)),
    }
    for name, setting in settings.items():
        yield {"setting": name} | {f"{cases} cases": gain_rate(cases, *setting, 200) for cases in (40, 100)}
