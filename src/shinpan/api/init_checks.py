"""The checks that `init` writes for columns of expected tool calls, relevant ids and required texts."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shinpan.cases import Case
from shinpan.data.cases.column_guessing import other_uses
from shinpan.methods.checks.assessing import assess, expected_cells
from shinpan.methods.checks.refusals import case_problems, column_names
from shinpan.methods.registry import is_pass_fail
from shinpan.suite.criteria import Check, RetrievalCheck, ToolCallsCheck
from shinpan.suite.keys import Suite

_USUAL_K = 5


@dataclass(frozen=True)
class FoundCheck:
    column: str  # quoted for YAML
    is_rule: bool = False


def found_checks(cases: Sequence[Case], baseline: str | None, *, runs_code: bool) -> dict[str, object]:
    """The values of checks.jinja. A column's name is only a guess, so it is held against the cells."""
    found: dict[str, object] = {}
    for use, column in other_uses(column_names(cases)).items():
        check = _check_for(use, column)
        if (
            check is None
            or any(case_problems(check, cases))
            or (use != "required" and not _can_give(cases, runs_code))
        ):
            continue
        passes = list(_passes(check, cases, baseline))
        is_whole = all(expected_cells(check, case, baseline or "") for case in cases)
        if use == "required" and passes and not any(passes):
            continue  # it describes what to say, and is not the text itself
        is_rule = is_whole and _is_kept(check, cases, baseline)
        found[use] = FoundCheck(json.dumps(column, ensure_ascii=False), is_rule)
    outputs = (each for case in cases for each in case.outputs.items())
    depths = [len(output.retrieved or ()) for system, output in outputs if baseline in (None, system)]
    return found | {"k": max(depths, default=0) or _USUAL_K}


def further_checks(suite: Suite, cases: Sequence[Case]) -> dict[str, object]:
    """Return the values that mend a first draft: its rule that the baseline breaks, and its unused marks."""
    rules = (each.check for each in suite.criteria if each.check and each.max_failures is not None)
    return {
        "is_rule_broken": not all(all(_passes(check, cases, suite.baseline)) for check in rules),
        "acceptable": any(case.must_pass for case in cases) and not any(map(is_pass_fail, suite.criteria)),
    }


def check_lines(suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    """What to tell the user of them."""
    for criterion in suite.criteria:
        if criterion.check:
            columns = "".join(f", from the column '{column}'" for column in criterion.check.columns.values())
            yield f"  {'check' if criterion.max_failures is None else 'rule'}: {criterion.name}{columns}"
    read = {column for each in suite.criteria if each.check for column in each.check.columns.values()}
    for use, column in other_uses(column_names(cases)).items():
        if use != "policy" and column not in read:
            yield f"  no check reads '{column}': its cells or the outputs do not fit one. See docs/checks.md"
    if marked := sum(case.must_pass for case in cases):
        names = ", ".join(each.name for each in suite.criteria if is_pass_fail(each))
        yield f"  must_pass: {marked} of the cases, on every pass/fail criterion: {names}"


def _check_for(use: str, column: str) -> Check | None:
    checks = {
        "tools": Check(tool_calls=ToolCallsCheck(expected=column)),
        "relevant": Check(retrieval=RetrievalCheck(relevant=column)),
        "required": Check(contains=column),
    }
    return checks.get(use)


def _can_give(cases: Sequence[Case], runs_code: bool) -> bool:
    """A `model` system gives only text."""
    return runs_code or any(case.outputs for case in cases)


def _is_kept(check: Check, cases: Sequence[Case], baseline: str | None) -> bool:
    """A rule that the baseline breaks would fail even an improvement. One yet to be run shows nothing."""
    has_failed = any(
        baseline in (None, name) for case in cases for trial in case.trials for name in trial.faults or ()
    )
    passes = list(_passes(check, cases, baseline))
    return len(passes) >= len(cases) and all(passes) and not has_failed


def _passes(check: Check, cases: Sequence[Case], baseline: str | None) -> Iterator[bool]:
    for case in (trial for each in cases for trial in each.each_trial()):
        for system, output in case.outputs.items():
            if baseline in (None, system) and (cells := expected_cells(check, case, system)) is not None:
                yield assess(check, output, cells, "en").score == 1
