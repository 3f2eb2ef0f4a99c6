import gzip
import json
import random
from itertools import permutations, product

import pytest

import shinpan
from shinpan.judgments import read_details
from tests.support.agents import call, checked, checked_rows, checks_suite, conversation

FIND, BOOK, PAY = call("find", city="Oslo"), call("book", seat=4), call("pay", amount=80)


def difference(made, expected, **options):
    """The reason and the marked call, or None for a pass."""
    row = checked({"tool_calls": {"expected": "tools", **options}}, conversation(*made), tools=expected)
    return None if row.score else (row.reason, read_details(row.details).wrong_call)


@pytest.mark.parametrize(
    ("made", "expected", "options", "found"),
    [
        ([BOOK, PAY, FIND], [FIND, BOOK], {}, None),
        ([FIND], [FIND, BOOK], {}, ('never calls book({"seat":4})', None)),
        (
            [FIND, PAY, BOOK],
            [FIND, BOOK],
            {"extra": False},
            ('call 2, pay({"amount":80}), is not expected', 1),
        ),
        ([FIND, PAY, BOOK], [BOOK, call("wait")], {"extra": False, "only": ["book"]}, None),
        ([], [], {"extra": False}, None),
        ([FIND, call("pay", amount=85)], [PAY], {}, ("call 2, pay: amount is 85, and 80 is expected", 1)),
        ([call("pay", amount="80")], [PAY], {}, ('call 1, pay: amount is "80", and 80 is expected', 0)),
        ([call("pay", amount=80.0)], [PAY], {}, None),
        (
            [call("pay", amount=True)],
            [call("pay", amount=1)],
            {},
            ("call 1, pay: amount is true, and 1 is expected", 0),
        ),
        ([call("pay")], [PAY], {"arguments": "subset"}, ("call 1, pay, lacks the argument amount", 0)),
        ([call("pay", amount=80, tip=1)], [PAY], {}, ("call 1, pay, has the unexpected argument tip", 0)),
        ([call("pay", amount=80, tip=1)], [PAY], {"arguments": "subset"}, None),
        ([call("pay", amount=1)], [PAY], {"arguments": "ignore"}, None),
        ([PAY], ["pay"], {}, None),
        ([PAY], [call("pay")], {}, ("call 1, pay, has the unexpected argument amount", 0)),
        (
            [call("book", legs=[{"to": "A"}, {"to": "B"}])],
            [call("book", legs=[{"to": "A"}, {"to": "C"}])],
            {},
            ('call 1, book: legs[1].to is "B", and "C" is expected', 0),
        ),
        # Repeated calls each count.
        ([PAY], [PAY, PAY], {}, ('calls pay({"amount":80}) less often than expected', None)),
        ([PAY, PAY], [PAY], {}, None),
        (
            [PAY, PAY],
            [PAY],
            {"extra": False},
            ('call 2, pay({"amount":80}), is made more often than expected', 1),
        ),
        # One call may fit two expected ones.
        (
            [call("f", a=1, b=2), call("f", a=1)],
            [call("f", a=1), call("f", b=2)],
            {"arguments": "subset"},
            None,
        ),
        ([FIND, PAY, BOOK], [FIND, BOOK], {"order": "in_order"}, None),
        ([BOOK, FIND, BOOK], [FIND, BOOK], {"order": "in_order"}, None),
        (
            [BOOK, FIND],
            [FIND, BOOK],
            {"order": "in_order"},
            ('call 1, book, should come after find({"city":"Oslo"})', 0),
        ),
        # Parallel calls have no order among themselves.
        ([[BOOK, FIND], PAY], [FIND, BOOK, PAY], {"order": "in_order", "extra": False}, None),
        (
            [[PAY, FIND], BOOK],
            [FIND, BOOK, PAY],
            {"order": "in_order"},
            ('call 1, pay, should come after book({"seat":4})', 0),
        ),
    ],
)
def test_the_first_difference_is_named_and_its_call_marked(made, expected, options, found):
    assert difference(made, expected, **options) == found


