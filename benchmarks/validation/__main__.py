"""The tables of docs/validation.md. Those on recorded judgments need SHINPAN_PUBLIC_DATA."""

import argparse

from benchmarks.validation.audits import audits
from benchmarks.validation.correction import correction, strictness
from benchmarks.validation.gate import gate
from benchmarks.validation.matrix import matrix
from benchmarks.validation.measures import measures
from benchmarks.validation.ranking import alpaca, ranking, ten_equal
from benchmarks.validation.recorded import cascades
from benchmarks.validation.rules import rules
from benchmarks.validation.stopping import advice, replays, stopping
from benchmarks.validation.tuning import gains, rises
from benchmarks.validation.unpaired import unpaired

PARTS = {
    part.__name__: part
    for part in (
        gate,
        matrix,
        rules,
        unpaired,
        measures,
        strictness,
        correction,
        stopping,
        replays,
        advice,
        ranking,
        alpaca,
        ten_equal,
        rises,
        gains,
        audits,
        cascades,
    )
}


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
    parts = parser.parse_args().parts
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"no part is called {unknown.pop()}")
    for part in parts:
        print(f"\n{part}\n")
        for number, row in enumerate(PARTS[part]()):
            if number == 0:
                print_row(row)
                print_row(["---"] * len(row))
            print_row(row.values())


if __name__ == "__main__":
    main()
