"""`init`: a first suite for the user's file, checked before it is written."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from shinpan.api.init_checks import check_lines, found_checks
from shinpan.api.init_systems import SystemsToRun, relative_path, system_entries
from shinpan.cases import Case, systems_of
from shinpan.data.cases.case_reader import read_cases
from shinpan.data.cases.column_guessing import guess_baseline, guess_columns, looks_like_output, other_uses
from shinpan.data.column_names import field_columns
from shinpan.data.formats.tables import read_table
from shinpan.data.recorded.judgment_files import file_names
from shinpan.data.table_errors import errors_located_in
from shinpan.data.text_table import headers
from shinpan.errors import InputError, choices_hint
from shinpan.methods.checks.refusals import column_names
from shinpan.methods.registry import METHODS
from shinpan.pipeline.overwriting import refuse_overwriting
from shinpan.pipeline.resolve.loading import load_suite
from shinpan.pipeline.resolve.planning import resolve
from shinpan.pipeline.resolve.suite_schema import suite_schema
from shinpan.sources import Rows
from shinpan.suite.keys import CaseSource, Suite
from shinpan.suite.systems import ModelSystem, UrlSystem
from shinpan.suite.templates import SCHEMA_FILE, TEMPLATES, example_rows, suite_text
from shinpan.suite.yaml_file import parse_yaml
from shinpan.text import Language, fold

_KANA = re.compile("[ぁ-ヿ]")
# The first template whose words are in the headers is taken.
_SIGNS = {
    "call-summary": "(?=.*(transcript|通話|書き起こし|文字起こし))(?=.*(summary|要約))",
    "summary": "summary|要約",
    "translation": "translation|翻訳|訳文",
    "code-review": "(?=.*(diff|patch|差分))(?=.*(review|レビュー))",
    "customer-reply": "reply|返信",
}


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """What the user said. The rest is guessed from the data."""

    template: str | None = None
    language: Language | None = None
    judge: Mapping[str, str | None] | None = None
    baseline: str | None = None
    input: str | None = None
    outputs: Sequence[str] = ()
    to_run: SystemsToRun = field(default_factory=SystemsToRun)
    encoding: str | None = None
    sheet: str | None = None


def init(files: Sequence[Path], path: Path, choices: InitOptions, *, force: bool = False) -> list[str]:
    """Write the suite at `path`, and example cases if there are no `files`. Returns what to tell the user."""
    example = None if files else path.with_name("cases.csv")
    _refuse_overwriting(path, files, example, force=force)
    if choices.template not in (None, *TEMPLATES):
        raise InputError(
            f"No template is called '{choices.template}'. {choices_hint(str(choices.template), TEMPLATES)}"
        )
    rows = [] if files else example_rows(choices.template or "general", choices.language or "en")
    rows = [_without_outputs(row) for row in rows] if choices.to_run else rows
    source = _source(files or [rows], dict(zip(file_names(files), files, strict=True)), choices, path.parent)
    cases = read_cases(CaseSource(**source))
    systems = list(source["systems"] if choices.to_run else systems_of(cases))
    first = systems[0] if choices.to_run else guess_baseline(systems)
    baseline = choices.baseline or (first if len(systems) > 1 else None)
    runs_code = bool(choices.to_run) and not choices.to_run.model
    uses = other_uses(column_names(cases))
    template = choices.template or _template_for(cases, uses if runs_code or not choices.to_run else ())
    if template == "agent" and "policy" in uses and not any(case.context for case in cases):
        source = source | {"columns": source.get("columns", {}) | {"context": uses["policy"]}}
    text = suite_text(
        template,
        choices.language or _language_of(cases),
        source | {"data": example.name if example else _relative(source["data"], path.parent)},
        baseline,
        {key: value for key, value in (choices.judge or {"model": "local:"}).items() if value},
        runs=bool(choices.to_run),
        checks=found_checks(cases, baseline, runs_code=runs_code),
    )
    suite = load_suite(parse_yaml(text, str(path)), data=source["data"], name=path.stem)
    path.parent.mkdir(parents=True, exist_ok=True)  # the systems' paths start there
    resolve(suite.changed(folder=path.parent))
    _write(path, text)
    if force or not path.with_name(SCHEMA_FILE).exists():
        _write(path.with_name(SCHEMA_FILE), json.dumps(suite_schema(), indent=1) + "\n")
    if example:
        pl.DataFrame(rows).write_csv(example, include_bom=True)
    return list(_report(path, example, template, suite, cases, systems))


def _refuse_overwriting(path: Path, files: Sequence[Path], example: Path | None, *, force: bool) -> None:
    """--force replaces a suite, and never data."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--out {path}: name a new .yaml file for the suite, as in --out evals/suite.yaml.")
    refuse_overwriting([path, path.with_name(SCHEMA_FILE)] if force else [path], files)
    if path.exists() and not force:
        raise InputError(f"{path} exists already. Choose another place with --out, or add --force.")
    if example and example.exists():
        raise InputError(f"{example} exists already. To write a suite for it, run: shinpan init {example}")


