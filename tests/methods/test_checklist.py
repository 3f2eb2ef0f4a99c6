"""A checklist's cells, its requests, and the reading of its replies."""

import json
import random

import pytest

from shinpan.errors import InputError
from shinpan.judgments import read_details
from shinpan.methods.items import items_in
from shinpan.methods.spec import Unreadable
from tests.support.checklists import answers, items_asked
from tests.support.methods import case_of, computed, judged, planned, suite_of, vetted

TEXTS = [
    *("Gives the returns period", "30 days is the limit", "-5 degrees is named", "1.5 litres, no more"),
    *("返品期限を伝える", "30日以内と伝える", "3、4日で届くと伝える", "○○様と呼びかける"),
    *("－5度と答える", "10:30 is the time"),
    *("--force is explained", "[Greeting] comes first", '"Thank you" is said', "**Bold** is not used"),
    "A. Smith is named",
]  # fmt: skip
MARKERS = [
    *("", "- ", "* ", "• ", "•", "・", "･", "● ", "■", "□ ", "☐ ", "☑\ufe0f"),
    *("- [ ] ", "[x] ", "［ ］", "－\u3000", "\t- "),
    *("{n}. ", "{n}) ", "({n}) ", "（{wide}）", "{wide}．\u3000", "{wide}）"),
    *("{circled}", "{circled} ", "{n}: ", "{n}.\t"),
]  # fmt: skip


def checklist(items="rubrics", **keys):
    return suite_of(criteria=[{"name": "covers", "items": items}], **keys)


def case_with(items, *outputs, **fields):
    return case_of(
        *outputs, columns={"rubrics": items if isinstance(items, str) else json.dumps(items)}, **fields
    )


def honest(question):
    return {"items": answers(question.request.case_text)}


def test_a_typed_cell_reads_as_the_json_one_does():
    draw = random.Random(0)
    for _ in range(1500):
        texts, marker = draw.sample(TEXTS, draw.randint(1, 9)), draw.choice(MARKERS)
        lines = [
            marker.format(n=n, wide=chr(0xFF10 + n), circled=chr(0x245F + n))
            + text
            + draw.choice(["", " ", "\u3000"])
            for n, text in enumerate(texts, 1)
        ]
        end = draw.choice(["\n", "\r\n", "\r", "\n\n", "\r\n \r\n", "\u2028"])
        cell = draw.choice(["", "\ufeff", "\n"]) + end.join(lines) + draw.choice(["", end])
        assert items_in(cell) == items_in(json.dumps(texts)) == items_in(repr(texts)), cell
        assert [item.text for item in items_in(cell)] == texts


@pytest.mark.parametrize(
    ("cell", "texts"),
    [
        ("1.30日以内と伝える\n2.謝る", ["30日以内と伝える", "謝る"]),
        ("1.5 litres\n2.5 kg", ["1.5 litres", "2.5 kg"]),
        ("-Apologises\n-謝る\n-\n---", ["Apologises", "謝る"]),
        ('- Apologises\n- {"text": "Blames", "points": -2}', ["Apologises", "Blames"]),
        ('[{"criterion": "Asks\\nabout age", "points": 5, "tags": ["axis:accuracy"]}]', ["Asks about age"]),
    ],
)
def test_a_number_or_a_sign_is_a_marker_only_where_it_plainly_is(cell, texts):
    assert [item.text for item in items_in(cell)] == texts


