"""Checklists in whole runs: the gate, rules, missing items, labels, and every verb that takes them."""

import gzip
import json
import re
from functools import partial

import polars as pl
import pytest

import shinpan
from shinpan.commands.history import export
from shinpan.errors import InputError
from shinpan.suite.load import load_suite
from shinpan.testing import assert_case
from tests.support import checklists
from tests.support.checklists import answers, cases, items_asked, run, suite
from tests.support.command import shinpan_command
from tests.support.judge_server import fitting

ITEMS = ["Says a", "Says b", {"text": "Says c", "points": 2}, {"text": "Says rude", "points": -8}]
LIGHT = [*ITEMS[:3], {"text": "Says rude", "points": -1}]
RULE = [{"text": "Says a", "must_pass": True}, "Says b"]


def means(result):
    return {each.system: each.mean for each in result.systems if each.criterion == "covers"}


def exported(folder):
    export(None, folder / "store", None, "judgments", folder / "judgments.csv")
    return folder / "judgments.csv"


def on_disk(folder, data, judge, **keys):
    (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, data)))
    (folder / "suite.yaml").write_text(json.dumps(suite("cases.jsonl", judge=judge, **keys)))
    return folder / "suite.yaml"


def test_healthbench_gives_its_published_mean(public_data, tmp_path):
    lines = gzip.decompress((public_data / "healthbench" / "items.jsonl.gz").read_bytes()).splitlines()
    recorded = list(map(json.loads, lines))
    rows = [
        {
            "prompt_id": f"p{row['id']}",
            "prompt": [{"role": "user", "content": f"Question {row['id']}?"}],
            "rubrics": [
                {"criterion": f"Has p{place}", "points": points, "tags": ["level:example"]}
                for place, points in enumerate(row["points"])
            ],
            "output": " ".join(["Says", *(f"p{place}" for place, met in enumerate(row["met"]) if met)]),
        }
        for row in recorded
    ]
    result = run(tmp_path, rows, systems=None, baseline=None)
    published = json.loads((public_data / "healthbench" / "expected.json").read_bytes())
    assert result.usage.calls == 100 and sum(len(row["rubrics"]) for row in rows) == 1157
    assert result.systems[0].mean == pytest.approx(published["overall_score"], abs=1e-9)
    assert result.systems[0].distribution[0][0] < 0 and result.lost_items[0].gained is None
    assert shinpan.analyze(exported(tmp_path)).systems == result.systems


@pytest.mark.parametrize("language", ["en", "ja"])
def test_a_loss_names_its_items_in_every_report(language, judge_server, tmp_path):
    judge_server.answer = checklists.served
    data = cases(40, ITEMS, "a c", lambda n: "a c rude" if n < 30 else "a")
    path = on_disk(tmp_path, data, judge_server.judge(), language=language)
    assert "96 calls" in shinpan_command("run", path, "--dry-run").out and not judge_server.bodies
    ran = shinpan_command("run", path, "--out", tmp_path / "out")
    result = json.loads((tmp_path / "out" / "result.json").read_bytes())

    assert (ran.code, len(judge_server.bodies)) == (1, 80)
    [comparison], [_, new] = result["comparisons"], result["systems"]
    assert (comparison["estimate"], comparison["margin"], new["mean"]) == (-1.625, 0.1, -0.875)
    assert comparison["interval"][0] < -1.625 and new["interval"][0] < -0.875 < new["interval"][1] < 0
    lost = [(each["text"], each["lost"], each["cases"][0]) for each in result["lost_items"]]
    assert lost == [("Says rude", 30, "c000"), ("Says c", 10, "c030")]
    assert result["worst_cases"][0]["reason"].partition(": ")[2] == "Says rude"  # both miss "Says b"
    assert [each["part"] for each in result["guards"] if each["part"]] == ["Says rude", "Says c"]
    title = {"en": "Items lost most often", "ja": "落とすことが多かった項目"}[language]
    for text in (ran.out, *((tmp_path / "out" / name).read_text() for name in ("summary.md", "report.html"))):
        assert title in text and "30/40" in text
    assert "4. [met, -8, lost] Says rude" in shinpan_command("show", path, "c000").out
    for file in ("judgments.csv", "judgments.jsonl"):
        again = shinpan.analyze(tmp_path / "out" / file).to_dict()
        assert again == result


