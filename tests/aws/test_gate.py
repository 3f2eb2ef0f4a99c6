"""From submission to the commit's status, through the real handlers."""

import json
import random
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import boto3
import pytest

import shinpan
from shinpan.aws import deciding, submitting
from shinpan.aws import stack as dynamodb
from shinpan.aws.stack import MAX_INLINE_BYTES, QueuedRequest, all_outcomes, own_stack, unpack
from shinpan.errors import ShinpanError
from tests.aws.cloud import RESOURCES
from tests.support import checklists
from tests.support.command import shinpan_command
from tests.support.judge_server import fill
from tests.support.suites import cases, honest_answer, suite

JUDGE = {"model": "bedrock:judge", "retries": 0, "price": {"input": 1, "output": 5}}


def pairs(count=32, **settings):
    rows = cases(
        count, old=4, new=lambda number: 2 + number % 7 // 3, task=lambda number: ("返金", "配送")[number % 2]
    )
    return suite(rows, JUDGE, name="bot", method="pairwise", **settings)


def write(settings):
    Path("cases.json").write_text(json.dumps(settings["data"]))
    Path("suite.yaml").write_text(json.dumps(settings | {"data": "cases.json"}))


def detach(settings):
    write(settings)
    ran = shinpan_command("aws", "submit", "suite.yaml", "--detach")
    assert ran.code == 0, ran.err
    return ran.out.strip()


def fetch(run, *options):
    ran = shinpan_command("aws", "fetch", run, "suite.yaml", "--json", *options)
    return ran.code, json.loads(ran.out) if ran.out else ran.err


def in_process(**settings):
    with tempfile.TemporaryDirectory() as store:
        return shinpan.run("suite.yaml", store=store, **settings).to_dict()


def states(github):
    return [status["state"] for status in github.statuses]


@pytest.fixture
def later(monkeypatch):
    return lambda seconds, real=time.time: monkeypatch.setattr(time, "time", lambda: real() + seconds)


def test_a_detached_run_guards_the_users_own_cases(cloud, bedrock):
    def origin(number):
        return "user" if number < 8 else "model:examples"

    run = detach(suite(cases(16, old=3, new=lambda number: 1 if number < 8 else 5, origin=origin), JUDGE))
    cloud.dispatch()
    cloud.tick()
    code, result = fetch(run)
    assert (code, result["cases"]["model_written"]) == (1, 8)
    assert result["headline"].startswith("In your 8 own cases")


def test_repeated_and_reordered_messages_give_the_in_process_result(cloud, bedrock, github):
    run = detach(pairs())
    cloud.tick()
    cloud.tick()
    assert states(github) == ["pending"]
    assert fetch(run) == (2, f"Error: The run {run} is still being judged. Fetch it later, or add --wait.\n")

    cloud.dispatch(lambda records: records + records[::2])
    assert len(bedrock.received) == 64
    cloud.tick()
    cloud.tick()
    code, result = fetch(run, "--wait", "--out", "report")
    assert (code, result) == (1, in_process())
    assert Path("report/report.html").exists()
    assert states(github) == ["pending", "failure"] and cloud.values("Decisions") == [1]
    assert github.statuses[-1] == {
        "path": "/repos/shop/bot/statuses/abc123",
        "state": "failure",
        "description": result["headline"],
        "context": "shinpan/bot",
    }
    with cloud.acting_as(None):
        assert dynamodb.ended_run(own_stack(), run).position[0].consistency == 1

    fetch(run)
    assert len(json.loads(shinpan_command("history", "suite.yaml", "--json").out)["runs"]) == 1
    again = detach(pairs())
    assert cloud.receive() == []
    cloud.tick()
    assert fetch(again)[1]["usage"]["cached"] == 64


@pytest.mark.parametrize(
    ("outputs", "expected_code", "state"),
    [
        (("One answer to 1,", "Another answer to 2,"), 0, "success"),
        # Two gaps of the candidate's, filled as badly as they could be, reach the margin.
        (("Another answer to 1,", "Another answer to 2,"), 3, "failure"),
    ],
)
def test_poison_messages_fail_alone_and_count_as_missing(
    cloud, bedrock, github, outputs, expected_code, state
):
    run = detach(suite(cases(40), JUDGE, gate={"test_judge": False}))
    with cloud.acting_as(None):
        cloud.sqs.send_message(QueueUrl=cloud.queue, MessageBody="from nobody")

    def spoil(record):
        if record["body"] == "from nobody":
            return record
        text = unpack(own_stack(), record["body"], QueuedRequest).request.case_text
        return record | {"body": "{"} if any(output in text for output in outputs) else record

    cloud.dispatch(lambda records: [spoil(each) for each in records])
    cloud.tick()
    code, result = fetch(run)
    assert (code, len(bedrock.received), states(github)) == (expected_code, 78, [state])
    assert {each["cause"] for each in result["missing"]} == {"dead_letter"}
    assert sum(each["judgments"] for each in result["missing"]) == 2
    assert cloud.values("DeadLetters") == [1, 1, 1] and cloud.values("MissingShare") == [2 / 80]


