"""The catalogue against the code that uses it."""

import ast
import re
from pathlib import Path
from string import Formatter

import pytest

import shinpan
from shinpan.messages import entries, listed, message
from shinpan.text import Text

SOURCE = Path(shinpan.__file__).parent
MODULES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in SOURCE.rglob("*.py")}
# These are sent to a judge, so they are prompts, and part of its requests' keys.
PROMPT_TEXT = {"errors.py", "probes.py"}


def calls_of(name):
    for path, module in MODULES.items():
        for node in ast.walk(module):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == name:
                yield path, node


def fields_of(entry):
    names = (name for text in (entry.en, entry.ja) for _, name, _, _ in Formatter().parse(text) if name)
    return {re.split(r"[.\[]", name)[0] for name in names}


@pytest.mark.parametrize("file", sorted(path.stem for path in (SOURCE / "messages").glob("*.toml")))
def test_every_entry_is_well_formed_in_both_languages(file):
    for name, entry in entries(file).items():
        assert isinstance(entry.en, str) and isinstance(entry.ja, str), name
        assert all(field.isidentifier() for field in fields_of(entry)), name


def test_every_message_is_in_the_catalogue_and_is_given_its_values():
    for path, call in calls_of("message"):
        if isinstance(key := call.args[0], ast.Constant):
            file, _, name = key.value.partition(".")
            given = {keyword.arg for keyword in call.keywords}
            assert None in given or fields_of(entries(file)[name]) <= given, (path.name, key.value)


def test_no_japanese_sentence_stands_in_the_logic():
    for path, call in calls_of("Text"):
        if path.parent.name != "messages" and path.name not in PROMPT_TEXT:
            assert not re.search("[ぁ-ヿ一-龥]", ast.unparse(call)), (path.name, call.lineno)


def test_values_are_counted_and_stay_text(monkeypatch):
    entry = Text("{name} has {cases:#case}", "{name} は {cases:,} 件")
    monkeypatch.setattr("shinpan.messages.entries", lambda file: {"entry": entry})
    assert message("any.entry", name=Text("{it}", "それ"), cases=1) == Text("{it} has 1 case", "それ は 1 件")
    assert message("any.entry", name="x", cases=1200).en == "x has 1,200 cases"
    assert listed("abcdefga") == Text("a, b, c, d, e and 2 more", "a、b、c、d、e ほか 2 件")
