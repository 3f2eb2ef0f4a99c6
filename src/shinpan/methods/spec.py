"""What a method is: `plan` turns a case into questions, and `read` turns a reply into judgments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from shinpan.calls import Cause, Reply, Request
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.suite.keys import Suite


class Question(Struct, frozen=True):
    request: Request
    case: Case
    shown: tuple[str, ...]  # the systems, in the order that the judge sees them
    blanks: tuple[Judgment, ...]  # the rows a reply fills in, complete but for the answer


class Unreadable(Exception):
    """A reply holds no unambiguous answer. It is asked for again, and then is missing."""

    def __init__(self, message: str, cause: Cause = "unreadable") -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class Method:
    """A method bound to its criteria and its judge. Neither function does any I/O."""

    # A Judgment among the questions is one that needed no call.
    plan: Callable[[Case], Sequence[Question | Judgment]]
    read: Callable[[Question, Reply], Sequence[Judgment]]


def systems_in(suite: Suite, case: Case) -> list[str]:
    """The suite's systems, whether or not this case has their outputs, then any other that it has."""
    return list(dict.fromkeys((*suite.systems, *case.outputs)))


def as_details(**details: object) -> str | None:
    """The `details` of a judgment, leaving out what is none."""
    given = {name: value for name, value in details.items() if value is not None}
    return msgspec.json.encode(given).decode() if given else None
