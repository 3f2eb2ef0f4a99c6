"""The files that a reader of each page already has, and the fake model that answers and judges them."""

import gzip
import json
import random
import re
import shutil
from pathlib import Path

import polars as pl

from tests.docs.reader import git
from tests.support import case_writer, wire_replies
from tests.support.command import shinpan_command
from tests.support.judge_server import fitting
from tests.support.teachers import RULE, asks_for

ROOT = Path(__file__).parents[2]
QUESTIONS = [f"When will order {number} reach me, and can I still change it?" for number in range(120)]
COUNT = 32  # a little over the fewest cases that can pass
FEW = QUESTIONS[:COUNT]


def answer(style, question):
    """A `vague` answer is bad. So is a `dated` one, but only to people and to a judge that they taught."""
    return f"A {style} answer about {re.search(r'order [0-9]+|$', question)[0] or question[-40:]}."


def peoples_score(output):
    return 1 if re.search("A (vague|dated) answer", output) else 5


def reply(body):
    said, last = str(body["messages"]), body["messages"][-1]["content"]
    if "response_format" not in body:
        is_vague = re.search("vague|playful", said) or body["model"] in ("SMALL", "MEDIUM")
        return answer("vague" if is_vague else "careful", last)
    if asks_for(body, "guidelines"):
        return fitting(body, guidelines=[RULE])
    if body["model"] == "MODEL" and re.search(" permit|<situation|'situations'", str(body)):  # for `cases`
        return case_writer.good_writer(body)
    if asks_for(body, "message"):  # a simulated user
        return fitting(body, message="Thank you.")
    if asks_for(body, "kinds"):
        kind = {"name": "Vague", "description": "It says nothing definite."}
        found = {"quote": "vague", "present": "yes" if "A vague" in last else "no"}
        return {"kinds": [kind] if "<reason_1" in last else {"kind_1": found}}
    is_good = re.search("A careful|You asked|30 days" + "|A dated" * (RULE not in said), last)
    score = 5 - (random.Random(last[:60]).random() < 0.3) if is_good and "A vague" not in last else 1
    is_pass_fail = "'enum': [0, 1]" in str(body["response_format"])
    return fitting(body, score=int(score > 1) if is_pass_fail else score)


def model(body):
    text = reply(body)
    return 200, wire_replies.openai(text=text if isinstance(text, str) else json.dumps(text))


def write(name, content):
    """Write a text, or rows in the format that the name ends in."""
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in content))
    else:
        frame = pl.DataFrame(list(content))
        {".csv": frame.write_csv, ".xlsx": frame.write_excel, ".json": frame.write_json}[path.suffix](path)


def shinpan(line):
    ran = shinpan_command(*line.split())
    assert ran.code in (0, 1), ran.out + ran.err


def prompts():
    write("questions.csv", ({"question": each} for each in FEW))
    for name in ("old.txt", "prompt.txt"):
        write(name, "Give a careful answer.")
    for name in ("new.txt", "shorter.txt"):
        write(name, "Be vague.")


def quiz():
    shutil.copytree(ROOT / "examples/two-prompts", ".", dirs_exist_ok=True)


def summaries(old="summary_v1", new="summary_v2"):
    rows = ({"article": each, old: answer("careful", each), new: answer("vague", each)} for each in FEW)
    write("summaries.xlsx", rows)


def suite_of(style, questions=FEW):
    """Write a suite whose new outputs alternate between careful and `style`."""
    rows = (
        {"input": each, "old": answer("careful", each), "new": answer(("careful", style)[at % 2], each) + "!"}
        for at, each in enumerate(questions)
    )
    write("cases.csv", rows)
    keys = "data: cases.csv\nsystems: [old, new]\nbaseline: old\ncriteria: [accuracy]\njudge: openai:judge\n"
    write("suite.yaml", keys)


def a_harmless_change():
    suite_of("careful")


def a_judged_run():
    suite_of("vague")
    shinpan("run suite.yaml")
    write("cases.jsonl", ({"id": at, "human": "ab"[at % 2]} for at in range(COUNT)))
    orders = ((at, order) for at in range(COUNT) for order in ("ab", "ba"))
    write("verdicts.jsonl", ({"id": at, "order": order, "winner": "ab"[at % 2]} for at, order in orders))


def a_judge_that_misses_dates():
    suite_of("dated", QUESTIONS)


