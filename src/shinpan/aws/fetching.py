"""Bringing a finished run into the local store."""

import time

from shinpan.aws.stack import Stack, explaining_errors
from shinpan.aws.s3_stores import passing_store
from shinpan.aws.dynamodb import Ending
from shinpan.aws.dynamodb import ending_of
from shinpan.aws.dynamodb import is_open
from shinpan.aws.dynamodb import result_key
from shinpan.errors import InputError, ShinpanError
from shinpan.run_record import RunRecord
from shinpan.store.database import FILE_NAME, Store
from shinpan.store.runs import load_run, save_run

POLL_SECONDS = 10


def fetch_run(stack: Stack, run: str, store: Store, *, wait: bool = False) -> RunRecord:
    """Its replies come too, so the next submission pays only for what has changed."""
    with explaining_errors():
        ending = _ending(stack, run, wait)
        if not ending.has_result:
            raise ShinpanError(f"{ending.headline} Submit it again.")
        with passing_store(stack, source=result_key(run, FILE_NAME)) as fetched:
            record = load_run(fetched)
            for request, reply in fetched.exchanges():
                store.save_reply(request, reply)
    if not store.recall(f"fetched:{run}"):
        store.remember(f"fetched:{run}", str(save_run(store, record)))
    return record


def _ending(stack: Stack, run: str, wait: bool) -> Ending:
    while True:
        # In this order, since a ticket is closed only after the ending is saved.
        still_open, ending = is_open(stack, run), ending_of(stack, run)
        if ending:
            return ending
        if not still_open:
            raise InputError(
                f"The stack '{stack.name}' has no run '{run}'. Use the name that `submit` printed."
            )
        if not wait:
            raise InputError(f"The run {run} is still being judged. Fetch it later, or add --wait.")
        time.sleep(POLL_SECONDS)
