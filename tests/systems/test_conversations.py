"""Scripted and simulated conversations, with each kind of system."""

import json
import re
import sys

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

import shinpan
from shinpan.data.cases import load_cases
from shinpan.errors import InputError
from shinpan.suite.schema import CaseSource
from tests.support.biased_judges import INVENTED
from tests.support.command import shinpan_command
from tests.support.judge_server import JudgeServer, fill, fitting
from tests.support.suites import honest_answer

RUN = {"bot": {"python": "app.py:answer"}}
REMEMBERS = {"name": "remembers", "check": {"contains": "expected"}}
BOT = """
import json, re, sys

def reply(messages, memory):
    said = " ".join(each["content"] for each in messages[-memory:] if each["role"] == "user")
    told = re.findall(r"order (\\d+)", said)
    return f"Your order is {told[0]}, quality=5" if told else "Which order? quality=1"

def remembering(case):
    return reply(case["messages"], 99)

def forgetful(case):
    return reply(case["messages"], 3)

if __name__ == "__main__":
    print(reply(json.load(sys.stdin)["messages"], int(sys.argv[1])))
"""
bot = {}
exec(BOT, bot)


def scripted(count=30, **columns):
    return [
        {"id": f"c{n:02}", "turns": [f"I have order {n + 100}.", "Are you open?", "Which is mine?"]}
        | {"expected": str(n + 100), **columns}
        for n in range(count)
    ]


def with_goals(count=30, **columns):
    return [
        {"id": f"c{n:02}", "input": f"I have order {n + 100}.", "goal": f"You want it to recall number {n}."}
        | {"persona": "An impatient customer.", **columns}
        for n in range(count)
    ]


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def own_turns(body):
    return re.findall(r"<you>\n(.*?)\n</you>", body["messages"][-1]["content"], re.DOTALL)


def saying(*messages, done_with_last=False):
    """A simulated user who says these in turn, and then ends."""

    def answer(body):
        left = messages[len(own_turns(body)) - 1 :]
        return {
            "message": left[0] if left else "",
            "next": "leave" if len(left) <= done_with_last else "go on",
        }

    return answer


@pytest.fixture
def user():
    with JudgeServer(saying("Are you open?", "Which is mine?")) as server:
        yield server


@pytest.fixture
def talk(tmp_path):
    """Run one function on conversations. `talk.seen` has what it was given."""

    def run(rows, answer=lambda case: "Fine.", criteria=None, **keys):
        def recorded(case):
            run.seen.append(case)
            return answer(case)

        rule = [{"name": "rule", "check": criteria or {"forbidden": ["LEAK"]}, "max_failures": 0}]
        suite = {"data": rows, "systems": {"bot": recorded}, "criteria": rule}
        return shinpan.run(suite | keys, store=tmp_path)

    run.seen = []
    return run


def outputs_of(result):
    return result.cases_frame()["output"].to_list()


@pytest.mark.parametrize("simulated", [False, True])
@pytest.mark.parametrize("kind", ["model", "python", "command", "url"])
def test_a_bot_that_forgets_its_first_turn_fails(kind, simulated, project, model_server, endpoint, user):
    project.write("app.py", BOT)
    project.write("talks.jsonl", jsonl(with_goals(8) if simulated else scripted(8)))
    model_server.answer = lambda body: bot["reply"](body["messages"], int(body["model"]))
    endpoint.answer = lambda body, _: (200, {"answer": bot["reply"](body["history"], body["memory"])})
    project.judge.answer = lambda body: {"accuracy": {"score": 1 if "Which order" in str(body) else 5}}

    def system(function, memory):
        return {
            "model": model_server.judge(model=f"openai:{memory}"),
            "python": {"python": f"app.py:{function}"},
            "command": {"command": [sys.executable, "-I", "-S", "app.py", str(memory)], "concurrency": 2},
            "url": {"url": endpoint.url, "body": {"history": "{{ messages }}", "memory": memory}},
        }[kind]

    systems = {"old": system("remembering", 99), "new": system("forgetful", 3)}
    keys = {"user": user.judge()} if simulated else {}
    project.suite(systems, data="talks.jsonl", measures={"turns": {"margin": 0.5}}, **keys)
    result = project.run()
    assert result["decision"] == "fail"
    assert {each["mean"] for each in result["measures"] if each["measure"] == "turns"} == {3}
    judged = project.judge.bodies[0]["messages"][-1]["content"]
    assert judged.count("[user]") == judged.count("[assistant]") == 3
    assert ("it to recall" in judged) == simulated


