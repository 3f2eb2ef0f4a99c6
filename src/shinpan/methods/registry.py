"""The way in: a suite's methods, bound to a judge."""

from collections.abc import Sequence

from msgspec.structs import replace

from shinpan.calls import Request
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.base import Method
from shinpan.methods.comparing import comparisons
from shinpan.methods.pairwise import pairwise_method
from shinpan.methods.score import score_method
from shinpan.suite.criteria import Criterion, MethodName
from shinpan.suite.judge import Judge
from shinpan.suite.model import Suite
from shinpan.text import Text

_REMINDER = "\n\nYour last reply could not be read. Answer once, in exactly the format that was asked for."


def methods_for(suite: Suite, judge: Judge, systems: Sequence[str] = ()) -> list[Method]:
    """`systems` are those of the whole run, so that a case which lacks one gives a missing row."""
    systems = systems or tuple(suite.systems)
    methods = []
    for name, criteria in criteria_by_method(suite).items():
        if name == "score":
            calls = [criteria] if suite.one_call else [[criterion] for criterion in criteria]
            methods += [score_method(suite, judge, covered, systems) for covered in calls]
        elif name == "pairwise":
            methods += [
                pairwise_method(suite, judge, each, systems) for each in comparisons(criteria, suite.one_call)
            ]
    return methods


def criteria_by_method(suite: Suite) -> dict[MethodName, list[Criterion]]:
    """The methods in use. A comparison needs no criteria, since it has the overall winner."""
    found: dict[MethodName, list[Criterion]] = {}
    if suite.method in ("pairwise", "listwise"):
        found[suite.method] = []
    for criterion in suite.criteria:
        found.setdefault("check" if criterion.check else criterion.method or suite.method, []).append(
            criterion
        )
    return found


def offline_judgments(suite: Suite, case: Case, systems: Sequence[str] = ()) -> list[Judgment]:
    return []


def check_methods(suite: Suite, cases: Sequence[Case]) -> list[Text]:
    return []


def reasked(request: Request, number: int) -> Request:
    return replace(request, reask=number, case_text=request.case_text.removesuffix(_REMINDER) + _REMINDER)