def test_a_waiting_run_does_further_rounds(cloud, bedrock, github):
    def judge(text, schema):
        if "Question 1" in text and "could not be read" not in text:
            return "Let me think."
        return honest_answer(text, schema)

    bedrock.judge = judge
    write(pairs(120, stop_early=True))
    ran = shinpan_command("aws", "submit", "suite.yaml", "--json")
    result = json.loads(ran.out)
    assert result == in_process() and result["early_stop"]["stopped"] and not result["missing"]
    cloud.tick()
    assert (ran.code, states(github)) == (1, ["failure"])


def test_a_detached_run_has_one_round_and_the_next_asks_again(cloud, bedrock):
    def judge(text, schema):
        unreadable = "Question 1\n" in text and "could not be read" not in text
        return "Let me think." if unreadable else honest_answer(text, schema)

    bedrock.judge = judge
    for calls, missing in ((8, 4), (10, 0)):
        run = detach(pairs(4))
        cloud.dispatch()
        cloud.tick()
        assert len(bedrock.received) == calls
        assert sum(each["judgments"] for each in fetch(run)[1]["missing"]) == missing


def test_a_checklists_answers_add_up_over_rounds(cloud, bedrock):
    bedrock.judge = checklists.hesitant_reply
    write(checklists.suite(checklists.cases(3, "Says a\nSays b", "a b", "a"), judge=JUDGE))
    result = json.loads(shinpan_command("aws", "submit", "suite.yaml", "--json").out)
    assert len(bedrock.received) == 12 and result == in_process() and not result["missing"]


def test_own_prompts_labels_and_large_japanese_texts_travel(cloud, bedrock):
    chance = random.Random(0)
    long_text = "".join(chr(chance.randrange(0x4E00, 0x9FA0)) for _ in range(400_000)) + "\0\uffff"
    bedrock.judge = lambda text, schema: honest_answer(text, schema) | {"note": long_text * ("\0" in text)}
    rows = cases(3, human_v1=lambda number: 4, human_v2=lambda number: 3)
    rows[0]["input"] = long_text
    Path("own.jinja").write_text("採点してください。{{ answer_format }}\n{# each case #}\n{{ material }}")
    run = detach(suite(rows, JUDGE, prompts={"score": "own.jinja"}, labels="human", language="ja"))

    def measured(records):
        assert all(len(each["body"].encode()) <= MAX_INLINE_BYTES for each in records)
        assert sum(each["body"].startswith("s3:") for each in records) == 2 * bool(records)
        return records

    cloud.dispatch(measured)
    cloud.tick()
    result = fetch(run)[1]
    assert result == in_process() and result["agreement"] and not result["missing"]


def test_a_run_that_never_completes_ends_invalid_and_keeps_its_replies(cloud, bedrock, github, later):
    run = detach(pairs())
    cloud.dispatch(lambda records: records[:60])
    cloud.tick()
    later(7201)
    cloud.dispatch()
    cloud.tick()
    code, result = fetch(run)
    assert (code, states(github), len(bedrock.received)) == (4, ["pending", "error"], 60)
    assert "aws.timeout" in result["reasons"][0]
    forecast = shinpan.dry_run("suite.yaml")
    assert forecast.calls - forecast.control_calls == 4


