"""The command line's list of verbs, in the groups of its help."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperOption

from shinpan.cli import aws, cases, judges, runs, saved_runs
from shinpan.cli.help import CommandWithHelp, GroupWithHelp

_TOOLS = "CI and tools"
# By what people come to do. A new command goes into one of these.
GROUPS: dict[str, tuple[Callable[..., None], ...]] = {
    "Start": (runs.demo, cases.cases, runs.init, runs.doctor),
    "Decide": (runs.run, saved_runs.compare, saved_runs.pin, runs.analyze),
    "Look at results": (saved_runs.view, judges.explain, runs.show, saved_runs.history, saved_runs.report),
    "Trust and improve the judge": (judges.audit, judges.review, judges.align, judges.rubric, judges.drift),
    _TOOLS: (runs.github, saved_runs.export, runs.schema),
}


class _Verbs(GroupWithHelp):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (SystemExit, EOFError, BrokenPipeError, typer.Abort) as error:
            # Left alone, these would end with 1, or with a library's own code, as if it were a decision.
            raise RuntimeError(f"The command was ended by {error!r}.") from error


class _Verb(CommandWithHelp):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse an option that takes one value and is given twice. Left alone, the last would win."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                ctx.fail(f"{option.opts[0]} is given {count} times, and takes one value. Give it once.")
        return super().parse_args(ctx, args)


# Plain help starts several times faster than Rich's.
app = typer.Typer(
    cls=_Verbs,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    add_completion=False,
)
for _group, _verbs in GROUPS.items():
    for _verb in _verbs:
        app.command(cls=_Verb, rich_help_panel=_group)(_verb)
for _aws_verb in (aws.package, aws.submit, aws.fetch):
    aws.app.command(cls=_Verb)(_aws_verb)
app.add_typer(aws.app, name="aws", rich_help_panel=_TOOLS)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shinpan {version('shinpan')}")
        raise typer.Exit


@app.callback()
def _shinpan(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Is the new output better or worse, and can you trust the judge that says so?

    Exit codes: 0 pass, 1 fail, 2 wrong input, 3 inconclusive, 4 invalid.

    \b
    Example:
      shinpan init cases.csv --judge openai:MODEL
      shinpan run suite.yaml --out report
    """
