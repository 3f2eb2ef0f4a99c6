"""`init`: a first suite for the user's files, which is checked before it is written."""

import json
import os
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from shinpan.analysis.advice import USUAL_COUNT, where_to_find_cases
from shinpan.cases import Case, systems_of
from shinpan.commands.init_expected import expected_check
from shinpan.commands.init_judge import ChosenJudge, choose_judge
from shinpan.data.case_files import QUESTIONS
from shinpan.data.columns import OPEN, guess_baseline, looks_like_output, other_uses
from shinpan.data.guess import GuessedSource, TriedSource, guess_source, try_source
from shinpan.errors import InputError, choices_hint
from shinpan.methods.checks import assess, case_problems, column_names, expected_cells
from shinpan.methods.registry import METHODS, is_pass_fail
from shinpan.providers.spec import with_default_model
from shinpan.run_record import RunFacts
from shinpan.runner.more_cases import more_cases
from shinpan.runner.overwriting import refuse_overwriting
from shinpan.runner.planning import check_suite
from shinpan.suite.load import load_suite, suite_schema
from shinpan.suite.models import ModelSystem, PythonSystem
from shinpan.suite.schema import Check, RetrievalCheck, Suite, ToolCallsCheck
from shinpan.suite.templates import (
    SCHEMA_FILE,
    TEMPLATES,
    example_rows,
    quoted,
    suite_text,
    template_for,
)
from shinpan.suite.validate import duplicate_systems, methods_in
from shinpan.suite.yaml_file import parse_yaml
from shinpan.systems.checkout import setup_for
from shinpan.systems.model import template_text, variables_in
from shinpan.text import Language, command_words, fold, language_of

_USUAL_K = 5  # retrieved ids that a check looks at, where no output shows how many there are
_MOST_UNUSED = 10  # columns that are named on the terminal
_DOCUMENTS = (".md", ".markdown", ".mdx", ".rst", ".html", ".htm", ".pdf")

