"""What passes between shinpan and a system's process, on any platform, and which commands start one."""

import json
import ntpath
import os
import sys
import threading
from dataclasses import dataclass
from datetime import datetime
from types import SimpleNamespace

import pytest

import shinpan
from shinpan import text
from shinpan.commands import init as init_systems
from shinpan.suite.yaml_file import read_yaml
from shinpan.systems.scripts.function_worker import returned_as_json
from tests.support.agents import checks_suite
from tests.support.command import shinpan_command

LOCK = threading.Lock()


@dataclass
class Traced:
    output: str
    span: object


def test_values_that_are_not_json_beside_an_output_are_ignored(project):
    project.questions(2)
    source = """
        import datetime, decimal, sys
        def answer(case):
            beside = {"at": datetime.datetime.now(), "client": sys.stdin, "tags": {"a"}, (1, 2): b"raw"}
            beside["all"] = beside
            return {"output": "Yes", "cost": decimal.Decimal("0.5"), **beside}
    """
    project.write("app.py", source)
    project.suite(
        {"app": {"python": "app.py:answer"}}, criteria=[{"name": "it", "check": {"pattern": "^Yes$"}}]
    )
    result = project.run()
    assert (result["systems"][0]["mean"], result["failures"]) == (1, [])
    assert {each["measure"]: each["mean"] for each in result["measures"]}["cost"] == 0.5


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (Traced("Yes", LOCK), {"output": "Yes"}),
        ({"reply": {"text": "Yes", "client": LOCK}}, {"reply": {"text": "Yes"}}),
        ([{"role": "assistant", "content": "Yes", "raw": LOCK}], [{"role": "assistant", "content": "Yes"}]),
        ({"output": {"due": datetime(2026, 5, 1)}}, {"output": {"due": "2026-05-01T00:00:00"}}),
        ({"output": "Yes", "input": LOCK, "messages": [LOCK], "callback": LOCK}, {"output": "Yes"}),
        ({"output": "", "error": OSError("Down")}, {"output": "", "error": "Down"}),
        ({"output": {"due": LOCK}}, None),
        ({"role": "assistant", "toolCalls": [LOCK]}, None),
        ({"output": "Yes", "context": [LOCK]}, None),
        ([{"role": "assistant", "tool_calls": [LOCK]}], None),
        (LOCK, None),
    ],
)
def test_nothing_is_left_out_of_the_answer_itself(value, written):
    if written is None:
        with pytest.raises(TypeError, match="it returned a lock"):
            returned_as_json(value)
    else:
        assert json.loads(returned_as_json(value)) == written


@pytest.mark.parametrize("code_page", ["cp932", "cp1252"])
def test_a_child_python_reads_and_writes_japanese_whatever_its_code_page(monkeypatch, tmp_path, code_page):
    monkeypatch.setenv("PYTHONIOENCODING", code_page)
    script = "import json, sys; print(len(json.load(sys.stdin)['input']), '\\u6587\\u5b57')"
    systems = {"app": {"command": [sys.executable, "-S", "-c", script]}}
    keys = checks_suite([{"input": "表示できますか", "gold": "7 文字"}], {"equals": "gold"}, systems=systems)
    assert shinpan.run(keys, store=tmp_path).systems[0].mean == 1


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (r"python scripts\app.py --fast", ["python", r"scripts\app.py", "--fast"]),
        (r'"C:\Program Files\app.exe" \\host\a\ #1', [r"C:\Program Files\app.exe", "\\\\host\\a\\", "#1"]),
        (r"C:\Users\O'Neil\app.exe", [r"C:\Users\O'Neil\app.exe"]),
        (r"node 'my app\a.js'", ["node", r"my app\a.js"]),
    ],
)
def test_on_windows_a_backslash_is_part_of_a_path(monkeypatch, command, words):
    monkeypatch.setattr(text, "os", SimpleNamespace(path=ntpath))
    assert text.command_words(command) == words


def test_on_windows_init_gives_a_script_its_python(project, monkeypatch):
    windows = SimpleNamespace(**vars(os) | {"path": ntpath})
    monkeypatch.setattr(text, "os", windows)
    monkeypatch.setattr(init_systems, "os", windows)
    monkeypatch.chdir(project.folder)
    project.write(r"scripts\app.py", "print('Yes')")
    ran = shinpan_command("init", "questions.csv", "--command", r"scripts\app.py", "--judge", "local")
    assert ran.code == 0, ran.err
    [system] = read_yaml(project.folder / "suite.yaml")["systems"].values()
    assert [word.replace("\\", "/") for word in system["command"]] == ["python", "scripts/app.py"]


def test_only_the_commands_that_the_manual_names_run_a_system(project):
    project.questions(2)
    project.write("app.py", "def answer(case): open('ran', 'a').write('x'); return 'Yes quality=4'")
    project.suite({"app": {"python": "app.py:answer"}})
    ran = project.write("ran", "")

    def runs(*command):
        ran.write_text("")
        project.command(*command)
        return len(ran.read_text())

    assert (runs("run", "--dry-run"), runs("explain", "--dry-run")) == (0, 0)
    assert (runs("doctor"), runs("explain")) == (1, 2)
    for command in (["explain"], ["show", "q000"], ["audit"], ["drift"], ["history"], ["align"]):
        assert runs(*command) == 0, command
