"""`init`: a first suite for the user's file, checked before it is written."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import polars as pl

from shinpan.cases import Case, systems_of
from shinpan.data.case_files import QUESTIONS, TRACES, Questions, ShapedTable, case_table, named_questions
from shinpan.data.cases import CasesRead, build_cases, poor_overlaps, read_case_files, take_sample
from shinpan.data.columns import (
    FIELDS,
    OPEN,
    Guess,
    case_fields,
    filled_columns,
    guess_baseline,
    guess_columns,
    is_of_one_system,
    is_path,
    is_prose,
    keys_in,
    likely_field,
    looks_like_output,
    other_uses,
)
from shinpan.data.judgment_files import file_names
from shinpan.data.layouts import CELLS, CaseFile
from shinpan.data.table import ROW, TextTable, errors_located_in, headers
from shinpan.errors import InputError, choices_hint
from shinpan.methods.checks import assess, case_problems, column_names, expected_cells
from shinpan.methods.registry import METHODS, is_pass_fail
from shinpan.runner.overwriting import refuse_overwriting
from shinpan.runner.planning import check_suite
from shinpan.suite.load import load_suite, suite_schema
from shinpan.suite.models import ModelSystem, PythonSystem, UrlSystem
from shinpan.suite.schema import CaseSource, Check, RetrievalCheck, Suite, ToolCallsCheck
from shinpan.suite.templates import SCHEMA_FILE, TEMPLATES, example_rows, suite_text
from shinpan.suite.validate import duplicate_systems
from shinpan.suite.yaml_file import parse_yaml
from shinpan.systems.checkout import setup_for
from shinpan.systems.model import template_text, variables_in
from shinpan.text import Language, command_words, fold
from shinpan.text_file import Rows

# The checks that `init` writes for columns of expected tool calls, relevant ids and required texts.

_USUAL_K = 5


@dataclass(frozen=True)
class FoundCheck:
    column: str  # quoted for YAML
    is_rule: bool = False


def found_checks(cases: Sequence[Case], baseline: str | None, *, runs_code: bool) -> dict[str, object]:
    """The values of checks.jinja. A column's name is only a guess, so it is held against the cells."""
    found: dict[str, object] = {}
    for use, column in other_uses(column_names(cases)).items():
        check = _check_for(use, column)
        if (
            check is None
            or any(case_problems(check, cases))
            or (use != "required" and not _can_give(cases, runs_code))
        ):
            continue
        passes = list(_passes(check, cases, baseline))
        is_whole = all(expected_cells(check, case, baseline or "") for case in cases)
        if use == "required" and passes and not any(passes):
            continue  # it describes what to say, and is not the text itself
        is_rule = is_whole and _is_kept(check, cases, baseline)
        found[use] = FoundCheck(json.dumps(column, ensure_ascii=False), is_rule)
    outputs = (each for case in cases for each in case.outputs.items())
    depths = [len(output.retrieved or ()) for system, output in outputs if baseline in (None, system)]
    return found | {"k": max(depths, default=0) or _USUAL_K}


def further_checks(suite: Suite, cases: Sequence[Case]) -> dict[str, object]:
    """Return the values that mend a first draft: its rule that the baseline breaks, and its unused marks."""
    rules = (each.check for each in suite.criteria if each.check and each.max_failures is not None)
    return {
        "is_rule_broken": not all(all(_passes(check, cases, suite.baseline)) for check in rules),
        "acceptable": any(case.must_pass for case in cases) and not any(map(is_pass_fail, suite.criteria)),
    }


def check_lines(suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    """What to tell the user of them."""
    for criterion in suite.criteria:
        if criterion.check:
            columns = "".join(f", from the column '{column}'" for column in criterion.check.columns.values())
            yield f"  {'check' if criterion.max_failures is None else 'rule'}: {criterion.name}{columns}"
    read = {column for each in suite.criteria if each.check for column in each.check.columns.values()}
    for use, column in other_uses(column_names(cases)).items():
        if use != "policy" and column not in read:
            yield f"  no check reads '{column}': its cells or the outputs do not fit one. See docs/checks.md"
    if marked := sum(case.must_pass for case in cases):
        names = ", ".join(each.name for each in suite.criteria if is_pass_fail(each))
        yield f"  must_pass: {marked} of the cases, on every pass/fail criterion: {names}"


def _check_for(use: str, column: str) -> Check | None:
    checks = {
        "tools": Check(tool_calls=ToolCallsCheck(expected=column)),
        "relevant": Check(retrieval=RetrievalCheck(relevant=column)),
        "required": Check(contains=column),
    }
    return checks.get(use)


def _can_give(cases: Sequence[Case], runs_code: bool) -> bool:
    """A `model` system gives only text."""
    return runs_code or any(case.outputs for case in cases)


def _is_kept(check: Check, cases: Sequence[Case], baseline: str | None) -> bool:
    """A rule that the baseline breaks would fail even an improvement. One yet to be run shows nothing."""
    has_failed = any(
        baseline in (None, name) for case in cases for trial in case.trials for name in trial.faults or ()
    )
    passes = list(_passes(check, cases, baseline))
    return len(passes) >= len(cases) and all(passes) and not has_failed


def _passes(check: Check, cases: Sequence[Case], baseline: str | None) -> Iterator[bool]:
    for case in (trial for each in cases for trial in each.each_trial()):
        for system, output in case.outputs.items():
            if baseline in (None, system) and (cells := expected_cells(check, case, system)) is not None:
                yield assess(check, output, cells, "en").score == 1


# The `systems` that `init` writes for code, endpoints and prompts that are named on the command line.

Entry = dict[str, object]


@dataclass(frozen=True, kw_only=True)
class SystemsToRun:
    """Each of several is a version of its own, the baseline first."""

    python: Sequence[str] = ()
    command: Sequence[str] = ()
    url: Sequence[str] = ()
    model: Sequence[str] = ()
    model_url: str | None = None
    prompt: Sequence[Path] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())