@pytest.mark.parametrize(
    ("cell", "read"),
    [
        (
            "- text: Asks\n  points: 2\n- text: Blames\n  points: -5\n- Ends",
            {"Asks": 2, "Blames": -5, "Ends": 1},
        ),
        ("[+5] Asks\n[-5] Blames\nEnds", {"Asks": 5, "Blames": -5, "Ends": 1}),
        ("- Asks\n- (-5) Blames\n-2: Lies", {"Asks": 1, "Blames": -5, "Lies": -2}),
        ("・【2点】謝る\n・返金を約束する（－５点）", {"謝る": 2, "返金を約束する": -5}),
        (
            "Must include:\n- The period and\n  the address\n- Thanks",
            {"The period and the address": 1, "Thanks": 1},
        ),
        ("【必須】\n・期間を\n\u3000示す", {"期間を示す": 1}),
        (
            "・期間を示す ・氏名・住所を尋ねる\u3000・謝る",
            {"期間を示す": 1, "氏名・住所を尋ねる": 1, "謝る": 1},
        ),
        ("氏名・住所を尋ねる", {"氏名・住所を尋ねる": 1}),
        ("1. Gives 2.5 kg 2. Thanks 3. Ends", {"Gives 2.5 kg": 1, "Thanks": 1, "Ends": 1}),
        ("①期間を示す②手順③を示す", {"期間を示す": 1, "手順③を示す": 1}),
        ("1. Cites step 2. Then ends\n2. Thanks", {"Cites step 2. Then ends": 1, "Thanks": 1}),
        ("- Criteria\n- Thanks", {"Criteria": 1, "Thanks": 1}),
        ("- Asks; - Thanks", {"Asks": 1, "Thanks": 1}),
        ('```json\n["Asks", "Thanks"]\n```', {"Asks": 1, "Thanks": 1}),
    ],
)
def test_points_headings_and_wrapped_or_shared_lines_are_read(cell, read):
    assert {item.text: item.points for item in items_in(cell)} == read


@pytest.mark.parametrize(
    ("items", "said"),
    [
        ("○ 期間を示す\n× 返金を約束する", "may be a fault"),
        ("Asks\nPromises a refund (-5)", "may be an item's points"),
        ("理由を挙げる（3点）", "may be an item's points"),
        ("[5] Asks\n[3] Thanks", "may be points"),
        ("(2) Asks\n(-5) Blames", "may be points"),
        ("- Asks\nMust not:\n- Blame", "has the heading Must not:"),
        ("- Gives the period\nand the address", "the rest of the line above"),
        ("- Asks - Thanks", "several items on one line"),
        ("- Blames\n  points: -5", "like YAML"),
        ("- text: Gives order #12", "like YAML"),
        *((empty, "has no items") for empty in ("", "[]", " - \n", "N/A", "なし")),
        ([{"text": "Is rude", "points": -1}], "no item with positive points"),
        (
            ["Fine", {"text": "Fine", "point": 2}],
            "number 2, that has the unknown key `point`. Did you mean 'points'",
        ),
        ([{"text": "Fine", "points": "many"}], "has the points many"),
        ([{"text": "Fine", "points": 1, "weight": 2}], "both `points` and `weight`"),
        ([{"text": "Fine", "must_pass": "perhaps"}], "Write true or false"),
        ([{"points": 2}], "has no text"),
        (["Fine", {"forbidden_pattern": "x", "points": -5, "must_pass": True}], "write `pattern` in its"),
        (["Fine", {"forbidden": "refund", "points": -5}], "write `contains` in its"),
        (["Fine", {"max_words": 0, "weight": -1}], "`max_words` and negative points"),
        ([["Nested"]], "Write a sentence"),
        ([{"pattern": "("}], "not a regular expression"),
        ([{"contains": ""}], "`contains` that cannot be used"),
        ([{"max_words": "few"}], "a wrong `max_words`"),
        ([{"python": "evil.py:run"}], "no item may have"),
        ('["One", "Two"', "starts like JSON"),
        ('[\n"One",\n"Two"\n', "starts like JSON"),
        ("[“One”, “Two”]", "starts like JSON"),
        (["Item"] * 201, "the limit is 200"),
        (["x" * 5001], "the limit is 5,000"),
    ],
)
def test_a_checklist_that_cannot_be_used_is_refused_by_its_case(items, said):
    with pytest.raises(InputError, match="of the case 'odd'") as refusal:
        vetted(checklist(), [case_with(["Fine"]), case_with(items, id="odd")])
    assert said in str(refusal.value)


def test_a_wrong_column_or_list_is_refused_once():
    with pytest.raises(InputError, match="Did you mean 'rubrics'"):
        vetted(checklist("rubric"), [case_with(["Fine"])])
    with pytest.raises(InputError, match="the checklist 'covers' has no item with positive"):
        vetted(checklist([{"text": "Is rude", "weight": -1}]), [case_of(), case_of(id="2")])