def test_arguments_that_are_not_json_equal_only_the_same_text():
    for text in ('{"amount": 80', "{'amount': 80}"):
        broken = {"name": "pay", "arguments": text}
        assert difference([broken], [PAY]) == (
            f"call 1, pay, has arguments that are not a JSON object: {text}",
            0,
        )
        assert difference([broken], [PAY], arguments="ignore") is difference([broken], [broken]) is None
    assert difference([{"name": "wait", "arguments": ""}], [call("wait")]) is None


def test_calls_that_share_an_id_are_two_calls():
    output = json.dumps(conversation(PAY, PAY)).replace("id2_0", "id0_0")
    assert checked({"tool_calls": {"expected": "tools", "extra": False}}, output, tools=[PAY, PAY]).score == 1


@pytest.mark.parametrize(
    "cell",
    [
        PAY,
        str([PAY]),
        "find; pay",
        conversation(PAY),
        conversation(PAY)[0]["tool_calls"],
        [{"type": "tool_use", "name": "pay", "input": {"amount": 80}}],
        [{"functionCall": {"name": "pay", "args": {"amount": 80}}}],
        [{"name": "pay", "kwargs": {"amount": 80}}],
        [{"name": "pay", "input_parameters": {"amount": 80}}],
    ],
)
def test_expected_calls_are_read_in_each_usual_shape(cell):
    assert difference([FIND, PAY], cell) is None and difference([FIND], cell)
    assert bool(difference([FIND, call("pay", amount=1)], cell)) == (cell != "find; pay")


def test_an_output_may_be_a_bare_list_of_calls_and_plain_text_makes_none(tmp_path):
    assert checked({"tool_calls": "tools"}, [PAY], tools=[PAY]).score == 1
    rows = [{"input": "?", "output": "I paid.", "tools": [PAY]}]
    assert checked({"tool_calls": "tools"}, "I paid.", tools=[PAY]).score == 0
    with pytest.raises(shinpan.InputError, match="no output is a list of messages"):
        shinpan.run(checks_suite(rows, {"tool_calls": "tools"}), store=tmp_path)
    made = checks_suite(rows, {"tool_calls": "tools"}, systems={"app": lambda case: "I paid."})
    assert shinpan.run(made, store=tmp_path).decision == "invalid"


def test_a_misspelt_tool_under_only_is_refused(tmp_path):
    rows = [{"input": "?", "output": conversation(call("cancel_order")), "tools": [PAY]}]
    check = {"tool_calls": {"expected": "tools", "only": ["pay", "cancel_ordr"]}}
    with pytest.raises(shinpan.InputError, match="Did you mean 'cancel_order'"):
        shinpan.run(checks_suite(rows, check), store=tmp_path)
    check = {"tool_calls": {"expected": "tools", "only": ["pay", "cancel_offer"]}}
    assert shinpan.run(checks_suite(rows, check), store=tmp_path).systems


def generated(seed, count=150):
    """Pairs of a trajectory's steps and expected calls, most of them a small edit apart."""
    chance = random.Random(seed)

    def any_call():
        return call(
            chance.choice("fg"), **{key: chance.randint(1, 2) for key in "xy" if chance.random() < 0.6}
        )

    for _ in range(count):
        expected = [any_call() for _ in range(chance.randint(1, 4))]
        made = [each for each in expected if chance.random() < 0.93]
        made = [
            call(each["name"], **any_call()["arguments"] | each["arguments"])
            if chance.random() < 0.2
            else each
            for each in made
        ]
        if chance.random() < 0.3:
            made.insert(chance.randint(0, len(made)), any_call())
        if chance.random() < 0.4:
            chance.shuffle(made)
        steps = []
        for each in made:
            steps = [*steps[:-1], [*steps[-1], each]] if steps and chance.random() < 0.3 else [*steps, [each]]
        yield steps, expected


def ours(pairs, **options):
    rows = [{"output": conversation(*steps), "tools": expected} for steps, expected in pairs]
    return [row.score == 1 for row in checked_rows({"tool_calls": {"expected": "tools", **options}}, rows)]


