"""Progress on standard error: bars on a terminal, and a line now and then in a log."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.progress import Progress, TaskID

from shinpan.reports.blocks import one_line

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress_bars(total: int, *, shown: bool) -> Iterator[Callable[[str, float], None]]:
    """Gives a function that takes a judge's name and how many more cases it has finished."""
    console = Console(stderr=True)
    if not shown:
        yield lambda judge, cases: None
    elif console.is_terminal or console.is_jupyter:
        with _bars(console) as bars:
            yield _advancing(bars, total)
    else:
        yield _logging(console, total)


def _bars(console: Console) -> Progress:
    columns = (
        *(progress.TextColumn("{task.description}", markup=False), progress.BarColumn()),
        *(progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), progress.TimeRemainingColumn()),
    )
    return Progress(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False)


def _advancing(bars: Progress, total: int) -> Callable[[str, float], None]:
    tasks: dict[str, TaskID] = {}

    def advance(judge: str, cases: float) -> None:
        if judge not in tasks:
            tasks[judge] = bars.add_task(one_line(judge), total=total)
        bars.advance(tasks[judge], cases)

    return advance


def _logging(console: Console, total: int) -> Callable[[str, float], None]:
    done: defaultdict[str, float] = defaultdict(float)
    last_line = time.monotonic()

    def advance(judge: str, cases: float) -> None:
        nonlocal last_line
        done[judge] += cases
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            console.out(
                "; ".join(f"{one_line(name)}: {count:.0f} of {total} cases" for name, count in done.items())
            )

    return advance