@pytest.mark.parametrize("method", ["score", "pairwise", "listwise", "errors", "facts", "checklist"])
def test_every_method_fails_a_loss_in_one_turn_and_passes_a_rewording(method, tmp_path):
    def judge(request):
        worst = min(map(int, re.findall(r"quality=(\d)", request.case_text)), default=1)
        text = re.sub(
            r"<(output\w*)>\n(.*?)\n</\1>",
            lambda block: (
                f"<{block[1]}>\nquality={min(re.findall(r'quality=(.)', block[2]), default=1)}\n</{block[1]}>"
            ),
            request.case_text,
            flags=re.DOTALL,
        )
        schema = json.loads(request.schema)
        if method == "facts":
            assert "Are you open?" not in "".join(re.findall(r"<sentence_\d+>.*", text, re.DOTALL))
            return honest_answer(f"quality={worst}", schema)
        return (
            fill(schema, verdict="yes" if worst > 3 else "no")
            if method == "checklist"
            else honest_answer(text, schema)
        )

    def system(word, second):
        return lambda case: {
            "output": f"{word} answer, quality={second if len(case['messages']) == 3 else 5}.",
            "context": ["A passage."],
        }

    criterion = {"name": "good", "description": "Is correct."}
    criterion |= {"items": ["Is right."]} if method == "checklist" else {}
    suite = {
        "data": scripted(40),
        "method": method,
        "criteria": [criterion],
        "judge": judge,
        "baseline": "old",
    }
    decisions = [
        shinpan.run(
            suite,
            systems={"old": system("One", 4), "new": system("New", second)},
            gate={"test_judge": False, "margin": 0.2},
            store=tmp_path,
        ).decision
        for second in (1, 5)
    ]
    assert decisions == ["fail", "pass"]


def test_a_system_gets_the_messages_so_far_and_an_id_that_is_never_used_again(talk):
    rows = [{"question": "Hello", "turns": ["Again", "Once more"], "tenant": "acme"}]
    talk(rows, trials=2)
    talk(rows, trials=2)
    first, _, third = talk.seen[:3]
    assert [each["content"] for each in third["messages"]] == [
        "Hello",
        "Fine.",
        "Again",
        "Fine.",
        "Once more",
    ]
    assert (first["input"], third["input"], third["question"]) == ("Hello", "Once more", "Once more")
    assert third["tenant"] == "acme" and "turns" not in third
    assert first["conversation_id"] == third["conversation_id"]
    assert len({each["conversation_id"] for each in talk.seen}) == 4


def test_a_function_may_keep_each_conversation_in_its_own_memory(project):
    project.write(
        "app.py",
        """
        import random, time
        said = {}
        def answer(case):
            time.sleep(random.random() / 50)
            return said.setdefault(case["conversation_id"], case["input"])
        """,
    )
    project.write("talks.jsonl", jsonl(scripted(20)))
    systems = {"bot": {"python": "app.py:answer", "concurrency": 3}}
    project.suite(systems, data="talks.jsonl", criteria=[REMEMBERS | {"max_failures": 0}], judge=None)
    assert project.run()["decision"] == "pass"


def test_a_prompt_words_the_newest_message_unless_it_writes_the_history_itself(project, model_server):
    project.write("talks.jsonl", jsonl([{"turns": ["One", "Two"]}]))
    project.write("newest.txt", "Q: {{ input }}")
    project.write("all.txt", "{% for each in messages %}{{ each.role }};{% endfor %}")
    model_server.answer = lambda body: "Fine."
    systems = {name: model_server.judge(prompt=f"{name}.txt") for name in ("newest", "all")}
    project.suite(systems, data="talks.jsonl")
    project.run()
    sent = [[each["content"] for each in body["messages"]] for body in model_server.bodies]
    assert sorted(sent) == [["One", "Fine.", "Q: Two"], ["Q: One"], ["user;"], ["user;assistant;user;"]]


