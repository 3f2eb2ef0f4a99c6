"""How help is laid out: examples first, and commands and long lists of options in groups."""

import inspect
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

# For the commands with many options. One that is not listed comes last, under "Other options".
OPTION_GROUPS = {
    "init": {
        "Reading the cases": "--input --output --baseline --encoding --sheet",
        "Running a system on them": "--model --model-url --prompt --python --command --url",
        "Judging": "--judge --base-url --template --language",
    },
    "run": {
        "What is compared": "--baseline --against --default-against --reuse-outputs",
        "Judging": "--judge --base-url --repeat --labels --labels-are-random",
        "Spending": "--dry-run --limit --executor",
        "Results": "--out --name --explain --verbose --json",
    },
    "analyze": {
        "Reading the files": "--scale --judge --cases --where --pair-by --unpaired --encoding",
        "Deciding": "--baseline --margin --measure --suite --labels --labels-are-random",
        "Replaying a cheaper run": "--stop-early --cascade --threshold --target-agreement",
        "Results": "--out --language --verbose --json",
    },
    "audit": {
        "For a suite": "--probe --no-probes --dry-run --store",
        "For recorded judgments": "--cases --where --pair-by --task --scale --price",
        "Results": "--require-fit --out --language --json",
    },
}


def examples_and_prose(help: str | None) -> tuple[list[str], str]:
    """Split a docstring. Its examples are the paragraph that starts with `\\b` and `Example:`."""
    before, _, rest = inspect.cleandoc(help or "").partition("\b")
    examples, _, after = rest.partition("\n\n")
    return [line.strip() for line in examples.strip().splitlines()[1:]], (before + after).strip()


def argument_name(argument: Any) -> str:
    """Return an argument as a usage line has it. Typer's own form shows Python's types."""
    name: str = (argument.metavar or argument.name.upper()).strip("[].")
    return (name if argument.required else f"[{name}]") + ("..." if argument.nargs == -1 else "")


def _write_opening(command: TyperCommand | TyperGroup, ctx: Any, formatter: Any) -> None:
    examples, prose = examples_and_prose(command.help)
    with formatter.section("Examples" if len(examples) > 1 else "Example"):
        formatter.write_text("\n".join(["\b", *examples]))  # which is never wrapped
    formatter.write_paragraph()
    formatter.write_text(prose)
    formatter.write_paragraph()
    command.format_usage(ctx, formatter)


def _write_sections(sections: dict[str, list[tuple[str, str]]], formatter: Any) -> None:
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)


class CommandWithHelp(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [
            "[OPTIONS]",
            *(argument_name(each) for each in self.params if isinstance(each, TyperArgument)),
        ]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_opening(self, ctx, formatter)
        groups = OPTION_GROUPS.get(self.name or "", {})
        titles = {flag: title for title, flags in groups.items() for flag in flags.split()}
        others = "Other options" if groups else "Options"
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", *groups, others)}
        for each in self.get_params(ctx):
            if isinstance(each, TyperArgument):
                sections["Arguments"].append((argument_name(each), each.help or ""))
            elif row := each.get_help_record(ctx):
                sections[titles.get(each.opts[0], others)].append(row)
        _write_sections(sections, formatter)


class GroupWithHelp(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_opening(self, ctx, formatter)
        sections: dict[str, list[tuple[str, str]]] = {}
        width = max(map(len, self.commands))  # so that all the groups line up
        for name, command in self.commands.items():
            first_sentence = command.get_short_help_str(limit=1_000)  # wrapped if need be, and never cut
            title = getattr(command, "rich_help_panel", None) or "Commands"
            sections.setdefault(title, []).append((name.ljust(width), first_sentence))
        sections["Options"] = [row for each in self.get_params(ctx) if (row := each.get_help_record(ctx))]
        _write_sections(sections, formatter)
