"""Missing judgments: counted by cause, and explained."""

from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from shinpan.analysis.gate.findings import BLANK
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.missing_rules import MOST_MISSING
from shinpan.calls import remedy
from shinpan.judgments import CHECK_ERROR, METRIC, NOT_MADE, Judgments
from shinpan.messages import joined, listed, message, section
from shinpan.result import Missing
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
    sizes = rows.group_by("cause", _SYSTEM, "judge").agg(pl.len(), words.drop_nulls().mode().min()).collect()
    counts = Counter({(cause, system, judge): n for cause, system, judge, n, _ in sizes.iter_rows()})
    said = {(cause, system, judge): words for cause, system, judge, _, words in sizes.iter_rows()}
    for sample in inputs.score_samples:
        if sample.quantity.is_main:
            counts["not_judged", sample.system, None] += inputs.asked(sample) - len(sample.cases)
    ordered = sorted((+counts).items(), key=lambda item: (-item[1], [name or "" for name in item[0]]))
    return tuple(
        Missing(
            cause=cause, judgments=n, system=system, judge=judge, message=said.get((cause, system, judge))
        )
        for (cause, system, judge), n in ordered
    )


def missing_advice(missing: Sequence[Missing]) -> Iterator[Text]:
    by_cause: Counter[str] = Counter()
    for each in missing:
        by_cause[each.cause] += each.judgments
    for cause, count in by_cause.most_common():
        unknown = message("explanation.missing.other_cause", cause=cause)
        because = section("explanation.because").get(cause, unknown)
        key = "one" if count == 1 else "several"
        samples = [
            message("explanation.missing.sample", words=each.message.rstrip(".。"))
            for each in missing
            if each.cause == cause and each.message
        ]
        counted = message(f"explanation.missing.{key}", count=count, because=because)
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
    if not heavy:
        return
    systems, most = listed(system for system, _ in heavy), max(share for _, share in heavy)
    judges = shares.filter(pl.col("share") >= MOST_MISSING)["judge"].drop_nulls().sort()
    says_whose = len(judges) and shares["judge"].drop_nulls().n_unique() > 1
    by = message("explanation.phrase.by", judges=listed(judges)) if says_whose else BLANK
    yield message("explanation.missing.heavy", systems=systems, by=by, most=most)


def _judgments(table: Judgments) -> pl.LazyFrame:
    """A reference metric has no value where a case has no reference, and that is no fault."""
    return table.lazy().filter(pl.col("method").ne_missing(METRIC))
