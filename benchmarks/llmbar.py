"""The default embedded judge against people, on the 100 cases of LLMBar Natural (Zeng et al., ICLR 2024).

It takes about ten minutes on two cores with bfloat16. An interrupted run resumes from its folder.
"""

import argparse
import os
from pathlib import Path

import polars as pl

import shinpan

TARGET = 0.75
TIE_BAND = 0.02


def natural_cases() -> pl.DataFrame:
    cases = pl.read_ndjson(Path(os.environ["SHINPAN_PUBLIC_DATA"]) / "llmbar" / "cases.jsonl.gz")
    return cases.filter(subset="Natural").select("id", "input", "output_a", "output_b", "human")


def agreement(verdicts: pl.DataFrame) -> float:
    """The share of verdicts that name the people's choice. A tie counts half, and a missing one as wrong."""
    credit = pl.when(winner="tie").then(0.5).otherwise(pl.col("winner").eq_missing(pl.col("human")))
    return verdicts.select(credit.mean()).item()


def averaged_orders(verdicts: pl.DataFrame) -> pl.DataFrame:
    lead = pl.col("probability").mean() - 0.5
    winner = pl.when(lead.abs() <= TIE_BAND).then(pl.lit("tie")).when(lead > 0).then(pl.lit("b"))
    return verdicts.group_by("id", "human").agg(winner=winner.when(lead < 0).then(pl.lit("a")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="local:")
    parser.add_argument("--out", type=Path, default=Path(".shinpan/llmbar"), help="for the store and reports")
    arguments = parser.parse_args()

    cases = natural_cases()
    suite = {
        "name": "llmbar-natural",
        "data": cases.drop("human"),
        "systems": {"a": "output_a", "b": "output_b"},
        "baseline": "a",
        "method": "pairwise",
        "combine": "probability",
        "tie_band": TIE_BAND,
        "judge": arguments.judge,
    }
    result = shinpan.run(suite, store=arguments.out, out=arguments.out, progress=True)

    judgments = pl.read_ndjson(arguments.out / "judgments.jsonl", infer_schema_length=None)
    verdicts = judgments.join(cases.select("id", "human"), on="id")
    both = averaged_orders(verdicts)
    [comparison] = result.comparisons
    assert both["winner"].eq("tie").sum() == comparison.ties, "these verdicts are not the run's own"
    print(f"{comparison.n} cases judged, {comparison.ties} ties")
    print(f"Agreement with people, both orders averaged  {agreement(both):6.1%}  target {TARGET:.0%}")
    print(f"Agreement with people, one order             {agreement(verdicts):6.1%}")
    print(f"Position consistency                         {comparison.position.consistency:6.1%}")


if __name__ == "__main__":
    main()
