"""A detached run's suite, cases and labels, as they travel from the submitter to the aggregator."""

import io
from pathlib import Path
from typing import Any

import polars as pl
from msgspec import Struct

from shinpan.aws.payloads import compressed
from shinpan.aws.payloads import decompressed
from shinpan.cases import Case
from shinpan.pipeline.resolve.planning import Job
from shinpan.providers.registry import server_of
from shinpan.suite.keys import Suite
from shinpan.text import Text


class _Order(Struct, frozen=True):
    suite: dict[str, Any]
    prompts: dict[str, bytes]
    cases: tuple[Case, ...]
    labels: bytes | None
    warnings: tuple[Text, ...]
    left_out: int = 0


def write_order(job: Job) -> bytes:
    # A stack that was deployed before a key was added would refuse that key, even at its default.
    suite = job.suite.model_dump(mode="json", exclude={"data", "labels", "prompts"}, exclude_defaults=True)
    for written, judge in zip(suite.get("judges", ()), job.suite.judges, strict=True):
        written["base_url"] = server_of(judge)  # part of each request's key; nothing is ever sent there
    labels = None if job.labels is None else job.labels.write_ipc_stream(None).getvalue()
    prompts = {str(method): path.read_bytes() for method, path in job.suite.prompts.items()}
    return compressed(_Order(suite, prompts, job.cases, labels, job.warnings, job.left_out))


def read_order(content: bytes, folder: Path) -> Job:
    """The job, with no re-asks, since it has one round. Its own prompts are written into `folder`."""
    order: _Order = decompressed(content, _Order)
    prompts = {method: folder / f"{number}.jinja" for number, method in enumerate(order.prompts)}
    for method, path in prompts.items():
        path.write_bytes(order.prompts[method])
    suite = Suite.model_validate(order.suite | {"data": [], "prompts": prompts, "reasks": 0})
    labels = None if order.labels is None else pl.read_ipc_stream(io.BytesIO(order.labels))
    return Job(suite, order.cases, labels, order.warnings, order.left_out)
