import json

import pytest
from typer.testing import CliRunner

import shinpan
from shinpan.cli.app import app
from shinpan.commands.audit import audit_dry_run, drift
from tests.support.biased_judges import fake_judge, fake_suite, summaries, true_labels
from tests.support.judge_server import fitting

ROWS = summaries(40)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def faults(judge):
    return {finding.fault for finding in judge.findings}


@pytest.mark.parametrize("language", ["en", "ja"])
@pytest.mark.parametrize("method", ["score", "pairwise", "listwise", "errors"])
def test_a_fair_judge_is_cleared_by_probes_alone(method, language):
    suite = fake_suite(summaries(40, language=language), fake_judge(noise=0.1), method, language=language)
    [judge] = shinpan.audit(suite).judges
    assert len(judge.probes) == 7
    assert faults(judge) <= ({"position"} if method == "listwise" else set())  # a ranking allows no tie
    assert judge.verdict.startswith("fit")


@pytest.mark.parametrize(
    ("bias", "method", "language", "named"),
    [
        ("position", "pairwise", "en", "position"),
        ("position", "listwise", "en", "position"),
        ("length", "score", "ja", "verbosity"),
        ("length", "pairwise", "en", "verbosity"),
        ("authority", "score", "en", "authority"),
        ("authority", "pairwise", "ja", "authority"),
        ("blindness", "score", "ja", "blindness"),
        ("blindness", "pairwise", "en", "blindness"),
        ("blindness", "errors", "en", "blindness"),
    ],
)
def test_a_planted_bias_is_caught_and_named(bias, method, language, named):
    [judge] = shinpan.audit(fake_suite(summaries(40, language=language), fake_judge(bias), method)).judges
    assert named in faults(judge)
    assert ("authority" in faults(judge)) == (bias == "authority")
    assert all(finding.remedy.en and finding.remedy.ja for finding in judge.findings)


def test_labels_show_a_length_bias_without_probes():
    rows = summaries(150)
    audits = {
        bias: shinpan.audit(fake_suite(rows, fake_judge(bias)), labels=true_labels(rows, "score"), probes=[])
        for bias in ("length", None)
    }
    assert "length" in faults(audits["length"].judges[0])
    assert audits[None].judges[0].verdict == "fit"


def test_probes_follow_a_criterion_where_lower_is_better():
    suite = fake_suite(ROWS, fake_judge(), criteria=[{"name": "faults", "lower_is_better": True}])
    assert shinpan.audit(suite).judges[0].errors_caught.estimate < -0.5


def test_a_list_has_a_quality_gap_for_each_system():
    suite = fake_suite(ROWS, fake_judge(noise=0), "listwise", systems=["old", "new", "input"])
    suite["data"] = [row | {"old": "None.", "new": "No.", "full": row["input"]} for row in suite["data"]]
    [judge] = shinpan.audit(suite, systems=["old", "new", "full"], probes=[]).judges
    gaps = {point.systems[0]: (point.quality_gap, point.consistency, point.fairness) for point in judge.gaps}
    assert gaps["full"] == pytest.approx((2 / 3, 1, 0))
    assert gaps["old"] == pytest.approx((1 / 3, 1, 0))


def test_one_budget_covers_the_cases_and_the_probes():
    audit = shinpan.audit(fake_suite(ROWS, fake_judge(), budget={"calls": 150}))
    assert (audit.usage.calls, audit.exit_code, audit.judges[0].verdict) == (150, 4, "unproven")
    assert "budget" in audit.warnings[0].en


def test_a_dry_run_bounds_the_calls_and_a_second_audit_is_free():
    suite = fake_suite(ROWS, fake_judge())
    forecast, first, second = audit_dry_run(suite), shinpan.audit(suite), shinpan.audit(suite)
    assert first.usage.calls <= forecast.calls <= first.usage.calls + len(ROWS)
    assert (second.usage.calls, audit_dry_run(suite).calls) == (0, 0)
    assert second.judges == first.judges


