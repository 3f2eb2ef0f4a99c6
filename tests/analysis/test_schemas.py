"""Each named frame against the columns that it is said to have."""

from itertools import product

import pytest
from msgspec.structs import replace

from shinpan.analysis import agreement, breakdowns, position, ratings
from shinpan.analysis import cascade as stages
from shinpan.analysis import values as case_values
from shinpan.analysis import values as judge_values
from shinpan.analysis.audit import biases as probes
from shinpan.analysis.gate_input import gate_input
from shinpan.analysis.samples import SAMPLE_SCHEMA
from shinpan.judgments import CODED_SCHEMA, SCHEMA, Judgment, columns, judgments_table
from shinpan.run_record import BY_CASE_SCHEMA, RunFacts
from shinpan.stats.inference import Look
from shinpan.suite.schema import Rules

OLD, NEW = probes.ORIGINAL, probes.ALTERED
RULES = Rules(baseline=OLD)
VALUES = columns(text="judge id criterion task group", real="value confidence noise known")
PAIR = columns(text="system_a system_b tie_reason", integer="length_a length_b", flag="flipped identical")


def judged(*judges):
    """Scores and verdicts. The judge `failing` gives neither."""
    rows = []
    for id, judge, repeat in product(["padding/1", "padding/2"], judges, range(2)):
        row = Judgment(id=id, kind="score", judge=judge, repeat=repeat, sample="random", task="task")
        score, winner = (None, None) if judge == "failing" else (4, "b")
        scored = replace(row, score=score, scale_min=1, scale_max=5, details='{"errors": []}')
        compared = replace(row, kind="verdict", system_a=OLD, system_b=NEW, winner=winner)
        rows += [replace(scored, system=system, hash=system) for system in (OLD, NEW)]
        rows += [replace(compared, order=order) for order in ("ab", "ba")]
    return judgments_table(rows)


def frames(table, labels):
    inputs = gate_input(table, RULES, RunFacts(), Look(), labels)
    gains, counts = breakdowns.case_gains(inputs), position.position_counts(table, [])
    rated, listings = ratings.judge_ratings(table, RULES), agreement.listing_rows(table)
    labelled = ratings.against_people(rated, labels, RULES)
    paired = ratings.RATINGS_SCHEMA | columns(text="rater true_items", real="truth true_worth")
    return [
        (SCHEMA, [ratings.judged_rows(table, RULES)]),
        (CODED_SCHEMA, [inputs.table, inputs.labels]),
        (VALUES | columns(text="system", integer="length"), [judge_values.score_values(table)]),
        (VALUES | PAIR, [judge_values.verdict_values(table, RULES)]),
        (case_values.CASE_SCHEMA, [inputs.scores, inputs.pairs]),
        (case_values.PANEL_MISSING_SCHEMA, [inputs.panel_missing_scores, inputs.panel_missing_pairs]),
        (SAMPLE_SCHEMA, [sample.cases for sample in inputs.score_samples]),
        (position.POSITION_COUNTS_SCHEMA, [counts]),
        (
            columns(real="consistency fairness stability quality_gap", integer="pairs"),
            [position.position_figures(counts, [])],
        ),
        (breakdowns.CASE_GAINS_SCHEMA, [gains]),
        (BY_CASE_SCHEMA, [breakdowns.by_case(gains, inputs)]),
        (ratings.RATINGS_SCHEMA, [rated, stages.stage_values(table, RULES, ["one", "two"])]),
        (paired, [labelled]),
        (paired | columns(flag="is_item"), [ratings.single_replies(table, labelled)]),
        (columns(text="id", real="sureness"), [stages.stage_sureness(table, RULES, ["one", "two"])]),
        (agreement.LISTINGS_SCHEMA, [listings]),
        (
            agreement.LISTINGS_SCHEMA | columns(text="rater true_details"),
            [agreement.paired_listings(listings, listings)],
        ),
        (probes.PROBE_CHANGES_SCHEMA, [probes.probe_changes(table, RULES)]),
    ]


@pytest.mark.parametrize("judges", [["one"], ["one", "two", "failing"], []], ids=["one", "panel", "empty"])
def test_frames_have_their_stated_columns_and_types(judges):
    differences = [
        set(frame.schema.items()) ^ set(schema.items())
        for schema, made in frames(judged(*judges), judged("rater"))
        for frame in made
    ]
    assert not any(differences), list(filter(None, differences))