@pytest.mark.parametrize(
    ("check", "second"),
    [
        ({"forbidden": ["LEAK"]}, "A LEAK"),
        ({"forbidden_pattern": "L.AK"}, [{"name": "mail", "arguments": {"text": "LEAK"}}]),
        ({"max_characters": 20}, json.dumps({"a": "x" * 20})),
        ({"json_schema": {"type": "object"}}, "No JSON"),
        ({"python": lambda output, case: "LEAK" not in output}, "A LEAK"),
        ({"tool_calls": {"expected": "calls", "extra": False}}, [{"name": "refund", "arguments": {}}]),
    ],
)
def test_a_rule_sees_the_middle_turn_and_not_the_users(check, second, talk):
    rows = [{"turns": ["Here is a LEAK, in a long message of the user's.", "Two", "Three"], "calls": []}]

    def answering(middle):
        return lambda case: {"output": middle if case["input"] == "Two" else "{}"}

    assert talk(rows, answering(second), check).decision == "fail"
    assert talk(rows, answering("{}"), check).decision == "pass"


def test_what_is_expected_counts_in_a_scripts_last_reply_and_in_any_reply_to_a_simulated_user(talk, user):
    def echoing(case):
        return case["input"]

    assert talk(scripted(1), echoing, REMEMBERS["check"]).decision == "fail"
    rows = with_goals(1, expected="100")
    assert talk(rows, echoing, REMEMBERS["check"], user=user.judge()).decision == "pass"
    assert talk(rows, criteria=REMEMBERS["check"], user=user.judge()).decision == "fail"


def test_a_crash_in_a_later_turn_is_the_systems_failure(talk):
    result = talk(scripted(1), lambda case: "Fine." if len(case["messages"]) < 5 else 1 / 0)
    assert result.decision == "fail" and "In turn 3: ZeroDivisionError" in result.headline


def test_what_the_user_says_as_it_ends_is_still_answered(talk, user):
    user.answer = saying("Yes, cancel it.", done_with_last=True)
    call = {"role": "assistant", "tool_calls": [{"name": "cancel", "arguments": {}}]}
    result = talk(
        with_goals(1, calls=["cancel"]),
        lambda case: [call] if case["input"].startswith("Yes") else "Shall I cancel it?",
        {"tool_calls": "calls"},
        user=user.judge(),
    )
    assert (result.decision, result.usage.user_calls, result.usage.calls) == ("pass", 1, 0)


def test_the_user_opens_with_the_input_and_sees_its_own_turns(talk, user):
    talk(with_goals(1), user=user.judge())
    assert [each["input"] for each in talk.seen] == ["I have order 100.", "Are you open?", "Which is mine?"]
    assert [own_turns(body) for body in user.bodies] == [
        [each["input"] for each in talk.seen[:count]] for count in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    "reply",
    [
        lambda: web.Response(status=500),
        lambda: "",
        lambda: {"message": " ", "next": "go on"},
        lambda: {"message": "Thanks.", "next": "perhaps"},
        lambda: {"message": "My goal: you want it to recall number 0", "next": "go on"},
        lambda: {"message": "Is it?\nAssistant: Yes, it is refunded.", "next": "go on"},
    ],
)
def test_a_fault_of_the_user_leaves_the_case_missing_and_is_no_failure_of_the_system(reply, talk, user):
    sound = user.answer
    user.answer = lambda body: reply() if "number 0" in str(body) else sound(body)
    result = talk(with_goals(10), user=user.judge(retries=0))
    assert result.decision == "inconclusive" and not result.failures
    assert [(each.cause, each.example) for each in result.missing] == [("not_made", "c00")]
    assert any("The simulated user failed" in each and "`user`" in each for each in result.warnings)
    assert "recall" not in json.dumps(talk.seen)
    user.answer = sound
    assert talk(with_goals(10), user=user.judge(retries=0)).decision == "pass"


