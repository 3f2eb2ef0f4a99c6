"""Telling a model that fails everything from cases that always fail."""

from itertools import takewhile

from shinpan.calls import SYSTEM_FAILED, Failure, Outcome, Reply
from shinpan.store.database import Store

OUTAGE_LENGTH = 50  # requests that fail in a row, in the order they were sent
_FORBIDDEN_LENGTH = 20  # the same for 403s, from a model that has answered nothing


class OutageWatch:
    """Watches one model's requests.

    A rerun sends only what failed before, which would look like an outage. So the store notes each
    failure, and a request that failed in an earlier run is no evidence in this one.
    """

    def __init__(self, store: Store) -> None:
        self.has_replies = False  # in this run, or in the store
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
            self.has_replies = True
            self._after_last_reply = max(self._after_last_reply, place + is_new)
            if not is_new:
                self._store.remember(_note(key), None)
        elif is_new:
            self._failures[place] = outcome
            self._store.remember(_note(key), outcome.cause)

    def outage(self) -> list[Failure]:
        """The failures in a row since the last reply, if there are enough of them."""
        places = range(self._after_last_reply, self._after_last_reply + OUTAGE_LENGTH)
        failures = [self._failures[place] for place in takewhile(self._failures.__contains__, places)]
        is_shut_out = not self.has_replies and all(each.is_forbidden for each in failures)
        return failures if len(failures) >= (_FORBIDDEN_LENGTH if is_shut_out else OUTAGE_LENGTH) else []


def _note(key: str) -> str:
    return f"failed:{key}"