_Entry = dict[str, Any]  # a system's keys


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """What the user told `init`. The rest is guessed from the data."""

    template: str | None = None
    language: Language | None = None
    judge: Mapping[str, str | None] | None = None
    baseline: str | None = None
    input: str | None = None
    outputs: Sequence[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    # The systems to run. Each of several is a version of its own, the baseline first.
    python: Sequence[str] = ()
    command: Sequence[str] = ()
    url: Sequence[str] = ()
    model: Sequence[str] = ()
    model_url: str | None = None
    prompt: Sequence[Path] = ()

    @property
    def runs(self) -> bool:
        return any((self.python, self.command, self.url, self.model, self.model_url, self.prompt))

    @property
    def chosen_judge(self) -> ChosenJudge:
        return choose_judge(self.judge, self.model, self.model_url)


def init(files: Sequence[Path], path: Path, options: InitOptions, *, force: bool = False) -> list[str]:
    """Write a suite at `path`, with example cases if there are no `files`. Return what to tell the user."""
    example = None if files else path.with_name("cases.csv")
    _refuse_wrong_options(files, path, example, options, force=force)
    rows = _example_rows(options) if example else []
    reading = {key: value for key in ("encoding", "sheet") if (value := getattr(options, key))}
    to_run = partial(_systems_to_run, options, path.parent)
    guessed = guess_source(files or [rows], options.input, options.outputs, reading, to_run)
    if guessed.guess.open:
        _write(path, _open_suite(guessed, options, path.parent), force=force)
        return [f"Wrote {path}, with a choice left open.", *_open_lines(guessed, options.chosen_judge)]

    user = {"user": options.chosen_judge.keys} if "goal" in guessed.conversation else {}
    source = try_source({**guessed.keys, **user})
    keys, cases = dict(source.keys), source.read.cases
    keys["data"] = example.name if example else _relative_data(keys["data"], path.parent)
    systems = list(keys["systems"] if options.runs else systems_of(cases))
    baseline = options.baseline or _baseline(systems, options)
    uses, gives_only_text = other_uses(column_names(cases)), bool(options.model)
    template = options.template or template_for(cases, () if gives_only_text else uses)
    template = "checklist" if guessed.items and not options.template else template
    if template == "agent" and "policy" in uses and not any(case.context for case in cases):
        keys["columns"] = keys.get("columns", {}) | {"context": uses["policy"]}
    named = keys.get("columns", {}).values()
    unused = {column: field for column, field in guessed.unused.items() if column not in named}
    outputs = ("".join(each.text for each in case.outputs.values()) or case.input for case in cases)
    language = options.language or language_of(list(outputs))
    values = _found_checks(cases, uses, baseline, runs_code=options.runs and not gives_only_text)
    expected = (
        None
        if example or template in ("agent", "documents")
        else expected_check(cases, guessed.fields.get("reference"))
    )
    values |= {
        key: {"column": quoted(column)} for key, column in (expected.columns if expected else {}).items()
    }
    # Code can tell whether such an output is right, so a judge is added only where the user asks for one.
    judged_by = None if expected and not (options.template or options.judge or guessed.items) else template
    values["unused"] = unused = unused if judged_by else {}
    values["items"] = guessed.items

    def drafted(**more: bool) -> tuple[str, Suite]:
        judge = options.chosen_judge.keys if judged_by or more.get("acceptable") else {}
        text = suite_text(judged_by, language, keys, baseline, judge, **values, **more)
        return text, load_suite(parse_yaml(text, str(path)), data=source.data, name=path.stem)

    text, suite = drafted()
    if corrections := _corrections(suite, cases):
        text, suite = drafted(**corrections)
    _refuse_wrong_suite(suite, cases, path)
    _write(path, text, force=force)
    if example:
        pl.DataFrame(rows).write_csv(example, include_bom=True)
    count = len(cases) + source.read.left_out
    wrote = (
        f", and {example} with example rows to replace."
        if example
        else f" for {count:,} case{'s' * (count != 1)}."
    )
    return [
        f"Wrote {path}{wrote}",
        *_column_lines(guessed, unused),
        *_suite_lines(suite, judged_by, source, systems),
        *_judge_lines(options.chosen_judge if suite.judges else None),
        *_advice_lines(suite, path, source, systems),
    ]


def _refuse_wrong_options(
    files: Sequence[Path], path: Path, example: Path | None, options: InitOptions, *, force: bool
) -> None:
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--out {path}: name a new .yaml file for the suite, as in --out evals/suite.yaml.")
    # --force replaces a suite, and never data.
    refuse_overwriting([path, path.with_name(SCHEMA_FILE)] if force else [path], files)
    if path.exists() and not force:
        raise InputError(f"{path} exists already. Choose another place with --out, or add --force.")
    if example and example.exists():
        raise InputError(f"{example} exists already. To write a suite for it, run: shinpan init {example}")
    if (template := options.template) is not None and template not in TEMPLATES:
        raise InputError(f"No template is called '{template}'. {choices_hint(template, TEMPLATES)}")
    for file in filter(_holds_documents, files):
        raise InputError(
            f"{file}: it holds documents, and a suite needs cases. Have a model write those first:\n"
            f"  shinpan cases {shlex.quote(str(file))} --count {USUAL_COUNT} --model openai:MODEL "
            "--out cases.jsonl\n"
            "  shinpan init cases.jsonl --python app.py:answer"
        )
    if options.runs and len(files) > 1:
        raise InputError("A system is run on one file of cases. Name only that file.")
    if (options.prompt or options.model_url) and not options.model:
        flag = "--prompt" if options.prompt else "--model-url"
        raise InputError(f"{flag} needs the model to run. Add it, as in --model openai:MODEL.")
    if len(options.model) > 1 and len(options.prompt) not in (0, 1, len(options.model)):
        raise InputError(
            "Give one --model for all the prompts, one --prompt for all the models, or as many of each."
        )


def _holds_documents(path: Path) -> bool:
    """Say whether a path is a document, or a folder with one. A text file alone may be a table."""
    if path.is_dir():
        return any(each.suffix.lower() in (*_DOCUMENTS, ".txt") for each in path.rglob("*"))
    return path.suffix.lower() in _DOCUMENTS and path.exists()


def _refuse_wrong_suite(suite: Suite, cases: Sequence[Case], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)  # the systems' paths start there
    placed = suite.changed(folder=path.parent)
    check_suite(placed)
    for problem in duplicate_systems(placed, cases):
        raise InputError(f"{path} was not written: {problem}")


def _write(path: Path, text: str, *, force: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    if force or not path.with_name(SCHEMA_FILE).exists():
        path.with_name(SCHEMA_FILE).write_text(json.dumps(suite_schema(), indent=1) + "\n", encoding="utf-8")


def _example_rows(options: InitOptions) -> list[dict[str, str]]:
    """Return the template's example cases, without their outputs where a system is to make those."""
    return [
        {name: cell for name, cell in row.items() if not (options.runs and looks_like_output(name))}
        for row in example_rows(options.template or "general", options.language or "en")
    ]


def _open_suite(guessed: GuessedSource, options: InitOptions, folder: Path) -> str:
    """Return a suite that says which columns are still to be chosen, and refuses to run until then."""
    data = guessed.keys["data"]
    by_file = [name for name in data if name != QUESTIONS] if isinstance(data, Mapping) else []
    systems = by_file or list(guessed.keys.get("systems", ()))
    return suite_text(
        options.template or ("checklist" if guessed.items else "general"),
        options.language or language_of([str(guessed.head.table.head(5).rows())]),
        {**guessed.keys, "data": _relative_data(data, folder)},
        options.baseline or (guess_baseline(systems) if len(systems) > 1 else None),
        options.chosen_judge.keys,
        open=guessed.guess.open,
        unused=guessed.unused,
        items=guessed.items,
    )


def _baseline(systems: Sequence[str], options: InitOptions) -> str | None:
    is_a_choice = len(options.model) > 2  # among models, none of which is the old one
    if len(systems) < 2 or is_a_choice:
        return None
    return systems[0] if options.runs else guess_baseline(systems)


def _systems_to_run(options: InitOptions, folder: Path, input_column: str) -> dict[str, _Entry]:
    """Return the keys of each system on the command line by its name, with paths that start at `folder`."""
    named = [*_model_entries(options, folder, input_column), *_code_entries(options, folder)]
    counts, seen, entries = Counter(name for name, _ in named), Counter[str](), {}
    for name, entry in named:
        seen[name] += 1
        is_own_code = len(named) == 1 and entry.keys() & {"python", "command"}
        if is_own_code and (setup := setup_for(folder, entry.get("command", ["python"]))):
            entry["setup"] = setup
        entries[name if counts[name] == 1 else f"{name}-{seen[name]}"] = entry
    return entries


def _model_entries(options: InitOptions, folder: Path, input_column: str) -> Iterator[tuple[str, _Entry]]:
    models, prompts = options.model, options.prompt
    for place in range(max(len(models), len(prompts))):
        model, prompt = models[place % len(models)], prompts[place % len(prompts)] if prompts else None
        entry = {"model": model} | ({"base_url": options.model_url} if options.model_url else {})
        if prompt:
            # A prompt that takes in the question is the whole message. Any other goes before the question.
            uses = map(fold, variables_in(template_text(prompt), str(prompt)))
            is_message = not {"input", "messages", fold(input_column)}.isdisjoint(uses)
            entry["prompt" if is_message else "system_prompt"] = _relative(prompt.resolve(), folder)
        of_model = model.partition(":")[2].rpartition("/")[2] or model.rstrip(":")
        yield prompt.stem if prompt and len(prompts) >= len(models) else of_model, entry


def _code_entries(options: InitOptions, folder: Path) -> Iterator[tuple[str, _Entry]]:
    for written in options.python:
        source, colon, function = written.rpartition(":")
        moved = _relative(Path(source).resolve(), folder) if source.endswith(".py") else source
        same_file = sum(each.startswith(source + colon) for each in options.python) > 1
        name = function if same_file else Path(source.removesuffix(".py")).name
        yield name or "app", {"python": moved + colon + function}
    for written in options.command:
        try:
            words = command_words(written) or [written]
        except ValueError as error:
            raise InputError(f"--command {written}: {str(error).lower()}. Quote it as in a shell.") from None
        if os.path.sep != "/" and words[0].lower().endswith(".py"):  # Windows reads no #! line
            words.insert(0, "python")
        paths = [word for place, word in enumerate(words) if place or {"/", os.path.sep} & set(word)]
        files = list(filter(os.path.isfile, paths))
        moved_words = [_relative_word(word, folder) if word in files else word for word in words]
        yield Path(files[-1] if files else words[0]).stem or "app", {"command": moved_words}
    for url in options.url:
        yield "api", {"url": url}


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder.resolve())).as_posix()


