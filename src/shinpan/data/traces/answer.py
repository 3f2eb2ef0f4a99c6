"""Finding what a trace was asked and what its user got, among all the calls that its application made."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from shinpan.cases import Turn
from shinpan.conversations import ASSISTANT, SYSTEM, TOOL, USER, UnknownShape, input_length
from shinpan.data.traces.steps import Step, Turns, parsed
from shinpan.text import short

Unusable = Literal["error", "no_answer", "no_content", "no_call"]

_SIDE_KINDS = ("guardrail", "tool", "retriever")
_SIDE_NAME = re.compile(r"title|guardrail|moderation", re.IGNORECASE)


class _Thread(Struct, frozen=True):
    """One conversation with a model, however many calls an agent's loop made for it."""

    last: Step
    given: Turns  # to the last call

    @property
    def reply(self) -> str:
        return self.last.made[-1].text if self.last.made else ""


class Exchange(Struct, frozen=True):
    asked: Turns
    answered: Turns
    call: Step | None = None  # that wrote the answer
    guessed: bool = False  # which of several replies the user got


def exchange_of(steps: Sequence[Step]) -> Exchange | Unusable:
    """Return what a trace was asked and what it answered, or why it cannot be judged."""
    if all(step.kind in ("other", "embedding") for step in steps):
        # A request that fails before it reaches the model is a failure all the same.
        return "error" if any(step.failed and not step.ancestors for step in steps) else "no_call"
    calls = _main_calls(steps)
    threads = _threads(calls)
    root = _answering_root(steps, calls)
    if _ended_in_error(steps, threads, root):
        return "error"
    for step in (*calls, root):
        if step and step.unread:
            raise UnknownShape(
                f"the span '{short(step.span.name or step.span.id)}' cannot be read: {step.unread}"
            )
    found = _from_root(root, threads, steps) if root else _from_threads(threads, calls, steps)
    if found and found.asked and found.answered:
        return found
    if any(step.failed for step in steps):
        return "error"
    has_content = not (found and found.answered) and any(step.given for step in steps)
    return "no_answer" if has_content and all(call.given for call in calls) else "no_content"


def _main_calls(steps: Sequence[Step]) -> list[Step]:
    """Return the calls that may have written the answer: not a guardrail's, a tool's or a title's."""
    calls = [step for step in steps if step.kind == "call"]
    if len(calls) > 1:
        # Two libraries may each record one call, one inside the other.
        wrappers = {id for call in calls if call.given for id in call.ancestors}
        complete = {call.span.id for call in calls if call.given} - wrappers
        calls = [
            call for call in calls if call.span.id not in wrappers and complete.isdisjoint(call.ancestors)
        ]
    # A tool's span with nothing above it is the whole application, as in a server of tools.
    side = {
        step.span.id
        for step in steps
        if step.kind in _SIDE_KINDS and (step.ancestors or step.kind == "guardrail")
    }
    calls = [call for call in calls if side.isdisjoint(call.ancestors)]
    if len(calls) < 2:
        return calls
    named = {step.span.id for step in steps if _SIDE_NAME.search(step.span.name)}
    named -= set.intersection(*(set(call.ancestors) for call in calls))
    return [call for call in calls if named.isdisjoint((call.span.id, *call.ancestors))] or calls


def _threads(calls: Sequence[Step]) -> list[_Thread]:
    """Return the threads in the order of their last calls.

    A call takes the place of an earlier one whose conversation it continues, or sends again as a retry does.
    The system prompt is set aside, because a handover to another agent changes it.
    """
    if len(calls) == 1:  # as in most traces
        return [_Thread(call, call.given) for call in calls if call.given]
    # Each beginning of a conversation gets a number, so that no two calls need to be compared.
    beginnings: dict[tuple[object, ...], int] = {}
    ending_at: dict[int, dict[tuple[str, ...], int]] = defaultdict(dict)  # calls' places, by system prompt
    open_threads: dict[int, list[Turn]] = {}  # what each was given, by the place of its last call
    latest, end, prompt = 0, 0, tuple[str, ...]()
    for place, call in enumerate(calls):
        if not call.given:
            continue
        if open_threads and call.given[0].role == TOOL:  # the provider holds the conversation so far
            given, added = open_threads.pop(latest), (*calls[latest].made, *call.given)
        else:
            given, added, end, prompt = [], call.given, 0, ()
        for turn in added:
            if turn.role == SYSTEM:
                prompt += (turn.text,)
                continue
            for continued in ending_at.pop(end, {}).values() if end else ():
                open_threads.pop(continued, None)
            step = (end, turn.role, turn.text, turn.tool, *map(str, turn.calls))
            end = beginnings.setdefault(step, len(beginnings) + 1)
        open_threads.pop(ending_at[end].get(prompt, place), None)
        given += added
        open_threads[place] = given
        ending_at[end][prompt] = latest = place
    return [_Thread(calls[place], tuple(given)) for place, given in open_threads.items()]


