"""A detached run's suite, cases and labels, as they travel from the submitter to the aggregator."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from msgspec import Struct

from shinpan.aws.payloads import compressed, decompressed
from shinpan.cases import Case
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.planning import plan_of
from shinpan.providers.registry import server_of
from shinpan.suite.keys import Suite
from shinpan.text import Text


class _DetachedInput(Struct, frozen=True):
    suite: dict[str, Any]
    prompts: dict[str, bytes]
    cases: tuple[Case, ...]
    labels: bytes | None
    warnings: tuple[Text, ...]
    left_out: int = 0
    systems: tuple[str, ...] = ()  # in their order, which a failure in the first case would change
    must_pass_left_out: int = 0


def write_input(suite: Suite, plan: Plan) -> bytes:
    # A stack that was deployed before a key was added would refuse that key, even at its default.
    of_the_submitter = {"data", "labels", "prompts", "systems", "against", "trials"}
    keys = suite.model_dump(mode="json", exclude=of_the_submitter, exclude_defaults=True)
    for written, judge in zip(keys.get("judges", ()), plan.judges, strict=True):
        written["base_url"] = server_of(judge)  # part of each request's key; nothing is ever sent there
    labels = None if plan.labels is None else plan.labels.write_ipc_stream(None).getvalue()
    prompts = {method: path.read_bytes() for method, path in suite.prompts.items()}
    given = _DetachedInput(
        keys,
        prompts,
        plan.cases,
        labels,
        plan.warnings,
        plan.left_out,
        plan.judging.systems,
        plan.must_pass_left_out,
    )
    return compressed(given)


def read_input(content: bytes, folder: Path) -> Plan:
    """The plan, with no re-asks, since it has one round. Its own prompts are written into `folder`."""
    given: _DetachedInput = decompressed(content, _DetachedInput)
    prompts = {method: folder / f"{number}.jinja" for number, method in enumerate(given.prompts)}
    for method, path in prompts.items():
        path.write_bytes(given.prompts[method])
    suite = Suite.model_validate(given.suite | {"data": [], "prompts": prompts, "reasks": 0})
    labels = None if given.labels is None else pl.read_ipc_stream(io.BytesIO(given.labels))
    plan = plan_of(suite, given.cases)
    judging = replace(plan.judging, systems=given.systems or plan.judging.systems)
    return replace(
        plan,
        judging=judging,
        labels=labels,
        warnings=given.warnings,
        left_out=given.left_out,
        must_pass_left_out=given.must_pass_left_out,
    )
