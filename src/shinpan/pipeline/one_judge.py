"""One judge's rounds: its questions about some cases, and the rows that its replies give."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from shinpan.calls import Failure, Request
from shinpan.cases import Case
from shinpan.details import Details
from shinpan.execution.calling import Calls
from shinpan.judgments import Judgment
from shinpan.methods.prompting.evaluation_steps import read_steps, steps_request
from shinpan.methods.registry import methods_for
from shinpan.methods.settings import JudgingSettings
from shinpan.methods.spec import Method, Question
from shinpan.pipeline.reasking import Answer, ask_all, ask_one
from shinpan.pipeline.stored_replies import lacking_steps, with_saved_orders, with_steps
from shinpan.suite.models import Judge

Progress = Callable[[str, float], None]  # a judge's name, and how many more cases it has just finished
_Asked = tuple[Method, Question, float]  # with the question's share of its case


async def prepared_methods(settings: JudgingSettings, judge: Judge, calls: Calls) -> list[Method]:
    """The methods for this judge, once it has written the evaluation steps that are left to it."""
    steps = {
        criterion.name: await ask_one(
            calls, judge, steps_request(judge, criterion, settings.language), read_steps, settings.reasks
        )
        for criterion in lacking_steps(settings)
    }
    return list(methods_for(with_saved_orders(with_steps(settings, steps), calls.store), judge))


async def judge_cases(
    judge: Judge,
    methods: Sequence[Method],
    cases: Sequence[Case],
    *,
    calls: Calls,
    reasks: int,
    rows: list[Judgment],
    progress: Progress,
) -> None:
    """Add this judge's rows to `rows` as they come, so that an interruption keeps them."""

    def requests() -> Iterator[tuple[Request, _Asked]]:
        for case in cases:
            planned = [(method, item) for method in methods for item in method.ask(case)]
            for method, item in planned:
                if isinstance(item, Question):
                    yield item.request, (method, item, 1 / len(planned))
                else:
                    rows.append(item)
                    progress(judge.name, 1 / len(planned))

    def settle(asked: _Asked, answer: Answer[Sequence[Judgment]]) -> None:
        _, question, share = asked
        filled = _missing(question, answer.value) if isinstance(answer.value, Failure) else answer.value
        cost = None if answer.cost is None else answer.cost / len(filled)
        rows.extend(replace(row, hash=answer.key, cost=cost) for row in filled)
        progress(judge.name, share)

    await ask_all(
        calls,
        judge,
        requests(),
        read=lambda asked, reply: asked[0].read(asked[1], reply),
        settle=settle,
        reasks=reasks,
    )


def _missing(question: Question, failure: Failure) -> Sequence[Judgment]:
    details = Details(message=failure.message or None).as_cell()
    return [replace(blank, cause=failure.cause, details=details) for blank in question.blanks]
