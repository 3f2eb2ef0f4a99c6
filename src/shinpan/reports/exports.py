"""A run as files and frames: what `--out` writes, exported tables, JUnit and `Result.cases_frame()`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import msgspec
import polars as pl

from shinpan.analysis.analyse import gate_input_of_run
from shinpan.analysis.breakdowns import CaseScores, case_scores
from shinpan.audit_result import Audit
from shinpan.cases import Case
from shinpan.data.spreadsheets import escape_formulas
from shinpan.data.transcripts import as_transcript, turns_in
from shinpan.errors import InputError
from shinpan.judgments import SCHEMA, Judgments
from shinpan.messages import amount, listed
from shinpan.reports.blocks import Report
from shinpan.reports.history import history_report
from shinpan.reports.html import to_notebook, to_page
from shinpan.reports.judges import audit_report
from shinpan.reports.markdown import to_markdown
from shinpan.reports.result import run_report, summary_report
from shinpan.reports.words import interval, one_line, p_value
from shinpan.result import (
    Comparison,
    Result,
    RuleOutcome,
    comparison_style,
    ratio_style,
    score_style,
    with_cases,
)
from shinpan.run_record import History, RunOrigin, RunRecord
from shinpan.suite.schema import Rubric
from shinpan.text import Language, printable
from shinpan.text_file import FilePath

REPORT_FILES = ("result.json", "judgments.jsonl", "judgments.csv", "summary.md", "junit.xml", "report.html")
AUDIT_FILES = ("audit.json", "audit.html")
HISTORY_FILE = "history.html"

MAX_SHEET_ROWS = 1_048_575  # Excel's limits, less the header
_MAX_CELL_CHARACTERS = 32_767
_MOST_JUNIT_CASES = 1000  # listed under one rule

_RUBRIC_TEXT = set(Rubric.model_fields) - set(Rubric.unsigned_keys)
_FOR_THE_PROMPT_ONLY: dict[str, Any] = {
    "criteria": {"__all__": {"description": True, "rubric": _RUBRIC_TEXT, "steps": True, "fails": True}}
}
_FRAME_KEY = ("id", "system")
_TEXTS = ("input", "output", "reference")
_LISTS = ("context", "retrieved")

ExportTable = pl.DataFrame  # any columns of text and numbers, with an `id`


def write_reports(record: RunRecord, folder: Path) -> None:
    """Write a run's files. The data comes first, so that it is safe whatever happens to the pages."""
    result = record.result
    make_folder(folder)
    _write_json(result, folder / "result.json")
    export_judgments(record, folder / "judgments.jsonl")
    export_judgments(record, folder / "judgments.csv")
    report = run_report(record)
    (folder / "summary.md").write_text(to_markdown(report), encoding="utf-8")
    (folder / "junit.xml").write_text(junit_xml(result, record.name, record.origin), encoding="utf-8")
    _write_page(report, folder / "report.html")


def write_audit(audit: Audit, folder: Path, arguments: str | None = None) -> None:
    _write_json(audit, folder / "audit.json")
    _write_page(audit_report(audit, arguments), folder / "audit.html")


def write_history(history: History, folder: Path, language: Language) -> Path:
    make_folder(folder)
    _write_page(history_report(history, language), folder / HISTORY_FILE)
    return folder / HISTORY_FILE


def make_folder(folder: FilePath | None) -> None:
    try:
        if folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be a folder for reports ({error.strerror}). Name another."
        ) from None


def _write_page(report: Report, path: Path) -> None:
    with path.open("w", encoding="utf-8") as page:
        page.writelines(to_page(report))


def _write_json(value: Result | Audit, path: Path) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def export_judgments(record: RunRecord, path: Path) -> None:
    """Write the judgments with the rules in the first row, so that `analyze` gives the run's own result."""
    rules = record.rules.model_dump(mode="json", exclude=_FOR_THE_PROMPT_ONLY)
    settings = msgspec.json.encode({"rules": rules, "facts": record.facts}).decode()
    # Under `pl.when`, every row would keep a hidden copy, which escaping for CSV then writes out in memory.
    in_first_row = pl.Series([settings]).extend_constant(None, record.judgments.height)[:-1]
    write_table(record.judgments.with_columns(settings=in_first_row), path)


def export_labels(labels: Judgments, path: Path) -> None:
    write_table(labels.select(SCHEMA.names()).rename({"judge": "rater"}).with_columns(note="reason"), path)


def write_table(table: ExportTable, path: Path) -> None:
    """Write the table in the format that the file's name ends in."""
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path}: cannot tell the format. End the name in one of {', '.join(_WRITERS)}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write(table, path)


def _write_csv(table: ExportTable, path: Path) -> None:
    headers = pl.select(escape_formulas(pl.lit(pl.Series(table.columns)))).to_series()
    safe = table.with_columns(escape_formulas(pl.col(pl.String)))
    safe = safe.rename(dict(zip(table.columns, headers, strict=True)))
    safe.write_csv(path, include_bom=True)  # without the mark, Japanese Excel reads the file as CP932


