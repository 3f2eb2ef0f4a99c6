"""Past runs in the terminal."""

from collections.abc import Sequence

from rich.console import Console

from shinpan.analysis.run_changes import RunChange
from shinpan.reports.renderers.terminal import ROOMY, print_tables
from shinpan.reports.tables.history_tables import (
    change_tables,
    error_count_tables,
    run_tables,
    trend_tables,
    words_for_runs,
)
from shinpan.store.runs import RunEntry
from shinpan.text import Language

_LATEST_CHANGES = 18


def print_history(
    runs: Sequence[RunEntry], changes: Sequence[RunChange], language: Language, console: Console
) -> None:
    say = words_for_runs(runs, language)
    hidden = ["headline"] if console.width < ROOMY else []
    listed = [table.without(*hidden) for table in run_tables(runs, say)]
    latest = [table.first(_LATEST_CHANGES, say) for table in change_tables(changes, say)]
    print_tables([*listed, *trend_tables(runs, say), *latest, *error_count_tables(runs, say)], console)
