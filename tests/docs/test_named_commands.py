"""Each command and flag that advice, an error, the help or the manual names is one that exists."""

import ast
import re

import pytest

from shinpan.messages import entries
from tests.docs.test_manual import PAGES, ROOT, VERBS

SOURCE = ROOT / "src/shinpan"
FLAGS = {
    verb: {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    for verb, command in VERBS.items()
}
OUR_FLAGS = {"--version"}.union(*FLAGS.values())
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
OTHER_PROGRAMS = re.compile(r"(git|python -m) .*")
COMMAND = re.compile(r"(?:`|^ *|: )shinpan ([a-z][^`\n]*)", re.MULTILINE)


def strings_in(file):
    nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def texts_of(kind):
    if kind == "messages":
        catalogues = (entries(file.stem) for file in SOURCE.glob("messages/*.toml"))
        return [words for each in catalogues for text in each.values() for words in (text.en, text.ja)]
    if kind == "manual":
        pages = (
            re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL) for page in PAGES
        )
        return [f"`{code}`" for page in pages for code in re.findall(r"`((?:shinpan |--)[^`]+)`", page)]
    # A string with no space is an argument for git or pip, and no sentence.
    return [text for file in SOURCE.rglob("*.py") for text in strings_in(file) if " " in text]


def unknown_names(text):
    for line in COMMAND.findall(text):
        words = tuple(re.findall(r"[a-z]+", line))
        verbs = [verb for verb in VERBS if verb[: len(words)] == words[: len(verb)]]
        if not verbs and f"`shinpan {line}" in text:
            yield line
        yield from (flag for flag in FLAG.findall(line) if verbs and flag not in FLAGS[verbs[0]])
    yield from (flag for flag in FLAG.findall(OTHER_PROGRAMS.sub("", text)) if flag not in OUR_FLAGS)


@pytest.mark.parametrize("kind", ["messages", "errors and help", "manual"])
def test_named_commands_and_flags_exist(kind):
    assert {(name, text) for text in texts_of(kind) for name in unknown_names(text)} == set()


def test_a_wrong_verb_or_flag_would_be_found():
    wrong = "Try `shinpan judge`, `shinpan history --baseline v1` or --no-such-flag."
    assert list(unknown_names(wrong)) == ["judge", "--baseline", "--no-such-flag"]