MIXED = [
    "Gives the period",
    {"text": "Promises a refund", "points": -5},
    {"contains": "30 days", "points": 2},
    {"forbidden_pattern": r"\d{16}", "must_pass": True},
]


@pytest.mark.parametrize(
    ("output", "score", "reason"),
    [
        ("The period is 30 days.", 1, None),
        ("A refund, in 30 days.", -0.5, "Penalised: Promises a refund\nNot met: Gives the period"),
        (" \u200b", -1.25, "The output is empty, which gets the lowest possible score."),
    ],
)
def test_code_adds_up_the_points_and_an_empty_output_gains_nothing(output, score, reason):
    [row] = judged(checklist(), case_with(MIXED, output), honest)
    assert (row.score, row.reason) == (score, reason)


@pytest.mark.parametrize("language", ["en", "ja"])
@pytest.mark.parametrize("reasons", [True, False])
def test_the_judge_sees_the_sentences_alone(language, reasons):
    cell = json.dumps(MIXED)
    [question] = planned(checklist(language=language, reasons=reasons), case_with(cell, guide=cell))
    request = question.request
    assert list(items_asked(request.case_text).values()) == ["Gives the period", "Promises a refund"]
    assert "-5" not in request.case_text and "30 days" not in request.case_text
    assert ("evidence" in request.schema) == ("evidence" in request.instructions) == reasons


def test_a_check_has_its_value_itself_and_needs_no_call():
    items = [
        {"equals": 42, "extract": r"\d+"},
        {"contains": ["is", "42"]},
        {"contains": "[1]"},
        {"required": "It"},
    ]
    case = case_with(items, "It is 42")
    [row] = computed(checklist(), case)
    assert (planned(checklist(), case), row.score, row.judge) == ([], 0.75, None)
    assert [item.met for item in read_details(row.details).items] == [True, True, False, True]


def test_listed_items_take_a_cases_columns():
    case = case_of("In Osaka", columns={"city": "Osaka"})
    [row] = judged(checklist(["Names {{ city }}"]), case, honest)
    [item] = read_details(row.details).items
    assert (row.score, item.text, item.template) == (1, "Names Osaka", "Names {{ city }}")


def test_evidence_for_an_item_must_be_in_the_output():
    def quoting(question):
        return {
            "items": {id: {"evidence": "A question", "verdict": "yes"} for id in honest(question)["items"]}
        }

    [row] = judged(checklist(), case_with(["Asks"]), quoting)
    assert (row.flags, read_details(row.details).items[0].verified) == ("unverified_quote", False)


def test_no_slip_of_the_judge_moves_an_answer():
    draw = random.Random(1)
    for _ in range(300):
        truths = [draw.random() < 0.5 for _ in range(draw.choice([1, 2, 7, 50]))]
        output = " ".join(["Says", *(f"p{place}" for place, is_true in enumerate(truths) if is_true)])
        slips = [draw.choice(["", "", "", "", "skip", "repeat", "renumber", "garble"]) for _ in truths]
        counts_on = draw.random() < 0.2

        def slipping(question, slips=slips, counts_on=counts_on):
            entries = []
            for (id, answer), slip in zip(honest(question)["items"].items(), slips, strict=True):
                key = str(len(entries) + 1) if counts_on else f"9{id}" if slip == "renumber" else id
                entries += (
                    [] if slip == "skip" else [(key, {"verdict": "maybe"} if slip == "garble" else answer)]
                )
                entries += [(key, {"verdict": "no"})] if slip == "repeat" and not counts_on else []
            draw.shuffle(entries)
            text = '{"items": {' + ", ".join(f'"{key}": {json.dumps(each)}' for key, each in entries) + "}}"
            return draw.choice(["{}", "```json\n{}\n```", "<think>Hm.</think>\n{}"]).format(text)

        try:
            [row] = judged(
                checklist(), case_with([f"Has p{n}" for n in range(len(truths))], output), slipping
            )
        except Unreadable as problem:
            [row] = problem.so_far
        expected = [None if slip or counts_on else truth for truth, slip in zip(truths, slips, strict=True)]
        assert [item.met for item in read_details(row.details).items] == expected
        assert (row.score is None) == (None in expected)
