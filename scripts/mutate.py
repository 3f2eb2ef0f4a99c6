"""Mutation testing of the statistics and the gate: which planted faults do their tests miss?

Cosmic Ray's operators make the mutants. Each runs in a copy of the source, so the checkout is never changed.
"""

import argparse
import compileall
import difflib
import os
import random
import shutil
import signal
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src/shinpan"
_VALUES = ["quantities", "outputs", "values", "ratings", "labels", "samples", "measures"]
_GATE = ["tests", "margins", "rules", "guards", "missing", "gate", "judge_skill", "gate_input", "early_stop"]
MUTATED = ["stats/*.py", *(f"analysis/{name}.py" for name in (*_VALUES, *_GATE))]
TESTS = [
    "tests/analysis/gate",
    *(f"tests/analysis/test_{name}.py" for name in ["values_by_definition", "verdicts", "correction"]),
    *(f"tests/analysis/test_{name}.py" for name in ["schemas", "ranking", "advice", "cascade"]),
    "tests/stats",
    "tests/analysis/audit/test_agreement_figures.py",
    "tests/methods/test_listwise.py",
    # Some of the analysis is reached only by a whole run, by raters' labels or by an earlier release's rules.
    "tests/runner/test_controls.py",
    "tests/commands/test_checklists.py",
    "tests/web/test_unsure_and_settled.py",
    "tests/release/test_exports.py",
]
SECONDS = 600  # of CPU, after which a mutant is taken to loop for ever

# Slips that a person could make. The rest, such as `-` to `>>`, only crash, and would flatter the tests.
_BINARY = "Add_Sub Sub_Add Mul_Div Div_Mul FloorDiv_Div Pow_Mul BitAnd_BitOr BitOr_BitAnd"
_COMPARISONS = "Lt_LtE Lt_Gt LtE_Lt LtE_Gt Gt_GtE Gt_Lt GtE_Gt GtE_Lt Eq_NotEq NotEq_Eq Is_IsNot IsNot_Is"
OPERATORS = [
    *(f"ReplaceBinaryOperator_{name}" for name in _BINARY.split()),
    *(f"ReplaceComparisonOperator_{name}" for name in _COMPARISONS.split()),
    *(f"ReplaceUnaryOperator_Delete_{name}" for name in ("USub", "Invert", "Not")),
    *("AddNot", "ReplaceTrueWithFalse", "ReplaceFalseWithTrue", "ReplaceAndWithOr", "ReplaceOrWithAnd"),
    *("ReplaceBreakWithContinue", "ReplaceContinueWithBreak", "NumberReplacer", "ZeroIterationForLoop"),
]


@dataclass(frozen=True)
class Mutant:
    file: str
    operator: str
    occurrence: int

    def source(self) -> str:
        original = (SOURCE / self.file).read_text(encoding="utf-8")
        return mutate_code(original, get_operator(f"core/{self.operator}")(), self.occurrence)

    def change(self) -> str:
        before = (SOURCE / self.file).read_text(encoding="utf-8").splitlines()
        return "\n".join(list(difflib.unified_diff(before, self.source().splitlines(), n=0, lineterm=""))[2:])


def every_mutant() -> list[Mutant]:
    mutants = []
    for path in sorted(path for pattern in MUTATED for path in SOURCE.glob(pattern)):
        nodes = list(ast_nodes(get_ast(path.read_text(encoding="utf-8"))))
        for name in OPERATORS:
            operator = get_operator(f"core/{name}")()
            places = [node for node in nodes for _ in operator.mutation_positions(node)]
            mutants += [
                Mutant(path.relative_to(SOURCE).as_posix(), name, occurrence)
                for occurrence, node in enumerate(places)
                if not _is_declaration(node)
            ]
    return mutants


def _is_declaration(node) -> bool:
    """A type, or a decorator's option such as `frozen=True`."""
    line = node.search_ancestor("decorator", "tfpdef", "annassign", "simple_stmt", "suite", "funcdef")
    if line is not None and line.type == "annassign":
        return node.start_pos < line.children[1].end_pos
    return line is not None and line.type in ("decorator", "tfpdef", "funcdef")


