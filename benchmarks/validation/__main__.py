"""The tables of benchmarks/README.md. Those on recorded judgments need SHINPAN_PUBLIC_DATA."""

import argparse
import inspect
import os
from importlib import import_module

from benchmarks.validation.scope import Scope

# Each module is imported when it is needed, so that most parts can also be run against an earlier release.
_PARTS_BY_MODULE = {
    "gate": ["gate"],
    "ordinary": ["ordinary"],
    "faults": ["faults"],
    "faults_in_parts": ["f1_coverage"],
    "real_losses": ["proven_losses", "one_order"],
    "matrix": ["matrix"],
    "rules": ["rules"],
    "unpaired": ["unpaired"],
    "measures": ["measures"],
    "correction": ["strictness", "correction"],
    "stopping": ["stopping", "endings", "calls", "replays"],
    "advice": ["advice"],
    "ranking": ["ranking", "alpaca", "ten_equal"],
    "tuning": ["rises", "gains"],
    "blind_judges": ["blind_judges", "capable_judges", "recorded_skill"],
    "audits": ["audits"],
    "recorded": ["cascades"],
}
PARTS = {part: module for module, parts in _PARTS_BY_MODULE.items() for part in parts}


def print_row(cells) -> None:
    print(
        "|",
        " | ".join(f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.validation", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=list(PARTS), help=f"of {', '.join(PARTS)}; all by default"
    )
    parser.add_argument("--runs", type=int, help="the number of runs of each setting")
    parser.add_argument(
        "--only", default="", help="a regular expression for the names of the settings to run"
    )
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"no part is called {unknown.pop()}")
    for name in given.parts:
        part = getattr(import_module(f"benchmarks.validation.{PARTS[name]}"), name)
        has_scope = "scope" in inspect.signature(part).parameters
        if not has_scope and (given.runs or given.only):
            parser.error(f"{name} takes neither --runs nor --only")
        print(f"\n{name}\n")
        started = sum(os.times()[:4])
        for number, row in enumerate(part(Scope(given.runs, given.only)) if has_scope else part()):
            if number == 0:
                print_row(row)
                print_row(["---"] * len(row))
            print_row(row.values())
        print(f"\nThat took {(sum(os.times()[:4]) - started) / 60:.1f} minutes of one core.")


if __name__ == "__main__":
    main()