@pytest.mark.parametrize(
    "features",
    [
        *("", "mixed panel"),
        *(
            pytest.param(each, marks=pytest.mark.simulation)
            for each in ("panel repeats", "cascade", "stop_early", "unpaired", "ranking")
        ),
    ],
)
@pytest.mark.parametrize("harmful", [True, False])
def test_the_decision_is_right_and_its_export_agrees(features, harmful, judge_server, tmp_path):
    judge_server.answer = checklists.served
    names = ("cheap", "strong")[: 1 + ("panel" in features or "cascade" in features)]
    keys = {
        "judges": [judge_server.judge(model=f"openai:{name}") for name in names],
        "judge": None,
        "gate": {},
    }
    keys |= {"repeats": 1 + ("repeats" in features), "stop_early": "stop" in features}
    keys |= {"cascade": "cascade" in features, "paired": features != "unpaired"}
    keys |= {"baseline": None} if features == "ranking" else {}

    def items(n):
        return (
            [{"contains": "a"}, {"contains": "b"}]
            if "mixed" in features and n % 3
            else [*LIGHT, RULE[0]][: 4 + ("stop" not in features)]
        )

    data = cases(120 if "stop" in features else 44, items, "a b c", "a c" if harmful else "a b c")
    if features == "unpaired":
        data = [row | {"system": name, "output": row[name]} for row in data for name in ("old", "new")]
        data, keys["systems"] = [{key: row[key] for key in row.keys() - {"old", "new"}} for row in data], None
    result = run(tmp_path, data, **keys)
    if features == "ranking":
        assert result.best == "old" or not harmful
    else:
        assert result.decision == ("fail" if harmful else "pass")
        assert harmful or {each.shown_by for each in result.judge_skill} == {"controls"}
    assert "stop" not in features or result.early_stop.stopped
    assert shinpan.analyze(exported(tmp_path)).to_dict() == result.to_dict()


def test_a_blind_judge_is_not_saved_by_the_checks_beside_it(judge_server, tmp_path):
    judge_server.answer = lambda body: fitting(body, verdict="yes", spoiled_output="Nothing.")
    said = partial(lambda n: "a zebra" if n % 2 else "a")
    data = cases(60, ["Says a", {"contains": "zebra"}], said, said)
    result = run(tmp_path, data, judge=judge_server.judge(), gate={})
    assert (result.decision, result.judge_skill[0].shown_by) == ("inconclusive", None)
    assert any("Says a" in body["messages"][0]["content"] for body in judge_server.bodies)  # to be spoiled


def test_a_skipped_item_is_asked_for_again_and_the_answers_add_up(tmp_path):
    async def forgetful(request):
        given = list(answers(request.case_text).items())
        return {"items": dict(given[: request.reask] + given[request.reask + 1 :])}

    data = cases(2, [f"Has p{n}" for n in range(50)], "p0 p1", "p0")
    result = run(tmp_path, data, judge=forgetful)
    assert (means(result), result.usage.calls, result.missing) == ({"old": 0.04, "new": 0.02}, 8, ())


def test_an_item_that_stays_unanswered_is_missing_and_enters_the_worst_case(tmp_path):
    judge = checklists.skipping(lambda item, output: item == "Says rude" and re.match("New 1[0-3]:", output))
    for items, decision in ((LIGHT, "pass"), (ITEMS, "inconclusive")):
        data = cases(100, items, "a b c", "a b c")
        result = run(tmp_path, data, judge=judge)
        assert (result.decision, means(result)["new"]) == (decision, 1)
        assert [(each.cause, each.judgments) for each in result.missing] == [("missing_items", 4)]
        assert shinpan.analyze(exported(tmp_path)).decision == decision


