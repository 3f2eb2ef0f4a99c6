"""Single judges, a panel and a cascade against people, on the recorded verdicts of LLMBar."""

import os
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from shinpan.analysis.analyse import analyse
from shinpan.analysis.cascade import apply_cascade
from shinpan.data.judgments import read_judgments
from shinpan.data.labels import read_labels
from shinpan.suite.schema import Rules

CHEAP, STRONG = ("ChatGPT/Vanilla", "PaLM2/Vanilla"), "GPT-4/Vanilla"
SUBSETS = {"Natural": ["Natural"], "Adversarial": ["Neighbor", "GPTInst", "GPTOut", "Manual"]}


def public(name: str, file: str) -> Path:
    return Path(os.environ["SHINPAN_PUBLIC_DATA"], name, f"{file}.jsonl.gz")


def judged(name: str, prefix: str = "", **options) -> pl.DataFrame:
    verdicts = pl.read_ndjson(public(name, f"{prefix}verdicts"), infer_schema_length=None).drop("raw")
    return read_judgments(verdicts, cases=public(name, f"{prefix}cases"), **options).table


def llmbar(subset: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The judgments and people's labels."""
    where = [("subset", each) for each in SUBSETS[subset]]
    table = judged("llmbar", where=where, judges=[*CHEAP, "LLaMA2/Vanilla", STRONG])
    return table, read_labels("human", case_file=public("llmbar", "cases"), where=where).table


def hits(table: pl.DataFrame, labels: pl.DataFrame, **rules) -> pl.Series:
    """By case: 1 where the verdict is the people's, a half for a tie, 0 where it is wrong or missing."""
    cases = analyse(table, Rules(baseline="a", **rules)).by_case.join(labels, on="id")
    vote = (cases["candidate_value"] - 0.5).sign() / 2 + 0.5
    return 1 - (vote - (cases["winner"] == "b")).abs().fill_null(1)


def cross_fitted(table: pl.DataFrame, labels: pl.DataFrame, target: float) -> dict:
    """Fitted on every other case and measured on the rest, then the other way round."""
    halves = [labels.sort("id").gather_every(2, offset) for offset in (0, 1)]
    stages, found, sent_on, met = [CHEAP, [STRONG]], [], 0, []
    for fitted_on, rest in (halves, halves[::-1]):
        fit = apply_cascade(table, Rules(cascade={"stages": stages, "target_agreement": target}), fitted_on)[
            1
        ]
        cascade = {"stages": stages, "threshold": min(fit.threshold, 1)}
        unseen = table.join(rest, on="id", how="semi")
        kept, summary, _ = apply_cascade(unseen, Rules(cascade=cascade), None)
        sends_all = fit.threshold > 1
        found.append(hits(unseen.filter(judge=STRONG) if sends_all else kept, rest))
        sent_on += len(rest) * (1 if sends_all else summary.escalated)
        met.append(fit.target_met)
    return {
        "agreement": pl.concat(found).mean(),
        "cheap calls": 4 * len(labels),
        "GPT-4 calls": 2 * round(sent_on),
        "halves that met the target": sum(met),
    }


def cascades() -> Iterator[dict]:
    for subset in SUBSETS:
        table, labels = llmbar(subset)
        for judges in ([CHEAP[0]], [CHEAP[1]], ["LLaMA2/Vanilla"], [STRONG], [*CHEAP, "LLaMA2/Vanilla"]):
            calls = 2 * len(labels) * len(judges)
            yield {
                "subset": subset,
                "judges": " + ".join(judges),
                "agreement": hits(table.filter(pl.col("judge").is_in(judges)), labels).mean(),
                "cheap calls": 0 if STRONG in judges else calls,
                "GPT-4 calls": calls if STRONG in judges else 0,
                "halves that met the target": "",
            }
        for target in (0.7, 0.85):
            yield {"subset": subset, "judges": f"cascade, target {target}"} | cross_fitted(
                table, labels, target
            )
