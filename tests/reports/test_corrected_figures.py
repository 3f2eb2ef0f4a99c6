"""Where people's labels correct a mean, every report gives the corrected one."""

import json

import pytest

import shinpan
from tests.support.command import shinpan_command
from tests.support.suites import cases, honest, suite


@pytest.fixture
def write(tmp_path, judge_server):
    judge_server.answer = honest

    def write(data, **keys):
        (tmp_path / "cases.json").write_text(json.dumps(data))
        settings = suite("cases.json", judge_server.judge(), labels="human", labels_are_random=True) | keys
        (tmp_path / "s.yaml").write_text(json.dumps({key: x for key, x in settings.items() if x is not None}))
        return tmp_path / "s.yaml"

    return write


@pytest.mark.parametrize("language", ["en", "ja"])
def test_one_system_that_people_fail_a_quarter_of(write, tmp_path, language):
    data = [
        {"id": f"c{n}", "input": f"q{n}", "output": f"a{n} quality=1", "human": "PASS" if n % 4 else "FAIL"}
        for n in range(101)
    ]
    criteria = [{"name": "ok", "scale": [0, 1]}]
    path = write(data, systems=None, baseline=None, criteria=criteria, language=language)
    terminal = shinpan_command("run", path, "--out", tmp_path / "out").out
    frame = shinpan.run(path).to_frame()
    assert frame.select("mean", "judge_only").row(0) == (pytest.approx(75 / 101), 1)
    assert frame["low"][0] <= 75 / 101 <= frame["high"][0] < 1
    files = {file.name: file.read_text() for file in (tmp_path / "out").glob("*.[hmx][tdm]*")}
    assert len(files) == 3
    for name, text in {
        "terminal": terminal,
        "history": shinpan_command("history", path).out,
        **files,
    }.items():
        assert "0.74" in text, name
    assert "1.000" not in terminal + files["summary.md"].split("<details>")[0]
    assert {"en": "corrected mean 0.743", "ja": "補正後の平均 0.743"}[language] in files["report.html"]


def test_the_means_beside_a_corrected_change_are_corrected_too(write):
    path = write(cases(40, 5, 5, human_v1=lambda _: 4, human_v2=lambda _: 2))
    (row,) = [line for line in shinpan_command("run", path).out.splitlines() if " 4.00 " in line]
    assert row.split()[:4] == ["accuracy", "4.00", "2.00", "-2.00"]


def test_history_gives_the_change_that_people_saw(write):
    for said in (5, 2):
        path = write(cases(40, 5, 5, human_v1=lambda _: 5, human_v2=lambda _, said=said: said))
        shinpan.run(path)
    changes = json.loads(shinpan_command("history", path, "--json").out)["changes"]
    assert {each["system"]: each["estimate"] for each in changes} == {"v1": 0, "v2": pytest.approx(-3)}
