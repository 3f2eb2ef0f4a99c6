"""Losses that a mean hides or a reader drops, each beside a harmless twin that looks much like it."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from benchmarks.validation import (
    faults_in_checklists,
    faults_in_origins,
    faults_in_parts,
    faults_in_runs,
    faults_in_tables,
)
from benchmarks.validation.faults_in_tables import Fault
from benchmarks.validation.scope import Scope, share_of
from shinpan import InputError

FAULTS = {
    **faults_in_tables.FAULTS,
    **faults_in_runs.FAULTS,
    **faults_in_parts.FAULTS,
    **faults_in_checklists.FAULTS,
    **faults_in_origins.FAULTS,
}


def decisions(fault: Fault, harmful: bool, seeds: list[int]) -> list[str | None]:
    def decision(seed: int) -> str | None:
        try:
            return fault.world(harmful, np.random.default_rng(seed))
        except InputError:
            return "refused"

    return list(map(decision, seeds))


def faults(scope: Scope) -> Iterator[dict]:
    for name, fault in FAULTS.items():
        if scope.holds(name):
            seeds = scope.seeds(name, 400, fault.share_of_runs)
            loss, twin = (decisions(fault, harmful, seeds) for harmful in (True, False))
            yield {
                "setting": name,
                "runs": len(seeds),
                "loss passes": share_of("pass", loss),
                "loss is mostly": Counter(loss).most_common(1)[0][0],
                "twin should": "pass" if fault.twin_can_pass else "not fail",
                "twin passes": share_of("pass", twin),
                "twin fails": share_of("fail", twin),
                "twin is mostly": Counter(twin).most_common(1)[0][0],
            }
