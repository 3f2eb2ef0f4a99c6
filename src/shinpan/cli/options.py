"""Options that several commands share, and how a command prints its result."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, Protocol

import typer

from shinpan.errors import InputError

if TYPE_CHECKING:
    from shinpan.reports.blocks import Report
    from shinpan.run_record import RunRecord
    from shinpan.runner.forecast import DryRun
    from shinpan.suite.schema import Suite
    from shinpan.text import Language

SuitePath = Annotated[Path, typer.Argument(metavar="SUITE", help="The suite file.")]
Out = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Write the reports into this folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result alone, as JSON.")]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Print every figure, and not only the summary.")
]
StorePath = Annotated[
    Path | None,
    typer.Option(
        "--store",
        metavar="PATH",
        help="Where replies and runs are kept. By default .shinpan beside the suite.",
    ),
]
PastSuite = Annotated[
    Path | None,
    typer.Argument(metavar="SUITE", help="The suite whose runs are meant. By default any in ./.shinpan."),
]
RunId = Annotated[
    str | None, typer.Option("--run", metavar="RUN", help="A run's number or name. By default the latest.")
]
Port = Annotated[int, typer.Option("--port", min=0, max=65535, metavar="N", help="0 takes any free port.")]
ReportLanguage = Annotated[
    Literal["en", "ja"] | None,
    typer.Option("--language", help="The reports' language. By default the suite's, or en."),
]
Scale = Annotated[tuple[float, float] | None, typer.Option(metavar="LO HI", help="The scores' range.")]
Limit = Annotated[int | None, typer.Option("--limit", min=1, metavar="N", help="Use only the first N cases.")]
DryRunFlag = Annotated[
    bool, typer.Option("--dry-run", help="Show calls, tokens and price, and call nothing.")
]
Baseline = Annotated[str | None, typer.Option("--baseline", metavar="NAME", help="The old system.")]
Against = Annotated[
    str | None,
    typer.Option(metavar="REF", help="Compare the suite's one system with itself at this git ref."),
]
ReuseOutputs = Annotated[
    bool,
    typer.Option("--reuse-outputs", help="Take the outputs last made, and make only those that are absent."),
]
Cases = Annotated[
    Path | None,
    typer.Option("--cases", metavar="FILE", help="Further columns to join on id, such as the texts."),
]
Labels = Annotated[
    str | None,
    typer.Option("--labels", metavar="FILE", help="Human labels: a file, or a column of the case file."),
]
LabelsAreRandom = Annotated[
    bool, typer.Option("--labels-are-random", help="Declare labels with no `sample` column a random sample.")
]
Notes = Annotated[
    str | None, typer.Option("--notes", metavar="COLUMN", help="The raters' notes. By default `note`.")
]
Teacher = Annotated[
    str | None, typer.Option("--teacher", metavar="MODEL", help="A stronger model, to do the writing.")
]
TeacherBaseUrl = Annotated[
    str | None,
    typer.Option("--teacher-base-url", metavar="URL", help="The server of --teacher, if not the judge's."),
]
Where = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="COLUMN=VALUE", help="Keep only these rows. Repeatable."),
]
PairBy = Annotated[
    str | None, typer.Option("--pair-by", metavar="COLUMN", help="Pair systems on this column, not on id.")
]
Judges = Annotated[
    list[str] | None, typer.Option("--judge", metavar="NAME", help="Keep only this judge. Repeatable.")
]
Model = Annotated[
    str | None, typer.Option("--judge", metavar="MODEL", help="Use this judge, as in openai:gpt-oss-120b.")
]
BaseUrl = Annotated[str | None, typer.Option("--base-url", metavar="URL", help="The server of --judge.")]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="The file's encoding, such as cp932.")
]


def conditions(where: list[str] | None) -> list[tuple[str, str]]:
    """Return `--where` as (column, value) pairs."""
    for condition in where or ():
        if "=" not in condition:
            raise InputError(f"--where {condition}: write it as COLUMN=VALUE, as in --where subset=Natural.")
    return [(column, value) for column, _, value in (condition.partition("=") for condition in where or ())]


def labels_source(labels: str | None) -> Path | str | None:
    """Return `--labels` as a file that is found from here, not from the suite's folder, or as a column."""
    return Path(labels).absolute() if labels and Path(labels).suffix else labels


def suite_if_named(path: Path | None) -> "Suite | None":
    from shinpan.suite.load import load_suite

    return load_suite(path) if path else None


def judge_settings(model: str | None, base_url: str | None) -> dict[str, str | None] | None:
    if model is None and base_url is not None:
        raise InputError("--base-url goes with --judge. Add the model, as in --judge openai:MODEL.")
    return None if model is None else {"model": model, "base_url": base_url}


def teacher_settings(model: str | None, base_url: str | None) -> str | dict[str, str] | None:
    if model is None and base_url is not None:
        raise InputError(
            "--teacher-base-url goes with --teacher. Add the model, as in --teacher openai:MODEL."
        )
    return {"model": model, "base_url": base_url} if model and base_url else model


class _HasJson(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def print_json(data: dict[str, Any]) -> None:
    # Escaped to ASCII, so that it survives any console's encoding.
    print(json.dumps(data, indent=2))


def print_result(result: _HasJson, as_json: bool, report: Callable[[], "Report"]) -> None:
    from shinpan.reports.terminal import print_report

    print_json(result.to_dict()) if as_json else print_report(report())


def print_forecast(forecast: "DryRun", as_json: bool) -> None:
    from shinpan.reports.preview import forecast_report

    print_result(forecast, as_json, lambda: forecast_report(forecast))


def print_record(record: "RunRecord", as_json: bool, verbose: bool, out: Path | None) -> None:
    from shinpan.reports.result import run_report

    print_result(record.result, as_json, lambda: run_report(record, verbose=verbose))
    print_page(out, "report.html", record.rules.language)


def print_page(out: Path | None, name: str, language: "Language") -> None:
    from shinpan.messages import message

    if out:
        typer.echo(message("reports.fact.page", path=str(out / name))[language], err=True)


def finish(record: "RunRecord", as_json: bool, verbose: bool, out: Path | None) -> NoReturn:
    """Print a run, and exit with its decision."""
    print_record(record, as_json, verbose, out)
    raise typer.Exit(record.result.exit_code)