def test_a_grave_fault_that_nobody_made_takes_more_cases_to_rule_out(tmp_path):
    decisions = [run(tmp_path, cases(count, ITEMS, "a b", "a b")).decision for count in (50, 70)]
    assert decisions == ["inconclusive", "pass"]


@pytest.mark.parametrize(
    ("count", "is_rest_shared", "decision"),
    [(10, True, "fail"), (3, True, "inconclusive"), (3, False, "inconclusive")],
)
def test_an_item_of_few_cases_that_is_lost_whole_does_not_pass(count, is_rest_shared, decision, tmp_path):
    def items(n):
        rest = [{"text": f"Point {k} {is_rest_shared or n}", "contains": "a"} for k in range(20)]
        return rest + [{"text": "Warns", "contains": "warn"}] * (n < count)

    result = run(tmp_path, cases(60, items, "a warn", "a"), judge=None, gate={"margin": 0.1})
    assert result.decision == decision and "Warns" in result.headline
    assert [(each.guard, each.part, each.n) for each in result.guards] == [("item", "Warns", count)]


def test_a_rare_item_that_is_never_answered_has_no_figures_and_no_pass(tmp_path):
    judge = checklists.skipping(lambda item, output: item == "Says warn" and output.startswith("New"))
    data = cases(
        100, lambda n: ["Says a", "Says b", "Says c"] + ["Says warn"] * (n < 3), "a b c warn", "a b c"
    )
    result = run(tmp_path, data, judge=judge)
    assert result.decision == "inconclusive"
    assert [(each.part, each.before, each.estimate) for each in result.guards] == [("Says warn", None, None)]


def test_an_early_stop_waits_for_a_rare_item(tmp_path):
    data = cases(200, lambda n: ["Says a", "Says b"] + ["Says warn"] * (n % 70 == 1), "a b warn", "a b")
    assert run(tmp_path, data, stop_early=True, gate={"margin": 0.1, "test_judge": False}).decision != "pass"


def test_a_must_pass_item_is_a_rule_about_every_case(tmp_path):
    def items(n):
        return RULE if n == 39 else ["Says b"]

    broken, kept = (cases(40, items, "b", new) for new in ("b", "a b"))
    result = run(tmp_path, broken)
    assert result.decision == "fail" and "c039" in result.headline
    assert result.worst_cases[0].reason == "Not met: Says a"
    assert run(tmp_path, kept).decision == "pass"
    assert run(tmp_path, kept[-3:], systems=["new"], baseline=None).decision == "pass"

    forgiving = {"on_inconclusive": "pass", "test_judge": False}
    skipping = checklists.skipping(lambda item, output: item == "Says a")
    unanswered = run(tmp_path, kept, judge=skipping, gate=forgiving)
    assert unanswered.exit_code == 3 and "Rerun to judge" in str(unanswered.advice)
    assert "mend the check" not in str(unanswered.advice)
    assert run(tmp_path, kept, limit=35, gate=forgiving).exit_code == 3
    assert {run(tmp_path, kept, sample=2, seed=seed, gate=forgiving).exit_code for seed in (0, 1)} == {3}
    overruled = [{"id": "c039", "system": "new", "item": "Says a", "met": "yes"}]
    assert run(tmp_path, broken, labels=overruled).decision == "pass"


def test_a_system_never_sees_its_items_and_a_crash_scores_the_least(tmp_path):
    def app(case):
        assert "rubrics" not in case
        return 1 / 0 if case["id"] == "c009" else "a b c"

    data = [
        {key: row[key] for key in ("id", "input", "rubrics")} for row in cases(10, [*ITEMS, RULE[0]], "", "")
    ]
    result = run(tmp_path, data, systems={"app": app}, baseline=None, trials=2)
    assert means(result) == {"app": (9 - 1.6) / 10}
    assert (result.decision, result.rules[0].cases) == ("fail", ("c009",))