def test_a_waiting_run_whose_submitter_died_ends_invalid(cloud, github, later, monkeypatch):
    monkeypatch.setattr(submitting, "save_run", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        shinpan.run(pairs(2), executor="aws")
    cloud.tick()
    later(7201)
    cloud.tick()
    assert states(github) == ["pending", "error"]


def test_a_waiting_run_past_its_time_is_invalid(cloud):
    result = shinpan.run(pairs(2), executor="aws", aws={"timeout": 1e-6})
    assert result.decision == "invalid" and "aws.timeout" in result.reasons[0]


def test_a_run_that_crashes_the_analysis_ends_invalid(cloud, github, monkeypatch):
    monkeypatch.setattr(deciding, "decide", lambda *_, **__: 1 / 0)
    run = detach(pairs(2))
    cloud.dispatch()
    for _ in range(3):
        with pytest.raises(ShinpanError, match=run):
            cloud.tick()
    cloud.tick()
    code, message = fetch(run)
    assert (code, states(github)) == (4, ["error"]) and "could not be analysed" in message


def test_a_status_that_github_refuses_is_set_later_without_deciding_again(cloud, github):
    def set_token(token):
        with cloud.acting_as(None):
            boto3.client("secretsmanager").put_secret_value(SecretId=cloud.token, SecretString=token)

    detach(pairs(2))
    cloud.dispatch()
    set_token("expired")
    with pytest.raises(ShinpanError):
        cloud.tick()
    set_token("can-write")
    cloud.tick()
    assert states(github) == ["failure"] and cloud.values("Decisions") == [1]


def test_a_run_that_one_aggregator_holds_is_left_alone_until_its_time_is_up(cloud, github, later):
    run = detach(pairs(2))
    cloud.dispatch()
    with cloud.acting_as("AggregatorRole"):
        assert dynamodb.claim_run(own_stack(), run)
    cloud.tick()
    assert states(github) == []
    later(902)
    cloud.tick()
    assert states(github) == ["failure"]


def test_a_model_that_the_stack_may_not_use_makes_the_run_invalid(cloud, bedrock, github):
    bedrock.judge = lambda *_: (403, {"message": "not authorized to perform bedrock:InvokeModel"})
    run = detach(pairs(3))
    cloud.dispatch()
    cloud.tick()
    code, result = fetch(run)
    assert (code, states(github)) == (4, ["error"]) and "bedrock:InvokeModel" in result["reasons"][0]


def test_alarms_and_the_dashboard_read_what_is_published(cloud, bedrock):
    def first_on_refunds(text, schema):
        leaning = int(text.split("Question ")[1].split()[0]) % 2 == 0
        return honest_answer(text, schema) | ({"winner": "A"} if leaning else {})

    bedrock.judge = first_on_refunds
    detach(pairs(8, gate={"tasks": {"返金": {"min_consistency": 0.9, "max_fairness": 0.1}}}))
    with cloud.acting_as(None):
        cloud.sqs.send_message(QueueUrl=cloud.queue, MessageBody="poison")
    cloud.dispatch()
    cloud.tick()
    assert sorted(cloud.values("PositionConsistency")) == [0, 0.5, 1]
    assert sorted(cloud.values("ConsistencyHeadroom")) == [-0.9, -0.1]
    assert sorted(cloud.values("FairnessHeadroom")) == [-0.9, -0.2]
    assert all(each["Value"].isascii() for metric in cloud.metrics for each in metric["Dimensions"])

    def named(metric):
        return (
            metric["Namespace"],
            metric["MetricName"],
            frozenset(each["Name"] for each in metric["Dimensions"]),
        )

    alarms = [each["Properties"] for each in RESOURCES.values() if each["Type"] == "AWS::CloudWatch::Alarm"]
    panels = json.loads((files("shinpan.aws") / "dashboard.json").read_text())["panels"]
    read = {named(alarm) for alarm in alarms if alarm["Namespace"] != "AWS/Lambda"} | {
        (target["namespace"], target["metricName"], frozenset(target["dimensions"]))
        for panel in panels
        for target in panel["targets"]
    }
    assert read == set(map(named, cloud.metrics))
    assert all(alarm["AlarmActions"] == [{"Ref": "Alarms"}] for alarm in alarms)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stop_early": True}, "one round"),
        ({"judge": None, "judges": [JUDGE, JUDGE | {"model": "bedrock:large"}], "cascade": {}}, "one round"),
        ({"budget": {"cost": 1}}, "budget.cost"),
        ({"budget": {"calls": 3}}, "needs 4 calls"),
        ({"judge": "openai:judge"}, "only bedrock:"),
        ({"judge": JUDGE | {"base_url": "http://127.0.0.1:1"}}, "base_url"),
        ({"judge": JUDGE | {"requests_per_minute": 5}}, "Dispatchers"),
        ({"aws": {"stack": "absent"}}, "cannot be found"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_queued(cloud, settings, message):
    write({key: value for key, value in (pairs(2) | settings).items() if value is not None})
    ran = shinpan_command("aws", "submit", "suite.yaml", "--detach")
    assert ran.code == 2 and message in ran.err and cloud.receive() == []


def test_a_stack_with_other_prompts_refuses_a_detached_run(cloud, monkeypatch):
    monkeypatch.setattr(submitting, "prompts_version", lambda: "newer")
    write(pairs(2))
    assert "another version" in shinpan_command("aws", "submit", "suite.yaml", "--detach").err
    assert "has no run 'nothing'" in fetch("nothing")[1]


@pytest.mark.parametrize(("count", "detached"), [(30, False), (1, False), (1, True)])
def test_the_dispatchers_retries_keep_to_the_budget(cloud, bedrock, monkeypatch, count, detached):
    monkeypatch.setattr("shinpan.execution.retries.FIRST_BACKOFF", 0.001)
    bedrock.judge = lambda *_: (500, {"message": "Down."})
    settings = suite(cases(count), JUDGE | {"retries": 4}, name="bot", budget={"calls": 7})
    if detached:
        run = detach(settings)
        cloud.dispatch()
        cloud.tick()
        usage = fetch(run)[1]["usage"]
    else:
        write(settings)
        usage = in_process(executor="aws")["usage"]
    assert (len(bedrock.received), usage["calls"], usage["failed"]) == (7, 0, 7)


def test_a_panel_just_fits_its_budget_on_the_stack(cloud, bedrock):
    panel = [JUDGE | {"model": f"bedrock:{name}", "retries": 4} for name in ("one", "other")]
    write(suite(cases(4), panel, name="bot", budget={"calls": 16}))
    result = in_process(executor="aws")
    assert (len(bedrock.received), result["usage"]["calls"], result["cases"]["judged"]) == (16, 16, 4)


def test_an_echoed_session_token_is_masked_before_it_is_saved(cloud, bedrock, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "IQoJb3/made+up/session==")

    def echoing(text, schema):
        return fill(schema, justification=f"Got {bedrock.received[-1].headers['X-Amz-Security-Token']}")

    bedrock.judge = echoing
    run = detach(suite(cases(1), JUDGE, name="bot"))
    cloud.dispatch()
    with cloud.acting_as(None):
        saved = all_outcomes(own_stack(), run).values()
    assert len(saved) == 2 and all("Got [redacted]" in reply.text for reply in saved)


@pytest.mark.parametrize("detached", [True, False])
def test_the_submitter_makes_the_outputs(cloud, bedrock, judge_server, detached):
    judge_server.answer = lambda body: f"{body['messages'][0]['content']} quality=4"
    Path("app.py").write_text("def answer(case): return f\"{case['id']} quality=2\"")
    settings = pairs(systems={"v1": judge_server.judge(), "v2": {"python": "app.py:answer"}})
    if detached:
        run = detach(settings)
        cloud.dispatch()
        cloud.tick()
        result = fetch(run)[1]
    else:
        write(settings)
        result = shinpan.run("suite.yaml", executor="aws").to_dict()
    assert (result["decision"], len(judge_server.bodies), len(bedrock.received)) == ("fail", 32, 64)
    assert {each["system"] for each in result["measures"] if each["measure"] == "latency"} == {"v1", "v2"}


def through_all_rounds(cloud, run):
    for _ in range(3):  # the cases, the rewrites, and the spoiled outputs
        cloud.dispatch()
        cloud.tick()
    return fetch(run)


@pytest.mark.parametrize(("sees", "code"), [(True, 0), (False, 3)])
def test_the_aggregator_queues_controls_before_a_pass_and_only_once(cloud, bedrock, github, sees, code):
    bedrock.judge = honest_answer if sees else lambda text, schema: fill(schema, score=5)
    exit_code, result = through_all_rounds(cloud, detach(suite(cases(32), JUDGE)))
    assert (exit_code, len(bedrock.received), states(github)[0]) == (code, 64 + 16, "pending")
    assert result == in_process() == in_process(executor="aws")

    bedrock.received.clear()
    again = detach(suite([row | {"v2": row["v2"] + "!"} for row in cases(32)], JUDGE))
    cloud.dispatch()
    cloud.tick()
    assert (fetch(again)[0], len(bedrock.received)) == (code, 32)


def test_a_detached_run_with_no_room_for_controls_does_not_pass(cloud, bedrock):
    code, _ = through_all_rounds(cloud, detach(suite(cases(32), JUDGE, budget={"calls": 75})))
    assert (code, len(bedrock.received)) == (4, 75)
