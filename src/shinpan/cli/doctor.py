import typer

from shinpan.cli import options
from shinpan.cli.output import print_json


def doctor(
    suite: options.SuitePath,
    against: options.Against = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    store: options.StorePath = None,
    as_json: options.Json = False,
) -> None:
    """Check that each system and judge works, with one real case.

    It says what the whole run would cost, from real token counts, and keeps the replies for that run.
    It exits 0 if all of them work, and 4 if one does not.

    \b
    Example:
      shinpan doctor suite.yaml
    """
    from rich.console import Console

    from shinpan.api.blocking import wait_for
    from shinpan.api.doctor import diagnose_suite
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.reports.renderers.doctor_terminal import print_diagnosis

    loaded = load_suite(suite, against=against, judge=options.judge_settings(judge, base_url))
    diagnosis = wait_for(diagnose_suite(loaded, store))
    print_json(diagnosis.to_dict()) if as_json else print_diagnosis(diagnosis, loaded.language, Console())
    raise typer.Exit(diagnosis.exit_code)
