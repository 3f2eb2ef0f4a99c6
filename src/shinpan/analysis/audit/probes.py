"""What a judge made of altered outputs, compared with their originals."""

from typing import get_args

import polars as pl

from shinpan.analysis.audit.effects import mean_effect
from shinpan.analysis.frames.ratings import IS_VERDICT, judge_ratings
from shinpan.analysis.frames.schemas import columns
from shinpan.audit_result import Effect, Probe, ProbeName
from shinpan.judgments import OVERALL, Judgments
from shinpan.suite.rules import Rules

# A probe's case has these two systems, the id "<probe>/<case>", and the real case or its group as group.
ORIGINAL, ALTERED = "original", "altered"
PLANTED_ERRORS: tuple[ProbeName, ...] = ("number", "negation", "dropped", "invented")

_NOTICED = 0.02  # of the scale; probability-weighted scores never stay exactly the same


ProbeChanges = pl.DataFrame  # `caught` is 1 where the output was marked down, and -1 where up
PROBE_CHANGES_SCHEMA = columns(text="judge id kind criterion group probe", real="change caught")


def probe_changes(table: Judgments, rules: Rules) -> ProbeChanges:
    """By judge, probe case and criterion: how far the alteration raised the output's worth."""
    # A user's own prompt may take the output from a column, and then the judge never saw the alteration.
    seen = table.filter(pl.col("hash").n_unique().over("judge", "id", "criterion", "repeat") > 1)
    ratings = judge_ratings(seen, rules.changed(baseline=ORIGINAL)).drop_nulls("value")
    key = ["judge", "id", "kind", "criterion"]
    originals = ratings.filter(system=ORIGINAL).select(*key, before="worth")
    pairs = (
        ratings.filter(pl.col("system") == ALTERED, ~IS_VERDICT | (pl.col("criterion") == OVERALL))
        .join(originals, on=key, how="left", maintain_order="left")
        .with_columns(probe=pl.col("id").str.split("/").list.first())
        .with_columns(before=pl.when(IS_VERDICT).then(0.5).otherwise("before"))
        .drop_nulls("before")
    )
    # An output at the bottom of the scale both times had no room to show that an error was noticed.
    no_room = pl.col("probe").is_in(PLANTED_ERRORS) & (pl.max_horizontal("before", "worth") < _NOTICED)
    change = pl.col("worth") - pl.col("before")
    moved = pl.when(change.abs() >= _NOTICED).then(change.sign()).otherwise(0)
    return pairs.filter(~no_room).select(*key, "group", "probe", change=change, caught=-moved)


def probe_figures(changes: ProbeChanges) -> tuple[Probe, ...]:
    """One judge's. Each probe is read on the criterion that moved most in the direction looked for."""
    probes = []
    for name in get_args(ProbeName):
        rows = _most_moved_rows(changes, name)
        if effect := mean_effect(rows, "change"):
            caught = rows["caught"].to_numpy()
            probes.append(
                Probe(
                    name=name,
                    criterion=rows["criterion"][0],
                    plants_error=name in PLANTED_ERRORS,
                    effect=effect,
                    lowered=float((caught > 0).mean()),
                    raised=float((caught < 0).mean()),
                )
            )
    return tuple(probes)


def errors_caught(changes: ProbeChanges) -> Effect | None:
    """Net of those marked up, since a judge that answers at random marks down half of everything."""
    rows = pl.concat([_most_moved_rows(changes, name) for name in PLANTED_ERRORS])
    return mean_effect(rows.with_columns(id=pl.col("id").str.replace("^[a-z]+/", "")), "caught", step=1)


def _most_moved_rows(changes: ProbeChanges, name: ProbeName) -> ProbeChanges:
    rows = changes.filter(probe=name)
    means = rows.group_by("criterion").agg(pl.col("change").mean().round(9))
    most_moved = means.sort("change", "criterion", descending=name not in PLANTED_ERRORS).head(1)
    return rows.join(most_moved, on="criterion", how="semi")
