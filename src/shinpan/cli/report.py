import typer

from shinpan.cli import options
from shinpan.cli.output import print_record


def report(
    suite: options.PastSuite = None,
    run: options.RunId = None,
    language: options.ReportLanguage = None,
    store: options.StorePath = None,
    out: options.Out = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Show a past run again, and with --out rebuild its reports.

    Nothing is judged, and the exit code is 0 whatever the run decided.

    \b
    Example:
      shinpan report suite.yaml --run 3 --language ja --out report
    """
    from dataclasses import replace

    from shinpan.api.past_runs import past_run
    from shinpan.pipeline.overwriting import files_in, inputs_of_past_runs, refuse_overwriting
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.reports.commands import suite_arguments
    from shinpan.reports.output_folder import REPORT_FILES, write_reports

    loaded = load_suite(suite) if suite else None
    record = past_run(loaded, store, run)
    record = replace(record, origin=replace(record.origin, arguments=suite_arguments(suite, store)))
    if language:
        record = replace(record, rules=record.rules.changed(language=language))
    if out:
        refuse_overwriting(files_in(out, REPORT_FILES), inputs_of_past_runs(loaded, store))
        write_reports(record, out)
    print_record(record, as_json=as_json, verbose=verbose, out=out)
    if not out:
        typer.echo("Add --out DIR to write report.html and the other files.", err=True)
