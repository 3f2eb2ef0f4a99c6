"""A result with every part present, whose names and sentences a test can choose."""

import polars as pl
from msgspec.structs import replace

from shinpan import result as r
from shinpan.cases import Case, Output
from shinpan.judgments import Judgment, judgments_table
from shinpan.run_record import BY_CASE_SCHEMA, RunFacts, RunRecord
from shinpan.suite.schema import Rules

HOSTILE = (
    "</script><img src=x onerror=alert(1)> =1+1 ]]> | @team [a](http://127.0.0.1/) "
    "[/bold] $x^$ {{ 3*3 }} <!-- \x1b[2J\x07\x00\u202e 𠮷✓"
)


def comparison(criterion="accuracy", **changes):
    usual = r.Comparison(
        baseline="v1",
        candidate="v2",
        criterion=criterion,
        kind="score",
        n=198,
        estimate=-0.31,
        interval=(-0.45, -0.17),
        p=0.001,
        p_adjusted=0.002,
        outcome="worse",
        gated=True,
        margin=0.4,
        scale=(1, 5),
    )
    return replace(usual, **changes)


def summary(system, criterion="accuracy", mean=3.6, **changes):
    usual = r.SystemSummary(
        system=system,
        criterion=criterion,
        mean=mean,
        interval=(mean - 0.1, mean + 0.1),
        n=198,
        missing=2,
        scale=(1, 5),
        distribution=((1, 5), (2, 20), (3, 50), (4, 83), (5, 40)),
    )
    return replace(usual, **changes)


def small_result(**changes):
    usual = r.Result(
        decision="fail",
        exit_code=1,
        headline="v2 is worse than v1 on accuracy.",
        reasons=("Accuracy fell by 0.31 points.",),
        warnings=(),
        advice=("Read the worst cases with `shinpan show`.",),
        signature="sha256:0123",
        cases=r.CaseCounts(total=200, judged=200),
        baseline="v1",
        candidates={"v2": "fail"},
        systems=(summary("v1", mean=3.91), summary("v2")),
        comparisons=(comparison(),),
        usage=r.Usage(calls=400, input_tokens=181000, output_tokens=42000, cost=1.25),
    )
    return replace(usual, **changes)


def full_result(name="accuracy", system="v2", judge="small-judge", task="billing", sentence="A sentence."):
    position = r.Position(consistency=0.815, fairness=0.02, stability=0.967, pairs=198, judge=judge)
    corrected = comparison(
        name,
        candidate=system,
        length_controlled=r.Estimate(estimate=-0.27, interval=(-0.41, -0.13), p=0.004),
        judge_only=r.Estimate(estimate=-0.11, interval=(-0.2, -0.02), p=0.02),
        correction=r.Correction(labels=40, judge_bias=0.2, labels_saved=17, labels_needed=23),
    )
    verdict = replace(
        comparison("overall", candidate=system, kind="verdict", estimate=0.775, interval=(0.69, 0.86)),
        scale=(0, 1),
        margin=0.08,
        outcome="better",
        position=position,
        wins=56,
        ties=12,
        losses=12,
        wilson=(0.672, 0.853),
    )
    shown = comparison(
        "brevity", candidate=system, estimate=0.05, interval=(-0.1, 0.2), outcome="within_margin"
    )
    words = {"headline": sentence, "reasons": (sentence,), "warnings": (sentence,), "advice": (sentence,)}
    return small_result(
        **words,
        translations={"ja": r.Wording(**words)},
        cases=r.CaseCounts(total=800, judged=200, stale=7),
        candidates={system: "fail"},
        systems=(
            summary("v1", name, 3.91),
            summary(system, name, corrected=r.Estimate(estimate=3.44, interval=(3.2, 3.7), p=None)),
        ),
        comparisons=(corrected, replace(shown, gated=False), verdict),
        task_comparisons=(comparison(name, candidate=system, task=task, estimate=-0.42, gated=False),),
        worst_cases=(
            r.WorstCase(
                id=task,
                candidate=system,
                criterion=name,
                baseline_value=5,
                candidate_value=1,
                reason=sentence,
            ),
        ),
        missing=(r.Missing(cause="truncated", judgments=13, system=system, judge=judge),),
        modes={system: {"weighted": 391}},
        position=(position, replace(position, task=task)),
        agreement=(
            r.Agreement(
                judge=judge, other="people", criterion=name, n=40, accuracy=0.725, kappa=0.53, spearman=0.64
            ),
        ),
        panel=(r.PanelMember(judge=judge, comparisons=(replace(corrected, estimate=-0.38),), systems=()),),
        cascade=r.CascadeSummary(
            stages=((judge,), ("large-judge",)),
            threshold=0.8,
            escalated=0.42,
            calls={judge: 400, "large-judge": 168},
            still_in_doubt=9,
            cost=1.25,
            cost_saved=3.75,
            target_agreement=0.9,
            target_met=True,
        ),
        rankings=(
            r.Ranking(
                criterion=name,
                mean_ranks={"v1": 1.37, system: 1.63},
                n=198,
                best_agreement=0.7,
                ranking_agreement=0.6,
            ),
        ),
        errors=(
            r.ErrorCount(system=system, issue_type="Omission", severity="critical", count=14.5),
            r.ErrorCount(system="v1", issue_type=task, severity="minor", count=3),
        ),
        early_stop=r.EarlyStop(stopped=True, looks=5, calls_saved=1200),
        needs=(r.Need(add="cases", count=333, calls=666, cost=2.5),),
    )


def hostile_result():
    return full_result(
        *(f"{part} {HOSTILE}" for part in ("criterion", "system", "judge", "task", "sentence"))
    )


def record_of(result, text="Some text.", language="en"):
    """A run of one case around `result`."""
    first = next(iter(result.comparisons), comparison())
    row = {"id": text, "kind": "score", "criterion": first.criterion, "task": text}
    scores = {first.baseline: 5.0, first.candidate: 1.0}
    judgments = [
        Judgment(**row, system=system, score=score, scale_min=1, scale_max=5, judge=text, reason=text)
        for system, score in scores.items()
    ]
    values = {
        "baseline": first.baseline,
        "candidate": first.candidate,
        "baseline_value": 5,
        "candidate_value": 1,
    }
    return RunRecord(
        name=text,
        rules=Rules(baseline=first.baseline, language=language),
        facts=RunFacts(),
        result=result,
        judgments=judgments_table(judgments),
        by_case=pl.DataFrame([{**row, **values, "gain": -1}], schema=BY_CASE_SCHEMA),
        cases=(Case(id=text, input=text, outputs=dict.fromkeys(scores, Output(text)), reference=text),),
    )
