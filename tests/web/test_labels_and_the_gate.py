"""People's labels never go unheard when they show a loss, and never cancel one that they did not see."""

import pytest

import shinpan
from tests.support.command import shinpan_command
from tests.support.suites import cases
from tests.support.teachers import teachable
from tests.web.raters import label_all, labels_of, write_rows
from tests.web.test_label_ties import PLAIN, confirm, described, labelled, used, write_app


def unseen_loss(count, said, **columns):
    """The judge follows the cases from one system to the other, and sees no loss."""

    def quality(number):
        return 3 + number % 3

    return cases(count, quality, quality, human_v1=lambda _: 5, human_v2=lambda _: said, **columns)


@pytest.mark.parametrize(("said", "decision"), [(1, "fail"), (5, "pass")])
def test_labels_on_every_case_need_no_sample_column(write_suite, said, decision):
    result = shinpan.run(write_suite(unseen_loss(60, said), labels="human"))
    assert (result.decision, used(result)) == (decision, 60)


@pytest.mark.parametrize(("said", "decision"), [(1, "inconclusive"), (5, "pass")])
def test_labels_that_are_too_few_to_correct_still_block_a_pass(write_suite, said, decision):
    data = unseen_loss(60, said)
    data[19:] = [case | {"human_v1": None, "human_v2": None} for case in data[19:]]
    result = shinpan.run(write_suite(data, **PLAIN))
    assert (result.decision, used(result)) == (decision, 0)


def analysis_of_the_export(path):
    labels = write_rows(path.parent / "exported-labels.csv", labels_of(path))
    assert shinpan_command("export", path, "--out", path.parent / "judgments.csv").code == 0
    return shinpan.analyze(path.parent / "judgments.csv", labels=labels)


def test_adopting_an_aligned_rubric_does_not_turn_a_fail_into_a_pass(write_suite, judge_server):
    data = unseen_loss(45, 1)
    path = write_suite(data, **PLAIN)
    assert shinpan.run(path).decision == "fail"
    judge_server.answer = teachable
    aligned = shinpan.align(path, out=path.parent / "aligned.yaml")
    assert 0 < 45 - len(aligned.rubric.learned_from) < 20
    result = shinpan.run(write_suite(data, **PLAIN, **described(rubric="aligned.yaml")))
    assert (result.decision, used(result)) == ("inconclusive", 0)
    assert {label["flags"] for label in labels_of(path)} == {"", "learned"}
    again = analysis_of_the_export(path)
    assert (again.decision, again.reasons) == (result.decision, result.reasons)


@pytest.mark.parametrize("kind", ["plain", "reviewed"])
def test_labels_of_another_question_cancel_no_loss_until_they_are_confirmed(write_suite, judge_server, kind):
    settings = PLAIN if kind == "plain" else {}
    path = write_suite(labelled(), **settings)
    if kind == "reviewed":
        label_all(path)
    assert shinpan.run(path).decision == "pass"
    honest = judge_server.answer

    def stern(body):
        *earlier, last = body["messages"]
        text = last["content"].replace("quality=5", "quality=2") if "Another" in last["content"] else None
        return honest(body | {"messages": [*earlier, last | {"content": text or last["content"]}]})

    judge_server.answer = stern
    result = shinpan.run(write_suite(labelled(), **settings, **described("Is polite.")))
    assert (result.decision, used(result)) == ("inconclusive", 40)
    assert "--confirm wording" in " ".join(result.advice)
    assert analysis_of_the_export(path).decision == "inconclusive"
    confirm(path, "wording")
    assert shinpan.run(path).decision == "pass"


def test_a_harmless_change_passes_under_reworded_labels(write_suite):
    shinpan.run(write_suite(labelled(), **PLAIN))
    assert shinpan.run(write_suite(labelled(), **PLAIN, **described("Is right."))).decision == "pass"


@pytest.mark.parametrize(("quality", "decision"), [(2, "inconclusive"), (5, "pass")])
def test_in_a_fresh_checkout_old_labels_cancel_no_loss_of_a_system_that_is_run(
    write_suite, quality, decision
):
    assert shinpan.run(write_app(write_suite, quality)).decision == decision


def test_a_run_whose_labels_are_all_stale_is_analysed_as_it_ran(write_suite, tmp_path):
    label_all(write_suite(cases(40, 2, 2)))
    result = shinpan.run(write_suite(cases(40, 3, 5)), out=tmp_path / "out")
    assert result.decision == shinpan.analyze(tmp_path / "out/judgments.csv").decision == "pass"