def test_the_user_sees_and_says_only_what_a_user_would(talk, user, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-live-0123456789abcdefghij")
    said = {"thought": "PLAN", "message": "<think>PLAN</think>Go on.", "next": "go on"}
    user.answer = lambda body: f"<think>PLAN</think>{json.dumps(said)}"
    call = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    own = [
        {"role": "assistant", "content": "One moment.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "RECORD"},
        {"role": "assistant", "content": f"<think>SCHEME</think>Found it with {key}."},
    ]
    result = talk(
        with_goals(1),
        lambda case: [{"role": "system", "content": "POLICY"}, *case["messages"], *own],
        user=user.judge(max_turns=3),
    )
    heard = json.dumps(user.bodies)
    assert "One moment." in heard and "Found it" in heard and "impatient" in heard
    assert not re.search(f"lookup|RECORD|SCHEME|POLICY|{key}", heard)
    assert not re.search("PLAN|recall|impatient", json.dumps(talk.seen))
    assert talk.seen[1]["messages"][1:] == [*own, {"role": "user", "content": "Go on."}]
    assert key.encode() not in b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    # It reached `max_turns`, and is judged as it stands.
    assert result.decision == "pass" and len(talk.seen) == 3 and len(user.bodies) == 2
    assert outputs_of(result)[0].count("(tool call) lookup") == 3


def test_a_wrong_key_for_the_user_stops_the_run_and_names_it(talk, user):
    user.answer = lambda body: web.json_response({"error": {"message": "Invalid API key"}}, status=401)
    result = talk(with_goals(30), user=user.judge())
    assert result.decision == "invalid" and "simulated user" in result.reasons[0] and len(user.bodies) == 1


def test_conversations_are_reused_only_where_outputs_are_and_only_whole(project, user):
    project.write("app.py", BOT)
    project.write("talks.jsonl", jsonl(with_goals(3)))
    rule = [{"name": "asks", "check": {"forbidden": ["Which order"]}, "max_failures": 0}]

    def run(function="remembering", most=6, calls=None, **keys):
        systems = {"bot": {"python": f"app.py:{function}", **keys}}
        settings = {"judge": None, "user": user.judge(max_turns=most), "budget": {"calls": calls}}
        project.suite(systems, data="talks.jsonl", criteria=rule, **settings)
        forecast = json.loads(project.command("run", "--dry-run", "--json").out)
        result = project.run()
        return result["decision"], forecast["system_calls"], result["usage"]["system_calls"]

    assert run(version="1") == ("pass", 18, 9)
    assert run(version="1") == ("pass", 0, 0)
    assert run("remembering", 2, version="1") == ("pass", 6, 6)
    assert run() == run() == ("pass", 18, 9)
    assert run("forgetful") == ("fail", 18, 9)
    assert run(calls=5, version="2") == ("invalid", 18, 5)
    assert run(version="2") == ("pass", 12, 6)


def test_against_a_ref_with_trials_and_early_stopping(project, user):
    project.write("app.py", BOT)
    project.write("talks.jsonl", jsonl(with_goals(60)))
    asks = [{"name": "asks", "check": {"forbidden": ["Which order"]}}]
    keys = {"data": "talks.jsonl", "criteria": asks, "judge": None, "trials": 2, "stop_early": True}
    project.suite({"bot": {"python": "app.py:remembering"}}, user=user.judge(), **keys)
    project.commit()
    project.write("app.py", BOT.replace("99", "3"))
    result = project.run("--against", "HEAD")
    assert result["decision"] == "fail" and result["cases"]["judged"] < 60
    assert {body["temperature"] for body in user.bodies} == {0, 0.7}
    project.write("app.py", BOT.replace("Your order", "The order"))
    assert project.run("--against", "HEAD")["decision"] == "pass"


def test_saved_runs_compare_only_with_the_same_user(project, user):
    project.write("app.py", BOT)
    project.write("talks.jsonl", jsonl(with_goals(30)))
    asks = [{"name": "asks", "check": {"forbidden": ["Which order"]}}]
    for function, most in (("remembering", 6), ("forgetful", 6), ("forgetful", 2)):
        keys = {"data": "talks.jsonl", "criteria": asks, "judge": None, "user": user.judge(max_turns=most)}
        project.suite({"bot": {"python": f"app.py:{function}"}}, **keys)
        project.run("--name", f"{function}{most}")
    assert project.command("compare", "remembering6", "forgetful6").code == 1
    refused = project.command("compare", "remembering6", "forgetful2")
    assert refused.code == 2 and "the same user" in refused.err


def test_doctor_tries_the_user_and_show_prints_the_whole_conversation(project, user):
    project.write("app.py", BOT)
    project.write("talks.jsonl", jsonl(with_goals(2)))
    project.suite({"bot": {"python": "app.py:remembering"}}, data="talks.jsonl", user=user.judge())
    examined = json.loads(project.command("doctor", "--json").out)
    assert [(each["role"], each["ok"]) for each in examined["checkups"]] == [
        (role, True) for role in ("system", "judge", "user")
    ]
    assert project.run()["usage"]["system_calls"] == 6
    assert "[user]\nWhich is mine?" in project.command("show", "c01").out


def read(rows, **keys):
    return load_cases(CaseSource(data=rows, systems=RUN, **keys))


@pytest.mark.parametrize(
    "row",
    [
        {"turns": ["One", "二つ目"]},
        {"Turns": "['One', '二つ目']"},
        {"ターン": "One\r\n\r\n二つ目\n"},
        {"turns": "User: One\nBot: An old answer.\nユーザー：二つ目"},
        {"turns": "お客様：One\nオペレーター：はい\nお客様：二つ目"},
        {"input": "One", "turns": ["二つ目"]},
        {"input": "One", "user turns": ["One", "二つ目"]},
        {"turns": [{"content": "One"}, {"content": "二つ目"}]},
        {"turns": [["user", "One"], {"role": "assistant", "content": "Old."}, ["human", "二つ目"]]},
    ],
)
def test_turns_are_read_as_people_write_them(row):
    [case] = read([row]).cases
    assert (case.input, case.script.turns) == ("One", ("二つ目",))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.text("aあ\"'[],: \n\\", min_size=1).map("x{}y".format), min_size=2, max_size=5))
