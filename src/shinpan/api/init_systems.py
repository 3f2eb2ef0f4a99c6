"""The `systems` that `init` writes for code, endpoints and prompts that are named on the command line."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from shinpan.errors import InputError
from shinpan.systems.lock_files import setup_for
from shinpan.systems.model import template_text
from shinpan.systems.templates import variables_in
from shinpan.text import command_words, fold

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