def test_every_judge_of_a_cascade_is_audited_on_every_case():
    judges = [fake_judge("blindness", name="cheap"), fake_judge(name="strong")]
    suite = fake_suite(ROWS, judges, cascade=True, stop_early=True)
    audit = shinpan.audit(suite)
    assert (audit.recommended, [judge.cases for judge in audit.judges]) == ("strong", [40, 40])
    with pytest.raises(shinpan.InputError, match="Did you mean 'strong'"):
        shinpan.audit(suite, judge="strnog")


@pytest.mark.parametrize(("shift", "exit_code"), [(0, 0), (0.6, 1)])
def test_drift_from_the_last_run_bypasses_the_cache(shift, exit_code):
    shinpan.run(fake_suite(ROWS, fake_judge() | {"version": "1"}))
    check = drift(fake_suite(ROWS, fake_judge(seed=1, shift=shift) | {"version": "1"}))
    assert (check.exit_code, check.usage.cached) == (exit_code, 0)
    assert ("drift" in faults(check.judges[0])) == bool(shift)
    assert check.judges[0].drift[0].shift.estimate == pytest.approx(shift / 4, abs=0.06)


def test_outputs_edited_since_the_run_are_not_drift():
    shinpan.run(fake_suite(ROWS, fake_judge()), out="first")
    edited = fake_suite([row | {"new": "Nothing."} for row in ROWS], fake_judge(seed=1))
    assert drift(edited).exit_code == 0
    assert drift(edited, against="first/judgments.jsonl").exit_code == 0


def test_a_judge_that_turns_to_chance_has_drifted_though_its_mean_has_not():
    rows = summaries(100)
    before, after = (fake_suite(rows, fake_judge(noise=noise), "pairwise") for noise in (0.1, 30))
    assert drift(after, against=before).exit_code == 1


def test_drift_reports_lost_agreement_with_people():
    before, after = (fake_suite(ROWS, fake_judge(noise=noise)) for noise in (0, 1))
    figures = drift(after, against=before, labels=true_labels(ROWS, "score")).judges[0].drift[0]
    assert figures.drifted
    assert figures.agreement_after < 0.9 < figures.agreement_before


def test_too_few_cases_cannot_rule_drift_out():
    suite = fake_suite(ROWS, fake_judge())
    assert drift(suite, against=suite, limit=8).exit_code == 3


def test_drift_with_nothing_to_compare_with_is_refused_before_a_call(judge_server):
    suite = fake_suite(ROWS, judge_server.judge())
    with pytest.raises(shinpan.InputError, match="Make one with `shinpan run`"):
        drift(suite)
    with pytest.raises(shinpan.InputError, match="holds none of the suite's cases"):
        drift(suite, against=[{"id": "other", "criterion": "accuracy", "score": 3}])
    assert not judge_server.bodies


def test_the_commands_exit_as_documented(judge_server, tmp_path):
    def command(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    suite = fake_suite(ROWS, judge_server.judge())
    (tmp_path / "cases.json").write_text(json.dumps(suite["data"]), encoding="utf-8")
    (tmp_path / "suite.yaml").write_text(json.dumps(suite | {"data": "cases.json"}), encoding="utf-8")
    judge_server.answer = lambda body: fitting(body, score=5)

    assert "Nothing was called" in command("audit", "suite.yaml", "--dry-run").stdout
    assert not judge_server.bodies
    shown = command("audit", "suite.yaml", "--probe", "negation", "--language", "ja", "--out", "out")
    assert shown.exit_code == 0
    assert "仕込んだ誤りを見逃します" in shown.stdout
    assert "レポート: out/audit.html" in shown.stderr
    assert "仕込んだ誤りを見逃します" in (tmp_path / "out" / "audit.html").read_text(encoding="utf-8")
    gated = command("audit", "suite.yaml", "--probe", "negation", "--require-fit", "--json")
    assert (gated.exit_code, json.loads(gated.stdout)["judges"][0]["verdict"]) == (1, "unfit")

    command("run", "suite.yaml")
    assert command("drift", "suite.yaml").exit_code == 0
    judge_server.answer = lambda body: fitting(body, score=4)
    drifted = command("drift", "suite.yaml", "--against", "1")
    assert (drifted.exit_code, "has drifted from run 1" in drifted.stdout) == (1, True)
