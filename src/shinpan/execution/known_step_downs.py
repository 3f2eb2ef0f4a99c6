"""What each endpoint turned out not to accept, kept so that a later run need not find out again."""

from shinpan.calls import digest
from shinpan.providers.registry import server_of
from shinpan.store.database import Store
from shinpan.suite.models import Model


def recall_step_downs(store: Store, model: Model) -> frozenset[str]:
    return frozenset(store.recall_all(_prefix(model)).values())


def remember_step_down(store: Store, model: Model, name: str) -> None:
    store.remember(_prefix(model) + name, name)


def _prefix(model: Model) -> str:
    # Parameters count: a reasoning model may give logprobs at one effort and refuse them at another.
    return f"step_down:{digest(model.model, server_of(model), model.version, model.parameters)}:"