def _answering_root(steps: Sequence[Step], calls: Sequence[Step]) -> Step | None:
    """Return the outermost span with an output of its own, if it encloses the work. The user got that."""
    answering = [
        step for step in steps if step.kind != "call" and step.made and step.made[-1].role == ASSISTANT
    ]
    if whole := [step for step in answering if step.kind == "trace"]:
        return whole[-1]
    enclosing = {step.span.id for step in steps if step.kind != "other" and (step.made or step.kind != "app")}
    enclosing -= {step.span.id for step in steps if step.kind == "trace"}
    outermost = [step for step in answering if enclosing.isdisjoint(step.ancestors)]
    around = [step for step in outermost if all(step.span.id in call.ancestors for call in calls)]
    if len(around) != 1:
        return None
    # With no call to go by, a step inside a request that returned nothing is not its answer.
    is_inner = any(step.given and step.span.id in around[0].ancestors for step in steps)
    return None if is_inner and not calls else around[0]


def _ended_in_error(steps: Sequence[Step], threads: Sequence[_Thread], root: Step | None) -> bool:
    """Say whether the trace failed. A call or a tool that the application recovered from does not count."""
    if any(step.failed and not step.ancestors and step.kind in ("app", "trace", "other") for step in steps):
        return True
    failed = {step.span.id for step in steps if step.failed}
    last = [root] if root else [thread.last for thread in threads]
    return any(not failed.isdisjoint((step.span.id, *step.ancestors)) for step in last)


def _from_threads(
    threads: Sequence[_Thread], calls: Sequence[Step], steps: Sequence[Step]
) -> Exchange | None:
    if not threads or not all(thread.last.made for thread in threads):
        return None
    thread = _likeliest(threads)
    if thread.last.made[-1].calls and not calls[-1].given:
        return None  # the loop went on, and the rest was not recorded
    asked, answered = _split(thread)
    guessed = len(threads) > 1 or not calls[-1].given
    return Exchange(asked, _with_tools(answered, steps), thread.last, guessed)


def _from_root(root: Step, threads: Sequence[_Thread], steps: Sequence[Step]) -> Exchange:
    """Take the root's answer, with the instructions and the tool calls of the thread that wrote it."""
    answer = parsed(root.made[-1].text)
    trimmed, texts = _trimmed(answer), set(_text_values(answer))
    same = [thread for thread in threads if _trimmed(parsed(thread.reply)) == trimmed]
    # An object of the application's own may hold the reply beside other things.
    held = [thread for thread in threads if thread.reply and thread.reply in texts]
    question = _question(root.given)
    root_asked, root_answered = _after_user(root.made)
    if not (matching := same or held):
        main = _likeliest(threads) if threads else None
        main_asked, worked = _split(main) if main else ((), ())
        tools = _tool_turns(worked[:-1]) if len(root_answered) == 1 else ()
        answered = _with_tools((*tools, *root_answered), steps)
        return Exchange(root_asked or root.given or main_asked, answered, main.last if main else None)
    thread = _likeliest(matching)
    asked, answered = _split(thread, question)
    # The call's input has the instructions and earlier turns, but a chain's later step lacks the question.
    has_question = any(question in turn.text for turn in asked if turn.role == USER)
    guessed = not same and len(threads) > 1
    asked = asked if has_question or not root.given else root.given
    answered = _with_tools(answered, steps)
    if not any(turn.calls for turn in answered):  # only the application's own output may list them
        answered = (*_tool_turns(root_answered[:-1]), *answered)
    return Exchange(asked, answered, thread.last, guessed)


def _likeliest(threads: Sequence[_Thread]) -> _Thread:
    """Choose the main thread. A title, a verdict, a route or a search query is short and calls no tools."""
    return max(reversed(threads), key=lambda thread: (thread.given[-1].role == TOOL, len(thread.reply)))


def _question(given: Turns) -> str:
    """Return the user's last message, or the longest text among a function's arguments."""
    said = next((turn.text for turn in reversed(given) if turn.role == USER), "")
    return max(_text_values(parsed(said)), key=len, default=said)


def _split(thread: _Thread, question: str = "") -> tuple[Turns, Turns]:
    """Split a thread after the question, or else the user's last turn, which may hold a tool's result."""
    users = [place for place, turn in enumerate(thread.given, 1) if turn.role == USER]
    asking = [place for place in users if question and thread.given[place - 1].text == question]
    end = (asking or users or [len(thread.given)])[-1]
    return thread.given[:end], (*thread.given[end:], *thread.last.made)


def _after_user(turns: Turns) -> tuple[Turns, Turns]:
    """Split turns after the user's last one, since an agent may hand back the whole conversation."""
    end = input_length([turn.role for turn in turns])
    return turns[:end], turns[end:]


def _tool_turns(turns: Turns) -> Turns:
    return tuple(turn for turn in turns if turn.calls or turn.role == TOOL)


def _with_tools(answered: Turns, steps: Sequence[Step]) -> Turns:
    """Add the calls in the tools' own spans, where the messages show none."""
    if not answered or any(turn.calls for turn in answered):
        return answered
    tools = {step.span.id: step for step in steps if step.kind == "tool" and step.span.parent}
    outermost = (step for step in tools.values() if tools.keys().isdisjoint(step.ancestors))
    return (*(turn for step in outermost for turn in step.made), *answered)


def _trimmed(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


def _text_values(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _text_values(item)