class _ExactFloat(float):
    """XlsxWriter rounds to 16 digits, and a float can need 17."""

    def __format__(self, _: str) -> str:
        return repr(self)


def check_fits_sheet(table: ExportTable, path: Path) -> None:
    remedy = "Export to .csv, .jsonl or .parquet instead."
    if table.height > MAX_SHEET_ROWS:
        raise InputError(
            f"{path}: a sheet holds {MAX_SHEET_ROWS:,} rows, and there are {table.height:,}. {remedy}"
        )
    for column in table.select(pl.col(pl.String)):
        too_long = (column.str.len_chars() > _MAX_CELL_CHARACTERS).arg_true()
        if len(too_long):
            raise InputError(
                f"{path}: the `{column.name}` of the case '{table['id'][too_long[0]]}' is longer than the "
                f"{_MAX_CELL_CHARACTERS:,} characters that a cell holds. {remedy}"
            )


def write_text_cell(sheet: Any, row: int, place: int, text: str, look: object = None) -> None:
    """Write a text into a worksheet, so that it is never taken for a formula, a link or markup."""
    if not text:
        sheet.write_blank(row, place, None, look)
    elif text.startswith("<r>"):  # XlsxWriter would take it for its own XML, unless it comes in parts
        sheet.write_rich_string(row, place, text[0], text[1], text[2:], *filter(None, [look]))
    else:
        sheet.write_string(row, place, text, look)


def _write_xlsx(table: ExportTable, path: Path) -> None:
    import xlsxwriter

    check_fits_sheet(table, path)
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"use_zip64": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, table.height, table.width - 1)
        for place, column in enumerate(table):
            for row, value in enumerate([column.name, *column]):
                if isinstance(value, str):
                    write_text_cell(sheet, row, place, value)
                elif value is not None:
                    sheet.write_number(row, place, _ExactFloat(value))


_WRITERS: dict[str, Callable[[ExportTable, Path], object]] = {
    ".csv": _write_csv,
    ".jsonl": pl.DataFrame.write_ndjson,
    ".parquet": pl.DataFrame.write_parquet,
    ".xlsx": _write_xlsx,
}


def junit_xml(result: Result, name: str, origin: RunOrigin) -> str:
    """Return a test for the decision, and for each rule, gated comparison and limit.

    Some test fails exactly when the run's exit code is not 0.
    """
    suite = Element("testsuite", name=one_line(name))
    settings = [("decision", result.decision or "none"), ("signature", result.signature)]
    if origin.number is not None and origin.created:
        suite.set("timestamp", f"{origin.created:%Y-%m-%dT%H:%M:%S}")
        settings.append(("run", str(origin.number)))
    properties = SubElement(suite, "properties")
    for title, value in (*settings, *_junit_means(result)):
        SubElement(properties, "property", name=one_line(title), value=one_line(value))
    for title, status, lines in _junit_tests(result):
        test = SubElement(suite, "testcase", classname=one_line(f"shinpan.{name}"), name=one_line(title))
        body = SubElement(test, status or "system-out", {"message": one_line(lines[0])} if status else {})
        body.text = printable("\n".join(lines))

    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {total: str(len(suite.findall(path))) for total, path in counted.items()}
    suite.attrib.update(totals)
    root = Element("testsuites", totals)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _junit_means(result: Result) -> Iterator[tuple[str, str]]:
    for scores in result.systems:
        yield f"mean {scores.criterion} of {scores.system}", score_style(scores.scale)(scores.shown.estimate)
    for each in result.measures:
        yield f"{each.measure} of {each.system}", amount(each.measure, each.mean)


def _junit_tests(result: Result) -> Iterator[tuple[str, str | None, list[str]]]:
    """Yield each test's name, its status unless it passes, and its lines."""
    story = [result.headline, *result.reasons, *result.warnings, *result.advice]
    yield "decision", _decision_status(result), story
    for rule in (rule for rule in result.rules if rule.gated):
        title = f"{rule.system} keeps the rule: {rule.criterion}" + (" (must_pass)" if rule.must_pass else "")
        yield title, _rule_status(result, rule), _rule_lines(rule)
    for each in (each for each in result.comparisons if each.gated):
        title = f"{each.candidate} against {each.baseline}: {each.criterion}"
        yield title, _status(result, each.candidate, each.outcome), [_figures(each)]
    for ratio in (each for each in result.measure_comparisons if each.gated):
        title, style = f"{ratio.candidate} against {ratio.baseline}: {ratio.measure}", ratio_style(ratio)
        figures = f"{ratio.outcome}: ratio {style(ratio.ratio)} {interval(ratio.interval, style)}"
        yield title, _status(result, ratio.candidate, ratio.outcome), [figures]
    for limit in result.measure_limits:
        title = f"{limit.system}: {limit.measure} at most {amount(limit.measure, limit.max)}"
        figures = f"{limit.outcome}: {amount(limit.measure, limit.estimate)}"
        yield title, _status(result, limit.system, limit.outcome), [figures]


