"""A run's objects in S3. Runs and replies travel as small stores, in the store's own versioned format."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shinpan.aws.stack import Stack
from shinpan.store.database import FILE_NAME, Store


def input_key(run: str) -> str:
    return f"runs/{run}/order"


def store_key(run: str) -> str:
    """What the submitter hands in: the replies it has already, or a waiting run once that is judged."""
    return f"runs/{run}/store.sqlite"


def result_key(run: str, file: str) -> str:
    return f"results/{run}/{file}"


@contextmanager
def temporary_store(stack: Stack, *, source: str | None = None, target: str | None = None) -> Iterator[Store]:
    """A temporary store that starts as the object `source`, and ends as the object `target`."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, FILE_NAME)
        if source:
            stack.client("s3").download_file(stack.bucket, source, str(file))
        with Store(file) as store:
            yield store
        if target:
            stack.client("s3").upload_file(str(file), stack.bucket, target)
