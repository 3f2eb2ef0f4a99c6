"""Settings that are each well formed, and cannot work together."""

from collections.abc import Collection, Iterator, Sequence

from shinpan.analysis.gate.unpaired_rules import NO_CASCADE
from shinpan.errors import choices_hint
from shinpan.judgments import OVERALL
from shinpan.methods.registry import METHODS, is_pass_fail, method_of
from shinpan.providers.registry import PROVIDERS, provider_spec, providers_where
from shinpan.suite.criteria import Criterion
from shinpan.suite.key_errors import Place, Problem
from shinpan.suite.keys import Suite
from shinpan.suite.models import Model
from shinpan.suite.secret_parameters import secret_places
from shinpan.suite.systems import BASE, ModelSystem, UrlSystem

_WIDEST_SCALE = 100
_ONE_SYSTEM = "Keep one `model`, `python` or `command` under `systems`, or leave out --against."


def conflicts(suite: Suite) -> Iterator[Problem]:
    if unknown := list(_unknown_methods(suite)):
        yield from unknown
        return
    yield from _repeated_names("criteria", [criterion.name for criterion in suite.criteria])
    yield from _repeated_names("judges", [judge.name for judge in suite.judges])
    for index, criterion in enumerate(suite.criteria):
        yield from _criterion_conflicts(criterion, ("criteria", index), alone=len(suite.criteria) == 1)
    for index, judge in enumerate(suite.judges):
        yield from model_conflicts(judge, ("judges", index))
    yield from _system_conflicts(suite)
    yield from _measure_conflicts(suite)
    yield from _design_conflicts(suite)
    yield from _gate_conflicts(suite)
    yield from () if suite.paired else _unpaired_conflicts(suite)
    yield from _cascade_conflicts(suite)


def methods_in(suite: Suite) -> tuple[str, ...]:
    """The methods in use. A comparison needs no criterion of its own: it has the overall winner."""
    used = {criterion.method for criterion in suite.criteria}
    used |= {suite.method} if not used or METHODS[suite.method].compares else set()
    return tuple(name for name in METHODS if name in used)


def _unknown_methods(suite: Suite) -> Iterator[Problem]:
    named: dict[Place, str | None] = {("method",): suite.method}
    named |= {("prompts", name): name for name in suite.prompts}
    own = ((index, each.method) for index, each in enumerate(suite.criteria) if each.method != suite.method)
    named |= {("criteria", index, "method"): method for index, method in own}
    *others, last = (f"'{name}'" for name in METHODS)
    return (
        (place, f"should be {', '.join(others)} or {last}.")
        for place, name in named.items()
        if name not in METHODS
    )


def model_conflicts(model: Model, place: Place = ()) -> Iterator[Problem]:
    for secret in secret_places(model.parameters, (*place, "parameters")):
        yield (
            secret,
            "a key does not belong in `parameters`, which are stored with every request. "
            "Remove it, and name its environment variable in `api_key_env`.",
        )
    place = (*place, "model")
    if model.provider not in PROVIDERS:
        hint = choices_hint(model.provider, providers_where(lambda spec: not spec.takes_function))
        yield place, f"'{model.model}' names no provider. Write it as provider:model. {hint}"
    elif not model.model_name.strip():
        yield place, f"name a model after '{model.provider}:'."
    elif model.is_system and provider_spec(model.provider).takes_function:
        yield place, "a function is no model. Write it as `python: FILE:FUNCTION`."
    elif provider_spec(model.provider).takes_function != (model.function is not None):
        yield place, "a `python:` judge is a function, passed from Python as `judge` or `judge.function`."


def _system_conflicts(suite: Suite) -> Iterator[Problem]:
    to_run = suite.systems_to_run
    for name, keys in to_run.items():
        if isinstance(keys, ModelSystem):
            yield from model_conflicts(keys, ("systems", name))
    if suite.trials > 1 and not to_run:
        yield ("trials",), "no system here is run. For recorded outputs, number the rows in a `trial` column."
    if suite.against is None:
        return
    if len(to_run) != 1:
        yield (
            ("against",),
            f"compares one system with itself, and this suite runs {len(to_run)}. {_ONE_SYSTEM}",
        )
    elif BASE in suite.systems:
        yield ("systems", BASE), "this is what --against calls the system at the ref. Choose another name."
    elif any(isinstance(keys, UrlSystem) for keys in to_run.values()):
        yield (
            ("against",),
            "a `url` cannot be run at a ref. Deploy both versions, and name each under `systems`.",
        )


def _measure_conflicts(suite: Suite) -> Iterator[Problem]:
    for name, measure in suite.measures.items():
        if measure.quantile is not None and measure.max is None:
            yield ("measures", name, "quantile"), "is what `max` limits. Add a `max`, or remove it."
        if measure.margin is not None and _lacks_a_baseline(suite):
            yield ("measures", name, "margin"), "needs a `baseline` to compare with. Name one, or use `max`."
    if suite.systems_to_run and suite.gates_latency and suite.executor == "batch":
        yield ("measures", "latency"), "a batch has no latency to gate. Use `--executor local`."


def _lacks_a_baseline(suite: Suite) -> bool:
    """A suite of one system may get its baseline from --against, so that is left for its run to refuse."""
    return suite.baseline is None and not len(suite.systems) == len(suite.systems_to_run) == 1


