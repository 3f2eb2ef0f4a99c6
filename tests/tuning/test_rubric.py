"""`shinpan rubric`, through the command line."""

import json
import re

import polars as pl
import pytest
from typer.testing import CliRunner

from shinpan.cli.app import app
from shinpan.errors import InputError, ShinpanError
from shinpan.suite.schema import Rubric
from shinpan.suite.yaml_file import parse_yaml
from shinpan.tuning.rubric import rubric_yaml
from tests.support.judge_server import fitting
from tests.support.methods import case_of, planned, suite_of
from tests.support.suites import cases, qualities

EDGE = {"situation": "空の出力", "guidance": "no: 1 点"}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rubric(*arguments):
    return CliRunner().invoke(app, ["rubric", *arguments], catch_exceptions=False)


def served(server):
    return ["--judge", "openai:fake", "--base-url", server.base_url]


def test_a_written_rubric_loads_in_a_suite_and_changes_the_signature(judge_server, tmp_path):
    judge_server.answer = lambda body: fitting(
        body, description="金額が正しい", edge_cases=[EDGE], qualities=["a"]
    )
    options = ["--domain", "通話の要約", "--scale", "1", "3", "--strictness", "strict", "--language", "ja"]
    done = rubric("正確さ", *options, "--out", "r.yaml", *served(judge_server))

    asked = judge_server.bodies[0]["messages"][-1]["content"]
    assert "通話の要約" in asked and "厳しめ" in asked and "Warning" not in done.stderr
    assert "金額が正しい" in (tmp_path / "r.yaml").read_text(encoding="utf-8")
    plain, guided = (
        suite_of(criteria=[{"name": "正確さ", "scale": [1, 3], "rubric": r}]) for r in (None, "r.yaml")
    )
    assert [level.score for level in guided.criteria[0].rubric.levels] == [1, 2, 3]
    [before], [after] = planned(plain, case_of()), planned(guided, case_of())
    assert "no: 1 点" in after.request.instructions
    assert before.blanks[0].signature != after.blanks[0].signature


def test_a_criterion_of_several_qualities_is_warned_of_and_a_wide_scale_gets_five_levels(judge_server):
    judge_server.answer = lambda body: fitting(body, qualities=["clarity", "accuracy"])
    done = rubric("quality", "--scale", "0", "100", *served(judge_server))
    assert "more than one thing" in done.stderr
    assert [level["score"] for level in parse_yaml(done.stdout, "")["levels"]] == [0, 25, 50, 75, 100]


def test_a_rubric_with_empty_levels_is_asked_for_again_and_never_saved(judge_server, tmp_path):
    judge_server.answer = lambda body: fitting(body, description=" ")
    with pytest.raises(ShinpanError, match="empty"):
        rubric("quality", "--out", "r.yaml", *served(judge_server))
    assert len(judge_server.bodies) == 3 and not (tmp_path / "r.yaml").exists()


@pytest.mark.parametrize("text", ["no", "a: b # c", "- x\n  y\nz", "007", "長い説明 " * 50 + "。", '"\\'])
def test_any_text_survives_the_file(text):
    written = Rubric(guidelines=(text,))
    assert Rubric.model_validate(parse_yaml(rubric_yaml(written), "")) == written


def labelled_suite(folder, server, count=40, **columns):
    rows = cases(count, old=lambda number: number % 5 + 1, **columns)
    pl.DataFrame(rows).write_csv(folder / "cases.csv")
    labels = [
        {"id": row["id"], "system": "v1", "score": qualities(row["v1"])[0], "rater": "r"} for row in rows
    ]
    pl.DataFrame(labels).write_csv(folder / "labels.csv")
    criterion = {"name": "accuracy", "rubric": {score: f"Level {score}" for score in range(1, 6)}}
    suite = {"data": "cases.csv", "systems": ["v1", "v2"], "baseline": "v1", "criteria": [criterion]}
    (folder / "suite.yaml").write_text(json.dumps(suite | {"judge": server.judge()}), encoding="utf-8")
    return ["accuracy", "--suite", "suite.yaml", "--labels", "labels.csv"]


def lenient_until_shown_examples(body):
    instructions, case_text = (message["content"] for message in body["messages"])
    [quality] = qualities(case_text)
    return fitting(body, score=quality if qualities(instructions) else min(quality + 1, 5))


def test_anchoring_takes_examples_from_labels_and_measures_on_the_other_cases(judge_server, tmp_path):
    judge_server.answer = lenient_until_shown_examples
    done = json.loads(rubric(*labelled_suite(tmp_path, judge_server), "--json").stdout)

    assert [qualities(level["example"]) for level in done["rubric"]["levels"]] == [[1], [2], [3], [4], [5]]
    agreement = done["agreement"]
    learned = done["rubric"]["learned_from"]
    assert (agreement["cases"], len(learned), agreement["after"]["exact"]) == (15, 25, 1)
    assert (
        agreement["change"] == pytest.approx(agreement["before"]["exact"] - 1)
        and agreement["interval"][1] < 0
    )
    asked = {
        int(re.search(r"Question (\d+)", body["messages"][1]["content"])[1]) for body in judge_server.bodies
    }
    assert len(judge_server.bodies) == 30
    assert (
        asked.isdisjoint(int(id[1:]) for id in learned) and set(done["examples"].values()) <= learned.keys()
    )


def test_anchoring_holds_out_whole_groups_and_admits_to_no_change(judge_server, tmp_path):
    judge_server.answer = lambda body: fitting(body, score=3)
    done = rubric(
        *labelled_suite(tmp_path, judge_server, group=lambda number: f"g{number % 20}"), "--out", "r.yaml"
    )
    written = suite_of(criteria=[{"name": "a", "rubric": "r.yaml"}]).criteria[0].rubric
    learned = {int(id[1:]) for id in written.learned_from}
    assert "no clear change" in done.stdout and f"On {40 - len(learned)} cases" in done.stdout
    assert written.levels[0].example and learned == {(number + 20) % 40 for number in learned}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["accuracy", "--scale", "5", "1"], "lowest, highest"),
        (["accuracy", "--out", "suite.yaml"], "does not exist yet"),
        (["accuracy", "--anchor"], "--suite"),
        (["acuracy", "--suite", "suite.yaml"], "Did you mean 'accuracy'"),
        (["accuracy", "--suite", "suite.yaml", "--anchor"], "needs human labels"),
        (["accuracy", "--suite", "suite.yaml", "--labels", "labels.csv"], "give 0 and 9"),
    ],
)
def test_bad_settings_are_refused_before_a_call(judge_server, tmp_path, arguments, message):
    labelled_suite(tmp_path, judge_server, count=9)
    with pytest.raises(InputError, match=message):
        rubric(*arguments, *served(judge_server))
    assert not judge_server.bodies