def _without_outputs(row: Mapping[str, str]) -> dict[str, str]:
    return {name: cell for name, cell in row.items() if not looks_like_output(name)}


def _source(
    data: Sequence[Rows], by_system: Mapping[str, Path], choices: InitOptions, folder: Path
) -> dict[str, Any]:
    named = filter(None, (choices.input, *choices.outputs))
    table = read_table(data[0], encoding=choices.encoding, sheet=choices.sheet, expected=named)
    if not field_columns(headers(table), "input") and {"score", "winner"} & set(map(fold, headers(table))):
        raise InputError(
            f"{data[0]}: it holds judgments, which need no suite. Run: shinpan analyze {data[0]}"
        )
    with errors_located_in(data[0]):
        columns, recorded = guess_columns(table, choices.input, choices.outputs, to_run=bool(choices.to_run))
    if choices.to_run and len(data) > 1:
        raise InputError("A system is run on one file of cases. Name only that file.")
    input_column = columns.get("input") or next(iter(field_columns(headers(table), "input")), "input")
    systems = recorded | system_entries(choices.to_run, input_column, folder)
    source = {"columns": columns, "systems": systems, "encoding": choices.encoding, "sheet": choices.sheet}
    return {"data": by_system if len(data) > 1 else data[0]} | {
        key: value for key, value in source.items() if value
    }


def _template_for(cases: Sequence[Case], uses: Collection[str]) -> str:
    if "tools" in uses or any(
        turn.calls for case in cases for each in case.outputs.values() for turn in each.turns
    ):
        return "agent"
    is_a_retriever = "relevant" in uses and not any(case.outputs for case in cases)  # it will return passages
    if is_a_retriever or any(case.context or any(map(case.context_of, case.outputs)) for case in cases):
        return "rag-answer"
    names = " ".join(map(fold, cases[0].columns))
    return next((template for template, words in _SIGNS.items() if re.search(words, names)), "general")


def _language_of(cases: Sequence[Case]) -> Language:
    texts = ("".join(each.text for each in case.outputs.values()) or case.input for case in cases)
    japanese = sum(bool(_KANA.search(text)) for text in texts)
    return "ja" if japanese > len(cases) / 2 else "en"


def _relative(data: Path | Mapping[str, Path], folder: Path) -> object:
    if isinstance(data, Mapping):
        return {system: _relative(file, folder) for system, file in data.items()}
    return relative_path(data, folder)


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")


def _report(
    path: Path,
    example: Path | None,
    template: str,
    suite: Suite,
    cases: Sequence[Case],
    systems: Sequence[str],
) -> Iterator[str]:
    yield f"Wrote {path}" + (
        f", and {example} with example rows to replace." if example else f" for {len(cases)} cases."
    )
    for name, column in suite.columns.items():
        yield f"  {name}: the column '{column}'"
    for system in systems:
        yield f"  {'baseline' if system == suite.baseline else 'system'}: {system}{_origin(suite, system)}"
    yield f"  template: {template} (--template takes {', '.join(TEMPLATES)})"
    yield from check_lines(suite, cases)
    yield f"  judge: {suite.judges[0].model}\n"
    yield METHODS[suite.method].advice
    if len(systems) > 3:
        yield "To choose among many systems, `listwise` ranks them all in one prompt."
    against = " --against HEAD" if len(systems) == 1 and _can_run_at_a_ref(suite) else ""
    if against:
        yield "Commit the suite. After a change, --against compares the system with itself at a git ref."
    elif len(systems) == 1:
        yield "With one system there is nothing to compare. To gate on its scores, set `gate.min` or a rule."
    elif len(cases) < suite.gate.min_cases:
        yield f"A pass needs {suite.gate.min_cases} cases or more. With fewer, expect `inconclusive`."
    yield "\nCheck the lines above and edit the criteria, then:"
    yield f"  shinpan run {path} --dry-run\n  shinpan run {path}{against} --out report"


def _origin(suite: Suite, system: str) -> str:
    match suite.systems.get(system):
        case str(column):
            return f" from the column '{column}'"
        case ModelSystem(prompt=Path() as prompt) as keys:
            return f", which sends {prompt} to {keys.model}"
        case ModelSystem() as keys:
            after = f", after the system prompt {keys.system_prompt}" if keys.system_prompt else ""
            return f", which sends the input to {keys.model}{after}"
        case None:
            return ""
    return ", which is run on each case"


def _can_run_at_a_ref(suite: Suite) -> bool:
    return any(not isinstance(keys, UrlSystem) for keys in suite.systems_to_run.values())
