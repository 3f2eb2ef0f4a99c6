"""Running `cases` again, stopping it, and giving up."""

import asyncio
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from aiohttp import web

import shinpan
from tests.support.case_writer import good_writer, write_documents
from tests.support.command import shinpan_command
from tests.support.judge_server import completion


@pytest.fixture(autouse=True)
def documents(tmp_path):
    return write_documents(tmp_path / "docs", 8)


def test_a_rerun_adds_and_pays_nothing_and_a_higher_count_only_adds(cases, writer, rows):
    first = cases("docs", "--count", 10)
    before, calls = Path("cases.jsonl").read_bytes(), len(writer.bodies)
    assert first.code == 0 and "`shinpan init cases.jsonl" in " ".join(first.out.split())
    again = cases("docs", "--count", 10)
    assert (again.code, Path("cases.jsonl").read_bytes(), len(writer.bodies)) == (0, before, calls)
    assert "already holds 10" in again.out
    cases("docs", "--count", 20)
    cases("docs", "--count", 20, "--out", "at-once.jsonl", "--store", "other", "--concurrency", 1)
    assert Path("cases.jsonl").read_bytes().startswith(before)
    assert rows() == rows("at-once.jsonl")


@pytest.mark.parametrize("has_store", [True, False])
def test_edits_stay_and_neither_an_old_form_nor_a_deleted_case_comes_back(cases, rows, save, has_store):
    cases("docs", "--count", 6)
    edited, deleted, *rest = rows()
    kept = [edited | {"input": "My own words?"}, *rest]
    save(kept)
    if not has_store:
        shutil.rmtree(".shinpan")
    assert cases("docs", "--count", 6).code == 0
    assert rows()[:5] == kept and len(rows()) == 6
    assert rows()[5]["input"] != edited["input"]
    assert (rows()[5] == deleted) != has_store


def test_a_deleted_file_is_made_again_for_free(cases, writer, rows):
    cases("docs", "--count", 6)
    before, calls = rows(), len(writer.bodies)
    Path("cases.jsonl").unlink()
    cases("docs", "--count", 6)
    assert (rows(), len(writer.bodies)) == (before, calls)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs signals")
def test_a_killed_run_loses_and_repeats_nothing(cases, writer, rows):
    cases("docs", "--count", 14, "--out", "whole.jsonl", "--store", "other")
    calls, hanging = len(writer.bodies), threading.Event()

    async def hang_on_the_ninth(body):
        if len(writer.bodies) == calls + 9:
            hanging.set()
            await asyncio.sleep(100)
        return good_writer(body)

    writer.answer = hang_on_the_ninth
    model = ["--model", "openai:fake", "--base-url", writer.base_url, "--concurrency", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "shinpan", "cases", "docs", "--count", "14", *model]
    ) as process:
        hanging.wait(60)
        process.kill()
    assert 0 < len(rows()) < 14
    assert cases("docs", "--count", 14).code == 0
    assert rows() == rows("whole.jsonl")
    assert len(writer.bodies) == 2 * calls + 1  # the call that hung


def test_a_budget_stops_it_and_a_rerun_goes_on(cases, writer, rows):
    stopped = cases("docs", "--count", 10, "--budget-calls", 5, "--concurrency", 1)
    assert (stopped.code, len(writer.bodies)) == (4, 5) and "budget" in stopped.out and rows()
    assert cases("docs", "--count", 10).code == 0
    assert len({json.dumps(body) for body in writer.bodies}) == len(writer.bodies)


def test_a_dry_run_counts_the_calls_and_leaves_nothing(cases, writer, tmp_path):
    forecast = json.loads(cases("docs", "--count", 14, "--dry-run", "--json").out)
    assert not writer.bodies and [each.name for each in tmp_path.iterdir()] == ["docs"]
    cases("docs", "--count", 14)
    assert (forecast["cases"], forecast["calls"]) == (14, len(writer.bodies))
    assert "Writing 0 cases would take 0 calls" in cases("docs", "--count", 14, "--dry-run").out


@pytest.mark.parametrize(
    ("reply", "cause", "written", "code"),
    [
        (lambda _: {"answer": "12 coins", "question": "How much is a permit sold for?"}, "duplicate", 1, 3),
        (lambda _: "I would rather not.", "unreadable", 0, 4),
    ],
)
def test_a_useless_model_is_given_up_on_once(cases, writer, reply, cause, written, code):
    writer.answer = reply
    ran = cases("docs", "--count", 1000, "--json", "--concurrency", 2)
    made, calls = json.loads(ran.out), len(writer.bodies)
    assert (ran.code, made["written"], next(iter(made["dropped"]))) == (code, written, cause)
    assert calls < 45 and "stronger --model" in made["advice"][0]
    again = json.loads(cases("docs", "--count", 1000, "--json").out)
    assert (again["dropped"], len(writer.bodies)) == (made["dropped"], calls)


