"""Files that the tracing libraries wrote. README.md says how."""

import gzip
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shinpan.data.files import read_table
from shinpan.data.table import FAULT, TableError
from shinpan.data.traces.rows import trace_rows
from shinpan.data.traces.spans import is_trace_record

HERE = Path(__file__).parent
WITH_CONTENT = [
    "openllmetry",
    "otel-spans",
    "otel-events",
    "otel-logs",
    "otel-console",
    "openinference",
    "langfuse",
]
PASSAGES = ["Returns are accepted for 30 days.", "Sale items are final."]
CALL = {"id": "call_1", "type": "function", "function": {"name": "track", "arguments": '{"order":41}'}}
EXCHANGES = [
    ("Capital of Japan?", "Tokyo."),
    (
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Capital of Japan?"},
            {"role": "assistant", "content": "Tokyo."},
            {"role": "user", "content": "And of France?"},
        ],
        "Paris.",
    ),
    ("富士山の高さは？", "3776メートルです。"),
    ("Count to three.", "One, two, three."),
    (
        "Where is order 41?",
        [
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": "Shipped on Monday.", "tool_call_id": "call_1", "name": "track"},
            {"role": "assistant", "content": "It was shipped on Monday."},
        ],
    ),
    (
        [{"role": "system", "content": " ".join(PASSAGES)}, {"role": "user", "content": "Can I return it?"}],
        "Yes, within 30 days.",
    ),
]


def records(name):
    """The console exporter's objects each take many lines, and end at a brace in the first column."""
    text = gzip.decompress((HERE / f"{name}.jsonl.gz").read_bytes()).decode()
    objects = text.replace("\n}\n", "}\0").split("\0")[:-1] if "console" in name else text.splitlines()
    return list(enumerate(map(json.loads, objects), 1))


@pytest.mark.parametrize("name", WITH_CONTENT)
def test_every_library_gives_the_same_cases(name):
    assert is_trace_record(records(name)[0][1])
    read = trace_rows(records(name), "week.jsonl")
    failed = read.rows.pop()
    assert (failed["input"], failed["output"], failed[FAULT]) == ("Break.", None, "error")
    assert [(row["input"], row["output"]) for row in read.rows] == EXCHANGES
    assert [row.get("group") for row in read.rows] == [None, "s1", None, None, None, None]
    assert [row["output_tokens"] for row in read.rows] == [20, 20, 20, 20, 40, 40]
    assert {row["model"] for row in read.rows} == {"gpt-4o-mini"}
    assert [row["name"] for row in read.rows[4:]] == ["agent", "rag"]
    assert all(0 < row["latency"] < 5 for row in read.rows)
    one_call = (100 * 0.15 + 20 * 0.60) / 1e6
    assert [row["cost"] for row in read.rows] == pytest.approx([one_call] * 4 + [2 * one_call] * 2, rel=0.01)
    assert read.warnings[0].en.startswith("week.jsonl: 1 of 7 traces (14.3%) ended in an error")
    assert "7 件のうち 1 件（14.3%）がエラーで終了" in read.warnings[0].ja


@pytest.mark.parametrize(
    ("name", "says"), [("openinference", True), ("langfuse", True), ("otel-spans", False)]
)
def test_a_root_span_settles_the_answer_and_a_retriever_gives_the_context(name, says):
    read = trace_rows(records(name), "week.jsonl")
    assert read.rows[-2].get("context") == (PASSAGES if says else None)
    guesses = [warning.en for warning in read.warnings if "does not say which reply" in warning.en]
    assert [read.rows[-2]["id"] in guess for guess in guesses] == ([] if says else [True])


@pytest.mark.parametrize("name", WITH_CONTENT)
def test_the_order_of_the_lines_and_repeats_of_them_change_nothing(name):
    lines = records(name) * 2
    random.Random(0).shuffle(lines)
    mixed, clean = (trace_rows(each, "week.jsonl").rows for each in (lines, records(name)))
    assert {row["id"]: row for row in mixed} == {row["id"]: row for row in clean}


