"""The files that `--out` writes."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from shinpan.analysis.run_changes import RunChange
from shinpan.errors import InputError
from shinpan.reports.renderers.junit import junit_xml
from shinpan.reports.renderers.markdown import summary_markdown
from shinpan.reports.table_export import export_judgments
from shinpan.run_record import RunRecord
from shinpan.sources import FilePath
from shinpan.store.runs import RunEntry
from shinpan.text import Language

REPORT_FILES = ("result.json", "judgments.jsonl", "judgments.csv", "summary.md", "junit.xml", "report.html")
AUDIT_FILES = ("audit.json", "audit.html")
HISTORY_FILE = "history.html"


def make_folder(folder: FilePath | None) -> None:
    try:
        if folder:
            Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be a folder for reports ({error.strerror}). Name another."
        ) from None


def write_reports(record: RunRecord, folder: Path) -> None:
    """The data comes first, so that it is safe whatever happens to the pages."""
    result = record.result
    make_folder(folder)
    (folder / "result.json").write_bytes(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    export_judgments(record, folder / "judgments.jsonl")
    export_judgments(record, folder / "judgments.csv")
    (folder / "summary.md").write_text(summary_markdown(record), encoding="utf-8")
    (folder / "junit.xml").write_text(junit_xml(result, record.name, record.origin), encoding="utf-8")

    from shinpan.reports.renderers.html import report_parts

    with (folder / "report.html").open("w", encoding="utf-8") as page:
        page.writelines(report_parts(record))


def write_history(
    runs: Sequence[RunEntry], changes: Sequence[RunChange], folder: Path, language: Language
) -> Path:
    from shinpan.reports.renderers.html import history_html

    make_folder(folder)
    page = folder / HISTORY_FILE
    page.write_text(history_html(runs, changes, language), encoding="utf-8")
    return page
