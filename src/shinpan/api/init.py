"""`init`: a first suite for the user's file, checked before it is written."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from shinpan.api.init_checks import check_lines, found_checks, further_checks
from shinpan.api.init_columns import column_lines, open_choice_lines, quoted, unused_columns
from shinpan.api.init_options import InitOptions
from shinpan.api.init_source import CheckedSource, GuessedSource, checked_source, guessed_source
from shinpan.api.init_systems import relative_path
from shinpan.cases import Case, systems_of
from shinpan.data.cases.column_guessing import guess_baseline, looks_like_output, other_uses
from shinpan.data.cases.questions import QUESTIONS
from shinpan.errors import InputError, choices_hint
from shinpan.methods.checks.refusals import column_names
from shinpan.methods.registry import METHODS
from shinpan.pipeline.overwriting import refuse_overwriting
from shinpan.pipeline.resolve.blind_spots import twice_named
from shinpan.pipeline.resolve.loading import load_suite
from shinpan.pipeline.resolve.planning import resolve
from shinpan.pipeline.resolve.suite_schema import suite_schema
from shinpan.suite.keys import Suite
from shinpan.suite.systems import ModelSystem, PythonSystem, UrlSystem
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
    guessed = guessed_source(files or [rows], choices, path.parent)
    if guessed.guess.open:
        return _with_open_choices(path, guessed, choices, force=force)
    checked = checked_source(guessed.keys)
    source, cases = dict(checked.keys), checked.read.cases
    systems = list(source["systems"] if choices.to_run else systems_of(cases))
    first = systems[0] if choices.to_run else guess_baseline(systems)
    is_a_choice = len(choices.to_run.model) > 2  # among models, none of which is the old one
    baseline = choices.baseline or (first if len(systems) > 1 and not is_a_choice else None)
    runs_code = bool(choices.to_run) and not choices.to_run.model
    uses = other_uses(column_names(cases))
    template = choices.template or _template_for(cases, uses if runs_code or not choices.to_run else ())
    if template == "agent" and "policy" in uses and not any(case.context for case in cases):
        source = source | {"columns": source.get("columns", {}) | {"context": uses["policy"]}}
    used = list(source.get("columns", {}).values())
    drafted = partial(
        suite_text,
        template,
        choices.language or _language_of(cases),
        source | {"data": example.name if example else _relative(source["data"], path.parent)},
        baseline,
        _judge(choices),
        runs=bool(choices.to_run),
        notes={"unused": unused_columns(guessed, used)},
    )

    def loaded(text: str) -> Suite:
        return load_suite(parse_yaml(text, str(path)), data=checked.rows, name=path.stem)

    checks = found_checks(cases, baseline, runs_code=runs_code)
    text = drafted(checks=checks | further_checks(loaded(drafted(checks=checks)), cases))
    suite = loaded(text)
    path.parent.mkdir(parents=True, exist_ok=True)  # the systems' paths start there
    placed = suite.changed(folder=path.parent)
    resolve(placed)
    for problem in twice_named(placed, cases):
        raise InputError(f"{path} was not written: {problem}")
    _write(path, text, force=force)
    if example:
        pl.DataFrame(rows).write_csv(example, include_bom=True)
    count = len(cases) + checked.read.left_out
    wrote = f", and {example} with example rows to replace." if example else f" for {count:,} cases."
    return [
        f"Wrote {path}{wrote}",
        *column_lines(guessed, used),
        *_report(path, template, suite, checked, systems),
    ]


def _with_open_choices(path: Path, guessed: GuessedSource, choices: InitOptions, *, force: bool) -> list[str]:
    """A suite that says what is still to be chosen, and refuses to run until then."""
    systems = list(guessed.keys.get("systems", ()))
    if isinstance(data := guessed.keys["data"], Mapping):
        systems = [name for name in data if name != QUESTIONS]
    text = suite_text(
        choices.template or "general",
        choices.language or ("ja" if _KANA.search(str(guessed.head.table.head(5).rows())) else "en"),
        {**guessed.keys, "data": _relative(data, path.parent)},
        choices.baseline or (guess_baseline(systems) if len(systems) > 1 else None),
        _judge(choices),
        runs=bool(choices.to_run),
        notes={
            "open": {field: list(map(quoted, names)) for field, names in guessed.guess.open.items()},
            "unused": unused_columns(guessed),
        },
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    _write(path, text, force=force)
    return [
        f"Wrote {path}, with a choice left open.",
        *column_lines(guessed),
        "",
        *open_choice_lines(guessed),
    ]


def _judge(choices: InitOptions) -> dict[str, str]:
    return {key: value for key, value in (choices.judge or {"model": "local:"}).items() if value}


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


def _write(path: Path, text: str, *, force: bool) -> None:
    path.write_text(text, encoding="utf-8")
    if force or not path.with_name(SCHEMA_FILE).exists():
        path.with_name(SCHEMA_FILE).write_text(json.dumps(suite_schema(), indent=1) + "\n", encoding="utf-8")


def _report(
    path: Path, template: str, suite: Suite, checked: CheckedSource, systems: Sequence[str]
) -> Iterator[str]:
    cases = checked.read.cases
    for system in systems:
        yield f"  {'baseline' if system == suite.baseline else 'system'}: {system}{_origin(suite, system)}"
    if not suite.paired and checked.shares_inputs:
        yield (
            "  paired: false, because the systems' ids differ. Their inputs are the same, and pairing needs "
            "fewer cases: name a column that they share as `id` under `columns`, and remove `paired`"
        )
    elif not suite.paired:
        yield "  paired: false, because the systems have few or no cases in common. Each is scored on its own"
    if suite.sample:
        yield f"  sample: {suite.sample} cases of each system, drawn at random. Remove it to judge them all"
    yield f"  template: {template} (--template takes {', '.join(TEMPLATES)})"
    yield from check_lines(suite, cases)
    yield f"  judge: {suite.judges[0].model}\n"
    yield from (f"Warning: {warning.en}" for warning in checked.read.warnings)
    yield METHODS[suite.method].advice
    if len(systems) > 2 and suite.baseline:
        yield "To name the best of them, and not hold each against the baseline, remove `baseline`."
    elif len(systems) > 2:
        yield "The run will name the best of them. To hold each against one of them, set `baseline`."
    if len(systems) > 3 and suite.paired:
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
        case PythonSystem():
            return ', which is called with each case as a dict, whose question is case["input"]'
        case None:
            return ""
    return ", which is run on each case"


def _can_run_at_a_ref(suite: Suite) -> bool:
    return any(not isinstance(keys, UrlSystem) for keys in suite.systems_to_run.values())
