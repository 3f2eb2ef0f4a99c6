"""Recorded judgments, written out in few words."""

import polars as pl

import shinpan
from shinpan.analysis.gate import build_tests, decide
from shinpan.analysis.gate_input import gate_input
from shinpan.judgments import Judgment, judgments_table
from shinpan.run_record import RunFacts
from shinpan.stats.inference import Look
from shinpan.suite.schema import Rules


def scores(old, new, count=60, **columns):
    """`old`, `new` and further columns are values, or functions of the case's number."""
    return [
        {"id": number, "system": system, "score": score(number) if callable(score) else score}
        | {name: value(number) if callable(value) else value for name, value in columns.items()}
        for number in range(count)
        for system, score in (("old", old), ("new", new))
    ]


def verdicts(*runs, **columns):
    """Each run is how many cases, and the winners in the two orders."""
    cases = [orders for count, *orders in runs for _ in range(count)]
    return [
        {"id": number, "order": order, "winner": winner}
        | {name: value(number) if callable(value) else value for name, value in columns.items()}
        for number, orders in enumerate(cases)
        for order, winner in zip(("ab", "ba"), orders, strict=True)
    ]


def analyze(rows, **options):
    return shinpan.analyze(rows, **{"baseline": "old", "scale": (1, 5)} | options)


def table_of(rows):
    """Scores from 1 to 5 as a judgments table, with any further columns."""
    fields = Judgment.__struct_fields__
    shared = {"kind": "score", "scale_min": 1, "scale_max": 5}
    own = (
        {name: value for name, value in row.items() if name in fields} | {"id": str(row["id"])}
        for row in rows
    )
    table = judgments_table([Judgment(**shared | each) for each in own])
    return table.with_columns(
        pl.Series(name, [row[name] for row in rows]) for name in rows[0] if name not in fields
    )


def gate_input_of(rows, facts=None, **rules):
    return gate_input(table_of(rows), Rules(baseline="old", **rules), facts or RunFacts(), Look())


def decided(rows, **rules):
    inputs = gate_input_of(rows, **rules)
    return decide(build_tests(inputs), inputs)


def every(period, value, otherwise):
    return lambda number: value if number % period == 0 else otherwise


def first(count, value, otherwise):
    return lambda number: value if number < count else otherwise


def alone(rows, **options):
    """The candidate's rows, with no baseline."""
    return analyze([row for row in rows if row["system"] == "new"], **{"baseline": None} | options)


def identical_pairs(count, start=1000):
    return [{"id": start + number, "winner": "tie", "mode": "identical"} for number in range(count)]


def says(texts, *parts):
    """Whether one of the sentences holds all the parts."""
    return any(all(part in text for part in parts) for text in texts)


def pass_rate(draw, trials):
    return sum(draw(seed).decision == "pass" for seed in range(trials)) / trials
