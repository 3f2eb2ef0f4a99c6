"""Checking a suite's methods against its cases: errors for what cannot work, and warnings for the rest."""

from collections.abc import Iterator, Sequence
from itertools import chain

from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.methods.checks.reference_metrics import MAX_ROUGE_WORDS
from shinpan.methods.checks.refusals import check_problems, tool_call_problems
from shinpan.methods.prompting.own_prompt_trial import try_prompt
from shinpan.methods.prompting.prompt_templates import is_free_form
from shinpan.methods.registry import METHODS, methods_for, specs_in_use
from shinpan.methods.settings import JudgingSettings
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.blind_spots import unseen_problems
from shinpan.segmenting import is_longer_than, words
from shinpan.suite.keys import Suite
from shinpan.text import Text


def vet_methods(suite: Suite, plan: Plan) -> list[Text]:
    """Raise InputError for whatever would fail once calls are being paid for. Returns warnings."""
    settings, cases, specs = plan.judging, plan.cases, specs_in_use(plan.judging)
    problems = [
        *_unused_keys(suite, settings),
        *_clashes(settings),
        *_metric_problems(settings.metrics, cases),
    ]
    problems += [problem for spec in specs for problem in spec.problems(settings, cases)]
    problems += check_problems(settings, cases)
    if problems:
        raise InputError("\n".join(f"The suite '{plan.name}': {problem}" for problem in problems))
    try_own_prompts(plan, cases)
    return _warnings(settings, cases)


def vet_outputs(settings: JudgingSettings, cases: Sequence[Case]) -> tuple[Text | None, list[Text]]:
    """The same of outputs that the run has made: why they could not be judged as asked, and warnings."""
    made = [case for case in cases if case.outputs]
    problems = (problem for spec in specs_in_use(settings) for problem in spec.problems(settings, made))
    unseen = chain(unseen_problems(settings, made, may_retrieve=False), tool_call_problems(settings, made))
    problem = next(chain(problems, unseen), None) if made else None
    return (message("runs.unfit_outputs", problem=problem) if problem else None), _warnings(settings, made)


def try_own_prompts(plan: Plan, cases: Sequence[Case]) -> None:
    for name, path in plan.judging.prompts.items():
        for judge in plan.judges:
            try_prompt(path, methods_for(plan.judging, judge, [name]), cases)


def _warnings(settings: JudgingSettings, cases: Sequence[Case]) -> list[Text]:
    return [warning for spec in specs_in_use(settings) for warning in spec.warnings(settings, cases)]


def _unused_keys(suite: Suite, settings: JudgingSettings) -> Iterator[str]:
    """A key that did nothing would let its user believe that it did."""
    for name, spec in METHODS.items():
        in_use = name in settings.methods
        if name in settings.prompts and not (in_use and spec.bind):
            yield f"`prompts.{name}` is a prompt that nothing here would send. Remove it, or use that method."
        for key, problem in spec.own_keys.items() if not in_use else ():
            if getattr(suite, key) != Suite.model_fields[key].get_default(call_default_factory=True):
                yield f"`{key}` {problem}"


def _clashes(settings: JudgingSettings) -> Iterator[str]:
    specs = specs_in_use(settings)
    if len(comparing := [f"`{spec.name}`" for spec in specs if spec.compares]) > 1:
        yield f"{' and '.join(comparing)} would each name an overall winner. Keep one of the two."
    if len({criterion.name.casefold() for criterion in settings.criteria}) < len(settings.criteria):
        yield "two `criteria` differ only in their capitals, which judges do not keep to. Rename one."
    for name in (spec.name for spec in specs if spec.one_token_answer and settings.one_call):
        if len(settings.criteria_of(name)) > 1 and is_free_form(settings.prompts.get(name)):
            yield (
                f"a last line or a tag cannot answer several criteria. Ask for {{{{ answer_format }}}} in "
                f"{settings.prompts[name]}, or set `one_call: false`."
            )


def _metric_problems(metrics: Sequence[str], cases: Sequence[Case]) -> Iterator[str]:
    if metrics and not any(case.reference for case in cases):
        yield "`metrics` need a reference, and no case has one. Set `columns: {reference: COLUMN}`."
    for case in cases if "rouge" in metrics else ():
        texts = [case.reference or "", *(output.text for output in case.outputs.values())]
        if any(is_longer_than(text, MAX_ROUGE_WORDS, words) for text in texts):
            limit = f"{MAX_ROUGE_WORDS:,} words, the limit of `rouge`"
            yield f"case '{case.id}' has a text over {limit}. Use `bleu`."
            return