def _relative_word(word: str, folder: Path) -> str:
    """Return a command's file as seen from `folder`. A link stays one, as a virtual environment needs."""
    if Path(word).is_absolute():
        return word
    path = _relative(Path(word).parent.resolve() / Path(word).name, folder)
    return f"./{path}" if Path(word).name != word and "/" not in path else path


def _relative_data(data: Path | Mapping[str, Path], folder: Path) -> object:
    if isinstance(data, Mapping):
        return {system: _relative_data(file, folder) for system, file in data.items()}
    return _relative(data.resolve(), folder)


def _found_checks(
    cases: Sequence[Case], uses: Mapping[str, str], baseline: str | None, *, runs_code: bool
) -> dict[str, Any]:
    """Return the values of checks.jinja. A column's name is only a guess, so it is held against the cells."""
    checks = {}
    if runs_code or any(case.outputs for case in cases):  # a `model` system gives only text
        checks["tools"] = Check(tool_calls=ToolCallsCheck(expected=uses.get("tools", "")))
        checks["relevant"] = Check(retrieval=RetrievalCheck(relevant=uses.get("relevant", "")))
    checks["required"] = Check(contains=uses.get("required"))
    has_failed = any(
        baseline in (None, name) for case in cases for trial in case.trials for name in trial.faults or ()
    )
    found = {}
    for use, check in checks.items():
        if use not in uses or any(case_problems(check, cases)):
            continue
        passes = list(_passes(check, cases, baseline))
        if use == "required" and passes and not any(passes):
            continue  # it describes what to say, and is not the text itself
        is_whole = all(expected_cells(check, case, baseline or "") for case in cases)
        # A rule that the baseline breaks would fail even an improvement. One yet to be run shows nothing.
        is_rule = is_whole and len(passes) >= len(cases) and all(passes) and not has_failed
        found[use] = {"column": json.dumps(uses[use], ensure_ascii=False), "is_rule": is_rule}
    outputs = (each for case in cases for each in case.outputs.items())
    depths = [len(output.retrieved or ()) for system, output in outputs if baseline in (None, system)]
    return {**found, "k": max(depths, default=0) or _USUAL_K}


