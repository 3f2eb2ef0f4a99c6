"""What CloudWatch is told. The template's alarms and the dashboard read these names."""

import string
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

from shinpan.aws.stack import Stack
from shinpan.result import Decision, Position, Result
from shinpan.suite.rules import Gate, PositionLimits

NAMESPACE = "shinpan"
ALL_TASKS = "(all)"

_FEWEST_PAIRS = 20  # under this, a task's figure is noise, and raises no alarm unless it has its own limit
_BATCH = 500


class Metric(NamedTuple):
    name: str
    value: float
    dimensions: Mapping[str, str]  # beside Stack, which every metric has


DEAD_LETTER = Metric("DeadLetters", 1, {})


def decided(decision: Decision | None) -> Metric:
    return Metric("Decisions", 1, {"Decision": decision or "none"})


def metrics_of(name: str, result: Result, gate: Gate, missing_share: float) -> Iterator[Metric]:
    yield decided(result.decision)
    yield Metric("MissingShare", missing_share, {"Suite": name})
    if result.usage.cost is not None:
        yield Metric("Cost", result.usage.cost, {"Suite": name})
    for position in result.position:
        yield from _position_metrics(position, gate)


def publish(stack: Stack, metrics: Sequence[Metric]) -> None:
    data = [
        {
            "MetricName": metric.name,
            "Value": metric.value,
            "Dimensions": [
                {"Name": name, "Value": _ascii(value)}
                for name, value in {"Stack": stack.name, **metric.dimensions}.items()
            ],
        }
        for metric in metrics
    ]
    for start in range(0, len(data), _BATCH):
        stack.client("cloudwatch").put_metric_data(
            Namespace=NAMESPACE, MetricData=data[start : start + _BATCH]
        )


def _position_metrics(position: Position, gate: Gate) -> Iterator[Metric]:
    """An alarm has one threshold and limits differ by task, so alarms watch the distance to the limit."""
    if position.consistency is None or position.fairness is None:
        return
    where = {"Judge": position.judge or "judge", "Task": position.task or ALL_TASKS}
    yield Metric("PositionConsistency", position.consistency, where)
    yield Metric("PreferenceFairness", position.fairness, where)
    own = gate.tasks.get(position.task or "")
    if position.task is None or own or position.pairs >= _FEWEST_PAIRS:
        own = own or PositionLimits()
        least = gate.min_consistency if own.min_consistency is None else own.min_consistency
        most = gate.max_fairness if own.max_fairness is None else own.max_fairness
        yield Metric("ConsistencyHeadroom", round(position.consistency - least, 10), {})
        yield Metric("FairnessHeadroom", round(most - abs(position.fairness), 10), {})


def _ascii(value: str) -> str:
    """CloudWatch takes no other characters in a dimension, so Japanese is percent-encoded."""
    return quote(value.strip(), safe=string.punctuation + " ")[:1024] or "-"