def _repeated_names(key: str, names: Sequence[str]) -> Iterator[Problem]:
    first = {name: index for index, name in reversed(list(enumerate(names)))}
    for index, name in enumerate(names):
        if first[name] != index:
            yield (key, index), f"'{name}' is there twice. Give each its own `name`."


def _criterion_conflicts(criterion: Criterion, place: Place, *, alone: bool) -> Iterator[Problem]:
    (low, high), spec = criterion.scale, method_of(criterion)
    if not 0 <= low < high <= _WIDEST_SCALE:
        yield (*place, "scale"), f"write [lowest, highest] within 0 to {_WIDEST_SCALE}, as in [1, 5]."
    if criterion.name == OVERALL and not (alone and spec.scores_by_rubric):
        yield (*place, "name"), f"'{OVERALL}' names the combined result. Choose another name."
    for name, key in ((each.name, each.criterion_key) for each in METHODS.values()):
        if key and (spec.name == name) != (getattr(criterion, key) is not None):
            yield place, f"`method: {name}` and a `{key}` go together. Add the {key}, or remove the method."
    if criterion.lower_is_better and spec.scale and spec.bind:
        yield (
            (*place, "lower_is_better"),
            f"a higher `{criterion.method}` score is always better. Remove this.",
        )
    if criterion.max_failures is not None and not is_pass_fail(criterion):
        yield (
            (*place, "max_failures"),
            "counts the cases that fail, so it needs a check that passes or fails, or `method: score` with "
            "`scale: [0, 1]`. For a score, use `margin` or `gate.min`.",
        )
    scores = [level.score for level in criterion.rubric.levels] if criterion.rubric else []
    if len(set(scores)) < len(scores) or not all(low <= score <= high for score in scores):
        yield (
            (*place, "rubric"),
            f"its levels are {scores}. Give each once, within the scale {low} to {high}.",
        )


def _design_conflicts(suite: Suite) -> Iterator[Problem]:
    if not suite.criteria and not METHODS[suite.method].compares:
        yield ("criteria",), "add at least one, as in: criteria: [{name: accuracy, description: ...}]"
    if suite.criteria and not any(criterion.weight for criterion in suite.criteria):
        yield ("criteria",), "every weight is 0. Give at least one criterion a weight."
    if _lacks_a_baseline(suite) and suite.systems:
        yield from (
            (("baseline",), problem) for problem in baseline_problems(methods_in(suite), suite.systems)
        )
    if suite.stop_early and suite.labels is not None:
        yield ("stop_early",), "cannot go with `labels`, which are a sample of all the cases. Remove one."


def baseline_problems(methods: Sequence[str], systems: Collection[str]) -> Iterator[str]:
    """Of a suite that names no baseline."""
    for name in methods:
        if METHODS[name].needs_baseline and len(systems) < 3:
            yield f"`{name}` compares each system with a baseline. Name the old system here."


def _gate_conflicts(suite: Suite) -> Iterator[Problem]:
    if suite.gate.require == "improvement" and _lacks_a_baseline(suite):
        yield ("gate", "require"), "an improvement needs a `baseline` to improve on. Name one."
    scored = {each.name: each for each in suite.criteria if not method_of(each).compares}
    for name, floor in suite.gate.min.items():
        if name not in scored:
            yield ("gate", "min", name), f"no scored criterion has this name. {choices_hint(name, scored)}"
        elif not scored[name].scale[0] <= floor <= scored[name].scale[1]:
            yield ("gate", "min", name), f"choose a value within its scale, {list(scored[name].scale)}."
        elif scored[name].max_failures and floor == scored[name].scale[not scored[name].lower_is_better]:
            yield ("gate", "min", name), "allows no failure, and its `max_failures` allows some. Remove one."
    for index, criterion in enumerate(suite.criteria):
        if criterion.has_own_margin and _lacks_a_baseline(suite):
            remedy = "needs a `baseline` to compare with. Name one, or use `max_failures` or `gate.min`."
            yield ("criteria", index, "margin"), remedy
    names = [criterion.name for criterion in suite.criteria]
    for name in suite.gate.criteria:
        if name not in names:
            yield ("gate", "criteria"), f"no criterion is called '{name}'. {choices_hint(name, names)}"


def _unpaired_conflicts(suite: Suite) -> Iterator[Problem]:
    for name in (name for name in methods_in(suite) if METHODS[name].compares):
        yield (
            ("paired",),
            f"`{name}` sets outputs for one case side by side. For different cases, use `method: score`.",
        )
    if suite.systems_to_run:
        yield ("paired",), "systems that are run get the same cases, so they are paired. Remove this."
    if suite.cascade:
        yield ("paired",), NO_CASCADE


def _cascade_conflicts(suite: Suite) -> Iterator[Problem]:
    if suite.cascade is None:
        return
    names = [judge.name for judge in suite.judges]
    staged = [name for stage in suite.cascade.stages for name in stage]
    if len(suite.cascade.stages or names) < 2 or not all(suite.cascade.stages):
        yield (
            ("cascade",),
            "needs two stages or more. List the cheap judge, then the strong one, in `judges`.",
        )
    elif staged and sorted(staged) != sorted(names):
        yield ("cascade", "stages"), f"name each of the judges once: {', '.join(names)}."
    if suite.cascade.target_agreement is not None and suite.labels is None:
        yield ("cascade", "target_agreement"), "needs human `labels` to fit to. Add them, or set `threshold`."