def _corrections(suite: Suite, cases: Sequence[Case]) -> dict[str, bool]:
    """Return what a first draft needs: no rule that the baseline breaks, and a criterion for `must_pass`."""
    rules = (each.check for each in suite.criteria if each.check and each.max_failures is not None)
    corrections = {
        "is_rule_broken": not all(all(_passes(check, cases, suite.baseline)) for check in rules),
        "acceptable": any(case.must_pass for case in cases) and not any(map(is_pass_fail, suite.criteria)),
    }
    return corrections if any(corrections.values()) else {}


def _passes(check: Check, cases: Sequence[Case], baseline: str | None) -> Iterator[bool]:
    """Yield whether each output of the baseline passes, or of every system where there is no baseline."""
    for case in (trial for each in cases for trial in each.each_trial()):
        for system, output in case.outputs.items():
            if baseline in (None, system) and (cells := expected_cells(check, case, system)) is not None:
                yield assess(check, output, cells, "en").score == 1


def _column_lines(guessed: GuessedSource, unused: Mapping[str, str | None]) -> Iterator[str]:
    if guessed.head.shape:
        yield f"  read as: {guessed.head.shape}"
    for name, column in guessed.fields.items():
        if name in ("task", "group") or not (guessed.head.shape and column == name):
            yield f"  {name}: the column '{column}'"
    if guessed.items:
        yield f"  checklist: the column '{guessed.items}'"
    for column, holds in guessed.guess.refused.items():
        yield f"  not an output: '{column}', which holds {holds}"
    for column in guessed.guess.no_ids:
        yield f"  not the id: '{column}', which does not name each case once. The input does instead"
    for column, field in list(unused.items())[:_MOST_UNUSED]:
        how = f"`{field}: {quoted(column)}`" if field else "it as `reference`, `context` or `guide`"
        yield f"  not used: {quoted(column)}. To show it to the judge, add {how} under `columns`"
    if len(unused) > _MOST_UNUSED:
        yield f"  not used: {len(unused) - _MOST_UNUSED} more, which the suite lists"


def _judge_lines(judge: ChosenJudge | None) -> Iterator[str]:
    yield f"  judge: {with_default_model(judge.keys.get('model', '')) if judge else 'none is needed'}"
    yield from (f"    {note}" for note in (judge.notes if judge else ()))
    yield ""


def _open_lines(guessed: GuessedSource, judge: ChosenJudge) -> Iterator[str]:
    yield from _column_lines(guessed, guessed.unused)
    yield from _judge_lines(judge)
    for name, names in guessed.guess.open.items():
        yield f"Cannot tell which column holds the {name}. It may be {' or '.join(map(quoted, names))}."
    yield (
        f"In the suite, replace each '{OPEN}' under `columns`. Or write it again with --force, naming the "
        "columns as in --input COLUMN --output OLD --output NEW."
    )


