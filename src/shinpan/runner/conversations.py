"""Holding the conversations between a system and its cases' users, scripted or simulated."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec import structs

from shinpan.calls import SYSTEM_FAILED, USER_FAILED, Failure, Outcome, Reply, Request
from shinpan.cases import Case, Output
from shinpan.conversations import TURNS, UnknownShape
from shinpan.execution.calls import Calls
from shinpan.execution.scheduler import Executor
from shinpan.methods.simulated_user import Said, next_message_request, read_said
from shinpan.providers.secrets import masked_value
from shinpan.runner.plan import LiveSystems
from shinpan.runner.questions import ask_each
from shinpan.systems.conversation import Conversation
from shinpan.systems.processes import LANE
from shinpan.systems.system import System

_STAND_IN = "This stands for a message that is yet to be written. "
_REPLY_SENTENCES, _MESSAGE_SENTENCES = 12, 2

Settle = Callable[[tuple[Case, int], str, Outcome], None]  # a case and its trial, a key, and the outcome


@dataclass
class _Talk:
    """One trial's conversation, while it is held."""

    so_far: Conversation
    trial: int
    request: Request  # names the whole of it
    is_user_done: bool = False
    outcome: Outcome | None = None


@dataclass(frozen=True)
class Conversations:
    """Holds conversations. Each is stored whole or not at all, since code may keep a state of its own."""

    live: LiveSystems
    calls: Calls
    local: Executor  # calls the simulated user
    reasks: int
    _lanes: dict[str, asyncio.LifoQueue[int]] = field(default_factory=lambda: defaultdict(asyncio.LifoQueue))

    def __post_init__(self) -> None:
        for system in self.live.systems:
            for lane in reversed(range(system.model.concurrency)):
                self._lanes[system.name].put_nowait(lane)

    def unheld(self, system: System, cases: Sequence[Case], settle: Settle) -> Iterator[_Talk]:
        """Settle the conversations that the store may answer, and yield the rest."""
        for case in cases:
            for trial, request in enumerate(system.requests(case, self.live.trials)):
                if stored := self.calls.reuse(system.model, request.key):
                    # Each reply counts, as it does when it is made, and `reuse` has counted one.
                    turns = (system.output(stored).measures or {})[TURNS]
                    self.calls.budget.system_cached += int(turns) - 1
                    settle((case, trial), request.key, stored)
                else:
                    yield _Talk(Conversation.opened(case), trial, request)

    async def hold_in_turn(
        self, system: System, talks: Iterator[_Talk], settle: Settle, executor: Executor | None
    ) -> None:
        """Hold one conversation after another. Several callers may share `talks`."""
        for talk in talks:
            lanes = self._lanes[system.name]
            LANE.set(await lanes.get())
            try:
                await self.hold(system, [talk], settle, executor)
            finally:
                lanes.put_nowait(LANE.get())

    async def hold(
        self, system: System, talks: Sequence[_Talk], settle: Settle, executor: Executor | None
    ) -> None:
        """Hold conversations together, with one round for each turn, as a batch needs."""
        while talks:
            turns = ((turn_request(system, each.so_far, each.trial), each) for each in talks)
            await self.calls.answer(system.model, turns, partial(self._take_reply, system), executor)
            await self._let_users_speak([each for each in talks if each.outcome is None])
            for talk in talks:
                if talk.outcome is not None:
                    self.calls.keep(system.model, talk.request, talk.outcome)
                    settle((talk.so_far.case, talk.trial), talk.request.key, talk.outcome)
            talks = [each for each in talks if each.outcome is None]

    def _take_reply(self, system: System, talk: _Talk, key: str, outcome: Outcome) -> None:
        if isinstance(outcome, Failure):
            turn = len(talk.so_far.outputs) + 1
            said = f"In turn {turn}: {outcome.message}" if turn > 1 else outcome.message
            talk.outcome = (
                structs.replace(outcome, message=said) if outcome.cause == SYSTEM_FAILED else outcome
            )
            return
        try:
            talk.so_far = talk.so_far.answered(
                system.output(outcome), strip_thinking=self.live.strip_thinking
            )
        except UnknownShape as error:
            talk.outcome = Failure("unreadable", f"Its answer cannot be read: {error}.")
            return
        if talk.is_user_done or len(talk.so_far.outputs) >= _most_turns(talk.so_far, self.live):
            talk.outcome = talk.so_far.as_reply()

    async def _let_users_speak(self, talks: Sequence[_Talk]) -> None:
        simulated = [each for each in talks if each.so_far.script.simulator]
        for talk in (each for each in talks if not each.so_far.script.simulator):
            talk.so_far = talk.so_far.asked(talk.so_far.script.turns[len(talk.so_far.outputs) - 1])
        if not (simulated and self.live.user):
            return

        def read(talk: _Talk, reply: Reply) -> Said:
            return read_said(reply, talk.so_far.script)

        requests = ((_user_request(each.so_far, each.trial, self.live), each) for each in simulated)
        answers = await ask_each(self.calls, self.live.user, requests, read, self.reasks, executor=self.local)
        for talk, said in answers:
            if isinstance(said, Failure):
                is_stopped, why = said.cause in ("budget", "not_judged"), said.message or said.cause
                talk.outcome = (
                    said if is_stopped else Failure(USER_FAILED, f"The simulated user failed: {why}")
                )
            elif said.message:
                talk.so_far, talk.is_user_done = talk.so_far.asked(said.message), said.done
            else:
                talk.outcome = talk.so_far.as_reply()


def likely_requests(
    system: System, case: Case, trial: int, live: LiveSystems
) -> tuple[list[Request], list[Request]]:
    """Return the most that one conversation would send to the system, and to the simulated user."""
    name = f"{system.name} {case.id} {trial}"  # or equal requests would be counted once
    so_far, turns, asks = Conversation.opened(case, name), list[Request](), list[Request]()
    script = so_far.script
    for turn in range(_most_turns(so_far, live)):
        if turn and script.simulator:
            asks.append(_user_request(so_far, trial, live))
            so_far = so_far.asked(_STAND_IN * _MESSAGE_SENTENCES)
        elif turn:
            so_far = so_far.asked(script.turns[turn - 1])
        turns.append(turn_request(system, so_far, trial))
        so_far = so_far.answered(Output(_STAND_IN * _REPLY_SENTENCES + name))
    return turns, asks


def _most_turns(conversation: Conversation, live: LiveSystems) -> int:
    script = conversation.script
    return live.user.max_turns if script.simulator and live.user else 1 + len(script.turns)


def turn_request(system: System, conversation: Conversation, trial: int) -> Request:
    assert system.turn_request
    return structs.replace(system.turn_request(conversation.next_case()), repeat=trial)


def _user_request(conversation: Conversation, trial: int, live: LiveSystems) -> Request:
    """Ask the simulated user. Its requests are stored and may go to a provider, so they hold no secret."""
    assert live.user
    script, heard = masked_value((conversation.script, conversation.heard), live.secrets)
    return next_message_request(live.user, script, heard, trial)
