"""The rows that need no judge, with `python` checks run on them. No result is kept between runs."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import msgspec

from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.messages import message
from shinpan.methods.check import awaits_function, with_error, with_returned
from shinpan.methods.checks.assessing import function_arguments
from shinpan.methods.registry import computed_judgments
from shinpan.methods.settings import JudgingSettings
from shinpan.pipeline.plan import Plan
from shinpan.providers.secrets import masked_text, secrets_in_environment
from shinpan.systems.answers import SystemFailed
from shinpan.systems.functions import Call


@dataclass(frozen=True)
class Checker:
    functions: Mapping[str, Call]  # by criterion
    secrets: frozenset[str] = field(default_factory=lambda: frozenset(secrets_in_environment()), repr=False)
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def rows(self, settings: JudgingSettings, case: Case) -> list[Judgment]:
        trials = {trial.trial: trial for trial in case.each_trial()}
        return [
            await self._run(row, trials[row.trial], settings) if awaits_function(row) else row
            for row in computed_judgments(settings, case)
        ]

    async def _run(self, row: Judgment, case: Case, settings: JudgingSettings) -> Judgment:
        system = row.system or ""
        output = case.outputs[system]
        true = msgspec.structs.replace(case, outputs={system: output.unmasked or output})
        arguments = msgspec.json.encode(function_arguments(true, system))
        try:
            async with self.one_at_a_time:
                row = with_returned(
                    row, (await self.functions[row.criterion](arguments)).value, settings.language
                )
        except SystemFailed as error:
            row = with_error(row, str(error))
        if output.masked:  # what the function says may quote a part of the secret
            hidden = message("checks.masked.no_reason")[settings.language]
            return (
                with_error(row, hidden)
                if row.score is None
                else msgspec.structs.replace(row, reason=row.reason and hidden)
            )
        said = {
            name: masked_text(text, self.secrets)
            for name in ("reason", "details")
            if (text := getattr(row, name))
        }
        return msgspec.structs.replace(row, **said)


@asynccontextmanager
async def open_checker(plan: Plan) -> AsyncIterator[Checker]:
    """The functions are started here, so that one that cannot be imported is refused before any call."""
    async with AsyncExitStack() as stack:
        used = (each.name for each in plan.judging.criteria if each.name in plan.check_functions)
        yield Checker(
            {name: await stack.enter_async_context(plan.check_functions[name].start()) for name in used}
        )