def _suite_lines(
    suite: Suite, template: str | None, source: TriedSource, systems: Sequence[str]
) -> Iterator[str]:
    for system in systems:
        yield f"  {'baseline' if system == suite.baseline else 'system'}: {system}{_origin(suite, system)}"
    if not suite.paired and source.shares_inputs:
        yield (
            "  paired: false, because the systems' ids differ. Their inputs are the same, and pairing needs "
            "fewer cases: name a column that they share as `id` under `columns`, and remove `paired`"
        )
    elif not suite.paired:
        yield "  paired: false, because the systems have few or no cases in common. Each is scored on its own"
    if suite.sample:
        yield f"  sample: {suite.sample} cases of each system, drawn at random. Remove it to judge them all"
    yield from _user_lines(suite, source)
    chosen = template if template in TEMPLATES else f"{template}, to suit the cases" if template else "none"
    yield f"  template: {chosen} (--template takes {', '.join(TEMPLATES)})"
    read = set[str]()
    for criterion in suite.criteria:
        if criterion.check:
            read.update(columns := criterion.check.columns.values())
            origins = "".join(f", from the column '{column}'" for column in columns)
            yield f"  {'check' if criterion.max_failures is None else 'rule'}: {criterion.name}{origins}"
    for use, column in other_uses(column_names(source.read.cases)).items():
        if use != "policy" and column not in read:
            yield f"  no check reads '{column}': its cells or the outputs do not fit one. See docs/rules.md"
    if written := sum(case.model_origin is not None for case in source.read.cases):
        own = len(source.read.cases) - written
        share = f"{written:,} of the cases. Your own {own:,} are guarded apart" if own else "all the cases"
        yield f"  model-written: {share}"
    if marked := sum(case.must_pass for case in source.read.cases):
        names = ", ".join(each.name for each in suite.criteria if is_pass_fail(each))
        yield f"  must_pass: {marked} of the cases, on every pass/fail criterion: {names}"


def _user_lines(suite: Suite, source: TriedSource) -> Iterator[str]:
    if scripts := [case.script for case in source.read.cases if case.script]:
        scripted, simulated = (
            sum(bool(getattr(each, part)) for each in scripts) for part in ("turns", "simulator")
        )
        yield f"  conversations: {scripted:,} follow their `turns`, and {simulated:,} have a simulated user"
    if suite.user:
        yield f"  user: {suite.user.model}, which plays the user in each case that has a `goal`"


def _origin(suite: Suite, system: str) -> str:
    """Say where a system's outputs come from, as the rest of the line that names it."""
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


def _advice_lines(suite: Suite, path: Path, source: TriedSource, systems: Sequence[str]) -> Iterator[str]:
    yield from (f"Warning: {warning.en}" for warning in source.read.warnings)
    if suite.judges:
        yield METHODS[suite.method if suite.method in methods_in(suite) else methods_in(suite)[0]].advice
    if len(systems) > 2 and suite.baseline:
        yield "To name the best of them, and not hold each against the baseline, remove `baseline`."
    elif len(systems) > 2:
        yield "The run will name the best of them. To hold each against one of them, set `baseline`."
    if len(systems) > 3 and suite.paired:
        yield "To choose among many systems, `listwise` ranks them all in one prompt."
    if len(systems) == 1:
        yield "Each run is shown beside the one before. For a decision, `compare` two runs or `pin` one."
        if suite.needs_a_ref:
            yield "Once the system is committed, --against HEAD compares your later changes with that commit."
        else:
            yield "To gate on its scores alone, set `gate.min` or a rule."
    if len(cases := source.read.cases) < suite.gate.min_cases and (len(systems) > 1 or suite.systems_to_run):
        yield f"A pass needs {suite.gate.min_cases} cases or more. With fewer, expect `inconclusive`."
        facts = RunFacts(more_cases=more_cases(suite, source.read))
        yield from (each.en for each in where_to_find_cases(USUAL_COUNT - len(cases), facts))
    named = " --name first" if len(systems) == 1 else ""
    yield "\nCheck the lines above and edit the criteria, then:"
    yield f"  shinpan run {path} --dry-run\n  shinpan run {path}{named} --out report"