@dataclass(frozen=True)
class History:
    """What the runs so far have shown, in files that all the processes share."""

    kills: Path
    durations: Path  # with no mutant
    slowest: float  # seconds; a test that took longer is left out


class KillersFirst:
    """A pytest plugin that starts with the tests that killed this file's mutants, then the quickest."""

    def __init__(self, history: History, file: str) -> None:
        self.history, self.file = history, file

    def pytest_collection_modifyitems(self, items) -> None:
        kills = Counter()
        for file, test in _entries(self.history.kills):
            kills[test] += 100 if file == self.file else 1
        seconds = Counter({test: float(taken) for taken, test in _entries(self.history.durations)})
        is_stats = self.file.startswith("stats")

        def turn(item) -> tuple:
            return is_stats != ("/stats/" in item.nodeid), -kills[item.nodeid], seconds[item.nodeid]

        items[:] = sorted((item for item in items if seconds[item.nodeid] <= self.history.slowest), key=turn)

    def pytest_runtest_logreport(self, report) -> None:
        if report.failed:
            _append(self.history.kills, self.file, report.nodeid)
        elif report.when == "call" and not self.file:
            _append(self.history.durations, report.duration, report.nodeid)


def _entries(path: Path) -> list[list[str]]:
    return [line.split(" ", 1) for line in path.read_text(encoding="utf-8").splitlines()]


def _append(path: Path, *words: object) -> None:
    with path.open("a", encoding="utf-8") as log:
        print(*words, file=log)


def run_tests(mutant: Mutant | None, folder: Path, history: History) -> None:
    import pytest

    shutil.copytree(SOURCE, folder / "shinpan")
    if mutant:
        (folder / "shinpan" / mutant.file).write_text(mutant.source(), encoding="utf-8")
    sys.path.insert(0, str(folder))
    os.chdir(ROOT)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    options = ["-x", "--tb=no", "-p", "no:cacheprovider", f"--basetemp={folder / 'tests'}"]
    sys.exit(pytest.main([*options, *TESTS], [KillersFirst(history, mutant.file if mutant else "")]))


def main() -> None:
    parser = argparse.ArgumentParser("python scripts/mutate.py", description=__doc__)
    parser.add_argument("--count", type=int, default=300, help="the size of the sample")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="retry these mutants of the sample")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--slowest", type=float, default=SECONDS, metavar="SECONDS", help="leave out tests that take longer"
    )
    arguments = parser.parse_args()

    os.environ |= {
        "POLARS_MAX_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    compileall.compile_dir(SOURCE, quiet=1)  # once, and not in each copy
    processes = get_context("forkserver")
    processes.set_forkserver_preload(
        ["polars", "pytest", "hypothesis", "pydantic", "aiohttp.web", "statsmodels.api", "sklearn.metrics"]
    )
    mutants = every_mutant()
    sample = dict(enumerate(random.Random(arguments.seed).sample(mutants, arguments.count)))
    chosen = {number: sample[number] for number in arguments.only or sample}

    with tempfile.TemporaryDirectory() as shared, ThreadPoolExecutor(arguments.jobs) as threads:
        history = History(Path(shared, "kills"), Path(shared, "durations"), arguments.slowest)
        history.kills.touch()
        history.durations.touch()

        def survives(mutant: Mutant | None) -> bool:
            with tempfile.TemporaryDirectory() as folder:
                process = processes.Process(target=run_tests, args=(mutant, Path(folder), history))
                process.start()
                process.join()
                return process.exitcode == 0

        if not survives(None):
            sys.exit("The tests fail with no mutant, so they can show nothing. Run scripts/test.")
        survivors = 0
        for (number, mutant), survived in zip(
            chosen.items(), threads.map(survives, chosen.values()), strict=True
        ):
            survivors += survived
            if survived:
                print(f"\nMutant {number} survived in {mutant.file}\n{mutant.change()}", flush=True)
    print(f"\nKilled {len(chosen) - survivors} of {len(chosen)}, sampled from {len(mutants)} mutants.")


if __name__ == "__main__":
    main()
