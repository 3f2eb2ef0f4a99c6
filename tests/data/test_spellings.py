import pytest

import shinpan
from tests.support.suites import cases, honest, suite

TYPOS = ["old.", "Old", "old ", "ｏｌｄ", "o-ld", "old\u200b", "oldd"]


def scores(**names):
    return [
        {"id": str(id), "system": system, "criterion": "tone", "judge": "first", "score": 3 + id % 2} | names
        for id in range(40)
        for system in ("old", "new")
    ]


def with_first(rows, **cells):
    return [rows[0] | cells, *rows[1:]]


def typo_warnings(result):
    return [warning for warning in result.warnings if "typo" in warning or "入力ミス" in warning]


@pytest.mark.parametrize(
    ("column", "typo", "usual"),
    [
        *(("system", typo, "old") for typo in TYPOS),
        ("judge", "first,", "first"),
        ("criterion", "Tone", "tone"),
    ],
)
def test_a_mistyped_name_in_judgments_is_named_with_the_usual_one(column, typo, usual):
    rows = with_first(scores(), **{column: typo})
    result = shinpan.analyze(rows, baseline="old", scale=(1, 5))
    (warning,) = typo_warnings(result)
    assert f"The {column} '{typo}' may be a typo for '{usual}'" in warning
    (warning,) = typo_warnings(result.translations["ja"])
    assert f"'{typo}' は '{usual}' の入力ミス" in warning


@pytest.mark.parametrize(
    "names",
    [
        ("v1", "v2"),
        ("gpt-4", "gpt-4o"),
        ("gpt-4.1", "gpt-41"),
        ("rater1", "rater2"),
        ("rater1", "rater12"),
        ("model-a", "model-b"),
        ("command-r", "command-r+"),
        ("担当1", "担当2"),
    ],
)
def test_a_family_of_names_is_no_typo(names):
    rows = with_first(scores(judge=names[0]), judge=names[1])
    assert typo_warnings(shinpan.analyze(rows, baseline="old", scale=(1, 5))) == []


def test_labels_are_held_to_the_judged_names():
    labels = [row | {"system": row["system"].title(), "rater": "first"} for row in scores(sample="random")]
    result = shinpan.analyze(
        scores(), baseline="old", scale=(1, 5), labels=with_first(labels, rater="first.")
    )
    said = " ".join(typo_warnings(result))
    assert "system 'Old' may be a typo for 'old', and the two were read as one" in said
    assert "rater 'first.' may be a typo for 'first'" in said
    assert result.comparisons[0].correction.labels == 39


@pytest.mark.parametrize("systems", [None, ["v1", "v2"]])
@pytest.mark.parametrize("typo", ["v1.", "V1"])
def test_a_mistyped_system_in_a_long_case_file_is_named(judge_server, tmp_path, typo, systems):
    judge_server.answer = honest
    rows = [
        {"id": case["id"], "input": case["input"], "system": name, "output": case[name]}
        for case in cases(5)
        for name in ("v1", "v2")
    ]
    settings = suite(with_first(rows, system=typo), judge_server.judge(), systems=systems)
    (warning,) = typo_warnings(shinpan.run(settings, store=tmp_path))
    assert f"'{typo}' may be a typo for 'v1'" in warning
