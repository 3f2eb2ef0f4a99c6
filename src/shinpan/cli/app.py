"""The verbs, and how an error becomes a message and an exit code."""

import io
import sys
import traceback
from typing import Annotated

import typer

from shinpan.cli import (
    analyze,
    audit,
    aws,
    demo,
    drift,
    export,
    github,
    history,
    init,
    report,
    review,
    rubric,
    run,
    schema,
    show,
)
from shinpan.errors import ShinpanError

# Plain help starts several times faster than Rich's.
app = typer.Typer(
    rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True, add_completion=False
)
app.command()(demo.demo)
app.command()(init.init)
app.command()(run.run)
app.command()(analyze.analyze)
app.command()(audit.audit)
app.command()(drift.drift)
app.command()(review.review)
app.command()(rubric.rubric)
app.command()(show.show)
app.command()(history.history)
app.command()(report.report)
app.command()(export.export)
app.command()(github.github)
app.command()(schema.schema)
app.add_typer(aws.app, name="aws")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shinpan {version('shinpan')}")
        raise typer.Exit


@app.callback()
def shinpan(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Is the new output better or worse, and can you trust the judge that says so?

    Exit codes: 0 pass, 1 fail, 2 wrong input, 3 inconclusive, 4 invalid.

    \b
    Example:
      shinpan init cases.csv
      shinpan run suite.yaml --out report
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="shinpan")
    except ShinpanError as error:
        from shinpan.text import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
        sys.exit(4)
    except Exception:
        # Exit 1 means that the candidate is worse, so a crash must never give it.
        traceback.print_exc()
        print("shinpan crashed, which is a bug. Everything judged so far is in the store.", file=sys.stderr)
        sys.exit(4)
