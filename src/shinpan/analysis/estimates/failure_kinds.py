"""How often each system shows each kind of failure, and whether a candidate shows it more often."""

from collections.abc import Collection, Iterator, Mapping

import polars as pl

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.gate.comparisons import Compared
from shinpan.analysis.gate.gate_input import GateInput, gate_input
from shinpan.judgments import Judgments
from shinpan.result import FailureKind, KindExample, KindRate, KindRise
from shinpan.run_record import RunFacts
from shinpan.stats.inference import ALPHA
from shinpan.stats.sequential import Look
from shinpan.stats.significance import holm, wilson
from shinpan.suite.criteria import Criterion
from shinpan.suite.rules import Rules

_MOST_EXAMPLES = 3


def measured_kinds(
    marks: Judgments, kinds: Mapping[str, str], held_out: Collection[str], rules: Rules
) -> tuple[FailureKind, ...]:
    """`marks` score 1 where an output shows the kind that is their criterion, with a quote as their reason.

    `kinds` are descriptions by name. The real rises come first, and then the commonest.
    """
    criteria = tuple(Criterion(name=name, scale=(0, 1), weight=0) for name in kinds)
    design = Rules(criteria=criteria, paired=rules.paired, seed=rules.seed)
    whole = gate_input(marks, design, RunFacts(), Look())
    unseen = marks.filter(pl.col("id").is_in(list(held_out)))
    can_compare = rules.baseline in set(unseen["system"]) - {None}
    against = design.changed(baseline=rules.baseline)
    comparisons = gate_input(unseen, against, RunFacts(), Look()).compared if can_compare else ()
    adjusted = holm([_p_of_a_rise(compared) for compared in comparisons])
    found = []
    for name, description in kinds.items():
        samples = [each for each in whole.score_samples if each.quantity.criterion == name]
        samples.sort(key=lambda each: each.system != rules.baseline)
        rises = tuple(
            _rise(compared, p)
            for compared, p in zip(comparisons, adjusted, strict=True)
            if compared.comparison.criterion == name
        )
        found.append(
            FailureKind(
                name=name,
                description=description,
                rates={each.system: _rate(each, whole) for each in samples},
                rises=rises,
                examples=tuple(_examples(marks.filter(criterion=name, score=1), rules.baseline)),
            )
        )
    return tuple(sorted(found, key=_most_telling_first))


def _p_of_a_rise(compared: Compared) -> float:
    """One-sided. It must hold had every unchecked output gone against the rise."""
    sample = compared.sample.worst_case or compared.sample
    inference = sample.plain
    return inference.p() / 2 if inference and inference.estimate > 0 else 1.0


def _rise(compared: Compared, p_adjusted: float) -> KindRise:
    each = compared.comparison
    return KindRise(
        baseline=each.baseline,
        candidate=each.candidate,
        n=each.n,
        estimate=each.estimate,
        interval=each.interval,
        p_adjusted=p_adjusted,
        real=p_adjusted < ALPHA,
    )


def _rate(sample: Sample, inputs: GateInput) -> KindRate:
    return KindRate(
        rate=sample.mean,
        interval=None if sample.mean is None else wilson(sample.mean, sample.effective_units),
        n=sample.n,
        cases=tuple(inputs.ids.gather(sample.cases.filter(pl.col("value") > 0)["case"])),
    )


def _examples(shown: Judgments, baseline: str | None) -> Iterator[KindExample]:
    """Of candidates, where only that system shows the kind, and with a quote of the fault itself."""
    order = (
        pl.col("system").eq_missing(baseline),
        pl.col("system").n_unique().over("id"),
        pl.col("flags").is_not_null(),
    )
    ranked = shown.sort(*order, "id", "system", "trial").unique("id", keep="first", maintain_order=True)
    ranked = ranked.unique("reason", keep="first", maintain_order=True).head(_MOST_EXAMPLES)
    return (
        KindExample(id=id, system=system, quote=quote)
        for id, system, quote in ranked["id", "system", "reason"].rows()
    )


def _most_telling_first(kind: FailureKind) -> tuple[float, float]:
    real = (each.estimate or 0 for each in kind.rises if each.real)
    return -max(real, default=0), -max((each.rate or 0 for each in kind.rates.values()), default=0)
