"""The six jobs, each from a folder that holds only the user's own files, none edited."""

import json
import random
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from rich.cells import cell_len

from tests.support.command import shinpan_command
from tests.support.judge_server import fitting
from tests.support.teachers import RULE, asks_for
from tests.web.raters import read_rows, write_rows

ROOT = Path(__file__).parents[2]
QUESTIONS = [f"When will order {number} reach me, and can I still change it?" for number in range(120)]
QUALITY = {"careful": 5, "brief": 4, "chatty": 3, "vague": 2, "rude": 1}


def answer(style, question):
    return f"A {style} answer about {re.search(r'order [0-9]+', question)[0]}."


def model(body):
    """Answers in the style that its prompt or its name gives. As a judge, it scores that style."""
    said = "\n".join(message["content"] for message in body["messages"])
    if "response_format" not in body:
        return answer(re.search("|".join(QUALITY), f"{body['model']} {said}")[0], said)
    case_text = body["messages"][-1]["content"]
    if asks_for(body, "guidelines"):
        return {"guidelines": [RULE]}
    if asks_for(body, "kinds"):
        found = {"quote": "vague", "present": "yes" if "A vague" in case_text else "no"}
        kind = {"name": "Vague about dates", "description": "It gives no date."}
        return {"kinds": [kind] if "<reason_1" in case_text else {"kind_1": found}}
    styles = re.findall(rf"A ({'|'.join(QUALITY)}) answer", case_text) or ["careful"]
    score = QUALITY[styles[-1]] - (random.Random(case_text).random() < 0.3)
    score = 1 if RULE in said and "DATE" in case_text else max(score, 1)
    schema = json.dumps(body["response_format"])
    return fitting(
        body,
        score=int(score > 2) if '"enum": [0, 1]' in schema else score,
        justification=f"The answer is {styles[-1]}.",
        claims=[{"claim": "It ships.", "evidence": "", "verdict": "supported"}]
        if '"claims"' in schema
        else [],
    )


@pytest.fixture
def shell(tmp_path, monkeypatch, judge_server):
    """Runs a command as it is typed. JUDGE and URL stand for the model's server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    judge_server.answer = model

    def run(line, code=0):
        line = line.replace("JUDGE", "--judge openai:judge --base-url URL").replace(
            "URL", judge_server.base_url
        )
        ran = shinpan_command(*shlex.split(line)[1:])
        print(f"$ {line}\n{ran.out}{ran.err}")
        assert ran.code == code
        if line.startswith("shinpan run"):
            lines = ran.out.splitlines()
            assert len(lines) < 25 and max(map(cell_len, lines)) <= 100
        return ran.out

    return run


def write_table(name, rows):
    write_rows(Path(name), list(rows))


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def advised(output):
    return re.findall(r"`(shinpan [^`]+)`", " ".join(output.split()))


def test_ship_a_prompt_change(shell):
    write_table("questions.csv", ({"question": each} for each in QUESTIONS))
    Path("old.txt").write_text("Give a careful answer.")
    Path("new.txt").write_text("Give a vague answer.")
    bot = "--model openai:bot --model-url URL"
    shell(f"shinpan init questions.csv {bot} --prompt old.txt --prompt new.txt JUDGE")
    failed = shell("shinpan run suite.yaml --out report", code=1)
    assert failed.startswith("[FAIL] `new` is worse than `old`") and "When will order" in failed

    show, explain = advised(failed)
    assert "A vague answer" in shell(show)
    assert "Vague about dates" in shell(explain)
    Path("new.txt").write_text("Give a careful answer, please.")
    assert shell("shinpan run suite.yaml --out report").startswith("[PASS]")


def test_watch_a_week_of_logs(shell):
    for name, style, questions in (
        ("last_week", "careful", QUESTIONS[:70]),
        ("this_week", "chatty", QUESTIONS[70:]),
    ):
        chats = ([("user", each), ("assistant", answer(style, each))] for each in questions)
        write_lines(
            f"{name}.jsonl", ({"messages": [{"role": r, "content": c} for r, c in chat]} for chat in chats)
        )
    shell("shinpan init last_week.jsonl this_week.jsonl JUDGE")
    assert shell("shinpan run suite.yaml", code=1).startswith("[FAIL] `this_week` is worse than `last_week`")


def git(*arguments):
    subprocess.run(
        ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments],
        check=True,
        capture_output=True,
    )


def commit_to_main():
    git("init", "--initial-branch", "main")
    git("add", ".")
    git("commit", "--message", "Begin")


RAG_APP = """
import re