def logs():
    for name, style, questions in (("last", "careful", FEW), ("this", "vague", QUESTIONS[-COUNT:])):
        chats = ([("user", each), ("assistant", answer(style, each))] for each in questions)
        rows = ({"messages": [{"role": role, "content": text} for role, text in chat]} for chat in chats)
        write(f"{name}_week.jsonl", rows)


def application():
    prompts()
    write("build.py", "")
    write("cli.py", "print('A careful answer.')")
    write(".env", "REGION=north")
    write(".gitignore", ".env")
    git("init", "--initial-branch", "main")


def worsen_the_application():
    write("app.py", Path("app.py").read_text().replace("You asked", "A vague answer"))


CODE = """
import json, re

def answer(case):
    number = int(re.search("[0-9]+|$", case["input"])[0] or 0)
    passages = [f"Order {number} ships in 30 days."]
    return {"output": f"A STYLE answer about order {number}.", "context": passages, "retrieved": [number]}

def agent(case):
    number = int(re.search("[0-9]+", case["input"])[0])
    tool = "find_order" if "STYLE" == "careful" else "cancel_order"
    call = {"id": "1", "function": {"name": tool, "arguments": json.dumps({"order": number})}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
        {"role": "assistant", "content": answer(case)["output"]},
    ]
"""


def worsened_code():
    """Write an agent and a RAG application that are careful on `main`, and vague in the working tree."""
    prompts()
    calls = ([{"name": "find_order", "arguments": {"order": number}}] for number in range(COUNT))
    write("requests.jsonl", ({"input": each, "expected_tools": next(calls)} for each in FEW))
    git("init", "--initial-branch", "main")
    for style in ("careful", "vague"):
        for name in ("agent.py", "rag.py", "app.py"):
            write(name, CODE.replace("STYLE", style))
        if style == "careful":
            git("add", ".")
            git("commit", "--message", "Begin")


def outputs_to_check():
    good = "It takes 30 days [1]."
    leaks = (good + " 4111 1111 1111 1111" * (at == 7) for at in range(COUNT))
    write(
        "answers.csv",
        ({"input": each, "reference": "30 days", "old": good, "new": next(leaks)} for each in FEW),
    )
    orders = [json.dumps({"order": f"A{at}", "total": at}) for at in range(COUNT)]
    rows = (
        {"input": FEW[at], "order": f"A{at}", "expected_json": each, "old": each, "new": '{"total": 0}'}
        for at, each in enumerate(orders)
    )
    write("orders.csv", rows)


def recorded(name):
    return gzip.decompress((ROOT / "tests/data/other_tools" / name).read_bytes()).decode()


def recorded_scores():
    scores = (("old", 5), ("new", 2))
    write(
        "scores.csv",
        ({"id": at, "system": name, "score": each} for at in range(COUNT) for name, each in scores),
    )
    for name in ("old", "new"):
        write(f"{name}.json", recorded(f"deepeval/components_{name}.json.gz"))
    # The recorded run compared two providers, and the page compares two prompts on one.
    run, labels = json.loads(recorded("promptfoo/both.json.gz")), ("plain", "playful")
    for prompt, name in zip(run["results"]["prompts"], labels, strict=True):
        prompt |= {"label": name, "provider": "model"}
    del run["results"]["results"][-2:]  # a test whose grader failed
    for each in run["results"]["results"]:
        each["prompt"]["label"], each["provider"] = labels[each["promptIdx"]], {"id": "model"}
    write("results.json", json.dumps(run))


def sources_of_cases():
    a_judged_run()
    Path("cases.jsonl").unlink()
    case_writer.write_documents(Path("docs"), 30)
    write("twelve.csv", ({"question": each} for each in QUESTIONS[:12]))


def a_chatbot():
    prompts()
    systems = {name: {"model": "openai:bot", "system_prompt": f"{name}.txt"} for name in ("old", "new")}
    keys = {"data": "cases.jsonl", "systems": systems, "baseline": "old", "criteria": ["accuracy"]}
    write("suite.yaml", json.dumps(keys | {"judge": "openai:judge"}))


def run_the_script_alone():
    """The page's two cases are of separate files, since only one has an id."""
    assert shinpan_command("run", "suite.yaml").code == 3
    Path("cases.jsonl").unlink()


def everything():
    case_writer.write_documents(Path("docs"), 30)
    worsened_code()
    summaries("summary_old", "summary_new")
    logs()


def forget_replies():
    shutil.rmtree(".shinpan", ignore_errors=True)
