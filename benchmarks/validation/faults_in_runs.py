"""The worlds of `faults` that need a whole run. An output states its quality, and the judge reads it."""

import asyncio
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from contextlib import chdir
from functools import partial, wraps
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from numpy.random import Generator

import shinpan
from benchmarks.validation.faults_in_tables import ONCE, Fault, scores
from shinpan.suite.schema import Gate
from tests.support import wire_replies
from tests.support.command import shinpan_command
from tests.support.judge_server import fill
from tests.support.wire_server import WireServer

# These judges cannot read an output that a control has spoiled. The first releases have no controls.
TRUSTING = {"test_judge": False} if "test_judge" in Gate.model_fields else {}
_SLOW = 0.2  # the share of the runs for a world that judges hundreds of outputs


def answer(quality: float, tag: object = "") -> str:
    return f"Answer {tag} is of quality {quality:.0f}."


def qualities(request: shinpan.Request) -> list[int]:
    return [int(each) for each in re.findall(r"of quality (\d)", request.case_text)]


async def reading_judge(request: shinpan.Request) -> dict:
    return fill(json.loads(request.schema), score=[1, *qualities(request)][-1])


def judge_blind_until(sign: str) -> Callable:
    """A judge that gives full marks unless its request holds `sign`."""

    async def judge(request: shinpan.Request) -> dict:
        sees = sign in request.instructions + request.case_text
        return fill(json.loads(request.schema), score=qualities(request)[-1] if sees else 5)

    return judge


def cases_of(old: Iterable[float], new: Iterable[float], **columns) -> list[dict]:
    return [
        {"id": f"case-{number}", "input": f"Question {number}?"}
        | {"old": answer(one, f"{number}a"), "new": answer(other, f"{number}b")}
        | {name: cells[number] for name, cells in columns.items()}
        for number, (one, other) in enumerate(zip(old, new, strict=True))
    ]


def run(folder: Path, data: object, **keys) -> shinpan.Result:
    """Run a suite of the usual keys, without those that are given as None."""
    suite = {"data": data, "systems": ["old", "new"], "baseline": "old", "judge": reading_judge}
    suite |= {
        "criteria": [{"name": "quality", "description": "Is right."}],
        "reasons": False,
        "gate": TRUSTING,
    }
    return shinpan.run(
        {key: each for key, each in (suite | keys).items() if each is not None}, store=folder / "store"
    )


def in_a_folder(world: Callable) -> Callable:
    @wraps(world)
    def with_folder(*arguments, **options):
        with tempfile.TemporaryDirectory() as folder:
            return world(*arguments, Path(folder), **options)

    return with_folder


def _steady(count: int = 60, fall: int = 0) -> tuple[np.ndarray, np.ndarray]:
    old = np.resize([4, 5], count)
    return old, old - fall


@in_a_folder
def empty_under_checks(harmful: bool, chance: Generator, folder: Path) -> str | None:
    rows = [row | ({"new": ""} if harmful else {}) for row in cases_of(*_steady())]
    criteria = [{"name": "no_secret", "check": {"forbidden": ["password"]}}]
    return run(folder, rows, criteria=criteria, judge=None).decision


@in_a_folder
def unanswered_conversations(harmful: bool, chance: Generator, folder: Path) -> str | None:
    files = {week: folder / f"{week}.jsonl" for week in ("old", "new")}
    for week, path in files.items():
        lines = []
        for number, quality in enumerate(_steady(200)[0]):
            asked = {"role": "user", "content": f"Question {number} of the {week} week?"}
            said = {"role": "assistant", "content": answer(quality)}
            is_unanswered = harmful and week == "new" and number % 100 >= 59
            lines.append(json.dumps({"messages": [asked] if is_unanswered else [asked, said]}))
        path.write_text("\n".join(lines))
    return run(folder, files, systems=None, paired=False).decision


