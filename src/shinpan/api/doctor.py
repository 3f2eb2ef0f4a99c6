"""`doctor`: can this suite run here, what would it cost, and would a harmless change pass?"""

from dataclasses import replace
from typing import Unpack

from shinpan.api.arguments import SuiteKeys
from shinpan.api.blocking import wait_for
from shinpan.execution.budget import BudgetTracker
from shinpan.pipeline.doctor.diagnosis import Diagnosis, diagnose
from shinpan.pipeline.doctor.examining import Examiner
from shinpan.pipeline.function_judges.identity import keeping_function_ids
from shinpan.pipeline.resolve.loading import SuiteSource, load_suite
from shinpan.pipeline.resolve.planning import check_judges, resolve_to_run, store_path
from shinpan.providers.connection import CONNECT_SECONDS
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.suite.keys import Suite

_CONNECT_SECONDS = 3  # systems and then judges may each wait so long, and the answer is due within ten


def doctor(suite: SuiteSource, *, store: FilePath | None = None, **settings: Unpack[SuiteKeys]) -> Diagnosis:
    """Send one case through each system and judge, and say what works. The replies are kept for the run.

    Args:
        suite: The path of a suite file, or the same keys as a dict.
        store: Where replies are kept. By default `.shinpan`, beside the suite.
        settings: Keys that replace the suite's, as in `run`.

    Raises:
        InputError: The suite or its files are wrong. A wrong key or address is in the diagnosis instead.
    """
    return wait_for(diagnose_suite(load_suite(suite, **settings), store))


async def diagnose_suite(suite: Suite, store: FilePath | None) -> Diagnosis:
    path = store_path(suite, store)
    plan = check_judges(resolve_to_run(suite, path), calling=False)
    budget = BudgetTracker(plan.execution.changed(executor="local"))
    CONNECT_SECONDS.set(_CONNECT_SECONDS)
    with Store(path) as opened:
        async with keeping_function_ids(plan.judges, opened, fresh=False) as judges:
            examinations = await Examiner(replace(plan, judges=judges), opened, budget).run()
        return diagnose(plan, examinations, opened, budget.usage(cached=0))
