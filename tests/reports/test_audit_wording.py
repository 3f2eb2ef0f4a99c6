"""An audit's sentences agree with each other, and with what was asked for."""

import json
from pathlib import Path

import pytest

import shinpan
from shinpan.commands.audit import drift
from tests.analysis.audit.test_recorded_audit import faults, preferences, scores, verdicts
from tests.reports.pages import audit_html
from tests.support.biased_judges import fake_judge, fake_suite, summaries, true_labels
from tests.support.command import shinpan_command


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_audit_with_out_is_not_told_to_use_out():
    Path("verdicts.json").write_text(json.dumps(verdicts(100, right=0.8)))
    Path("labels.json").write_text(json.dumps(preferences(100)))
    command = ("audit", "verdicts.json", "--labels", "labels.json")
    assert "--out" in shinpan_command(*command).out
    assert "--out" not in shinpan_command(*command, "--out", "audit").out


def test_a_budget_that_runs_out_among_the_probes_is_named_whole():
    audit = shinpan.audit(fake_suite(summaries(100), fake_judge(), budget={"calls": 250}))
    assert "budget of 250 calls" in json.dumps(audit.to_dict())


@pytest.mark.parametrize("seed", range(6))
def test_agreement_is_never_both_too_low_and_open(seed):
    said = json.dumps(shinpan.audit(verdicts(100, right=0.7, seed=seed), labels=preferences(100)).to_dict())
    assert not ("agrees too little" in said and "leave that open" in said)


def test_the_raters_own_table_names_no_judge(show):
    labels = [row for seed in (1, 2) for row in scores(60, seed=seed, rater=f"rater-{seed}")]
    page = show(audit_html(shinpan.audit(scores(60), labels=labels), "en"))
    differences = page.get_by_text("Judge minus people")
    assert differences.count() == 1 and "rater" in page.inner_text("main").lower()


def test_the_recommended_judge_is_marked(show):
    rows = [*verdicts(200, judge="good"), *verdicts(200, right=0.6, judge="poor")]
    page = show(audit_html(shinpan.audit(rows, labels=preferences(200)), "en"))
    assert page.locator("tr", has_text="recommended").inner_text().startswith("good")


def test_a_judge_far_under_the_experts_is_named_for_it():
    labels = [row | {"score": row["score"] + 1.2} for row in scores(60, noise=0)]
    [judge] = shinpan.audit(scores(60, noise=0.1), labels=labels).judges
    assert "level" in faults(judge) and "points under people" in judge.findings[0].message.en


def test_a_judge_that_came_closer_to_people_has_not_drifted():
    rows = summaries(60)
    before, after = (fake_suite(rows, fake_judge(noise=noise)) for noise in (1.5, 0))
    check = drift(after, against=before, labels=true_labels(rows, "score"))
    assert check.exit_code == 0 and "changed for the better" in check.headline.en
