"""The commands that measure a judge, improve it, or collect people's labels."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import shinpan
from shinpan.cli import options
from shinpan.cli.options import print_forecast, print_json, print_page, print_result
from shinpan.errors import InputError

if TYPE_CHECKING:
    from shinpan.commands.align import WrittenRubric
    from shinpan.suite.schema import Suite

Source = Annotated[Path, typer.Argument(metavar="FILE_OR_SUITE", help="Recorded judgments, or a suite.")]


def audit(
    source: Source,
    cases: options.Cases = None,
    labels: options.Labels = None,
    notes: options.Notes = None,
    where: options.Where = None,
    pair_by: options.PairBy = None,
    task: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Give figures for each value of this column.")
    ] = None,
    judge: options.Judges = None,
    scale: options.Scale = None,
    price: Annotated[
        list[str] | None,
        typer.Option(metavar="JUDGE=USD", help="What one recorded judgment of this judge cost. Repeatable."),
    ] = None,
    probe: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run only this probe on a suite. Repeatable.")
    ] = None,
    no_probes: Annotated[bool, typer.Option("--no-probes", help="Judge only the suite's own cases.")] = False,
    limit: options.Limit = None,
    dry_run: options.DryRunFlag = False,
    require_fit: Annotated[
        bool, typer.Option("--require-fit", help="Exit 1 if a judge is unfit, and 3 if one is unproven.")
    ] = False,
    store: options.StorePath = None,
    language: options.ReportLanguage = None,
    encoding: options.Encoding = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Measure a judge, and say whether it can be trusted.

    Gives position bias, agreement with people and with other judges, and length and family bias. With a
    suite it also probes the judge: padding, confident_tone and credentials should earn nothing, and
    number, negation, dropped and invented plant errors that it should catch.

    \b
    Example:
      shinpan audit suite.yaml --out audit
      shinpan audit verdicts.jsonl --cases cases.jsonl --labels human
    """
    from shinpan.analysis.audit.verdict import with_fitness_exit_code
    from shinpan.commands.audit import audit_dry_run
    from shinpan.reports.judges import audit_report
    from shinpan.reports.words import suite_arguments
    from shinpan.suite.load import is_suite

    probes = [] if no_probes else probe or None
    if dry_run:
        return print_forecast(
            audit_dry_run(source, judge=judge, probes=probes, store=store, limit=limit), as_json
        )
    result = shinpan.audit(
        source,
        labels=options.labels_source(labels),
        notes=notes,
        judge=judge,
        cases=cases,
        where=options.conditions(where),
        pair_by=pair_by,
        task=task,
        scale=scale,
        encoding=encoding,
        prices=dict(map(_price, price)) if price else None,
        probes=probes,
        store=store,
        limit=limit,
        out=out,
        progress=True,
        language=language,
    )
    result = with_fitness_exit_code(result) if require_fit else result
    arguments = suite_arguments(source, store) if is_suite(source) and labels is None else None
    print_result(result, as_json, lambda: audit_report(result, arguments, has_page=out is not None))
    print_page(out, "audit.html", result.language)
    raise typer.Exit(result.exit_code)


def _price(written: str) -> tuple[str, float]:
    judge, _, dollars = written.rpartition("=")
    try:
        return judge, float(dollars)
    except ValueError:
        raise InputError(f"--price {written}: write it as JUDGE=USD, as in --price small=0.0004.") from None