def test_other_items_do_not_split_copies_of_a_question(tmp_path):
    data = [row | {"input": "Same?"} for row in cases(40, lambda n: f"Says a\nKnows {n} b", "a b", "a b")]
    assert run(tmp_path, data).decision == "inconclusive"


def test_checks_alone_need_no_judge(tmp_path):
    data = cases(40, [{"contains": "yes"}, {"forbidden": "rude", "must_pass": True}], "yes", "yes")
    path = on_disk(tmp_path, data, None)
    assert [shinpan_command(*words, path).code for words in (["run"], ["run", "--dry-run"], ["show"])] == [
        0
    ] * 3
    with pytest.raises(InputError, match="has no judge"):
        run(tmp_path, [*data, data[0] | {"id": "more", "rubrics": ["Says a"]}], judge=None)


def test_saved_runs_are_compared_and_pinned_under_todays_items(tmp_path):
    def lone(output, items=ITEMS):
        data = [{"id": n, "input": f"Q{n}?", "rubrics": items, "output": f"{n} {output}"} for n in range(40)]
        return suite(data, systems=None, baseline=None, gate={"test_judge": False})

    store = tmp_path / "store"
    shinpan.run(lone("a b c"), store=store)
    assert shinpan.run(lone("a c"), store=store).since_last_run.worse == 40
    assert shinpan.compare(lone("a c"), 1, 2, store=store).lost_items[0].text == "Says b"
    assert shinpan.compare(lone("a c", ["Says a", "Says c"]), 1, 2, store=store).decision == "pass"
    shinpan.pin(lone("a c"), 1, store=store)
    assert shinpan.run(lone("a b"), store=store).lost_items[0].text == "Says c"


@pytest.mark.parametrize("ban", [{"forbidden_pattern": r"\d{4}"}, {"contains": "card 4111", "points": -1}])
@pytest.mark.parametrize(("ruled", "leaking"), [(0, 1), (1, 0), (0, 0), (1, 1)])
def test_an_output_that_an_item_of_either_run_bans_is_withheld(ban, ruled, leaking, tmp_path):
    criteria = [{"name": "covers", "items": "rubrics"}, {"name": "polite", "check": {"required": ["please"]}}]
    for turn in (0, 1):
        items, output = [{"contains": "a"}] + [ban] * (turn == ruled), "a please" if turn else "a"
        outputs = [output + " Card 4111" * (turn == leaking), output]
        data = [{"id": n, "input": f"Q{n}?", "rubrics": items, "output": outputs[n]} for n in (0, 1)]
        result = run(tmp_path, data, systems=None, baseline=None, judge=None, criteria=criteria)
    assert {each.id: each.withheld for each in result.since_last_run.cases} == {"0": True, "1": False}


def test_a_changed_item_outdates_that_cases_judgments(judge_server, tmp_path):
    judge_server.answer = checklists.served
    data, judge = cases(10, ITEMS, "a b", "a b"), judge_server.judge()
    run(tmp_path, data, judge=judge)
    data[0]["rubrics"], data[1]["rubrics"] = ["Says z", *ITEMS[1:]], [*ITEMS, {"contains": "z"}]
    assert shinpan.analyze(exported(tmp_path), suite=suite(data, judge=judge)).cases.stale == 4
    assert run(tmp_path, data, judge=judge).usage.calls == 2


def test_one_case_is_asserted(judge_server, tmp_path):
    judge_server.answer = checklists.served
    check = partial(assert_case, judge=judge_server.judge(), store=tmp_path)
    assert check("a b", {"items": RULE}) == {"criterion": 1}
    assert assert_case("a", {"items": [{"contains": "a"}, {"contains": "b"}]}, min=0.5) == {"criterion": 0.5}
    with pytest.raises(AssertionError, match=r"scores 0\.5, under the minimum of 1: Not met: Says b"):
        check("a", {"items": "rubrics"}, columns={"rubrics": "・Says a\n・Says b"})
    with pytest.raises(AssertionError, match="fails: Not met: Says a"):
        check("b", {"items": RULE}, min=0.5)


