"""The way in: a suite's methods, bound to a judge."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from shinpan.calls import Request
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.check import offline_rows
from shinpan.methods.error_listing import errors_method
from shinpan.methods.facts import facts_method
from shinpan.methods.listwise import listwise_method
from shinpan.methods.pairwise import pairwise_method
from shinpan.methods.prompting.comparing import comparisons
from shinpan.methods.score import score_method
from shinpan.methods.spec import Method, systems_in
from shinpan.suite.criteria import MethodName
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge

_REMINDER = "\n\nYour last reply could not be read. Answer once, in exactly the format that was asked for."


def methods_for(suite: Suite, judge: Judge) -> list[Method]:
    return [method for name in sorted(suite.methods) for method in bound(name, suite, judge)]


def offline_judgments(suite: Suite, case: Case) -> list[Judgment]:
    """The rows of check criteria and reference metrics."""
    if not suite.metrics and not any(criterion.check for criterion in suite.criteria):
        return []
    return [row for system in systems_in(suite, case) for row in offline_rows(suite, case, system)]


def with_systems(suite: Suite, cases: Sequence[Case]) -> Suite:
    """The suite naming every system of these cases, so that a case which lacks one gives missing rows."""
    return suite.model_copy(update={"systems": {system: system for case in cases for system in case.outputs}})


def reasked(request: Request, number: int) -> Request:
    return replace(request, reask=number, case_text=request.case_text.removesuffix(_REMINDER) + _REMINDER)


def bound(name: MethodName, suite: Suite, judge: Judge) -> Iterator[Method]:
    criteria = [criterion for criterion in suite.criteria if (criterion.method or suite.method) == name]
    if name == "score":
        calls = [criteria] if suite.one_call else [[criterion] for criterion in criteria]
        yield from (score_method(suite, judge, covered) for covered in calls)
    elif name in ("pairwise", "listwise"):
        compare = pairwise_method if name == "pairwise" else listwise_method
        yield from (compare(suite, judge, each) for each in comparisons(criteria, suite.one_call))
    elif name in ("errors", "facts"):
        examine = errors_method if name == "errors" else facts_method
        yield from (examine(suite, judge, criterion) for criterion in criteria)
    elif name != "check":
        raise NotImplementedError(f"the method '{name}' has no implementation, so nothing would be judged")