def system_entries(given: SystemsToRun, input_column: str, folder: Path) -> dict[str, Entry]:
    """By name, with paths as they are from `folder`."""
    named = [*_models(given, input_column, folder), *_code(given, folder)]
    counts, seen = Counter(name for name, _ in named), Counter[str]()
    entries = {}
    for name, entry in named:
        seen[name] += 1
        if "python" in entry or "command" in entry:
            setup = setup_for(folder, cast(list[str], entry.get("command", ["python"])))
            entry |= {"setup": setup} if setup and len(named) == 1 else {}
        entries[name if counts[name] == 1 else f"{name}-{seen[name]}"] = entry
    return entries


def relative_path(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()


def _models(given: SystemsToRun, input_column: str, folder: Path) -> Iterator[tuple[str, Entry]]:
    models, prompts = given.model, given.prompt
    if (prompts or given.model_url) and not models:
        flag = "--prompt" if prompts else "--model-url"
        raise InputError(f"{flag} needs the model to run. Add it, as in --model openai:MODEL.")
    if len(models) > 1 and len(prompts) not in (0, 1, len(models)):
        raise InputError(
            "Give one --model for all the prompts, one --prompt for all the models, or as many of each."
        )
    for place in range(max(len(models), len(prompts))):
        model, prompt = models[place % len(models)], prompts[place % len(prompts)] if prompts else None
        entry: Entry = {"model": model} | ({"base_url": given.model_url} if given.model_url else {})
        if prompt:
            # A prompt that takes in the question is the whole message. Any other goes before the question.
            uses = map(fold, variables_in(template_text(prompt), str(prompt)))
            is_message = not {"input", "messages", fold(input_column)}.isdisjoint(uses)
            entry["prompt" if is_message else "system_prompt"] = relative_path(prompt, folder)
        of_model = model.partition(":")[2].rpartition("/")[2] or model.rstrip(":")
        yield prompt.stem if prompt and len(prompts) >= len(models) else of_model, entry


def _code(given: SystemsToRun, folder: Path) -> Iterator[tuple[str, Entry]]:
    for written in given.python:
        source, colon, function = written.rpartition(":")
        moved = relative_path(Path(source), folder) if source.endswith(".py") else source
        same_file = sum(each.startswith(source + colon) for each in given.python) > 1
        name = function if same_file else Path(source.removesuffix(".py")).name
        yield name or "app", {"python": moved + colon + function}
    for written in given.command:
        try:
            words = command_words(written) or [written]
        except ValueError as error:
            raise InputError(f"--command {written}: {str(error).lower()}. Quote it as in a shell.") from None
        if os.path.sep != "/" and words[0].lower().endswith(".py"):  # Windows reads no #! line
            words.insert(0, "python")
        paths = [word for place, word in enumerate(words) if place or {"/", os.path.sep} & set(word)]
        files = list(filter(os.path.isfile, paths))
        moved_words = [_moved(word, folder) if word in files else word for word in words]
        yield Path(files[-1] if files else words[0]).stem or "app", {"command": moved_words}
    for url in given.url:
        yield "api", {"url": url}


def _moved(word: str, folder: Path) -> str:
    if Path(word).is_absolute():
        return word
    path = Path(os.path.relpath(Path(word).parent.resolve() / Path(word).name, folder.resolve())).as_posix()
    return f"./{path}" if Path(word).name != word and "/" not in path else path


# What the user told `init`.


@dataclass(frozen=True, kw_only=True)
class InitOptions(SystemsToRun):
    """The rest is guessed from the data."""

    template: str | None = None
    language: Language | None = None
    judge: Mapping[str, str | None] | None = None
    baseline: str | None = None
    input: str | None = None
    outputs: Sequence[str] = ()
    encoding: str | None = None
    sheet: str | None = None

    @property
    def to_run(self) -> SystemsToRun:
        return SystemsToRun(**{name: getattr(self, name) for name in SystemsToRun.__annotations__})


# The keys with which `init` says where the cases are: guessed from each file's first rows, then checked.

LOG_SAMPLE = 500
_MOST_READ = 5_000  # cases, to choose a template and its checks


@dataclass(frozen=True)
class GuessedSource:
    keys: Mapping[str, Any]
    head: ShapedTable  # of the first file with outputs
    guess: Guess


@dataclass(frozen=True)
class CheckedSource:
    keys: Mapping[str, Any]
    read: CasesRead
    rows: Any  # `data` for those cases alone, so that a large file need not be read again
    shares_inputs: bool  # the systems were given the same inputs, whatever their ids say


def guessed_source(data: Sequence[Rows], choices: InitOptions, folder: Path) -> GuessedSource:
    if choices.to_run and len(data) > 1:
        raise InputError("A system is run on one file of cases. Name only that file.")
    reading = {key: value for key in ("encoding", "sheet") if (value := getattr(choices, key))}
    asked: dict[str, Any] = {
        "columns": {"input": choices.input} if choices.input else {},
        "systems": {name: name for name in choices.outputs},
    }
    if choices.to_run and not choices.outputs:
        asked["systems"] = system_entries(choices.to_run, "input", folder)
    probe = CaseSource(data=None, **asked, **reading)
    files = _by_system(data, probe) if len(data) > 1 else data[0]
    probe = probe.model_copy(update={"data": files})
    questions = named_questions(probe)
    first = next(file for name, file in files.items() if name != QUESTIONS) if len(data) > 1 else data[0]  # type: ignore[union-attr]
    head = _head(first, probe, questions)
    if not filled_columns(head.table, "input") and {"score", "winner"} & set(map(fold, headers(head.table))):
        raise InputError(f"{first}: it holds judgments, which need no suite. Run: shinpan analyze {first}")
    with errors_located_in(first):
        guess = guess_columns(
            head.table, choices.input, choices.outputs, head.columns, to_run=bool(choices.to_run)
        )
    if len(data) > 1 or head.shape == TRACES:
        guess = replace(guess, columns={key: name for key, name in guess.columns.items() if key != "system"})
    input_column = guess.columns.get("input") or next(iter(filled_columns(head.table, "input")), "input")
    if len(data) > 1 and not filled_columns(head.table, "id") and (id := guess.columns.get("id")):
        heads = [_head(file, probe, None).table for file in data]
        if not _name_the_same_cases(heads, id, input_column):
            columns = {key: name for key, name in guess.columns.items() if key != "id"}
            guess = replace(guess, columns=columns, no_ids=[id])
    systems = guess.systems | system_entries(choices.to_run, input_column, folder)
    keys = {"columns": guess.columns, "systems": systems}
    return GuessedSource(
        {"data": files} | {key: value for key, value in keys.items() if value} | reading, head, guess
    )


def checked_source(keys: Mapping[str, Any]) -> CheckedSource:
    """With `paired` and `sample` where the systems have different cases. Each file is read once."""
    source = CaseSource(**keys, sample=_MOST_READ)
    files = read_case_files(source)
    all_keys = pl.concat(file.keys for file in files)
    if next(poor_overlaps(all_keys), None):
        counts = all_keys["system"].value_counts()["count"]
        is_large = any(file.unread for file in files) or bool((counts > LOG_SAMPLE).any())
        keys = {**keys, "paired": False} | ({"sample": LOG_SAMPLE} if is_large else {})
        source = CaseSource(**keys)
        files = [file.unpaired() for file in files]
    files = take_sample(files, source)
    read = build_cases(files, source)
    by_input = all_keys.with_columns(id="input").unique(["system", "id"], maintain_order=True)
    return CheckedSource(
        keys,
        read,
        _rows(files, keys["data"]) if read.left_out else keys["data"],
        not any(poor_overlaps(by_input)),
    )


def _name_the_same_cases(tables: Sequence[TextTable], id: str, input: str) -> bool:
    """Each file may count its rows from 1, or give each request an id of its own."""
    if not all({id, input} <= {*each.columns} and not each[id].has_nulls() for each in tables):
        return False
    pairs = pl.concat(each[[id, input]] for each in tables).unique()
    most_repeats = max(each.height - each[input].n_unique() for each in tables)
    is_once = all(each[id].is_unique().all() for each in tables)
    return is_once and pairs.height == pairs[id].n_unique() <= pairs[input].n_unique() + most_repeats


def _rows(files: Sequence[CaseFile], data: Any) -> Any:
    tables = [file.entries.unique(ROW, maintain_order=True)[CELLS].struct.unnest() for file in files]
    if not isinstance(data, Mapping):
        return tables[0]
    return dict(
        zip((name for name in data if name != QUESTIONS or len(data) == len(files)), tables, strict=True)
    )


def _head(file: Rows, probe: CaseSource, questions: Questions | None) -> ShapedTable:
    """An error about a name from the command line names its option."""
    try:
        return case_table(file, probe, questions, head_only=True)
    except InputError as error:
        problem = str(error).replace("`columns.input`", "--input")
        for name in filter(is_path, probe.recorded_systems):
            problem = problem.replace(f"`systems.{name}`", "--output")
        raise InputError(problem) from None


def _by_system(files: Sequence[Any], probe: CaseSource) -> dict[str, Rows]:
    """A file of inputs alone, beside files of outputs, holds their questions."""
    asking = [file for file in files if _holds_only_questions(file, probe)]
    answers = [file for file in files if len(asking) != 1 or file not in asking]
    return ({QUESTIONS: asking[0]} if len(asking) == 1 else {}) | dict(
        zip(file_names(answers), answers, strict=True)
    )


def _holds_only_questions(file: Rows, probe: CaseSource) -> bool:
    try:
        head = case_table(file, probe.model_copy(update={"columns": {}, "systems": {}}), head_only=True)
    except InputError:
        return False  # it is said when the file is read as a system's
    columns = headers(head.table)
    has_outputs = any(looks_like_output(name) for name in columns) or "choices" in columns
    has_inputs = bool(filled_columns(head.table, "input")) or "turns" in columns
    return has_inputs and not has_outputs


# What `init` says of the columns: those that it read, those that it left, and the choices left open.

_MOST_UNUSED = 10


@dataclass(frozen=True)
class UnusedColumn:
    name: str  # quoted for YAML, so that it cannot end a comment
    field: str | None  # that its name suggests


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=not name.isprintable())


