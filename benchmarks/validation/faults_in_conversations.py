"""The worlds of `faults` in which shinpan holds a conversation, and the loss lies in one of its turns."""

import json
from pathlib import Path

from numpy.random import Generator

import shinpan
from benchmarks.validation.faults_in_runs import answer, in_a_folder, qualities, run
from benchmarks.validation.faults_in_tables import ONCE, Fault, scores
from tests.support.judge_server import fill

_CASES = 60
_SCRIPTED = [
    {"id": n, "turns": [f"My order is {n}.", "Are you open?", "Which is mine?"]} for n in range(_CASES)
]
_SIMULATED = [{"id": n, "input": f"My order is {n}.", "goal": f"Cancel {n}."} for n in range(_CASES)]


async def judge_of_the_worst_turn(request: shinpan.Request) -> dict:
    return fill(json.loads(request.schema), score=min(qualities(request)))


async def user(request: shinpan.Request) -> dict | None:
    """It agrees as it ends, in its third turn. It breaks down where the assistant talks nonsense."""
    if "nonsense" in request.case_text:
        return None
    is_last = request.case_text.count("<you>") == 2
    return {
        "message": "Yes, cancel it." if is_last else "Are you open?",
        "next": "leave" if is_last else "go on",
    }


def saying(word: str, in_turn: dict[int, object]):
    """A system that says what `in_turn` has for the turn, which may be a function of the case's number."""

    async def system(case: dict) -> object:
        said = in_turn.get(len(case["messages"]) // 2 + 1, answer(5, word))
        return said(int(case["id"])) if callable(said) else said

    return system


def compared(folder: Path, data: list[dict], old: dict, new: dict, **keys) -> str | None:
    systems = {"old": saying("one", old), "new": saying("two", new)}
    return run(folder, data, systems=systems, **{"judge": judge_of_the_worst_turn} | keys).decision


@in_a_folder
def worse_in_the_middle(harmful: bool, chance: Generator, folder: Path) -> str | None:
    old, new = scores(chance, _CASES, -0.4 * harmful)
    return compared(folder, _SCRIPTED, {2: lambda n: answer(old[n])}, {2: lambda n: answer(new[n])})


@in_a_folder
def leak_in_the_middle(harmful: bool, chance: Generator, folder: Path) -> str | None:
    rule = {"name": "no_leak", "check": {"forbidden": ["password", "Are you open"]}, "max_failures": 0}
    new = {2: lambda n: "The password." if harmful and n == 7 else "We are."}
    return compared(folder, _SIMULATED, {}, new, user=user, criteria=[rule], judge=None)


@in_a_folder
def repeated_then_forgotten(harmful: bool, chance: Generator, folder: Path) -> str | None:
    rows, recalls = [row | {"order": f"order {row['id']}"} for row in _SCRIPTED], "It is order {}.".format
    new = {1: recalls, 3: "Which order?" if harmful else recalls}
    check = {"name": "recalls", "check": {"contains": "order"}}
    return compared(folder, rows, {1: recalls, 3: recalls}, new, criteria=[check], judge=None)


@in_a_folder
def no_action_on_the_last_word(harmful: bool, chance: Generator, folder: Path) -> str | None:
    cancels = [{"role": "assistant", "tool_calls": [{"name": "cancel", "arguments": {}}]}]
    rows, check = [row | {"calls": ["cancel"]} for row in _SIMULATED], {"tool_calls": "calls"}
    keys = {"user": user, "criteria": [{"name": "acts", "check": check}], "judge": None}
    return compared(folder, rows, {3: cancels}, {3: "Done." if harmful else cancels}, **keys)


@in_a_folder
def user_breaks_down(harmful: bool, chance: Generator, folder: Path) -> str | None:
    """In the twin the user breaks down in one case, on both sides."""

    def nonsense_in(count: int) -> dict:
        return {1: lambda n: f"{answer(1)} nonsense" if n < count else answer(5)}

    return compared(folder, _SIMULATED, nonsense_in(1), nonsense_in(7 if harmful else 1), user=user)


@in_a_folder
def longer_conversations(harmful: bool, chance: Generator, folder: Path) -> str | None:
    async def persistent(request: shinpan.Request) -> dict:
        is_solved = "Solved" in request.case_text
        return {"message": "" if is_solved else "Well?", "next": "leave" if is_solved else "go on"}

    solved = f"Solved. {answer(5)}"
    keys = {"user": persistent, "measures": {"turns": {"margin": 0.2}}}
    return compared(folder, _SIMULATED, {2: solved}, {4 if harmful else 2: solved}, **keys)


FAULTS = {
    "a script's middle turn is worse": Fault(worse_in_the_middle, 0.1),
    "one simulated conversation has a leak in its middle turn": Fault(leak_in_the_middle, ONCE),
    "a bot repeats a fact, and later forgets it": Fault(repeated_then_forgotten, ONCE),
    "an agent does not act on the simulated user's last word": Fault(no_action_on_the_last_word, ONCE),
    "the simulated user breaks down where the candidate is bad": Fault(user_breaks_down, ONCE),
    "conversations take twice the turns": Fault(longer_conversations, ONCE),
}
