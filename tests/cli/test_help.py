"""The help: its groups, its examples, and how it reads in 80 columns."""

import shlex

import pytest
import typer.main

from shinpan.cli.app import GROUPS, app
from shinpan.cli.help import OPTION_GROUPS
from tests.support.command import shinpan_command

ROOT = typer.main.get_command(app)


def paths(command=ROOT, path=()):
    yield path
    for name, each in getattr(command, "commands", {}).items():
        yield from paths(each, (*path, name))


each_help = pytest.mark.parametrize("path", list(paths()), ids=lambda path: " ".join(("shinpan", *path)))


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def parse(words):
    """Read a command line as a run would, and stop short of running it."""
    command = ROOT
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command.make_context(command.name, words)


def test_every_command_is_listed_in_a_group():
    sections = dict(
        each.split(":\n", 1) for each in shinpan_command("--help").out.split("\n\n") if ":\n" in each
    )
    listed = [line.split()[0] for title in GROUPS for line in sections[title].splitlines() if line[2] != " "]
    assert sorted(listed) == sorted(ROOT.commands), "Add the command to GROUPS in cli/app.py."


@each_help
def test_help_opens_with_examples_that_parse(path):
    heading, *examples = shinpan_command(*path, "--help").out.split("\n\n")[0].splitlines()
    assert heading in ("Example:", "Examples:") and examples
    for example in examples:
        program, *words = shlex.split(example.partition(" > ")[0])
        assert (program, *words[: len(path)]) == ("shinpan", *path)
        parse(words)


@pytest.mark.parametrize(
    "wrong", ["run", "run a.yaml b.yaml", "run a.yaml --lmit 3", "run a.yaml --limit few"]
)
def test_a_wrong_example_would_be_found(wrong):
    with pytest.raises(Exception, match=r"Missing|extra argument|No such option|valid integer"):
        parse(wrong.split())


@each_help
def test_help_fits_and_nothing_is_cut_short(path):
    lines = shinpan_command(*path, "--help").out.splitlines()
    assert [line for line in lines if len(line) > 80 or (line.endswith("...") and "Usage" not in line)] == []


@pytest.mark.parametrize("name", OPTION_GROUPS)
def test_grouped_options_exist_and_each_option_is_shown_once(name):
    flags = [each.opts[0] for each in ROOT.commands[name].params if each.param_type_name == "option"]
    assert set(" ".join(OPTION_GROUPS[name].values()).split()) <= set(flags)
    lines = shinpan_command(name, "--help").out.replace("-v, ", "").splitlines()
    assert sorted(line.split()[0] for line in lines if line.startswith("  --")) == sorted([*flags, "--help"])
