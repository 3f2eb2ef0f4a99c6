"""What raters are told about a question, which is all that the judge is told."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from shinpan.cases import Case
from shinpan.methods.error_listing import severity_meanings, type_meanings
from shinpan.methods.prompting.placeholders import filled
from shinpan.pipeline.plan import Plan
from shinpan.reports.interface_words import Words
from shinpan.review.form import FormField, criteria_behind
from shinpan.suite.criteria import Criterion, LabelledExample, Rubric

Guidance = dict[str, list[str]]  # lines, by their heading


def worded_for(plan: Plan, case: Case) -> Plan:
    """Fill the criteria's placeholders from this case, as they are filled for the judge."""
    criteria = tuple(filled(each, case) for each in plan.judging.criteria)
    return replace(plan, judging=replace(plan.judging, criteria=criteria))


def question_lines(plan: Plan, field: FormField, say: Words) -> list[str]:
    """What stands beside the question itself: what is asked, and which way is better."""
    criteria, lines = criteria_behind(plan, field), []
    for each in criteria:
        low, high = each.scale
        parts = [each.description] if each.description else []
        if field.kind == "score":
            best, worst = (low, high) if each.lower_is_better else (high, low)
            share = [say("review.share")] if each.method == "facts" else []
            parts += [*share, say("review.direction", best=best, worst=worst)]
        elif each.lower_is_better:
            parts.append(say("review.less_is_better"))
        name = f"{say.criterion(each.name)}: " if len(criteria) > 1 else ""
        lines += [name + say.sentences(parts)] if parts else []
    return lines


def guidance_for(plan: Plan, fields: Iterable[FormField], say: Words) -> Guidance:
    """The longer part, once for all the fields that share it."""
    guidance: Guidance = {}
    for field in fields:
        for criterion in criteria_behind(plan, field):
            guidance |= _of_criterion(criterion, say)
        if field.kind == "errors":
            guidance[say("review.issue_type")] = _meanings(type_meanings(plan.judging), "issue_type", say)
            guidance[say("review.severity")] = _meanings(severity_meanings(plan.judging), "severity", say)
    return {heading: lines for heading, lines in guidance.items() if lines}


def _of_criterion(criterion: Criterion, say: Words) -> Guidance:
    name, rubric = say.criterion(criterion.name), criterion.rubric or Rubric()
    steps = () if criterion.steps == "auto" else criterion.steps
    return {
        say("review.rubric", criterion=name): list(_rubric_lines(rubric, say)),
        say("review.steps", criterion=name): [f"{at}. {step}" for at, step in enumerate(steps, 1)],
        say("review.examples", criterion=name): [_example(each, say) for each in rubric.examples],
    }


def _rubric_lines(rubric: Rubric, say: Words) -> Iterator[str]:
    for level in rubric.levels:
        label = f" ({level.label})" if level.label else ""
        example = [say("review.example", example=level.example)] if level.example else []
        yield "\n".join([f"{level.score}{label}: {level.description}", *level.characteristics, *example])
    yield from (f"{edge.situation} → {edge.guidance}" for edge in rubric.edge_cases)
    yield from rubric.guidelines


def _example(example: LabelledExample, say: Words) -> str:
    errors = None if example.errors is None else "\n".join(example.errors) or say("review.no_errors")
    parts = {
        "input": example.input,
        "context": example.context,
        "example_output" if example.worse_output is None else "example_better": example.output,
        "example_worse": example.worse_output,
        "example_answer": errors if example.score is None else str(example.score),
        "example_note": example.note,
    }
    return "\n".join(f"{say(f'review.{key}')}: {text}" for key, text in parts.items() if text)


def _meanings(meanings: Mapping[str, str], section: str, say: Words) -> list[str]:
    return [": ".join(filter(None, (say.name(section, name), text))) for name, text in meanings.items()]