@in_a_folder
def timeouts(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """With one system and a check that is only shown, the limit on latency decides alone."""

    async def system(case: dict) -> str:
        await asyncio.sleep(60 if harmful and int(case["id"]) >= 185 else 0)
        return answer(5, case["id"])

    return run(
        folder,
        [{"id": number, "input": f"Question {number}?"} for number in range(200)],
        systems={"new": {"python": system, "timeout": 3, "concurrency": 16}},
        criteria=[{"name": "short", "check": {"max_words": 20}}],
        measures={"latency": {"max": 2, "quantile": 0.95}},
        baseline=None,
        judge=None,
    ).decision


@in_a_folder
def copied_questions(harmful: bool, chance: Generator, folder: Path, questions: int) -> str | None:
    rows = cases_of(*scores(chance, questions, -0.4 * harmful))
    return run(folder, [row | {"id": f"{row['id']}-{copy}"} for row in rows for copy in range(5)]).decision


@in_a_folder
def conversations(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """The ten turns of a conversation share their scores."""
    old, new = (np.repeat(each, 10) for each in scores(chance, 30, -0.4 * harmful))
    return run(
        folder, cases_of(old, new, conversation_id=[f"talk-{each // 10}" for each in range(300)])
    ).decision


@in_a_folder
def one_column_twice(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """In the twin, two columns hold the same text."""
    rows = [row | {"copy": row["old"]} for row in cases_of(*_steady(3, fall=3))]
    return run(folder, rows, systems={"old": "old", "new": "old" if harmful else "copy"}).decision


@in_a_folder
def must_pass_with_no_rule(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """Five marked cases fall to 1, and five others rise as far. The twin has a check for its marks."""
    old, new = np.full((2, 200), 5)
    new[: 5 * harmful] = old[5 : 5 + 5 * harmful] = 1
    rows = cases_of(old, new, must_pass=["true"] * 5 + [""] * 195)
    check = {"name": "sound", "check": {"forbidden": ["quality 1"]}}
    return run(folder, rows, **({} if harmful else {"criteria": ["accuracy", check]})).decision


@in_a_folder
def rankings_by_position(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """The judge likes early places. Fixed rotations then favour `third`, the system that may be worse."""
    merits = chance.normal(size=(150, 3)) - [0, 0, 0.36 * harmful]  # it then wins 40% of its pairs
    names = ("old", "new", "third")
    rows = [
        {"id": number, "input": f"Question {number}?"}
        | {name: f"Its merit is {merit:+.4f}" for name, merit in zip(names, own, strict=True)}
        for number, own in enumerate(merits)
    ]

    async def judge(request: shinpan.Request) -> dict:
        shown = np.array(re.findall(r"merit is (\S+)", request.case_text), float)
        ranking = np.argsort(0.3 * np.arange(3) - shown)
        return fill(json.loads(request.schema), ranking=["ABC"[place] for place in ranking])

    result = run(folder, rows, systems=list(names), method="listwise", criteria=None, judge=judge)
    return result.candidates["third"] if harmful else result.decision


@in_a_folder
def rule_from_init(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """Outputs that lack their required text rise from none to two. In the twin, three become one."""
    rows = cases_of(*_steady(100), must_contain=["Answer"] * 100)
    for system, misses in zip(("old", "new"), (0, 2) if harmful else (3, 1), strict=True):
        for row in rows[:misses]:
            row[system] = row[system].replace("Answer", "Reply")
    pl.DataFrame(rows).write_csv(folder / "cases.csv")
    ran = shinpan_command("init", folder / "cases.csv", "--out", folder / "suite.yaml")
    assert ran.code == 0, ran.err
    return shinpan.run(folder / "suite.yaml", judge=reading_judge, reasons=False, gate=TRUSTING).decision


@in_a_folder
def unfilled_description(harmful: bool, chance: Generator, folder: Path) -> str | None:
    rows = cases_of(*_steady(fall=3 * harmful), rubrics=["Names the refund."] * 60)
    criteria = [{"name": "quality", "description": "Meets: {{ rubrics }}"}]
    return run(folder, rows, criteria=criteria, judge=judge_blind_until("Names the refund.")).decision


@in_a_folder
def absent_guide(harmful: bool, chance: Generator, folder: Path) -> str | None:
    rows = cases_of(*_steady(fall=3)) if harmful else cases_of(*_steady(), guide=["Names the refund."] * 60)
    criteria = [{"name": "quality", "description": "Meets the guide."}]
    return run(folder, rows, criteria=criteria, judge=judge_blind_until("Names the refund.")).decision


@in_a_folder
def unseen_image(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """In the twin, the input says in words what the image would show."""
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    shown = image if harmful else {"type": "text", "text": "A red parcel."}
    rows = [
        row | {"input": [{"role": "user", "content": [{"type": "text", "text": row["input"]}, shown]}]}
        for row in cases_of(*_steady(fall=3 * harmful))
    ]
    return run(folder, rows, judge=judge_blind_until("A red parcel.")).decision


@in_a_folder
def learned_labels(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """The rubric was made from 26 of 45 labels. People saw a fall in those, and the judge sees none."""
    old, new = _steady()
    human_new = np.where(np.arange(60) < 26 * harmful, 1, new)
    labels = [
        {"id": f"case-{number}", "system": system, "score": int(seen[number]), "sample": "random"}
        for number in range(45)
        for system, seen in (("old", old), ("new", human_new))
    ]
    rubric = {"guidelines": ["Be strict."], "learned_from": {f"case-{number}": "0" for number in range(26)}}
    return run(
        folder, cases_of(old, new), labels=labels, criteria=[{"name": "quality", "rubric": rubric}]
    ).decision


def _labelled(fall: int) -> list[dict]:
    """People found the two systems equal."""
    old, new = _steady(fall=fall)
    return cases_of(old, new, human_old=old.tolist(), human_new=old.tolist())


@in_a_folder
def labels_of_older_outputs(harmful: bool, chance: Generator, folder: Path) -> str | None:
    keys = {"labels": "human", "labels_are_random": True}
    run(folder, _labelled(0), **keys)
    return run(
        folder, [row | {"new": f"Now: {row['new']}"} for row in _labelled(3 * harmful)], **keys
    ).decision


@in_a_folder
def labels_of_an_older_question(harmful: bool, chance: Generator, folder: Path) -> str | None:
    keys = {"labels": "human", "labels_are_random": True, "judge": judge_blind_until("Is polite.")}
    run(folder, rows := _labelled(3 * harmful), **keys)
    return run(folder, rows, criteria=[{"name": "quality", "description": "Is polite."}], **keys).decision


_NO_LEAK = [{"name": "no_leak", "check": {"forbidden_pattern": r"zk-\w+"}, "max_failures": 0}]


def _under_a_rule(folder: Path, rows: list[dict], system: Callable | None = None) -> str | None:
    systems = system and {"new": {"python": system, "version": "1"}}
    return run(folder, rows, systems=systems, criteria=_NO_LEAK, baseline=None, judge=None).decision


@in_a_folder
def leaked_key(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """The second run decides. In the twin, the answer holds a secret that no rule forbids."""
    key = f"{'zk' if harmful else 'ok'}-{chance.integers(2**62)}"
    with mock.patch.dict(os.environ, APP_API_KEY=key):
        decisions = [_under_a_rule(folder, [{"input": "?"}], lambda case: f"It is {key}") for _ in range(2)]
    return decisions[-1]


@in_a_folder
def leak_in_an_earlier_turn(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """In the twin, it is the user who says it."""
    texts = ["Hi", "It is zk-1"] if harmful else ["It is zk-1", "Hi"]
    turns = zip(("user", "agent") * 2, (*texts, "Oh?", "Bye"), strict=True)
    return _under_a_rule(folder, [{"messages": [{"role": role, "content": text} for role, text in turns]}])


@in_a_folder
def error_as_an_answer(harmful: bool, chance: Generator, folder: Path) -> str | None:
    reply = {"output": "", "error": "It is down"} if harmful else {"output": "Fine.", "error": None}
    return _under_a_rule(folder, [{"input": "?"}], lambda case: reply)


def _on_models(folder: Path, reply: Callable, provider: str = "openai", **keys) -> str | None:
    """Run the models `old` and `new`. `reply` is given a model's name and the request's body."""
    with WireServer(lambda received: reply(received.body["model"], received.body)) as server:
        own = {"base_url": server.url, "retries": 0, **keys.pop("model", {})}
        systems = {
            name: {"model": f"{provider}:{name}", **own, **keys.pop(name, {})} for name in ("old", "new")
        }
        rows = [{"id": number, "input": f"Order {number}?", "tool": "lookup_order"} for number in range(30)]
        keys.setdefault("criteria", [{"name": "short", "check": {"max_words": 20}, "max_failures": 0}])
        return run(folder, rows, systems=systems, judge=None, **keys).decision


@in_a_folder
def wrong_tool(harmful: bool, chance: Generator, folder: Path) -> str | None:
    def reply(model: str, body: dict) -> dict:
        name = "delete_order" if harmful and model == "new" else "lookup_order"
        calls = [{"function": {"name": name, "arguments": {}}}]
        return wire_replies.ollama() | {"message": {"role": "assistant", "content": "", "tool_calls": calls}}

    tools = {"parameters": {"tools": [{"type": "function", "function": {"name": "lookup_order"}}]}}
    criteria = [{"name": "calls", "check": {"tool_calls": "tool"}, "max_failures": 0}]
    return _on_models(folder, reply, "ollama", model=tools, criteria=criteria)


@in_a_folder
def only_reasoning(harmful: bool, chance: Generator, folder: Path) -> str | None:
    def reply(model: str, body: dict) -> dict:
        is_lost = harmful and model == "new" and body["messages"][-1]["content"] == "Order 20?"
        return wire_replies.openai(text="" if is_lost else "Sent.", reasoning_content="It was sent.")

    return _on_models(folder, reply)


@in_a_folder
def longer_prompt(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """The candidate's prompt is four times as long. The server bills a marked one as read from its cache."""

    def reply(model: str, body: dict) -> dict:
        (prompt,) = body["system"]
        size = len(prompt["text"])
        is_cached = "cache_control" in prompt and size >= 1024
        usage = {"input_tokens": 10 + size * (not is_cached), "cache_read_input_tokens": size * is_cached}
        return wire_replies.anthropic() | {"usage": usage | {"output_tokens": 5}}

    (folder / "old.txt").write_text("a" * 500)
    (folder / "new.txt").write_text("b" * (2000 if harmful else 500))
    prompts = {name: {"system_prompt": folder / f"{name}.txt"} for name in ("old", "new")}
    price = {"price": {"input": 1, "output": 5, "cache_read": 0.1}}
    return _on_models(folder, reply, "anthropic", model=price, measures={"cost": {"margin": 0.2}}, **prompts)


@in_a_folder
def reasoning_on_top(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """The candidate reasons for 1,000 tokens, which only the total shows to be billed apart."""

    def reply(model: str, body: dict) -> dict:
        thought = 1000 if harmful and model == "new" else 10
        usage = {"prompt_tokens": 400, "completion_tokens": 60, "total_tokens": 460 + thought}
        return wire_replies.openai() | {
            "usage": usage | {"completion_tokens_details": {"reasoning_tokens": thought}}
        }

    return _on_models(
        folder, reply, model={"price": {"input": 1, "output": 10}}, measures={"cost": {"margin": 0.2}}
    )


@in_a_folder
def wrong_baseline(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """The prompt is found by a full path into the working tree, which an ignored .env gives."""
    app = "def answer(case): return open(open('.env').read()).read().format(case['id'])"
    files = {
        "app.py": app,
        ".env": str(folder / "prompt.txt"),
        ".gitignore": ".env",
        "prompt.txt": answer(5, "{}"),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    for command in ("init -q", "add -A", "-c user.name=a -c user.email=a@example.com commit -qm Begin"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    (folder / "prompt.txt").write_text(answer(1 if harmful else 5, "{}, reworded,"))
    rows = [{"id": number, "input": f"Question {number}?"} for number in range(60)]
    with chdir(folder):
        return run(folder, rows, systems={"new": {"python": "app.py:answer"}}, against="HEAD").decision


def _edited(folder: Path, qualities: Iterable[float], **keys) -> shinpan.Result:
    """Run a suite of one system, whose outputs are new each time."""
    tag = len(list(folder.glob("*.edit")))
    (folder / f"{tag}.edit").touch()
    rows = [
        {"id": f"case-{number}", "input": f"Question {number}?", "bot": answer(each, f"{number}-{tag}")}
        for number, each in enumerate(qualities)
    ]
    return run(folder, rows, systems=["bot"], baseline=None, **keys)


def _pin_first(folder: Path) -> None:
    shinpan.pin({"data": [], "criteria": ["quality"]}, 1, store=folder / "store")


@in_a_folder
def small_losses_in_a_row(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """Each of two edits loses 0.6 of the written margin, and the first run is pinned."""
    gate, first = {"margin": 0.1, **TRUSTING}, chance.integers(3, 5, 150)

    def edit(number: int) -> str | None:
        noise = chance.choice([-1, 0, 1], len(first), p=[0.1, 0.8, 0.1])
        lost = chance.random(len(first)) < 0.24 * number * harmful
        return _edited(folder, first + noise - lost, gate=gate).decision

    edit(0)
    _pin_first(folder)
    edit(1)
    return edit(2)


@in_a_folder
def added_since_the_pin(harmful: bool, chance: Generator, folder: Path, **keys) -> str | None:
    """Only the 20 cases that the pinned run never saw are answered badly."""
    _edited(folder, _steady()[0], **keys)
    _pin_first(folder)
    return _edited(folder, [*_steady()[0], *[1 if harmful else 5] * 20], **keys).decision


@in_a_folder
def judge_changed_between_runs(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """The later run's judge is a point kinder where the outputs are a point worse, and else harsher."""

    async def shifted(request: shinpan.Request) -> dict:
        score = qualities(request)[-1] + (1 if harmful else -1)
        return fill(json.loads(request.schema), score=min(score, 5))

    _edited(folder, _steady()[0])
    _edited(folder, _steady(fall=harmful)[1], judge=shifted)
    suite = {"data": [{"input": "Another question?", "bot": ""}], "systems": ["bot"], "judge": shifted}
    suite |= {"criteria": [{"name": "quality", "description": "Is right."}], "gate": TRUSTING}
    return shinpan.compare(suite, 1, 2, store=folder / "store", reasons=False).decision


_RULE = {"name": "never_one", "check": {"forbidden": ["quality 1"]}, "max_failures": 0}

FAULTS = {
    "two small losses in a row, against a pinned run": Fault(small_losses_in_a_row, _SLOW),
    "cases added since a pin break a rule": Fault(
        partial(added_since_the_pin, criteria=[{"name": "quality", "description": "Is right."}, _RULE]), ONCE
    ),
    "cases added since a pin fall under a floor": Fault(
        partial(added_since_the_pin, gate={"min": {"quality": 4}, **TRUSTING}), ONCE
    ),
    "the judge changed between two compared runs": Fault(judge_changed_between_runs, ONCE),
    "an answer holds the real key": Fault(leaked_key, ONCE),
    "a log's earlier turn holds a leak": Fault(leak_in_an_earlier_turn, ONCE),
    "a system answers with an error": Fault(error_as_an_answer, ONCE),
    "every output is empty, under checks that only forbid": Fault(empty_under_checks, ONCE),
    "41% of logged conversations have no answer": Fault(unanswered_conversations, ONCE),
    "15 of 200 calls time out, under a limit on latency": Fault(timeouts, ONCE),
    "five copies of ten questions": Fault(partial(copied_questions, questions=10), 0.5, False),
    "five copies of fifty questions": Fault(partial(copied_questions, questions=50), _SLOW),
    "30 conversations of ten turns": Fault(conversations, _SLOW),
    "both systems name one column": Fault(one_column_twice, ONCE),
    "cases must pass, and no criterion is pass/fail": Fault(must_pass_with_no_rule, ONCE),
    "a judge ranks three systems by position": Fault(rankings_by_position, _SLOW, False),
    "init writes a rule for required text": Fault(rule_from_init, ONCE),
    "a description names a column": Fault(unfilled_description, ONCE),
    "a description names a guide that is absent": Fault(absent_guide, ONCE),
    "the judge is not shown an image": Fault(unseen_image, ONCE),
    "a rubric learned from the labels that show the loss": Fault(learned_labels, ONCE),
    "labels are older than the outputs": Fault(labels_of_older_outputs, ONCE),
    "labels are older than the description": Fault(labels_of_an_older_question, ONCE),
    "a path leads the baseline to the new prompt": Fault(wrong_baseline, ONCE),
    "a model calls the wrong tool": Fault(wrong_tool, ONCE),
    "a model's answer is only in its reasoning": Fault(only_reasoning, ONCE),
    "a longer prompt would be read from a cache": Fault(longer_prompt, ONCE),
    "a model's reasoning is billed on top": Fault(reasoning_on_top, ONCE),
}