def drift(
    source: Source,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="RUN|FILE|SUITE",
            help="A run's number, recorded judgments or another suite. By default the suite's latest run.",
        ),
    ] = None,
    labels: options.Labels = None,
    judge: options.Judges = None,
    limit: options.Limit = None,
    store: options.StorePath = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Check whether the judge has changed, on a fixed set of cases.

    Judges afresh, bypassing the cache, and compares with an earlier run or with another version of the
    model, prompt or rubric. Exits 1 on drift, and 3 when the cases are too few to rule it out.

    \b
    Example:
      shinpan drift suite.yaml
      shinpan drift new-rubric.yaml --against suite.yaml
    """
    from shinpan.reports.judges import drift_report

    result = shinpan.drift(
        source,
        against=int(against) if against and against.isdecimal() else against,
        labels=options.labels_source(labels),
        judge=judge,
        store=store,
        limit=limit,
        out=out,
        progress=True,
    )
    print_result(result, as_json, lambda: drift_report(result))
    print_page(out, "audit.html", result.language)
    raise typer.Exit(result.exit_code)


def align(
    suite: options.SuitePath,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new .yaml file for the rubric.")] = None,
    criterion: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The criterion. By default the one with the most labels."),
    ] = None,
    labels: options.Labels = None,
    notes: options.Notes = None,
    teacher: options.Teacher = None,
    teacher_base_url: options.TeacherBaseUrl = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    dry_run: options.DryRunFlag = False,
    store: options.StorePath = None,
    as_json: options.Json = False,
) -> None:
    """Make the judge agree better with people.

    Writes a rubric from the cases on which they differ, and from the raters' notes. The gain is measured
    on labels that played no part in it. A rerun goes on from where it stopped.

    \b
    Example:
      shinpan align suite.yaml --out aligned.yaml
      shinpan align suite.yaml --labels human --notes why --out aligned.yaml
      shinpan align suite.yaml --teacher openai:MODEL --out aligned.yaml
    """
    from shinpan.commands.align import align_dry_run
    from shinpan.reports.alignment import alignment_report
    from shinpan.suite.load import load_suite

    loaded = load_suite(
        suite,
        judge=options.judge_settings(judge, base_url),
        labels=options.labels_source(labels),
        notes=notes,
    )
    writer = options.teacher_settings(teacher, teacher_base_url)
    if dry_run:
        return print_forecast(align_dry_run(loaded, criterion, writer, store), as_json)
    if out is None:
        raise InputError("Name a file for the rubric, as in --out aligned.yaml.")
    aligned = shinpan.align(loaded, out=out, criterion=criterion, teacher=writer, store=store, progress=True)
    return print_result(
        aligned, as_json, lambda: alignment_report(aligned, loaded.language, out, loaded.folder)
    )


def rubric(
    criterion: Annotated[str, typer.Argument(help="The criterion's name.")],
    description: Annotated[str, typer.Option(metavar="TEXT", help="What it measures.")] = "",
    domain: Annotated[str, typer.Option(metavar="TEXT", help="The kind of work that is judged.")] = "",
    scale: Annotated[
        tuple[int, int] | None, typer.Option(metavar="LO HI", help="The scores' range. By default 1 5.")
    ] = None,
    strictness: Annotated[
        Literal["lenient", "balanced", "strict"], typer.Option(help="How hard a high score is to earn.")
    ] = "balanced",
    language: Annotated[Literal["en", "ja"] | None, typer.Option(help="The rubric's language.")] = None,
    suite: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the criterion and the judge from this suite.")
    ] = None,
    anchor: Annotated[
        bool, typer.Option("--anchor", help="Take level examples from the suite's labelled cases.")
    ] = False,
    labels: options.Labels = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file. By default it is printed.")
    ] = None,
    store: options.StorePath = None,
    as_json: options.Json = False,
) -> None:
    """Write a criterion's rubric, or re-anchor one on human labels.

    With --anchor or --labels, agreement with people is measured before and after, on cases that the rubric
    was not made from.

    \b
    Example:
      shinpan rubric accuracy --domain "call summaries" --judge openai:MODEL
      shinpan rubric accuracy --suite suite.yaml --labels human.csv --out new.yaml
    """
    from shinpan.commands.align import rubric
    from shinpan.suite.load import load_suite
    from shinpan.tuning.rubric import check_new_yaml

    anchor = anchor or labels is not None
    if suite is None and anchor:
        raise InputError("Re-anchoring needs the labelled cases. Add --suite FILE.")
    if suite is None and judge is None:
        raise InputError("No model is named. Add --judge, as in --judge openai:MODEL, or --suite FILE.")
    if suite is not None and (description or scale):
        raise InputError("--description and --scale come from the suite. Change them there.")
    if out:
        check_new_yaml(out, "--out")
    alone = {"name": criterion, "description": description, "scale": scale or (1, 5)}
    loaded = load_suite(
        suite or {"data": [], "criteria": [alone]},
        judge=options.judge_settings(judge, base_url),
        language=language,
        labels=options.labels_source(labels),
    )
    written = rubric(
        loaded, criterion, anchor=anchor, domain=domain, strictness=strictness, store=store, progress=True
    )
    _print_rubric(written, loaded, out, as_json)


def _print_rubric(written: "WrittenRubric", suite: "Suite", out: Path | None, as_json: bool) -> None:
    import msgspec
    from rich.console import Console

    from shinpan.reports.alignment import anchoring_report
    from shinpan.reports.terminal import print_report
    from shinpan.text import in_language, printable
    from shinpan.tuning.rubric import rubric_yaml

    warnings = in_language(written.warnings, suite.language)
    if out:
        out.write_text(rubric_yaml(written.rubric), encoding="utf-8")
        typer.echo(f"Wrote {out}. Edit it, then give the criterion `rubric: {out.name}`.", err=True)
    if as_json:
        measured = msgspec.to_builtins({"examples": written.examples, "agreement": written.agreement})
        return print_json(
            {"rubric": written.rubric.model_dump(mode="json"), "warnings": warnings, **measured}
        )
    if not out:
        print(rubric_yaml(written.rubric), end="")
    for warning in warnings:
        typer.echo(f"Warning: {printable(warning)}", err=True)
    if written.examples:
        print_report(anchoring_report(written.agreement, suite.language), Console(stderr=out is None))
    return None


def explain(
    suite: options.SuitePath,
    out: options.Out = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the kinds to a new file, as pass/fail criteria."),
    ] = None,
    teacher: options.Teacher = None,
    teacher_base_url: options.TeacherBaseUrl = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    dry_run: options.DryRunFlag = False,
    store: options.StorePath = None,
    as_json: options.Json = False,
) -> None:
    """Say what went wrong in the suite's latest run.

    A model names kinds of failure, and then every output is checked for each. The exit code is 0 whatever
    the run decided. A suite with no run of today's outputs is run first.

    \b
    Example:
      shinpan explain suite.yaml --out report
      shinpan explain suite.yaml --teacher openai:MODEL --save kinds.yaml
    """
    from shinpan.commands.explain import explain_dry_run
    from shinpan.reports.result import explanation_report
    from shinpan.reports.words import suite_arguments
    from shinpan.runner.session import CommandLine
    from shinpan.suite.load import load_suite

    loaded = load_suite(suite, judge=options.judge_settings(judge, base_url))
    writer = options.teacher_settings(teacher, teacher_base_url)
    if dry_run:
        return print_forecast(explain_dry_run(loaded, writer, store), as_json)
    command_line = CommandLine(None if judge else suite_arguments(suite, store))
    result = shinpan.explain(
        loaded, out=out, save=save, teacher=writer, store=store, progress=True, _command_line=command_line
    )
    print_result(result, as_json, lambda: explanation_report(result, loaded.language))
    if save:
        typer.echo(
            f"Wrote {save}." if result.failure_kinds else f"No kind was found, so {save} was not written.",
            err=True,
        )
    return print_page(out, "report.html", loaded.language)


def review(
    suite: options.SuitePath,
    rater: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Who is labelling. An exported sheet carries their answers."),
    ] = None,
    sample: Annotated[int, typer.Option(min=0, metavar="N", help="The size of the random sample.")] = 40,
    port: options.Port = 8765,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a blinded .xlsx or .csv sheet instead.")
    ] = None,
    filled: Annotated[
        list[Path] | None, typer.Option("--import", metavar="FILE", help="Read a filled sheet. Repeatable.")
    ] = None,
    confirm: Annotated[
        Literal["wording", "outputs"] | None,
        typer.Option(help="Say that the labels hold for a reworded criterion, or for today's outputs."),
    ] = None,
    rename_rater: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Rename a rater, or make two into one.")
    ] = None,
    remove_rater: Annotated[
        str | None, typer.Option(metavar="NAME", help="Remove a rater, with all their labels.")
    ] = None,
    store: options.StorePath = None,
    encoding: options.Encoding = None,
) -> None:
    """Label cases by hand, to check and correct the judge.

    Offers a random sample first, then the cases on which the judge was in doubt. Each label is saved
    at once, and the next `shinpan run` uses it.

    \b
    Example:
      shinpan review suite.yaml
      shinpan review suite.yaml --export sheet.xlsx --rater rater-1
      shinpan review suite.yaml --import sheet.xlsx
    """
    from shinpan.commands import review
    from shinpan.commands.view import view
    from shinpan.messages import message
    from shinpan.reports.words import suite_arguments
    from shinpan.suite.load import load_suite
    from shinpan.text import Text, printable
    from shinpan.web.label_store import rater_typos
    from shinpan.web.site import Site

    steps: dict[str, object] = {"--export": export, "--import": filled, "--confirm": confirm}
    steps |= {"--rename-rater": rename_rater, "--remove-rater": remove_rater}
    if len(asked := [name for name, value in steps.items() if value is not None]) > 1:
        raise InputError(f"{asked[0]} and {asked[1]} are separate steps. Use one at a time.")
    if rater and asked and not (export or filled):
        raise InputError(f"--rater has no part in {asked[0]}. Leave it out.")
    if encoding and not filled:
        raise InputError(
            "--encoding names the encoding of a filled sheet. Add --import FILE, or leave it out."
        )
    loaded, rater, arguments = load_suite(suite), (rater or "").strip() or None, suite_arguments(suite, store)

    def say(*said: Text, err: bool = False) -> None:
        for each in said:
            typer.echo(printable(each[loaded.language]), err=err)

    if rename_rater:
        return say(review.change_rater(loaded, store, *rename_rater))
    if remove_rater is not None:
        return say(review.change_rater(loaded, store, remove_rater))
    if confirm:
        return say(review.confirm_labels(loaded, store, confirm))
    if filled:
        said = review.import_sheets(loaded, store, filled, rater, encoding)
        return say(*said, message("review.import.next", command=review.run_command(loaded, store, arguments)))
    if rater or export:
        with review.open_site(loaded, store, sample, rater) as site:
            say(*rater_typos([rater] if rater else [], site.labels()), err=True)
            if export:
                return say(*review.export_sheet(site, export, arguments))
    app = Site(suite, store, is_for_raters=True, rater=rater, sample=sample)
    return view(app, port, lambda url: typer.echo(f"Label at {url} (Ctrl-C ends it)."))
