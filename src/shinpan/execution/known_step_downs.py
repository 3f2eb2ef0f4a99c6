"""What each endpoint turned out not to accept, kept so that a later run need not find out again."""

from shinpan.calls import digest
from shinpan.providers.registry import describe_step_down, server_of
from shinpan.store.database import Store
from shinpan.suite.models import Judge
from shinpan.text import Text


def recall_step_downs(store: Store, judge: Judge) -> frozenset[str]:
    return frozenset(store.recall_all(_prefix(judge)).values())


def remember_step_down(store: Store, judge: Judge, name: str) -> None:
    store.remember(_prefix(judge) + name, name)


def step_down_warning(judge_name: str, name: str) -> Text:
    description = describe_step_down(name)
    return Text(f"{judge_name}: {description.en}", f"{judge_name}: {description.ja}")


def _prefix(judge: Judge) -> str:
    # Parameters count: a reasoning model may give logprobs at one effort and refuse them at another.
    return f"step_down:{digest(judge.model, server_of(judge), judge.version, judge.parameters)}:"