@pytest.mark.parametrize("name", ["phoenix-api.json.gz", "phoenix.jsonl.gz", "phoenix.csv.gz"])
def test_phoenix_gives_back_what_openinference_sent_it(name):
    text = gzip.decompress((HERE / name).read_bytes())
    rows = read_table(HERE / name).to_dicts() if "csv" in name else [*map(json.loads, text.splitlines())]
    assert is_trace_record(rows[0])
    read, sent = (trace_rows(each, "week") for each in (enumerate(rows, 1), records("openinference")))
    for row in sent.rows:
        row["latency"] = pytest.approx(row["latency"], abs=0.002)  # pandas writes milliseconds
    assert {row["id"]: row for row in read.rows} == {row["id"]: row for row in sent.rows}
    assert "1 of 7 traces (14.3%) ended in an error" in read.warnings[0].en


@pytest.mark.parametrize("name", ["otel-off", "openinference-off", "langfuse-off"])
def test_a_file_with_no_content_says_how_to_capture_it(name):
    with pytest.raises(TableError, match=r"6 of 7 traces .* not recorded.*CAPTURE_MESSAGE_CONTENT=span_only"):
        trace_rows(records(name), "week.jsonl")


def test_traces_with_no_content_are_counted_and_the_rest_is_read():
    read = trace_rows(records("otel-off") + records("langfuse"), "week.jsonl")
    assert [(row["input"], row["output"]) for row in read.rows if FAULT not in row] == EXCHANGES
    assert sorted(row[FAULT] for row in read.rows if FAULT in row) == ["error"] * 2 + ["missing"] * 6
    assert "2 of 14 traces (14.3%) ended in an error" in read.warnings[0].en
    assert "6 of 14 traces count as missing because the messages were not recorded" in read.warnings[1].en


def damaged(value, chance, junk):
    """`value`, with parts of it replaced, inside its JSON texts too."""
    if chance.random() < 0.02:
        return chance.choice(junk)
    if isinstance(value, dict):
        return {key: damaged(item, chance, junk) for key, item in value.items()}
    if isinstance(value, list):
        return [damaged(item, chance, junk) for item in value]
    if isinstance(value, str) and value.startswith(("[{", '{"')) and value.endswith(("]", "}")):
        try:
            return json.dumps(damaged(json.loads(value), chance, junk))
        except ValueError:
            return value
    return value


FILES = [records(name) for name in WITH_CONTENT]
WORDS = st.sampled_from(
    ["role", "content", "parts", "type", "user", "tool", "0", "message", "args", "\ud83d"]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(range(len(FILES))), st.integers(), st.lists(JUNK, min_size=3, max_size=6))
def test_malformed_spans_give_rows_or_an_error_about_the_file(file, seed, junk):
    chance = random.Random(seed)
    lines = [(number, damaged(record, chance, junk)) for number, record in FILES[file]]
    assert is_trace_record(lines[0][1]) in (True, False)
    try:
        rows = trace_rows(lines, "week.jsonl").rows
    except TableError as error:
        assert "no trace has both an input and an answer" in str(error) or "cannot be read" in str(error)
    else:
        assert all(row["id"] and (FAULT in row or row["input"] is not None) for row in rows)
        assert json.dumps(rows, ensure_ascii=False, allow_nan=False).encode()


@pytest.mark.parametrize(("library", "further"), [("langfuse", []), ("openinference", EXCHANGES[:1])])
def test_a_graph_that_calls_a_tool_with_and_without_reasoning(library, further):
    lines = gzip.decompress((HERE / f"agents-{library}.jsonl.gz").read_bytes()).splitlines()
    result = trace_rows(enumerate(map(json.loads, lines), 1), "agents.jsonl")
    question, work = EXCHANGES[4]
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    assert [(row["input"], row["output"]) for row in result.rows] == [(asked, work), (asked, work), *further]
    assert not any("does not say which reply" in warning.en for warning in result.warnings)
