"""No verb writes over a file that it reads."""

import json
import shutil
from pathlib import Path

import pytest

import shinpan
from shinpan.errors import InputError
from tests.support.command import shinpan_command
from tests.support.suites import cases, suite

SUITE_INPUTS = [
    "suite.yaml",
    "cases.jsonl",
    "labels.csv",
    "rubric.yaml",
    "own.jinja",
    ".shinpan/store.sqlite",
]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = lambda body: "Score: 4"
    Path("cases.jsonl").write_text(lines(cases(3)))
    Path("labels.csv").write_text("id,system,criterion,score\nc000,v1,accuracy,4\n")
    Path("rubric.yaml").write_text("guidelines: [Be strict.]\n")
    Path("own.jinja").write_text("Rate {{ output }} as an answer to {{ input }}. End with Score: N")
    Path("scores.csv").write_text(
        "id,system,score,set\n" + "".join(f"c00{n},{name},4,x\n" for n in range(3) for name in ("v1", "v2"))
    )
    criteria = [{"name": "accuracy", "rubric": "rubric.yaml"}]
    files = {"labels": "labels.csv", "prompts": {"score": "own.jinja"}}
    Path("suite.yaml").write_text(
        json.dumps(suite("cases.jsonl", judge_server.judge(), criteria=criteria, **files))
    )
    ran = shinpan_command("run", "suite.yaml")
    assert ran.code == 3, ran.err
    judge_server.bodies.clear()
    Path("out").mkdir()
    yield
    assert judge_server.bodies == []


def assert_refused(command, kept):
    before = Path(kept).read_bytes()
    ran = shinpan_command(*command.split())
    assert (ran.code, "would be overwritten" in ran.err) == (2, True), ran.err
    assert Path(kept).read_bytes() == before


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("run suite.yaml --repeat 2 --out out", "summary.md"),
        ("audit suite.yaml --out out", "audit.json"),
        ("drift suite.yaml --out out", "audit.html"),
        ("report suite.yaml --out out", "result.json"),
        ("report --out out", "report.html"),
        ("history suite.yaml --out out", "history.html"),
        ("analyze scores.csv --suite suite.yaml --out out", "junit.xml"),
        ("export suite.yaml --out out/a.csv", "a.csv"),
        ("export --what labels --out out/a.csv", "a.csv"),
        ("export suite.yaml --what training --out out/a.jsonl", "a.jsonl"),
        ("aws submit suite.yaml --out out", "judgments.csv"),
        ("aws fetch some-run suite.yaml --out out", "judgments.jsonl"),
    ],
)
def test_no_link_leads_a_verb_to_a_suites_files(command, output):
    link = Path("out", output)
    for name in SUITE_INPUTS:
        for make in (link.symlink_to, link.hardlink_to):
            make(Path(name).absolute())
            assert_refused(command, name)
            link.unlink()


@pytest.mark.parametrize(
    ("command", "source", "name"),
    [
        ("analyze judgments.csv --where set=x --out .", "scores.csv", "judgments.csv"),
        ("analyze scores.csv judgments.csv --out new/..", "scores.csv", "judgments.csv"),
        ("analyze scores.csv --cases judgments.jsonl --out out/..", "cases.jsonl", "judgments.jsonl"),
        ("analyze scores.csv --labels judgments.csv --out .", "labels.csv", "judgments.csv"),
        ("run suite.yaml --labels judgments.csv --out .", "labels.csv", "judgments.csv"),
        ("audit audit.json --out .", "cases.jsonl", "audit.json"),
        ("drift scores.csv --against audit.json --out .", "cases.jsonl", "audit.json"),
        ("drift suite.yaml --against audit.json --out .", "cases.jsonl", "audit.json"),
        ("export --out unknown.csv", "scores.csv", "unknown.csv"),
        ("init shinpan.schema.json --force --out new.yaml", "cases.jsonl", "shinpan.schema.json"),
        ("init cases.yaml --force --out ./cases.yaml", "cases.jsonl", "cases.yaml"),
    ],
)
def test_an_input_that_has_an_outputs_name_is_kept(command, source, name):
    shutil.copy(source, name)
    assert_refused(command, name)


def test_python_refuses_too():
    shutil.copy("scores.csv", "judgments.csv")
    shutil.copy("cases.jsonl", "judgments.jsonl")
    with pytest.raises(InputError, match="would be overwritten"):
        shinpan.analyze({"old": "scores.csv", "new": Path("judgments.csv")}, out=Path.cwd())
    with pytest.raises(InputError, match="would be overwritten"):
        shinpan.run("suite.yaml", data="judgments.jsonl", out=".")


@pytest.mark.parametrize(
    "command",
    ["review suite.yaml --export labels.csv", "rubric accuracy --suite suite.yaml --out rubric.yaml"],
)
def test_a_sheet_and_a_rubric_replace_nothing(command):
    file = Path(command.split()[-1])
    before = file.read_bytes()
    assert (shinpan_command(*command.split()).code, file.read_bytes()) == (2, before)


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("run suite.yaml --out .", 3),
        ("report --out .", 0),
        ("export --out again.xlsx", 0),
        ("export --out again.jsonl", 0),
        ("export --what labels --out again.csv", 0),
    ],
)
def test_earlier_outputs_are_replaced(command, code):
    assert [shinpan_command(*command.split()).code for _ in range(2)] == [code, code]
