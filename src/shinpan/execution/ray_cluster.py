"""Starting or joining Ray, and sharing out what the cluster has."""

import logging
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from unittest.mock import patch

import ray
from msgspec import Struct

from shinpan.errors import ShinpanError
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge


class Share(Struct, frozen=True):
    """How many workers a judge gets, and what each of them asks Ray for."""

    workers: int
    cpus: float = 0
    gpus: float = 0


@contextmanager
def ray_running(address: str | None) -> Iterator[None]:
    """A Ray that this program has already set up is used as it is, and left running."""
    if ray.is_initialized():
        yield
        return
    # Ray reports a lost node on standard output, which is for the result alone.
    with redirect_stdout(sys.stderr):
        _start(address or os.environ.get("RAY_ADDRESS"))
        try:
            yield
        finally:
            ray.shutdown()


def _start(address: str | None) -> None:
    try:
        if address:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        else:
            with keeping_to_this_machine():
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray raises a bare Exception when a node is slow to start
        raise ShinpanError(f"Cannot use Ray on {address or 'this machine'}: {error}") from error


@contextmanager
def keeping_to_this_machine() -> Iterator[None]:
    """Nodes that start inside this block use loopback, report no usage and probe no cloud.

    Ray has no setting for the last: its dashboard process asks the clouds' metadata addresses even
    with the dashboard and usage reports switched off. So that process is not started.
    """
    with (
        patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def live_nodes() -> list[dict[str, float]]:
    """The resources of each."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def share_of(suite: Suite, judge: Judge, nodes: list[dict[str, float]]) -> Share:
    """By default a worker on each node, or for an embedded judge on each GPU."""
    cpus = [node["CPU"] for node in nodes if node.get("CPU")] or [0]
    if judge.provider != "local":
        return Share(suite.ray.workers or len(cpus))
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    workers = suite.ray.workers or gpus or len(cpus)
    models = workers * sum(other.provider == "local" for other in suite.judges)
    if gpus:
        return Share(workers, gpus=math.floor(100 / math.ceil(models / gpus)) / 100)
    return Share(workers, cpus=min(cpus) // math.ceil(models / len(cpus)))