def _decision_status(result: Result) -> str | None:
    if result.decision == "invalid":
        return "error"
    if result.exit_code:
        return "failure"
    return "skipped" if result.decision == "inconclusive" else None


def _status(result: Result, system: str, outcome: str) -> str | None:
    """Fail a proven loss only where its candidate fails, since the gate lets a small one pass."""
    decision = result.candidates.get(system)
    if decision == "invalid" or outcome == "inconclusive":
        return "skipped"
    return "failure" if outcome in ("worse", "missed") and decision == "fail" else None


def _rule_status(result: Result, rule: RuleOutcome) -> str | None:
    if rule.outcome == "kept":
        return None
    fails = rule.outcome == "broken" or result.candidates.get(rule.system) == "inconclusive"
    return "failure" if fails else "skipped"


def _rule_lines(rule: RuleOutcome) -> list[str]:
    counts = f"{rule.outcome}: {rule.failures} of {rule.total} cases fail, {rule.allowed} allowed"
    counts += f", {rule.unassessed} not assessed" if rule.unassessed else ""
    reasons = {case.id: f": {case.reason}" for case in rule.examples if case.reason}
    named = f" ({listed(rule.cases).en})" if rule.cases else ""
    return [counts + named, *(one_line(id + reasons.get(id, "")) for id in rule.cases[:_MOST_JUNIT_CASES])]


def _figures(comparison: Comparison) -> str:
    style = comparison_style(comparison)
    measure = "win rate" if comparison.kind == "verdict" else "change"
    return (
        f"{comparison.outcome}: {measure} {style(comparison.estimate)} "
        f"{interval(comparison.interval, style)}, "
        f"adjusted p {p_value(comparison.p_adjusted)}, {comparison.n} cases"
    )


def notebook_html(result: Result) -> str:
    return to_notebook(summary_report(result))


def result_of(record: RunRecord) -> Result:
    """Return the result that a public function gives, which keeps its record beside its fields."""
    result = with_cases(record.result, partial(_cases_frame, record))
    vars(result)["_record"] = record
    return result


def record_of(result: Result) -> RunRecord:
    record: RunRecord = vars(result)["_record"]
    return record


def _cases_frame(record: RunRecord) -> pl.DataFrame:
    scores = case_scores(record.judgments, gate_input_of_run(record)).drop("details")
    texts, own = _texts_and_columns(scores, record.cases)
    frame = pl.concat([scores, texts], how="horizontal")
    for column in (*own, *_recorded_columns(scores, record)):
        if column.name not in frame:
            frame = frame.with_columns(column)
        elif column.name not in (*_TEXTS, *_LISTS, "trial") and not frame[column.name].equals(column):
            frame = frame.with_columns(column.alias(f"own_{column.name}"))
    place = {case.id: number for number, case in enumerate(record.cases)}
    return frame.sort(
        pl.col("id").replace_strict(place, default=None, return_dtype=pl.Int64), maintain_order=True
    )


def _texts_and_columns(scores: CaseScores, cases: Sequence[Case]) -> tuple[pl.DataFrame, list[pl.Series]]:
    by_id = {case.id: case for case in cases}
    texts, cells = [], []
    for id, system, number in scores["id", "system", "trial"].iter_rows():
        whole = by_id.get(id) or Case(id=id, input="", outputs={})
        case = next((each for each in whole.each_trial(complete=True) if each.trial == number), whole)
        output = case.outputs.get(system)
        retrieved = None if output is None or output.retrieved is None else list(output.retrieved)
        context = list(case.context_of(system))
        texts.append((_input_of(case) or None, case.text_of(system), case.reference, context, retrieved))
        cells.append({**case.columns, **((output and output.columns) or {})})
    schema = dict.fromkeys(_TEXTS, pl.String()) | dict.fromkeys(_LISTS, pl.List(pl.String))
    names = [name for name in dict.fromkeys(name for row in cells for name in row) if name not in _FRAME_KEY]
    own = [pl.Series(name, [row.get(name) or None for row in cells], pl.String) for name in names]
    return pl.DataFrame(texts, schema, orient="row"), own


def _input_of(case: Case) -> str:
    """Return a conversation as its messages in JSON, so that the frame can be given back as data."""
    cells = case.columns.values() if turns_in(case.input) else ()
    return next((cell for cell in cells if as_transcript(cell) == case.input), case.input)


def _recorded_columns(scores: CaseScores, record: RunRecord) -> Iterator[pl.Series]:
    """Yield the columns that stand beside the judgments: a recorded file's own, and the measures."""
    further = [name for name in record.judgments.columns if name not in SCHEMA]
    key = ["id", "system", "criterion", "trial"]
    rows = record.judgments.with_columns(system=pl.coalesce("system", "system_b")).select(*key, *further)
    joined = scores.select(key).join(
        rows.unique(key, keep="first"), on=key, how="left", nulls_equal=True, maintain_order="left"
    )
    return (joined[name] for name in further)
