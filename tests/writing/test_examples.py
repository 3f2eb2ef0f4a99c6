"""More cases like a few examples."""

import json
from pathlib import Path

import pytest

import shinpan
from shinpan.data.cases import load_cases
from shinpan.suite.load import load_suite
from tests.support.case_writer import asked_for, good_writer, shown

NEEDS = ("My parcel is late", "Cancel my order", "I was charged twice", "Change my address")


def read_by_a_suite(name):
    return load_cases(load_suite({"data": name, "systems": {"app": str}, "criteria": ["good"]})).cases


def test_new_cases_have_the_columns_and_types_but_no_outputs_scores_or_labels(cases, writer, rows, save):
    own = [
        {
            "question": need,
            "expected": f"Sort out: {need}",
            "category": "ab"[n % 2],
            "shop": "Tarn",
            "vip": n > 1,
        }
        | {"order": {"items": n + 1, "note": need}, "must_pass": True, "score": n, "human_label": "good"}
        for n, need in enumerate(NEEDS)
    ]
    ran = cases(save(own, "own.jsonl"), "--count", 12, "--about", "A shop's help desk.")
    copies, made = rows()[:4], rows()[4:]
    assert ran.code == 0 and "`score`" in ran.out and len(made) == 12
    assert all(
        copy.items() >= (row | {"origin": "user"}).items() for copy, row in zip(copies, own, strict=True)
    )
    for row in made:
        assert row.keys() == {"id", "question", "expected", "category", "shop", "vip", "order", "origin"}
        assert (row["origin"], row["shop"], type(row["vip"])) == ("model:examples", "Tarn", bool)
        assert row["category"] in "ab" and type(row["order"]["items"]) is int
    assert all(shown(body, "about") == ["A shop's help desk."] for body in writer.bodies)
    assert len(writer.bodies) == 12 + 2 and len(read_by_a_suite("cases.jsonl")) == 16


def test_recorded_outputs_and_their_marks_are_not_invented(cases, rows):
    lines = [f"{n},{need},Old reply {n} here,New reply {n} here,{n},pass" for n, need in enumerate(NEEDS)]
    Path("own.csv").write_text("\n".join(["id,message,reply_v1,reply_v2,accuracy,label", *lines]))
    assert cases("own.csv", "--count", 3).code == 0
    assert {tuple(row) for row in rows()[4:]} == {("message", "id", "origin")}


def test_an_expected_class_is_one_of_the_examples(cases, rows, save):
    cases(save([{"input": need, "label": need.split()[-1]} for need in NEEDS], "own.jsonl"), "--count", 4)
    assert {row["label"] for row in rows()[4:]} <= {"late", "order", "twice", "address"}


def test_conversations_keep_their_shapes(cases, rows, save):
    prompt = {"role": "system", "content": "Be brief."}
    chat = [prompt, {"role": "user", "content": NEEDS[0]}, {"role": "assistant", "content": "An old answer"}]
    own = [
        {"input": chat},
        {"turns": ["Hello", NEEDS[1]]},
        {"input": "Hello", "goal": NEEDS[2], "persona": "Impatient"},
    ]
    assert cases(save(own, "own.jsonl"), "--count", 3).code == 0
    by_key = {key: row for row in rows()[3:] for key in ("input", "turns", "goal") if row.get(key)}
    [messages] = [row["input"] for row in rows()[3:] if isinstance(row.get("input"), list)]
    assert messages[0] == prompt and [each["role"] for each in messages] == ["system", "user"]
    assert len(by_key["turns"]["turns"]) == 2 and by_key["goal"]["persona"]
    assert "An old answer" not in Path("cases.jsonl").read_text()


@pytest.mark.parametrize("with_ids", [True, False])
def test_the_examples_own_file_can_be_added_to(cases, writer, rows, save, with_ids):
    own = [{"input": need} | ({"id": n} if with_ids else {}) for n, need in enumerate(NEEDS)]
    cases(save(own), "--count", 5)
    first, calls = rows(), len(writer.bodies)
    assert first[:4] == own and len(read_by_a_suite("cases.jsonl")) == 9
    cases("cases.jsonl", "--count", 5)
    assert (rows(), len(writer.bodies)) == (first, calls)
    save(first[:-1])
    cases("cases.jsonl", "--count", 15)
    assert len(rows()) == 19 and first[-1] not in rows()


def test_a_copied_example_that_was_edited_or_deleted_stays_so(cases, rows, save):
    own = save([{"id": n, "input": need} for n, need in enumerate(NEEDS)], "own.jsonl")
    cases(own, "--count", 2)
    save(kept := [rows()[1] | {"input": "Something else"}, *rows()[2:]])
    cases(own, "--count", 2)
    assert rows() == kept
    cases(save([{"id": 2, "input": "Another file's second case"}], "more.jsonl"), "--count", 2)
    assert len(read_by_a_suite("cases.jsonl")) == len(kept) + 1