def read_columns(source: GuessedSource) -> dict[str, str]:
    """By field, whether the suite names it or not."""
    given = [*source.head.columns.items(), *source.guess.columns.items()]
    named = {field: name for field in FIELDS for key, name in given if key == field and name != OPEN}
    has_own_outputs = bool(source.keys.get("systems")) or "output" in source.guess.open
    return case_fields(source.head.table, named, source.guess.systems.values(), wide=has_own_outputs)


def unused_columns(source: GuessedSource, also_used: Collection[str] = ()) -> list[UnusedColumn]:
    """The text that never reaches the judge."""
    table, read = source.head.table, read_columns(source)
    used = {*read.values(), *source.guess.systems.values(), *source.head.consumed, *also_used}
    used |= set(source.head.measures)
    used |= {key for name in used for key in keys_in(name)}
    used |= {name for names in source.guess.open.values() for name in names}
    used |= {name for use, name in other_uses(headers(table)).items() if use != "policy"}
    names = [
        name
        for name in headers(table)
        if name not in used and not is_of_one_system(name, source.guess.systems)
    ]
    names = [name for name in names if not name.startswith("#") and is_prose(table[name])]
    return [
        UnusedColumn(quoted(name), likely if (likely := likely_field(name)) not in read else None)
        for name in names
    ]


