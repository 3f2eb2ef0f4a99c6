"""What a trace was asked and what it answered, or why it cannot be judged."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from shinpan.data.traces.attributes import parsed
from shinpan.data.traces.content import USER, Turns, texts_in
from shinpan.data.traces.steps import TraceStep
from shinpan.data.traces.threads import CallThread, main_calls, threads_of
from shinpan.text import short
from shinpan.trajectory import ASSISTANT, TOOL, UnknownShape

Unusable = Literal["error", "no_answer", "no_content", "no_call"]


class TraceExchange(Struct, frozen=True):
    asked: Turns
    answered: Turns
    call: TraceStep | None = None  # that wrote the answer
    guessed: bool = False  # which of several replies the user got


def exchange_of(steps: Sequence[TraceStep]) -> TraceExchange | Unusable:
    if all(step.kind in ("other", "embedding") for step in steps):
        # A request that fails before it reaches the model is a failure all the same.
        return "error" if any(step.failed and not step.ancestors for step in steps) else "no_call"
    calls = main_calls(steps)
    threads = threads_of(calls)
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


def _answering_root(steps: Sequence[TraceStep], calls: Sequence[TraceStep]) -> TraceStep | None:
    """The outermost span with an output of its own, if it encloses the work. That is what the user got."""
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


def _ended_in_error(
    steps: Sequence[TraceStep], threads: Sequence[CallThread], root: TraceStep | None
) -> bool:
    """A failed call or tool that the application recovered from is not the end."""
    if any(step.failed and not step.ancestors and step.kind in ("app", "trace", "other") for step in steps):
        return True
    failed = {step.span.id for step in steps if step.failed}
    last = [root] if root else [thread.last for thread in threads]
    return any(not failed.isdisjoint((step.span.id, *step.ancestors)) for step in last)


def _from_threads(
    threads: Sequence[CallThread], calls: Sequence[TraceStep], steps: Sequence[TraceStep]
) -> TraceExchange | None:
    if not threads or not all(thread.last.made for thread in threads):
        return None
    thread = _likeliest(threads)
    if thread.last.made[-1].calls and not calls[-1].given:
        return None  # the loop went on, and the rest was not recorded
    asked, answered = _split(thread)
    guessed = len(threads) > 1 or not calls[-1].given
    return TraceExchange(asked, _with_tools(answered, steps), thread.last, guessed)


def _from_root(root: TraceStep, threads: Sequence[CallThread], steps: Sequence[TraceStep]) -> TraceExchange:
    answer = parsed(root.made[-1].text)
    trimmed, texts = _trimmed(answer), set(texts_in(answer))
    same = [thread for thread in threads if _trimmed(parsed(thread.reply)) == trimmed]
    # An object of the application's own may hold the reply beside other things.
    held = [thread for thread in threads if thread.reply and thread.reply in texts]
    question = _question(root.given)
    if not (matching := same or held):
        asked, answered = _after_user(root.made)
        main = _likeliest(threads) if threads else None
        main_asked, worked = _split(main) if main else ((), ())
        tools = tuple(
            turn for turn in worked[:-1] if len(answered) == 1 and (turn.calls or turn.role == TOOL)
        )
        answered = _with_tools((*tools, *answered), steps)
        return TraceExchange(asked or root.given or main_asked, answered, main.last if main else None)
    thread = _likeliest(matching)
    asked, answered = _split(thread, question)
    # The call's input has the instructions and earlier turns, but a chain's later step lacks the question.
    has_question = any(question in turn.text for turn in asked if turn.role == USER)
    guessed = not same and len(threads) > 1
    asked = asked if has_question or not root.given else root.given
    answered = _with_tools(answered, steps)
    if not any(turn.calls for turn in answered):  # only the application's own output may list them
        work = _after_user(root.made)[1][:-1]
        answered = (*(turn for turn in work if turn.calls or turn.role == TOOL), *answered)
    return TraceExchange(asked, answered, thread.last, guessed)


def _likeliest(threads: Sequence[CallThread]) -> CallThread:
    """A title, a verdict, a route and a search query are short, and call no tools."""
    return max(reversed(threads), key=lambda thread: (thread.given[-1].role == TOOL, len(thread.reply)))


def _question(given: Turns) -> str:
    """The last user message, or the longest text among a function's arguments."""
    said = next((turn.text for turn in reversed(given) if turn.role == USER), "")
    return max(texts_in(parsed(said)), key=len, default=said)


def _split(thread: CallThread, question: str = "") -> tuple[Turns, Turns]:
    """At the last user message. Some agents send tools' results as the user, so the question itself wins."""
    users = [place for place, turn in enumerate(thread.given, 1) if turn.role == USER]
    asking = [place for place in users if question and thread.given[place - 1].text == question]
    end = (asking or users or [len(thread.given)])[-1]
    return thread.given[:end], (*thread.given[end:], *thread.last.made)


def _after_user(turns: Turns) -> tuple[Turns, Turns]:
    """An agent may hand back the whole conversation."""
    end = max((place for place, turn in enumerate(turns, 1) if turn.role == USER), default=0)
    return turns[:end], turns[end:]


def _with_tools(answered: Turns, steps: Sequence[TraceStep]) -> Turns:
    """Where the messages show no tool call, the tools' own spans do."""
    if not answered or any(turn.calls for turn in answered):
        return answered
    tools = {step.span.id: step for step in steps if step.kind == "tool" and step.span.parent}
    outermost = (step for step in tools.values() if tools.keys().isdisjoint(step.ancestors))
    return (*(turn for step in outermost for turn in step.made), *answered)


def _trimmed(value: object) -> object:
    return value.strip() if isinstance(value, str) else value