def test_replies_that_were_cut_off_are_asked_for_again_once_the_server_is_mended(cases, writer):
    writer.answer = lambda _: completion('{"answer": "', "length")
    ran = cases("docs", "--count", 1000, "--json", "--concurrency", 2)
    assert (
        ran.code == 4 and len(writer.bodies) < 45 and "a reply's length" in json.loads(ran.out)["advice"][0]
    )
    writer.answer = good_writer
    assert cases("docs", "--count", 3).code == 0


def test_another_model_tries_what_the_first_could_not(writer):
    writer.answer = lambda body: good_writer(body) if body["model"] == "strong" else "No."
    for name, written in (("weak", 0), ("strong", 3)):
        model = writer.judge(model=f"openai:{name}")
        assert shinpan.make_cases("docs", out="cases.jsonl", count=3, model=model).written == written


def test_a_failed_call_is_named_and_is_tried_again(cases, writer):
    writer.answer = lambda _: web.json_response({"error": {"message": "Wrong key."}}, status=401)
    refused = cases("docs", "--count", 3)
    assert refused.code == 4 and "API key" in refused.out and not Path("cases.jsonl").exists()
    assert refused.out.startswith("No case could be added")
    writer.answer = good_writer
    assert json.loads(cases("docs", "--count", 3, "--json").out)["dropped"] == {}


def test_a_wrong_model_is_not_called_a_judge(cases, writer):
    error = {"message": "The model does not exist.", "code": "model_not_found"}
    writer.answer = lambda _: web.json_response({"error": error}, status=404)
    said = " ".join(cases("docs", "--count", 3).out.split())
    assert "Check --model and --base-url" in said and "judge" not in said


def test_the_async_form_takes_a_function(writer, rows):
    def model(request):
        schema = {"json_schema": {"schema": json.loads(request.schema)}}
        return json.dumps(good_writer({"messages": request.messages, "response_format": schema}))

    made = asyncio.run(shinpan.amake_cases([Path("docs")], out="cases.jsonl", count=4, model=model))
    assert (made.exit_code, made.added, len(rows())) == (0, 4, 4)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["docs", "--count", 0], "from 1 to 5,000"),
        (["docs", "--count", 5001], "from 1 to 5,000"),
        (["dosc"], "Did you mean 'docs'"),
        (["docs", "--about", "prompt.txt"], "no such file"),
        (["docs", "--about", "word " * 5000], "over the limit"),
        (["docs", "--run", 1], "goes with --failed"),
        (["docs", "own.jsonl"], "examples alone"),
        (["docs", "--out", "cases.xlsx"], "JSON Lines"),
        (["docs", "--budget-cost", 1], "price"),
        (["goals.csv"], "needs an `input`"),
        (["suite.yaml", "--failed"], "calls no model"),
    ],
)
def test_wrong_input_is_refused_before_any_call(cases, writer, save, arguments, said):
    save([{"input": "Hello"}], "own.jsonl")
    Path("suite.yaml").write_text("data: own.jsonl\n")
    Path("goals.csv").write_text("goal\nGet a refund.\n")
    ran = cases(*arguments)
    assert (ran.code, writer.bodies) == (2, []) and said in ran.err


def test_a_model_must_be_named(writer):
    assert "--model openai:MODEL" in shinpan_command("cases", "docs").err


def test_failed_cases_are_added_once_and_stay_deleted(writer, rows, save):
    own = [{"id": f"q{n}", "input": f"Question {n}", "output": "Sorry" if n % 2 else "Yes"} for n in range(6)]
    suite = {
        "data": save(own, "own.jsonl"),
        "criteria": [{"name": "sure", "check": {"forbidden": ["Sorry"]}}],
    }
    Path("suite.yaml").write_text(json.dumps(suite))
    assert shinpan_command("cases", "suite.yaml", "--failed").code == 2  # there is no run yet
    shinpan.run("suite.yaml")
    assert shinpan_command("cases", "suite.yaml", "--failed").code == 0
    assert [(row["id"], row["origin"], "output" in row) for row in rows()] == [
        (id, "run:1", False) for id in ("q1", "q3", "q5")
    ]
    save(kept := rows()[1:])
    again = shinpan_command("cases", "suite.yaml", "--failed", "--run", 1)
    assert "Added the 0" in again.out and rows() == kept
