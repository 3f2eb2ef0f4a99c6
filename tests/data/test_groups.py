"""Cases that were given the same things, and the turns of a conversation, count as one piece of evidence."""

import pytest

import shinpan
from shinpan.data.judgments import read_judgments
from shinpan.runner.planning import plan_from_store
from shinpan.suite.load import load_suite
from tests.support.recorded import says, scores
from tests.support.suites import cases, judge, suite


def copies(**columns):
    """Ten questions, five times each."""
    return cases(50, **{"input": lambda n: f"Question {n % 10}"} | columns)


def units(data, **keys):
    plan = plan_from_store(load_suite(suite(data, judge, **keys)))
    return len({case.group or case.id for case in plan.cases})


def recorded_units(**columns):
    table = read_judgments(scores(4, 4, count=50, **columns)).table
    return table["group"].fill_null(table["id"]).n_unique()


def test_copies_cannot_pass_for_fifty_cases_and_keep_their_requests(tmp_path):
    keys = {"gate": {"test_judge": False}, "store": tmp_path, "judge": {"function": judge, "version": "1"}}
    apart = shinpan.run(suite(copies(), judge, columns={"group": "id"}), **keys)
    result = shinpan.run(suite(copies(), judge), **keys)
    assert (apart.decision, result.decision, result.usage.calls) == ("pass", "inconclusive", 0)
    assert says(result.warnings, "50 cases repeat one another", "10 groups")


COLUMNS = [
    ({}, 10),
    ({"input": lambda n: f" Question  {n % 10}" + "\n" * (n // 10)}, 10),
    ({"created_at": lambda n: f"2026-01-01 10:{n:02}", "copy": lambda n: n // 10}, 10),
    ({"note": lambda n: f"Seen {n} times.", "request_id": lambda n: f"r{n}", "rt": lambda n: n / 7}, 10),
    ({"session_id": lambda n: f"s{n}"}, 10),
    ({"context": lambda n: f"Passage {n}."}, 50),
    ({"reference": lambda n: f"Answer {n}."}, 50),
    ({"article": lambda n: f"The text of article {n}."}, 50),
    ({"input": lambda n: "-"}, 50),
    ({"input": lambda n: f"Turn {n}", "conversation_id": lambda n: f"c{n // 10}"}, 5),
    ({"input": lambda n: f"Turn {n}", "スレッドID": lambda n: n // 10}, 5),
    ({"input": lambda n: f"Turn {n}", "metadata": lambda n: {"sessionId": f"s{n // 10}"}}, 5),
    ({"input": lambda n: f"Turn {n}", "Thread ID": lambda n: n // 5, "session_id": lambda n: n // 10}, 5),
    ({"input": lambda n: f"Turn {n}" if n % 10 else "Hello", "conversation_id": lambda n: n // 10}, 5),
    ({"input": lambda n: f"Turn {n}", "session_id": lambda n: "the export"}, 50),
]


@pytest.mark.parametrize(("columns", "expected"), COLUMNS)
def test_what_tells_cases_apart(columns, expected):
    with_ids = copies(**columns)
    without = [{name: cell for name, cell in row.items() if name != "id"} for row in with_ids]
    assert units(with_ids) == units(without) == expected
    assert recorded_units(**{"input": lambda n: f"Question {n % 10}"} | columns) == expected


def test_recorded_scores_with_no_inputs_are_not_grouped():
    assert recorded_units() == recorded_units(source="web", prompt=lambda n: f"v{n % 2}") == 50
    assert recorded_units(conversation_id=lambda n: n // 10) == 5


def test_a_session_that_is_one_systems_whole_run_is_no_group():
    rows = [
        {"id": n, "system": name, "input": f"Q{n}", "output": name, "session_id": name}
        for n in range(20)
        for name in ("v1", "v2")
    ]
    assert units(rows) == 20


def test_each_weeks_conversations_are_its_own():
    def week(name):
        turns = ([("user", f"{name} {n}?"), ("assistant", "So.")] for n in range(300))
        return [
            {"conversation_id": n // 10, "messages": [{"role": role, "content": text} for role, text in own]}
            for n, own in enumerate(turns)
        ]

    assert units({"v1": week("a"), "v2": week("b")}, systems={}, paired=False) == 60


def test_systems_that_are_run_are_given_what_they_read(tmp_path):
    rows = [{"id": n, "input": f"Question {n % 10}", "amount": n // 10, "row": n} for n in range(50)]
    assert units(rows, systems={"v1": lambda case: "A", "v2": lambda case: "B"}) == 50
    (tmp_path / "ask.txt").write_text("{{ input }} {{ amount }}")
    plain, filled = ({"model": "openai:a"} | keys for keys in ({}, {"prompt": tmp_path / "ask.txt"}))
    assert units(rows, systems={"v1": plain, "v2": plain | {"model": "openai:b"}}) == 10
    assert units(rows, systems={"v1": plain, "v2": filled}) == 50


def test_an_export_keeps_the_groups_of_its_run(tmp_path):
    apart = suite(copies(), judge, columns={"group": "id"}, gate={"test_judge": False})
    shinpan.run(apart, store=tmp_path / "store", out=tmp_path)
    assert shinpan.analyze(tmp_path / "judgments.jsonl", cases=copies()).decision == "pass"