def answer(case):
    number = int(re.search("[0-9]+", case["input"])[0])
    found = number + SLIP * (number % 2)
    return {
        "output": f"A careful answer about order {found}.",
        "context": [f"Order {found} ships on Friday."],
        "retrieved": [f"doc-{found}"],
    }
"""


def test_gate_a_rag_application(shell):
    rows = ({"question": each, "relevant_ids": f'["doc-{at}"]'} for at, each in enumerate(QUESTIONS[:60]))
    write_table("questions.csv", rows)
    Path("app.py").write_text(RAG_APP.replace("SLIP", "0"))
    shell("shinpan init questions.csv --python app.py:answer --template rag-answer JUDGE")
    commit_to_main()
    Path("app.py").write_text(RAG_APP.replace("SLIP", "1"))
    assert "recall" in shell("shinpan run suite.yaml --against main", code=1).splitlines()[0]


AGENT = """
import json, re

def agent(case):
    number = int(re.search("[0-9]+", case["input"])[0])
    tool = "cancel_order" if SLIP and number % 4 == 0 else "find_order"
    function = {"name": tool, "arguments": json.dumps({"order": number})}
    call = {"id": "1", "type": "function", "function": function}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
        {"role": "assistant", "content": f"A careful answer about order {number}."},
    ]
"""


def test_gate_an_agent(shell):
    calls = ([{"name": "find_order", "arguments": {"order": number}}] for number in range(60))
    write_lines(
        "requests.jsonl",
        ({"input": each, "expected_tool_calls": own} for each, own in zip(QUESTIONS, calls, strict=False)),
    )
    Path("agent.py").write_text(AGENT.replace("SLIP", "False"))
    shell("shinpan init requests.jsonl --python agent.py:agent --template agent JUDGE")
    commit_to_main()
    Path("agent.py").write_text(AGENT.replace("SLIP", "True"))
    assert "find_order" in shell("shinpan run suite.yaml --against main", code=1)


def test_choose_among_five_models(shell):
    write_table("questions.csv", ({"question": each} for each in QUESTIONS[:60]))
    models = " ".join(f"--model openai:{style}" for style in sorted(QUALITY))
    shell(f"shinpan init questions.csv {models} --model-url URL JUDGE")
    first, *rest = shell("shinpan run suite.yaml --out report").splitlines()
    assert "careful" in first and all(style in "".join(rest) for style in QUALITY)


def test_bring_a_judge_into_line_with_an_expert(shell):
    rows = [
        {"question": each, "answer": answer("careful", each) + " DATE" * (at % 2)}
        for at, each in enumerate(QUESTIONS)
    ]
    write_table("cases.csv", rows)
    shell("shinpan init cases.csv JUDGE")
    shell("shinpan review suite.yaml --sample 120 --export expert.csv")
    sheet = read_rows(Path("expert.csv"))
    for row in sheet:
        is_dated = "DATE" in row["output A"]
        row |= {key: "1" if is_dated else "5" for key, cell in row.items() if key.endswith(" A") and not cell}
        row |= {"note A": "We promise no dates." * is_dated, "rater": "expert"}
    write_table("expert.csv", sheet)
    shell("shinpan review suite.yaml --import expert.csv")
    shell("shinpan align suite.yaml --out aligned.yaml")
    assert RULE in Path("aligned.yaml").read_text()
