"""A gate, or one judged output, inside a pytest suite."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from rich.console import Console

from shinpan.api.arguments import JudgeSource, Keys, RunOptions
from shinpan.api.blocking import wait_for
from shinpan.api.one_case import CaseScore, Minimums, judge_one_case
from shinpan.api.running import run
from shinpan.pipeline.resolve.loading import SuiteSource, load_suite
from shinpan.reports.renderers.result_terminal import print_summary
from shinpan.result import Result
from shinpan.sources import FilePath
from shinpan.suite.templates import TEMPLATES, template_keys
from shinpan.text import Language, fold

_TEMPLATES = {fold(name): name for name in TEMPLATES}


def assert_passes(suite: SuiteSource | Result, **options: Unpack[RunOptions]) -> Result:
    """Run a suite, or take a result, and fail with the decision's explanation unless the gate passes.

    `options` are those of `shinpan.run`.
    """
    __tracebackhide__ = True
    result = suite if isinstance(suite, Result) else run(suite, **options)
    if result.decision is None:
        raise AssertionError(
            "No gate applies, so nothing was tested. Give the suite a `baseline`, `gate.min` or a rule."
        )
    if result.exit_code != 0:
        explanation = io.StringIO()
        print_summary(result, "en", Console(file=explanation, width=100, color_system=None))
        raise AssertionError(explanation.getvalue().strip())
    return result


def assert_case(
    output: object,
    criteria: str | Keys | Sequence[str | Keys],
    *,
    input: object = "(no input)",
    min: Minimums = None,
    judge: JudgeSource | Sequence[JudgeSource] | None = None,
    reference: object = None,
    context: str | Sequence[str] | None = None,
    columns: Mapping[str, object] | None = None,
    repeats: int | None = None,
    language: Language | None = None,
    text_only: bool = False,
    store: FilePath | None = None,
    test_judge: bool = True,
) -> dict[str, float]:
    """Judge one output, and fail with the reasons unless it reaches `min`. Returns its score by criterion.

    One judgment is noisy, and this takes no statistics. To decide between versions, use `assert_passes`.

    Args:
        output: Text, or a list of messages.
        criteria: As in a suite: one, or a list. A sentence alone describes a criterion scored from 1 to 5.
            A template's name, such as `rag-answer`, stands for its criteria.
        input: What the output answers.
        min: The least score, for all or by criterion; the most, where lower is better. A pass/fail
            criterion needs none. A template's criteria need 4 of 5 by default, and no error or
            unsupported claim; a number applies to those whose scale it is meant for.
        judge: As in a suite, or a list for a panel. Checks need none.
        reference: A good answer.
        context: The passages that the output should rest on.
        columns: Further cells of the case, such as those that checks read, `retrieved` or `guide`.
        repeats: How often the judge is asked.
        language: Of the judge's prompt and reasons.
        text_only: Judge the text alone, where the case has an image or another file.
        store: Where replies are kept, so that an unchanged output is judged once. By default `.shinpan`.
        test_judge: Before it passes an output, the judge must mark down spoiled ones. The store keeps that.

    Raises:
        AssertionError: A score falls short, could not be had, or is from a judge that cannot see.
    """
    __tracebackhide__ = True
    listed = [criteria] if isinstance(criteria, str | Mapping) else criteria
    cells = {"id": "case", "input": input, "output": output, "reference": reference, "context": context}
    row = {**(columns or {}), **{name: cell for name, cell in cells.items() if cell is not None}}
    keys: dict[str, Any] = {}
    written, of_templates = list[str | Keys](), list[str]()
    for place, each in enumerate(listed, 1):
        if template := isinstance(each, str) and _TEMPLATES.get(fold(each)):
            keys |= template_keys(template, language or "en")
            written += keys["criteria"]
            of_templates += [criterion["name"] for criterion in keys["criteria"]]
        else:
            written.append(_with_a_name(each, place))
    suite = load_suite(
        keys | {"name": "assert_case", "data": [{"output": ""} | row], "text_only": text_only},
        criteria=written,
        judges=judge if judge is None or isinstance(judge, list | tuple) else [judge],
        repeats=repeats,
        language=language,
        gate={"test_judge": test_judge},
    )
    scores = wait_for(judge_one_case(suite, min, store, of_templates))
    if shortfalls := [_shortfall(each) for each in scores if not each.is_met]:
        raise AssertionError("\n".join(shortfalls))
    return {each.criterion.name: each.score for each in scores if each.score is not None}


def _with_a_name(criterion: str | Keys, place: int) -> str | Keys:
    name = "criterion" if place == 1 else f"criterion_{place}"
    if isinstance(criterion, str):
        return (
            criterion
            if criterion.isascii() and criterion.isidentifier()
            else {"name": name, "description": criterion}
        )
    return {"name": name, **criterion}


def _shortfall(found: CaseScore) -> str:
    if found.is_met is None:
        said = "could not be assessed"
    elif found.minimum is None:
        said = "fails"
    else:
        side = "over the limit" if found.criterion.lower_is_better else "under the minimum"
        said = f"scores {found.score:.3g}, {side} of {found.minimum:g}"
    return f"{found.criterion.name} {said}" + (f": {found.reason}" if found.reason else ".")
