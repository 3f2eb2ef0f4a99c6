from typing import Annotated

import typer

from shinpan.cli import options


def show(
    suite: options.SuitePath,
    case: Annotated[str | None, typer.Argument(help="The case's id. By default the first case.")] = None,
    store: options.StorePath = None,
) -> None:
    """Print what a case's systems and judges are sent, and what they answered.

    \b
    Example:
      shinpan show suite.yaml call-017
    """
    from shinpan.api.showing import transcript
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.text import printable

    for part in transcript(load_suite(suite), case, store):
        print(printable(part))