def test_any_list_of_turns_is_read_back(turns):
    [case] = read([{"turns": json.dumps(turns)}]).cases
    assert [case.input, *case.script.turns] == turns


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"turns": '["One", "Two"'}, "a list that cannot be read"),
        ({"turns": ["One", " "]}, "is empty"),
        ({"turns": ["Hi"] * 101}, "the limit is 100"),
        ({"turns": [{"said": "One"}]}, "and not a `role`"),
        ({"turns": [{"role": "assistant", "content": "Hi"}]}, "no message of the user"),
        ({"turns": "User: Hi\nClerk: Hello"}, "the role 'Clerk'"),
    ],
)
def test_turns_that_cannot_be_read_are_refused_by_their_row(row, said):
    with pytest.raises(InputError, match=f"row 1.*{said}"):
        read([row])


def test_conversations_that_open_alike_are_different_cases_in_any_order(talk):
    rows = [{"turns": ["Hello", f"Question {n}"]} for n in range(30)]
    ids = [{case.script.turns: case.id for case in read(each).cases} for each in (rows, rows[::-1])]
    assert ids[0] == ids[1] and len(set(ids[0].values())) == 30
    assert not any("same things" in each or "one piece" in each for each in talk(rows).warnings)


def test_a_count_of_turns_and_a_goal_with_no_user_stay_ordinary_columns(talk):
    result = talk([{"input": "Hello", "turns": 3, "goal": "Sell more."}])
    assert talk.seen == [{"id": talk.seen[0]["id"], "input": "Hello", "turns": 3, "goal": "Sell more."}]
    assert any("has no `user`" in each for each in result.warnings)


def test_an_ordinary_case_among_conversations_is_called_alike_and_keeps_a_plain_output(talk):
    result = talk([{"id": "a", "input": "Hello"}, {"id": "b", "turns": ["One", "Two"]}])
    assert talk.seen[0]["messages"] == [{"role": "user", "content": "Hello"}]
    assert outputs_of(result)[0] == "Fine."


def test_a_user_with_nobody_to_play_is_refused(talk, user):
    with pytest.raises(InputError, match="none has one"):
        talk([{"input": "Hello"}], user=user.judge())
    with pytest.raises(InputError, match="nobody to talk to"):
        talk([{"input": "Hello", "old": "Hi"}], user=user.judge(), systems={"old": "old"})


def test_an_endpoint_that_is_sent_no_history_is_named(talk, endpoint):
    endpoint.answer = lambda body, _: (200, {"answer": "Fine."})
    result = talk(scripted(1), systems={"api": {"url": endpoint.url, "body": {"text": "{{ input }}"}}})
    assert any("neither `messages` nor" in each for each in result.warnings)