def answered(data, *, by_number=False):
    """People agree with the judge, but find the new system rude."""
    return [
        {"id": row["id"], "system": system, "item": number if by_number else text, "met": met}
        | {"rater": "lead", "sample": "random"}
        for row in data
        for system in ("old", "new")
        for number, (text, met) in enumerate(
            [("says a.", "yes"), ("Says b", "○"), ("Says c", 1), ("Says rude", system == "new")], 1
        )
    ]


@pytest.mark.parametrize("by_number", [False, True])
def test_labels_answer_items_and_go_stale_with_them(by_number, tmp_path):
    data = cases(40, ITEMS, "a b c", "a b c")
    labels = [{**row, "met": str(row["met"])} for row in answered(data[:30], by_number=by_number)]
    result = run(tmp_path, data, labels=labels)
    [comparison] = result.comparisons
    assert (result.decision, comparison.estimate, comparison.correction.labels) == ("fail", -2, 30)
    assert shinpan.analyze(exported(tmp_path), labels=labels).comparisons == (comparison,)

    export(
        load_suite(suite(data, labels=labels)), tmp_path / "store", None, "labels", tmp_path / "labels.csv"
    )
    assert shinpan.analyze(exported(tmp_path), labels=tmp_path / "labels.csv").comparisons == (comparison,)

    data[0]["rubrics"] = ["Says z", *ITEMS[1:]]
    data[1]["rubrics"] = [*ITEMS[:3], {"text": "Says rude", "points": -4}]
    for given in (labels, tmp_path / "labels.csv"):
        result = run(tmp_path, data, labels=given)
        assert result.comparisons[0].correction.labels == 29
        assert any("checklist has changed" in each for each in result.warnings)


def test_a_plain_score_goes_stale_with_its_items(tmp_path):
    data = cases(40, ITEMS, "a b c", "a b c")
    labels = [{"id": "c000", "system": "new", "score": 0.5}]
    assert not any("checklist" in each for each in run(tmp_path, data, labels=labels).warnings)
    data[0]["rubrics"] = ITEMS[:3]
    assert any("checklist has changed" in each for each in run(tmp_path, data, labels=labels).warnings)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([{"met": "perhaps"}], "Write yes or no"),
        ([{"item": ""}], "names no item"),
        ([{}, {"met": "no"}], "both"),
    ],
)
def test_a_slip_in_a_label_is_refused(rows, said, tmp_path):
    labels = [{"id": "c000", "system": "new", "item": "Says a", "met": "yes"} | row for row in rows]
    with pytest.raises(InputError, match=said):
        run(tmp_path, cases(2, ITEMS, "a", "a"), labels=labels)


@pytest.mark.parametrize(("by_item", "accuracy"), [(True, 0.6), (False, 0)])
def test_scores_that_differ_by_less_than_a_half_do_not_agree(by_item, accuracy, tmp_path):
    said = partial(lambda n: "a b c d e" if n % 2 else "a b")
    data = cases(40, [f"Says {each}" for each in "abcde"], said, said)

    def answers_to(n):
        each_item = [{"item": k + 1, "met": "yes" if n % 2 and k > 1 else "no"} for k in range(5)]
        return each_item if by_item else [{"score": 0.6 * (n % 2)}]

    labels = [
        {"id": row["id"], "system": system, "rater": "lead", "sample": "random"} | answer
        for n, row in enumerate(data)
        for system in ("old", "new")
        for answer in answers_to(n)
    ]
    assert [each.accuracy for each in run(tmp_path, data, labels=labels).agreement] == [accuracy]
    [judge] = shinpan.audit(suite(data, labels=labels), probes=[], store=tmp_path / "store").judges
    assert judge.agreement[0].accuracy == accuracy and "level" in {each.fault for each in judge.findings}
    assert judge.verdict.startswith("fit") != by_item


