"""What systems last answered. Unlike a judge's reply, a later answer takes the place of an earlier one."""

import msgspec

from shinpan.calls import Outcome
from shinpan.store.database import Store

_read_outcome = msgspec.msgpack.Decoder(Outcome).decode


def save_output(store: Store, key: str, series: str | None, outcome: Outcome) -> None:
    """A failure is saved too, so that no older output hides it."""
    store.query(
        "INSERT OR REPLACE INTO outputs VALUES (?, ?, ?)", key, series, msgspec.msgpack.encode(outcome)
    )


def forget_outputs(store: Store, series: str) -> None:
    store.query("DELETE FROM outputs WHERE series = ?", series)


def last_output(store: Store | None, key: str) -> Outcome | None:
    if store is None:
        return None
    rows = store.query("SELECT outcome FROM outputs WHERE key = ?", key)
    with store.explaining_errors():
        return _read_outcome(rows[0][0]) if rows else None