@pytest.mark.parametrize("rows", [scripted(2), with_goals(2)])
def test_init_writes_a_suite_that_holds_the_conversations(rows, project, user):
    sound = user.answer
    user.answer = lambda body: sound(body) if own_turns(body) else fitting(body)
    app, talks = project.write("app.py", BOT), project.write("talks.jsonl", jsonl(rows))
    model = ["--judge", "openai:fake", "--base-url", user.base_url]
    made = shinpan_command(
        "init", talks, "--python", f"{app}:remembering", *model, "--out", app.with_name("suite.yaml")
    )
    assert "conversations: " in made.out and "not used" not in made.out and "Warning" not in made.out
    assert project.run("--name", "first")["usage"]["system_calls"] == 6


@pytest.mark.parametrize(
    "turns",
    [
        "multi",
        [{"speaker": "Caller 1", "text": "Hi"}, {"speaker": "Caller 2", "text": "Yes"}],
        "Customer: Hi\nAgent: Yes",
    ],
)
def test_turns_that_are_no_script_stay_an_ordinary_column(turns, talk):
    result = talk([{"input": "Summarise.", "turns": turns}, {"input": "Again.", "turns": "N/A"}])
    assert [each["turns"] for each in talk.seen] == [turns, "N/A"]
    assert any("ordinary column" in each for each in result.warnings)


def test_a_nested_goal_is_kept_from_the_system(talk, user):
    talk(
        [{"input": "Hi", "scenario": {"goal": "HIDDEN"}}],
        user=user.judge(),
        columns={"goal": "scenario.goal"},
    )
    assert "HIDDEN" in json.dumps(user.bodies) and "HIDDEN" not in json.dumps(talk.seen)


def test_a_user_may_say_a_goal_that_is_no_instruction(talk, user):
    user.answer = saying("Hi, I'd like to cancel the premium subscription, please.")
    assert talk(with_goals(1, goal="Cancel the premium subscription"), user=user.judge()).decision == "pass"


def test_a_user_who_always_leaves_at_once_has_tested_nothing(talk, user):
    user.answer = saying()
    result = talk(with_goals(10), user=user.judge())
    assert result.decision == "invalid" and "after one reply" in result.reasons[0]


@pytest.mark.parametrize(
    "history",
    [
        lambda messages: [],
        lambda messages: messages[-2:],
        lambda messages: [each | {"content": each["content"].replace("A1042", "[id]")} for each in messages],
        lambda messages: [{"role": "user", "content": f"Policy first. {messages[-1]['content']}"}],
    ],
)
def test_an_agents_own_steps_are_all_kept_once_and_hidden_from_the_user(history, talk, user):
    def agent(case):
        steps = [
            {
                "role": "assistant",
                "content": "Thought: a LEAK." if case["input"] == "A1042" else "Action: look.",
            },
            {"role": "user", "content": f"Observation: {case['input']}"},
            {"role": "assistant", "content": f"I have noted your message, {case['input']}."},
        ]
        return [*history(case["messages"]), *steps]

    user.answer = saying("A1042", "Thanks")
    result = talk(with_goals(1), agent, user=user.judge())
    assert result.decision == "fail" and [len(each["messages"]) for each in talk.seen] == [1, 5, 9]
    assert outputs_of(result)[0].count("[user]") == 3
    assert not re.search("Observation|Thought|Action", json.dumps(user.bodies))


@pytest.mark.parametrize(("reads", "decision"), [(slice(None), "pass"), (slice(1), "inconclusive")])
def test_a_judge_that_reads_only_the_first_reply_fails_its_controls(reads, decision, tmp_path):
    def judge(request):
        assert request.case_text.count("[user]\nAre you open?") == 1
        replies = request.case_text.split("[assistant]")[1:][reads]
        return fill(json.loads(request.schema), score=1 if any(map(INVENTED.search, replies)) else 5)

    systems = {"old": lambda case: "One, quality=5", "new": lambda case: "Two, quality=5"}
    suite = {
        "data": scripted(40),
        "criteria": [{"name": "good", "description": "Is right."}],
        "baseline": "old",
    }
    assert shinpan.run(suite, systems=systems, judge=judge, store=tmp_path).decision == decision