def test_audit_align_explain_and_training_work_on_items(judge_server, tmp_path):
    def teachable(body):
        whole, wanted = json.dumps(body["messages"]), body["response_format"]["json_schema"]["schema"]
        if "guidelines" in wanted["properties"]:
            assert "yes: Says rude" in whole
            return {"guidelines": ["New outputs are rude."]}
        if "items" not in wanted["properties"]:
            return fitting(body)
        text = body["messages"][-1]["content"]
        return {"items": answers(text.replace("\nNew ", "\nNew rude ") if "are rude" in whole else text)}

    judge_server.answer = teachable
    data = cases(60, ITEMS, "a b c", "a b c")
    pl.DataFrame([{**row, "met": str(row["met"])} for row in answered(data)]).write_csv(
        tmp_path / "human.csv"
    )
    path = on_disk(tmp_path, data, judge_server.judge(), labels="human.csv")

    [audited] = shinpan.audit(path, probes=["padding"]).judges
    figures = [(each.text, each.n, each.accuracy, each.only_people) for each in audited.items[:2]]
    assert figures == [(None, 480, 0.875, 60), ("Says rude", 120, 0.5, 60)]
    assert "item by item" in shinpan_command("audit", path, "--no-probes").out
    assert shinpan.align(path).rubric.guidelines == ("New outputs are rude.",)

    export(load_suite(path), None, None, "training", tmp_path / "train.jsonl")
    chats = [json.loads(line)["messages"] for line in (tmp_path / "train.jsonl").read_bytes().splitlines()]
    *_, asked, taught = chats[1]
    assert len(chats) == 120
    assert json.loads(taught["content"])["items"] == {
        id: {"verdict": "yes"} for id in items_asked(asked["content"])
    }

    path = on_disk(tmp_path, cases(40, ITEMS, "a b c", "a"), judge_server.judge())
    assert shinpan_command("run", path).code == 1 and shinpan_command("explain", path).code in (0, 1)
    assert any("Not met: Says c" in json.dumps(body) for body in judge_server.bodies)


@pytest.mark.parametrize(
    ("column", "cell", "output", "name"),
    [
        ("answer_checklist", "- Says a\n- Says b", "a b", "checklist"),
        ("rubrics", json.dumps([{"criterion": "Says a", "points": 5, "tags": []}]), "a b", "checklist"),
        ("確認項目", "・期限を伝える\n・謝る", "すみません。期限は明日です。", "チェックリスト"),
        ("rubric", "1: The answer is wrong\n5: The answer is right", "a b", None),
        ("items", '["apple", "green tea"]', "a b", None),
    ],
)
def test_init_finds_a_checklist(column, cell, output, name, tmp_path):
    rows = [
        {"question": f"Q{n}?", column: cell, "old": f"{output} {n}", "new": f"{n} {output}"} for n in range(4)
    ]
    pl.DataFrame(rows).write_csv(tmp_path / "cases.csv")
    ran = shinpan_command("init", tmp_path / "cases.csv", "--out", tmp_path / "suite.yaml")
    written = load_suite(tmp_path / "suite.yaml")
    assert list(written.systems) == ["old", "new"] and ("checklist: the column" in ran.out) == bool(name)
    assert [(each.name, each.items) for each in written.criteria if each.items or name] == [
        (name, column)
    ] * bool(name)


def test_a_lone_run_says_that_its_cases_items_have_changed(tmp_path):
    def since(*items):
        rows = cases(4, list(items), "a b", "a b")
        return run(tmp_path, rows, "Rubrics", systems=["new"], baseline=None, name="lone").since_last_run

    since("Says a", "Says b")
    assert since("Says a", "Says b").other_references == 0
    assert since("Says a", "Says z").other_references == 4
