"""The commands for the shared gate on AWS."""

from pathlib import Path
from typing import Annotated

import typer

from shinpan.cli import options
from shinpan.cli.help import GroupWithHelp
from shinpan.cli.options import finish, print_json
from shinpan.cli.runs import run
from shinpan.errors import InputError

app = typer.Typer(cls=GroupWithHelp, rich_markup_mode=None, no_args_is_help=True)


@app.callback()
def aws() -> None:
    """Deploy and use a shared gate on AWS.

    \b
    Example:
      shinpan aws submit suite.yaml --detach
    """


def package(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("shinpan-aws"),
) -> None:
    """Build the Lambda package, its template and a Grafana dashboard.

    \b
    Example:
      shinpan aws package --out shinpan-aws
    """
    from shinpan.aws.package import build_package

    typer.echo("Fetching the libraries for Lambda. This takes a minute or two.", err=True)
    built = build_package(out)
    typer.echo(f"Upload the package to S3, then deploy {out / 'template.yaml'}: see docs/aws.md.", err=True)
    print(built)


def submit(
    suite: options.SuitePath,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the run's name and end. The stack decides, in one round.")
    ] = False,
    limit: options.Limit = None,
    reuse_outputs: options.ReuseOutputs = False,
    store: options.StorePath = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Judge a suite on the stack. Without --detach, this is `run --executor aws`.

    In GitHub Actions, the stack also sets the commit's status.

    \b
    Example:
      shinpan aws submit suite.yaml --out report
      shinpan aws submit suite.yaml --detach
    """
    from shinpan.aws.submitting import submit_detached
    from shinpan.suite.load import load_suite

    if not detach:
        return run(
            suite,
            out=out,
            reuse_outputs=reuse_outputs,
            limit=limit,
            executor="aws",
            store=store,
            as_json=as_json,
        )
    if out:
        raise InputError("A detached run has no reports yet. Give --out to `shinpan aws fetch`.")
    name = submit_detached(
        load_suite(suite, executor="aws"), store=store, limit=limit, reuse_outputs=reuse_outputs
    )
    typer.echo(f"Submitted. For its reports: shinpan aws fetch {name} {suite} --wait --out report", err=True)
    return print_json({"run": name}) if as_json else print(name)


def fetch(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The name that `submit --detach` printed.")],
    suite: Annotated[
        Path | None, typer.Argument(metavar="SUITE", help="The suite that names the stack and the store.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the run has ended.")] = False,
    stack: Annotated[
        str | None, typer.Option(metavar="NAME", help="The stack. By default the suite's, or shinpan.")
    ] = None,
    region: Annotated[str | None, typer.Option(metavar="NAME", help="The stack's region.")] = None,
    store: options.StorePath = None,
    out: options.Out = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Bring a finished run into the store, and exit with its decision.

    \b
    Example:
      shinpan aws fetch 20270104-093000-1a2b3c4d suite.yaml --wait --out report
    """
    from shinpan.aws import submitting

    loaded = options.suite_if_named(suite)
    record = submitting.fetch(run, loaded, stack=stack, region=region, store=store, out=out, wait=wait)
    finish(record, as_json, verbose, out)
