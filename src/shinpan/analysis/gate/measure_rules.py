"""The gate's rules on measures. They hold whether or not the outputs changed."""

from collections.abc import Iterator

from shinpan.analysis.estimates.measures import MeasureSample
from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.findings import FIRST, GateFinding
from shinpan.analysis.gate.measure_tests import LimitTest, RatioTest
from shinpan.analysis.gate.missing_rules import MOST_MISSING
from shinpan.figure_styles import ratio_style
from shinpan.messages import message
from shinpan.messages.amounts import amount
from shinpan.messages.names import measure_title
from shinpan.result import Decision

_LIMIT_DECISIONS: dict[str, Decision] = {"met": "pass", "missed": "fail", "inconclusive": "inconclusive"}


def measure_findings(candidate: Candidate) -> Iterator[GateFinding]:
    samples = [each for test in candidate.ratio_tests for each in (test.pair.new, test.pair.old)]
    samples += [test.sample for test in candidate.limit_tests]
    for sample in {(each.measure, each.system): each for each in samples}.values():
        if sample.missing >= MOST_MISSING * len(sample.outputs):
            yield GateFinding("invalid", "measure_missing", _about(sample))
    units = [test.units for test in candidate.measure_tests]
    if units and min(units) < min(
        [candidate.gate.min_cases, *(each.units for each in candidate.uncertain_samples)]
    ):
        values = {"system": candidate.name, "units": min(units), "least": candidate.gate.min_cases}
        yield GateFinding("inconclusive", "too_few_cases", values, prominence=FIRST)
    for test in candidate.ratio_tests:
        yield ratio_finding(test)
        if test.is_within_margin and test.sample.missing and not test.worst_case.is_within_margin:
            yield _could_hide_rise(test.sample)
    for limited in candidate.limit_tests:
        yield _limit_finding(limited)
        if limited.outcome == "met" and limited.sample.missing and limited.worst_case.outcome != "met":
            yield _could_hide_rise(limited.sample)


def ratio_finding(test: RatioTest) -> GateFinding:
    measure, outcome = test.sample.measure, test.outcome
    decision: Decision = "fail" if test.fails else "inconclusive" if outcome == "inconclusive" else "pass"
    old, new = (amount(measure, mean) for mean in test.pair.means)
    style = ratio_style(test.shown)
    low, high = map(style, test.interval)
    values = _about(test.sample) | {
        "baseline": test.pair.old.system,
        "margin": f"{100 * (test.margin or 0):g}%",
    }
    basis = message("gate.phrase.basis", low=low, high=high, n=len(test.pair.cases))
    measured = message(
        "gate.measured.ratio", **values, old=old, new=new, ratio=style(test.ratio), basis=basis
    )
    key = "slightly_worse" if outcome == "worse" and not test.fails else outcome
    # On a pass, quality leads the headline unless only the measure changed.
    prominence = {"worse": 0.9, "better": 0.5}.get(outcome, -0.5)
    return GateFinding(
        decision,
        f"measure_{key}",
        values | {"measured": measured},
        ["measure_past_limit"] if test.fails and test.interval[0] > 1 + (test.margin or 0) else [],
        lies_in_cases=False,
        is_in_table=True,
        prominence=prominence,
    )


def _limit_finding(test: LimitTest) -> GateFinding:
    measure, decision = test.sample.measure, _LIMIT_DECISIONS[test.outcome]
    value, low, high = (amount(measure, each) for each in test.figures)
    figure = "mean" if test.quantile is None else "quantile"
    values = _about(test.sample) | {
        "limit": message("gate.phrase.upper_limit", bound=amount(measure, test.limit)),
        "on": message("gate.phrase.on", criterion=measure_title(measure)),
        "figure": message(f"gate.phrase.{figure}", percent=100 * (test.quantile or 0)),
        "value": value,
        "basis": message("gate.phrase.basis", low=low, high=high, n=len(test.sample.cases)),
    }
    return GateFinding(
        decision, f"minimum_{decision}", values, lies_in_cases=False, is_in_table=True, prominence=-0.5
    )


def _could_hide_rise(sample: MeasureSample) -> GateFinding:
    return GateFinding("inconclusive", "missing_could_hide_rise", _about(sample), more_data_helps=False)


def _about(sample: MeasureSample) -> dict[str, object]:
    counts = {"missing": sample.missing, "outputs": len(sample.outputs)}
    return {"system": sample.system, "measure": measure_title(sample.measure), **counts}