def test_an_origin_of_the_users_own_is_left_alone(cases, rows, save):
    own = [
        {"input": need, "origin": city}
        for need, city in zip(NEEDS, ("Oslo", "Lima", "Kobe", "Pune"), strict=True)
    ]
    for _ in range(2):
        assert cases(save(own, "own.jsonl"), "--count", 2, "--out", "cases.csv").code == 0
    made = [case.columns for case in read_by_a_suite("cases.csv")]
    assert [row["case_origin"] for row in made] == ["user"] * 4 + ["model:examples"] * 2
    assert made[0]["origin"] == "Oslo"


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ({"input": "my parcel is late!", "items": 1}, "duplicate"),
        ({"input": "Where is my invoice?", "items": "two"}, "wrong_shape"),
        ({"input": "", "items": 1}, "wrong_shape"),
        ({"input": "請求書はどこですか", "items": 1}, "other_language"),
    ],
)
def test_copies_and_misfits_are_dropped_after_a_bounded_number_of_calls(writer, case, cause):
    writer.answer = lambda body: good_writer(body) if "situations" in asked_for(body) else case
    own = [{"input": need, "items": n} for n, need in enumerate(NEEDS)]
    made = shinpan.make_cases(own, out="cases.jsonl", count=500, model=writer.judge())
    assert (made.written, made.copied, list(made.dropped)) == (0, 4, [cause]) and len(writer.bodies) < 40


def test_later_situations_are_told_of_earlier_cases_and_japanese_is_asked_in_japanese(
    cases, writer, rows, save
):
    def answer(body):
        reply = good_writer(body)
        return {"質問": f"{shown(body, 'situation')[0]}について教えて"} if "質問" in reply else reply

    writer.answer = answer
    ran = cases(
        save([{"質問": "荷物が届きません"}, {"質問": "注文を取り消したい"}], "own.jsonl"), "--count", 11
    )
    [_, second] = [body for body in writer.bodies if "situations" in asked_for(body)]
    assert rows()[2]["質問"] in shown(second, "cases")[0] and "場面" in json.dumps(second, ensure_ascii=False)
    assert "11 件を追加" in ran.out


def test_examples_that_differ_only_beside_their_input_are_all_copied_and_once(cases, rows, save):
    for plan in ("basic", "pro", "pro"):
        cases(save([{"input": need, "plan": plan} for need in NEEDS], "own.jsonl"), "--count", 1)
    assert [row["plan"] for row in rows() if row["origin"] == "user"] == ["basic"] * 4 + ["pro"] * 4


@pytest.mark.parametrize(("column", "source"), [("Answer", "own.csv"), ("response", "suite.yaml")])
def test_a_lone_answer_or_the_column_that_a_suite_names_is_the_reference(column, source, cases, rows):
    lines = (f"{n},{need},We sort out: {need}" for n, need in enumerate(NEEDS))
    Path("own.csv").write_text("\n".join([f"ID,Question,{column}", *lines]))
    Path("suite.yaml").write_text("{data: own.csv, columns: {reference: response}, criteria: [good]}")
    assert cases(source, "--count", 2).code == 0
    assert len(rows()) == 6 and all(row[column] and row["ID"] for row in rows())


def test_an_example_with_a_secret_gets_no_masked_twin_in_its_own_file(cases, rows, save, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-live-0123456789abcdefghij")
    cases(save([{"input": f"{need} {key}"} for need in NEEDS]), "--count", 2)
    assert len(rows()) == 6


def test_a_row_that_is_added_by_hand_needs_no_id(cases, rows, save):
    cases(save([{"input": need} for need in NEEDS], "own.jsonl"), "--count", 2)
    assert len(read_by_a_suite(save([*rows(), {"input": "Mine"}, {"input": "Mine too"}]))) == 8


def test_failed_cases_with_one_input_are_each_added(writer, rows, save):
    calls = [{"id": n, "input": "Summarise the call.", "transcript": need} for n, need in enumerate(NEEDS)]
    rule = {"name": "short", "check": {"max_words": 1}, "max_failures": 0}
    suite = {
        "data": save(calls, "own.jsonl"),
        "systems": {"app": lambda case: "Far too long"},
        "criteria": [rule],
    }
    for limit in (1, None):
        shinpan.run(suite, limit=limit)
        shinpan.make_cases(suite, failed=True, out="cases.jsonl")
    assert [row["transcript"] for row in rows()] == list(NEEDS)