def by_trying_every_way(steps, expected, order, arguments, extra):
    made = [(number, each) for number, step in enumerate(steps) for each in step]

    def fits(one, wanted):
        given, needed = one["arguments"].items(), wanted["arguments"].items()
        return (
            one["name"] == wanted["name"]
            and {"exact": given == needed, "subset": given >= needed, "ignore": True}[arguments]
        )

    return (extra or len(made) == len(expected)) and any(
        all(fits(one, wanted) for (_, one), wanted in zip(way, expected, strict=True))
        and (order == "any" or [step for step, _ in way] == sorted(step for step, _ in way))
        for way in permutations(made, len(expected))
    )


@pytest.mark.parametrize(
    ("order", "arguments", "extra"),
    list(product(("any", "in_order"), ("exact", "subset", "ignore"), (True, False))),
)
def test_matching_agrees_with_trying_every_way(order, arguments, extra):
    pairs, options = list(generated(1)), {"order": order, "arguments": arguments, "extra": extra}
    found = ours(pairs, **options)
    assert found == [by_trying_every_way(*pair, **options) for pair in pairs] and 20 < sum(found) < 130


@pytest.mark.parametrize(
    ("mode", "options", "arguments"),
    [
        *(("superset", {}, each) for each in ("exact", "subset", "ignore")),
        *(("unordered", {"extra": False}, each) for each in ("exact", "ignore")),
        *(("strict", {"extra": False, "order": "in_order"}, each) for each in ("exact", "subset", "ignore")),
    ],
)
def test_matching_agrees_with_agentevals(mode, options, arguments):
    from agentevals.trajectory.match import create_trajectory_match_evaluator

    theirs = create_trajectory_match_evaluator(
        trajectory_match_mode=mode, tool_args_match_mode=arguments.replace("subset", "superset")
    )
    pairs = list(generated(2, 100))
    if mode == "strict":  # it compares message by message
        pairs = [([[each] for step in steps for each in step], expected) for steps, expected in pairs]
    found = ours(pairs, arguments=arguments, **options)
    known = [
        theirs(outputs=conversation(*steps), reference_outputs=conversation(*expected))["score"]
        for steps, expected in pairs
    ]
    differing = [pair for pair, one, other in zip(pairs, found, known, strict=True) if one != other]
    # It gives each expected call the first that fits, which under `subset` may be another's only one.
    assert len(differing) <= (5 if (mode, arguments) == ("superset", "subset") else 0)
    assert (
        all(by_trying_every_way(*pair, "any", arguments, True) for pair in differing) and 10 < sum(found) < 90
    )


def test_tau_bench_gives_its_counts_and_its_published_pass_k(public_data, tmp_path):
    folder = public_data / "tau-bench"
    known = json.loads((folder / "expected.json").read_text())
    writes = {"tool_calls": {"expected": "expected_tools", "only": known["writing_tools"], "extra": False}}
    reward = {"python": lambda output, case: float(case["reward"])}
    result = shinpan.run(checks_suite(folder / "cases.jsonl.gz", writes, reward), store=tmp_path)
    assert result.systems[1].pass_k == pytest.approx(known["pass_k"], abs=0.0005)
    assert (result.systems[0].n, result.warnings) == (50, ())

    rows = [
        json.loads(line) for line in gzip.decompress((folder / "cases.jsonl.gz").read_bytes()).splitlines()
    ]
    matches = [row.score for row in checked_rows(writes, [row | {"id": n} for n, row in enumerate(rows)])]
    agreeing = sum(match == row["reward"] for match, row in zip(matches, rows, strict=True))
    assert {"matches": sum(matches), "agrees_with_reward": agreeing, "of": 200} == known[
        "exact_match_of_writing_tools"
    ]
    assert result.systems[0].mean == pytest.approx(sum(matches) / 200)
    calls = sum(len(message.get("tool_calls") or ()) for row in rows for message in row["output"])
    assert {each.measure: each.mean for each in result.measures}["tool_calls"] == pytest.approx(calls / 200)
