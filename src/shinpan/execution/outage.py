"""Telling a model that fails everything from cases that always fail."""

from shinpan.calls import SYSTEM_FAILED, Failure, Outcome, Reply
from shinpan.store.database import Store

OUTAGE_LENGTH = 50  # requests that fail in a row, in the order they were sent


class OutageWatch:
    """Watches one model's requests.

    A rerun sends only what failed before, which would look like an outage. So the store notes each
    failure, and a request that failed in an earlier run is no evidence in this one.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._failed_before = set(store.recall_all(_note("")))
        self._sent = 0
        self._places: dict[str, int] = {}  # of requests in flight
        self._after_last_reply = 0
        self._failures: dict[int, Failure] = {}  # by place

    def sent(self, key: str) -> None:
        self._places[key] = self._sent
        self._sent += _note(key) not in self._failed_before

    def answered(self, key: str, outcome: Outcome) -> None:
        place = self._places.pop(key)
        is_new = _note(key) not in self._failed_before
        if isinstance(outcome, Reply) or outcome.cause == SYSTEM_FAILED:
            self._after_last_reply = max(self._after_last_reply, place + is_new)
            if not is_new:
                self._store.remember(_note(key), None)
        elif is_new:
            self._failures[place] = outcome
            self._store.remember(_note(key), outcome.cause)

    def outage(self) -> Failure | None:
        """The last of the failures, where there were enough in a row since the last reply."""
        places = range(self._after_last_reply, self._after_last_reply + OUTAGE_LENGTH)
        return self._failures[places[-1]] if all(map(self._failures.__contains__, places)) else None


def _note(key: str) -> str:
    return f"failed:{key}"