def column_lines(source: GuessedSource, also_used: Collection[str] = ()) -> Iterator[str]:
    if source.head.shape:
        yield f"  read as: {source.head.shape}"
    for name, column in read_columns(source).items():
        if not (source.head.shape and column == name):
            yield f"  {name}: the column '{column}'"
    for column, holds in source.guess.refused.items():
        yield f"  not an output: '{column}', which holds {holds}"
    for column in source.guess.no_ids:
        yield f"  not the id: '{column}', which does not name each case once. The input does instead"
    unused = unused_columns(source, also_used)
    for each in unused[:_MOST_UNUSED]:
        how = f"`{each.field}: {each.name}`" if each.field else "it as `reference`, `context` or `guide`"
        yield f"  not used: {each.name}. To show it to the judge, add {how} under `columns`"
    if len(unused) > _MOST_UNUSED:
        yield f"  not used: {len(unused) - _MOST_UNUSED} more, which the suite lists"


def open_choice_lines(source: GuessedSource) -> Iterator[str]:
    for name, names in source.guess.open.items():
        yield f"Cannot tell which column holds the {name}. It may be {' or '.join(map(quoted, names))}."
    yield (
        f"In the suite, replace each '{OPEN}' under `columns`. Or write it again with --force, naming the "
        "columns as in --input COLUMN --output OLD --output NEW."
    )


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
    check_suite(placed)
    for problem in duplicate_systems(placed, cases):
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
