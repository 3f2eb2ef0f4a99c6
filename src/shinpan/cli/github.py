import os
from pathlib import Path
from typing import Annotated

import typer


def github(
    reports: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `run --out` wrote.")],
    context: Annotated[str, typer.Option(metavar="NAME", help="The commit status's name.")] = "shinpan",
    comment: Annotated[bool, typer.Option(help="Keep one pull-request comment up to date.")] = True,
) -> None:
    """Publish a run from a GitHub Actions job.

    Writes the job summary, a commit status and a comment.
    The token comes from GITHUB_TOKEN. With a read-only one, the job summary is still written.

    \b
    Example:
      shinpan github report --context shinpan/rag
    """
    from shinpan.github.workflow import publish

    for warning in publish(reports, os.environ, context=context, comment=comment):
        print(f"::warning title=shinpan::{warning}")
