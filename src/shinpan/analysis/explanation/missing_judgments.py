"""Missing judgments: counted by cause, and explained."""

from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from shinpan.analysis.gate.findings import BLANK
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.missing import MOST_MISSING
from shinpan.calls import remedy
from shinpan.judgments import CHECK_ERROR, METRIC, NOT_MADE, Judgments
from shinpan.messages import joined, listed, message, section
from shinpan.result import CaseCounts, Missing
from shinpan.text import Text

_LONGEST_MESSAGE = 400
_IS_MISSING = pl.col("score").is_null() & pl.col("winner").is_null()
_SYSTEM = pl.coalesce("system", "system_b")
# Their messages are shinpan's own, and add nothing to the cause, or another note gives them.
_SELF_EXPLAINED = ["unreadable", "out_of_range", "truncated", "timeout", "expired", NOT_MADE, CHECK_ERROR]


def count_missing(table: Judgments, inputs: GateInput) -> tuple[Missing, ...]:
    """The table's missing rows, and the rows that a system lacks altogether. The commonest come first."""
    rows = _judgments(table).filter(_IS_MISSING).with_columns(pl.col("cause").fill_null("not_judged"))
    words = pl.when(~pl.col("cause").is_in(_SELF_EXPLAINED)).then(
        pl.col("details").str.json_path_match("$.message").str.head(_LONGEST_MESSAGE)
    )
    grouped = rows.group_by("cause", _SYSTEM, "judge")
    sizes = grouped.agg(pl.len(), words.drop_nulls().mode().min(), pl.col("id").min()).collect().rows()
    counts = Counter({(cause, system, judge): n for cause, system, judge, n, *_ in sizes})
    samples = {(cause, system, judge): (said, id) for cause, system, judge, _, said, id in sizes}
    for system, absent in _absent_rows(inputs):
        counts["not_judged", system, None] += absent
    found = []
    for key, n in sorted((+counts).items(), key=lambda item: (-item[1], [name or "" for name in item[0]])):
        (cause, system, judge), (said, id) = key, samples.get(key, (None, None))
        found.append(Missing(cause=cause, judgments=n, system=system, judge=judge, message=said, example=id))
    return tuple(found)


def count_cases(table: Judgments, inputs: GateInput) -> CaseCounts:
    by_case = _judgments(table).group_by("id").agg(some=_IS_MISSING.any(), all=_IS_MISSING.all()).collect()
    deciding = [each.criterion for each in inputs.quantities if each.is_main]
    unpaired = inputs.pairs.filter(pl.col("value").is_null(), pl.col("criterion").is_in(deciding))["case"]
    lacks_some = pl.col("some") | pl.col("id").is_in(inputs.ids.gather(unpaired).implode())
    return CaseCounts(
        total=inputs.facts.total_cases or len(inputs.ids),
        judged=len(inputs.ids),
        unanswered=len(by_case.filter("all")),
        incomplete=len(by_case.filter(lacks_some, ~pl.col("all"))),
        stale=inputs.facts.stale,
    )


def _absent_rows(inputs: GateInput) -> Iterator[tuple[str, int]]:
    """For each system and criterion, the cases that have no row."""
    for sample in inputs.score_samples:
        if sample.quantity.is_main:
            yield sample.system, inputs.asked(sample) - len(sample.cases)


def missing_advice(missing: Sequence[Missing], table: Judgments, inputs: GateInput) -> Iterator[Text]:
    """In cases, since one failed call loses a judgment for each of its criteria."""
    rows = _judgments(table).filter(_IS_MISSING).group_by(pl.col("cause").fill_null("not_judged"))
    cases = Counter(dict(rows.agg(pl.col("id").n_unique()).sort("cause").collect().rows()))
    cases["not_judged"] += max((absent for _, absent in _absent_rows(inputs)), default=0)
    for cause, count in (+cases).most_common():
        unknown = message("explanation.missing.other_cause", cause=cause)
        because = section("explanation.because").get(cause, unknown)
        samples = [
            message("explanation.missing.sample", words=each.message.rstrip(".。"))
            for each in missing
            if each.cause == cause and each.message
        ]
        counted = message("explanation.missing.in_cases", cases=count, because=because)
        yield joined(counted, *samples[:1], remedy(cause))


def missing_warnings(table: Judgments, inputs: GateInput) -> Iterator[Text]:
    """From a fifth: of one system's judgments on a criterion, of its cases, or of one judge's replies."""
    shares = _judgments(table).group_by(_SYSTEM, "criterion", "judge").agg(share=_IS_MISSING.mean()).collect()
    found = [(system, share) for system, _, _, share in shares.iter_rows()]
    deciding = (sample for sample in inputs.score_samples if sample.quantity.decides)
    found += [(sample.system, 1 - sample.n / inputs.asked(sample)) for sample in deciding]
    verdicts = (test.sample for test in inputs.gated if test.comparison.kind == "verdict")
    found += [(sample.system, 1 - sample.n / len(sample.cases)) for sample in verdicts]
    heavy = sorted((system or "", share) for system, share in found if round(share, 9) >= MOST_MISSING)
    if not heavy or shares["share"].min() == 1:  # then there is no figure to be biased
        return
    systems, most = listed(system for system, _ in heavy), max(share for _, share in heavy)
    judges = shares.filter(pl.col("share") >= MOST_MISSING)["judge"].drop_nulls().sort()
    says_whose = len(judges) and shares["judge"].drop_nulls().n_unique() > 1
    by = message("explanation.phrase.by", judges=listed(judges)) if says_whose else BLANK
    yield message("explanation.missing.heavy", systems=systems, by=by, most=most)


def _judgments(table: Judgments) -> pl.LazyFrame:
    """A reference metric has no value where a case has no reference, and that is no fault."""
    return table.lazy().filter(pl.col("method").ne_missing(METRIC))
