"""How many errors of each type and severity each system made."""

from collections import defaultdict
from math import fsum

import polars as pl

from shinpan.details import read_details
from shinpan.judgments import Judgments
from shinpan.result import ErrorCount

LISTS_ERRORS = pl.col("details").str.contains(r'"errors"\s*:\s*\[')


def error_counts(table: Judgments) -> tuple[ErrorCount, ...]:
    """Totals over the cases, commonest first. Within a case, trials, repeats and judges are averaged."""
    read = table.lazy().filter(pl.col("score").is_not_null(), LISTS_ERRORS, kind="score")
    shares = read.select("system", "details", share=1 / pl.len().over("id", "criterion", "system")).collect()
    totals: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for system, details, share in shares.iter_rows():
        for error in read_details(details).errors or ():
            if error.issue_type and error.severity:
                totals[system, error.issue_type, error.severity].append(share)
    counts = (
        ErrorCount(system=system, issue_type=issue_type, severity=severity, count=round(fsum(parts), 10))
        for (system, issue_type, severity), parts in sorted(totals.items())
    )
    return tuple(sorted(counts, key=lambda each: (each.system, -each.count)))
