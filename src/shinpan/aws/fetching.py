"""Bringing a finished run into the local store."""

import time

from shinpan.aws.dynamodb import EndedRun, ended_run, is_open
from shinpan.aws.s3_stores import temporary_store
from shinpan.aws.stack import Stack, explaining_errors, result_key
from shinpan.errors import InputError, ShinpanError
from shinpan.pipeline.probes.controls import copy_controls
from shinpan.run_record import RunRecord
from shinpan.store.database import FILE_NAME, Store
from shinpan.store.runs import load_run, save_run

POLL_SECONDS = 10


def fetch_run(stack: Stack, run: str, store: Store, *, wait: bool = False) -> RunRecord:
    """Its replies come too, so the next submission pays only for what has changed."""
    with explaining_errors():
        ended = _await_end(stack, run, wait)
        if not ended.has_result:
            raise ShinpanError(f"{ended.headline} Submit it again.")
        with temporary_store(stack, source=result_key(run, FILE_NAME)) as fetched:
            record = load_run(fetched)
            for request, reply in fetched.exchanges():
                store.save_reply(request, reply)
            copy_controls(fetched, store)
    if number := store.recall(f"fetched:{run}"):
        return load_run(store, int(number))
    record = save_run(store, record)
    store.remember(f"fetched:{run}", str(record.origin.number))
    return record


def _await_end(stack: Stack, run: str, wait: bool) -> EndedRun:
    while True:
        # In this order, since a run is closed only after its end is saved.
        still_open, ended = is_open(stack, run), ended_run(stack, run)
        if ended:
            return ended
        if not still_open:
            raise InputError(
                f"The stack '{stack.name}' has no run '{run}'. Use the name that `submit` printed."
            )
        if not wait:
            raise InputError(f"The run {run} is still being judged. Fetch it later, or add --wait.")
        time.sleep(POLL_SECONDS)
