"""The methods by name, and a suite's methods bound to a judge."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods import checks as check
from shinpan.methods import errors as error_listing
from shinpan.methods import facts, listwise, pairwise, score
from shinpan.methods.checks import metric_rows
from shinpan.methods.prompting import settled
from shinpan.methods.spec import JudgingSettings, Method, MethodSpec, over_trials
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion

METHODS: dict[str, MethodSpec] = {
    each.SPEC.name: each.SPEC for each in (score, pairwise, listwise, error_listing, facts, check)
}


def method_of(criterion: Criterion) -> MethodSpec:
    """Of a loaded suite's criterion, which always names one."""
    return METHODS[criterion.method or ""]


def is_pass_fail(criterion: Criterion) -> bool:
    if criterion.check:
        return criterion.check.retrieval is None
    return method_of(criterion).scores_by_rubric and criterion.scale[1] - criterion.scale[0] == 1


def specs_in_use(settings: JudgingSettings) -> list[MethodSpec]:
    return [METHODS[name] for name in settings.methods]


def needs_a_judge(settings: JudgingSettings) -> bool:
    return any(spec.bind for spec in specs_in_use(settings))


def methods_for(settings: JudgingSettings, judge: Judge, names: Iterable[str] = ()) -> Iterator[Method]:
    """Those in use, or those of `names`. Each is bound only when it is taken."""
    for name in names or settings.methods:
        if bind := METHODS[name].bind:
            for method in bind(settings, judge, settings.criteria_of(name)):
                ask = partial(over_trials, method.ask, settings, compares=METHODS[name].compares)
                yield Method(ask, method.read)


def computed_judgments(settings: JudgingSettings, case: Case) -> Sequence[Judgment]:
    """The rows that no judge has a part in: of check criteria, and of reference metrics."""
    return over_trials(partial(_computed, settings), settings, case, compares=False)


def _computed(settings: JudgingSettings, case: Case) -> list[Judgment]:
    computed = [(compute, each) for each in settings.criteria if (compute := method_of(each).compute)]
    rows = []
    for system in settings.systems_for(case) if computed or settings.metrics else ():
        rows += [compute(settings, criterion, case, system) for compute, criterion in computed]
        rows += metric_rows(settings.metrics, case, system)
    return settled(case, rows)
