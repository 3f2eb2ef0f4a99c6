"""Refusing settings that cannot work together, and suites that would pass without testing what they say.

`conflicts` is asked when a suite is loaded. `unseen_problems` and `untested_problems` need the cases, and
are asked only where judging would start, so that a refused suite's saved runs and labels still open.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from shinpan.analysis.quantities import NO_CASCADE
from shinpan.cases import Case
from shinpan.data.table import find_column
from shinpan.errors import choices_hint
from shinpan.judgments import OVERALL
from shinpan.methods.checks import tool_call_problems
from shinpan.methods.placeholders import placeholder_problems
from shinpan.methods.registry import METHODS, is_pass_fail, method_of, needs_a_judge
from shinpan.methods.spec import JudgingSettings
from shinpan.providers.spec import PROVIDERS, provider_spec, providers_where
from shinpan.suite.models import BASE, Model, ModelSystem, SystemKeys, UrlSystem
from shinpan.suite.schema import Criterion, Suite
from shinpan.suite.templates import TEMPLATES
from shinpan.suite.yaml_file import Place, Problem
from shinpan.text import fold, short

_WIDEST_SCALE = 100


def conflicts(suite: Suite) -> Iterator[Problem]:
    """Yield the settings that are each well formed, and cannot work together."""
    if unknown := list(_unknown_methods(suite)):
        yield from unknown
        return
    yield from _repeated_names("criteria", [criterion.name for criterion in suite.criteria])
    yield from _repeated_names("judges", [judge.name for judge in suite.judges])
    for index, criterion in enumerate(suite.criteria):
        yield from _criterion_conflicts(criterion, ("criteria", index), alone=len(suite.criteria) == 1)
    for index, judge in enumerate(suite.judges):
        yield from model_conflicts(judge, ("judges", index))
    for name, keys in suite.systems_to_run.items():
        yield from model_conflicts(keys, ("systems", name)) if isinstance(keys, ModelSystem) else ()
    yield from model_conflicts(suite.user, ("user",)) if suite.user else ()
    if suite.user and not suite.systems_to_run:
        yield ("user",), "no system here is run, so it has nobody to talk to. Add one, or remove this."
    if suite.trials > 1 and not suite.systems_to_run:
        yield ("trials",), "no system here is run. For recorded outputs, number the rows in a `trial` column."
    yield from () if suite.against is None else _against_conflicts(suite)
    yield from _measure_conflicts(suite)
    yield from _design_conflicts(suite)
    yield from _gate_conflicts(suite)
    yield from () if suite.paired else _unpaired_conflicts(suite)
    yield from _cascade_conflicts(suite)


def methods_in(suite: Suite) -> tuple[str, ...]:
    """Return the methods in use. A comparison needs no criterion of its own: it has the overall winner."""
    used = {criterion.method for criterion in suite.criteria}
    used |= {suite.method} if not used or METHODS[suite.method].compares else set()
    return tuple(name for name in METHODS if name in used)


def _unknown_methods(suite: Suite) -> Iterator[Problem]:
    named: dict[Place, str | None] = {("method",): suite.method}
    named |= {("prompts", name): name for name in suite.prompts}
    own = ((index, each.method) for index, each in enumerate(suite.criteria) if each.method != suite.method)
    named |= {("criteria", index, "method"): method for index, method in own}
    *others, last = (f"'{name}'" for name in METHODS)
    for place, name in named.items():
        if name not in METHODS:
            yield place, f"should be {', '.join(others)} or {last}."


def model_conflicts(model: Model, place: Place) -> Iterator[Problem]:
    for secret in _secret_places(model.parameters, (*place, "parameters")):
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


def _against_conflicts(suite: Suite) -> Iterator[Problem]:
    if (count := len(suite.systems_to_run)) != 1:
        remedy = "Keep one `model`, `python` or `command` under `systems`, or leave out --against."
        yield ("against",), f"compares one system with itself, and this suite runs {count}. {remedy}"
    elif BASE in suite.systems:
        yield ("systems", BASE), "this is what --against calls the system at the ref. Choose another name."
    elif any(isinstance(keys, UrlSystem) for keys in suite.systems.values()):
        remedy = "Deploy both versions, and name each under `systems`."
        yield ("against",), f"a `url` cannot be run at a ref. {remedy}"


def _measure_conflicts(suite: Suite) -> Iterator[Problem]:
    for name, measure in suite.measures.items():
        if measure.quantile is not None and measure.max is None:
            yield ("measures", name, "quantile"), "is what `max` limits. Add a `max`, or remove it."
        if measure.margin is not None and _lacks_a_baseline(suite):
            yield ("measures", name, "margin"), "needs a `baseline` to compare with. Name one, or use `max`."
    if suite.systems_to_run and suite.gates_latency and suite.executor == "batch":
        yield ("measures", "latency"), "a batch has no latency to gate. Use `--executor local`."


def _lacks_a_baseline(suite: Suite) -> bool:
    """Say whether a suite has no baseline. One that runs a single system may yet get it from --against."""
    return suite.baseline is None and not len(suite.systems) == len(suite.systems_to_run) == 1


def _repeated_names(key: str, names: Sequence[str]) -> Iterator[Problem]:
    for index, name in enumerate(names):
        if names.index(name) != index:
            yield (key, index), f"'{name}' is there twice. Give each its own `name`."


def _criterion_conflicts(criterion: Criterion, place: Place, *, alone: bool) -> Iterator[Problem]:
    (low, high), spec = criterion.scale, method_of(criterion)
    if not 0 <= low < high <= _WIDEST_SCALE:
        yield (*place, "scale"), f"write [lowest, highest] within 0 to {_WIDEST_SCALE}, as in [1, 5]."
    if criterion.name == OVERALL and not (alone and spec.scores_by_rubric):
        yield (*place, "name"), f"'{OVERALL}' names the combined result. Choose another name."
    for name, key in ((each.name, each.criterion_key) for each in METHODS.values()):
        if key and (spec.name == name) != (getattr(criterion, key) is not None):
            a_key = f"`{key}`" if key.endswith("s") else f"a `{key}`"
            yield place, f"`method: {name}` and {a_key} go together. Add the {key}, or remove the method."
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
        for problem in baseline_problems(methods_in(suite), suite.systems):
            yield ("baseline",), problem
    if suite.stop_early and suite.labels is not None:
        yield ("stop_early",), "cannot go with `labels`, which are a sample of all the cases. Remove one."


def baseline_problems(methods: Sequence[str], systems: Collection[str]) -> Iterator[str]:
    """Yield why these methods cannot judge these systems without a baseline."""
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


# A description holds the output against a block where one of these leads to the block's name, and the
# phrase ends there. So "follows the style guide" and "in the context of a refund" are ordinary.
_AGAINST = (
    r"\b(?:meet|match|follow|satisf|fulfil|contradict|equal|cover|use|cite)\w* "
    r"|\b(?:against|with|to|by|per|on|from|as|than) "
)
_ENDS = r"(?=\s*(?:$|[.,;)])|\s+(?:and|or|but|in|on|only|alone|with|without|provided|given|\w+ly)\b)"
_BLOCKS = {
    "guide": (
        rf"(?:{_AGAINST}|\bin )(?:the|its) (?:marking |grading |scoring )?guide{_ENDS}",
        r"採点基準(?:を満た|に(?:従|沿|照ら|基づ|合))",
    ),
    "reference": (
        rf"(?:{_AGAINST}|\bin )(?:the|its) (?:(?:reference|ground[ -]truth)|(?:reference|expected|gold|model|"
        rf"ground[ -]truth) (?:answer|output|response|translation|summary|solution)){_ENDS}",
        r"(?:模範[解回]答|参照訳|正解)(?:と(?:一致|同じ|合|比|矛盾)|に(?:一致|照ら|沿|近))",
    ),
    "context": (
        r"(?:\b(?:supported by|grounded in|faithful to|(?:based|rests|relies) (?:only )?on|consistent with|"
        rf"contradicts?|only from) the (?:given |provided )?(?:context|passages)"
        rf"|\b(?:the )?retrieved (?:context|passages|documents)){_ENDS}",
        r"\{\{\s*context\s*\}\}",
        r"(?:コンテキスト|検索結果)(?:のみ|だけ)?(?:に(?:基づ|裏付け|書かれ|ある)|と(?:一致|矛盾))",
    ),
}
_IF_ANY = re.compile(
    r"(?i)\b(?:if|where|when|whenever) (?:there is|there's|one is|any|given|present|available|provided"
    r"|it is (?:given|present|available|provided))|あれば|ある場合|ある時|あるとき"
)
_HOLDS_A_CONTEXT = re.compile(r"(?i)context|passage|document|\[tool|コンテキスト|検索結果|資料")
_MEDIA = r"(?:image|audio|video|file|document)"
# As a transcript names a part that it cannot show, and as one stands in a cell that is no conversation.
_FILE_PART = re.compile(
    rf"\((?:a file|\w*{_MEDIA}\w*), not shown\)|^data:\w+/[\w.+-]+;base64,"
    r"""|["'](?:image_url|input_audio|file_?[dD]ata|inline_?[dD]ata)["']\s*:\s*\{"""
    r"""|["']type["']\s*:\s*["'](?:input_)?image(?:_url)?["']\s*,\s*["'](?:image|source)"""
    rf"""|\{{["']{_MEDIA}["']\s*:\s*\{{\s*["'](?:format|source)["']"""
)
_ATTACHED = re.compile(r"""(?s)^(?=.*["']role["']).*["']images["']\s*:\s*\[\s*["']""")  # Ollama's
_IMAGE_COLUMN = re.compile(r"(?:images?|img|画像)(?:url|path|file|ファイル)?s?")


def unseen_problems(settings: JudgingSettings, cases: Sequence[Case], *, may_retrieve: bool) -> Iterator[str]:
    """Yield what the judge would be asked about and never shown. Code yet to be run `may_retrieve`."""
    if not (cases and needs_a_judge(settings, cases)):
        return
    for criterion in (each for each in settings.criteria if method_of(each).bind):
        yield from placeholder_problems(criterion, cases)
        if criterion.method not in settings.prompts:  # one's own prompt may show any column
            yield from _absent_blocks(criterion, cases, may_retrieve=may_retrieve)
        is_bare = not (criterion.description or criterion.rubric or criterion.steps or criterion.items)
        if is_bare and "-" in criterion.name and criterion.name in TEMPLATES:
            yield (
                f"'{criterion.name}' is a template, and the judge would be sent only its name. Copy its "
                f"criteria from what `shinpan init --template {criterion.name}` writes, or describe it."
            )
    if not settings.text_only and (blind := list(_cases_with_files(cases))):
        yield (
            f"the case '{short(blind[0])}' has an image or another file, which the judge cannot be shown "
            f"({len(blind):,} of the cases have one). If the criteria can be judged from the text alone, "
            "write `text_only: true`. Otherwise describe the file in the case's text."
        )


def _absent_blocks(criterion: Criterion, cases: Sequence[Case], *, may_retrieve: bool) -> Iterator[str]:
    if _IF_ANY.search(criterion.description):
        return
    is_there = {
        # "The guide" may be the criterion's own rubric or steps.
        "guide": lambda case: case.guide or criterion.rubric or criterion.steps,
        "reference": lambda case: case.reference,
        "context": lambda case: (
            may_retrieve
            or case.context
            or any(output.passages or output.turns for output in case.outputs.values())
            or _HOLDS_A_CONTEXT.search(case.input)
        ),
    }
    for block, patterns in _BLOCKS.items():
        found = re.search("|".join(patterns), criterion.description, re.IGNORECASE)
        if found and not any(map(is_there[block], cases)):
            yield (
                f"the criterion '{criterion.name}' says \"{found[0]}\", and no case has a {block}. Name its "
                f"column, as in `columns: {{{block}: COLUMN}}`, or reword the description."
            )


def _cases_with_files(cases: Sequence[Case]) -> Iterator[str]:
    """Yield the id of each case that has an image or another file."""
    names = {name for case in cases for name in case.columns}
    of_images = [name for name in names if _IMAGE_COLUMN.fullmatch(fold(name))]
    for case in cases:
        outputs = (output.text for trial in case.trials for output in trial.outputs.values() if output.turns)
        if (
            any(map(_FILE_PART.search, (case.input, *outputs)))
            or any(map(case.columns.get, of_images))
            or any(_ATTACHED.match(cell) for cell in case.columns.values() if cell.startswith("["))
        ):
            yield case.id


def untested_problems(
    suite: Suite, settings: JudgingSettings, cases: Sequence[Case], *, marked: int
) -> Iterator[str]:
    """Yield what would make a run's pass say nothing. `marked` counts the cases that are `must_pass`."""
    yield from duplicate_systems(suite, cases)
    if suite.user and suite.systems_to_run and not any(case.script and case.script.goal for case in cases):
        yield (
            "`user` plays the user of each case that has a `goal`, and none has one. Add that column, name "
            "it as in `columns: {goal: COLUMN}`, or remove `user`. Cases with `turns` need none."
        )
    if marked and not any(map(is_pass_fail, suite.criteria)):
        yield (
            f"{marked:,} of the cases are marked `must_pass`, and no criterion is pass/fail, so nothing "
            "would hold them to it. Add a check, or a criterion such as {name: acceptable, description: "
            "The answer can be sent as it is., method: score, scale: [0, 1], gated: false}."
        )
    if not suite.systems_to_run:  # or else it is asked of the outputs that they make
        yield from tool_call_problems(settings, cases)
    lengths = [length for case in cases if (length := case.length_of(suite.baseline or "")) is not None]
    if lengths and not any(lengths):
        yield (
            f"every output of the baseline '{suite.baseline}' is empty, so anything would pass. "
            "Fill them in, or name the column that holds them."
        )


def duplicate_systems(suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    """Yield a problem for each system that has the same column, file or code as an earlier one."""
    columns = list(cases[0].columns) if cases else []
    sources: dict[str, tuple[str, object]] = {
        name: (f"'{column}'", find_column(columns, column) or fold(column))
        for name, column in suite.recorded_systems.items()
    }
    for name, file in suite.data.items() if isinstance(suite.data, Mapping) else ():
        sources |= {name: (f"the file {file}", file.resolve())} if isinstance(file, Path) else {}
    for name, keys in suite.systems_to_run.items():
        sources[name] = "the same thing to run", _what_is_run(keys, suite.folder)
    for name, (what, source) in sources.items():
        if (first := next(other for other in sources if sources[other][1] == source)) != name:
            on_purpose = " To run one system twice on purpose, give each its own `version`."
            yield (
                f"the systems '{first}' and '{name}' both name {what}, so one would be compared "
                f"with itself. Correct one of them.{on_purpose if name in suite.systems_to_run else ''}"
            )


def _what_is_run(keys: SystemKeys, folder: Path) -> dict[str, object]:
    """Return a system's keys with each path resolved, and without those that cannot change what it does."""

    def located(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(located, value))
        if isinstance(value, str) and re.fullmatch(r"[\w./\\-]{1,200}\.\w+(:\w+)?", value):
            return located(Path(value))
        return (folder / value).resolve() if isinstance(value, Path) else value

    return {
        key: located(value)
        for key, value in keys
        if key not in ("name", "price", "files", "setup", "ignored_files")
    }


# Matched against a name's letters alone. `max_tokens`, `eos_token` and `prompt_cache_key` are no secrets.
_SECRET_NAME = re.compile(
    r"(api|access|secret|private|subscription|auth|master|virtual|license)keys?(id)?$"
    r"|(api|access|auth|bearer|session|security|refresh|secret|private|azuread|hf|hub|github)token$"
    r"|(secrets?|password|passwd|passphrase|authorization|credentials?)$|^(token|auth|bearer|cookie|jwt)$"
)
_SECRET_HEADER = re.compile(r"(?<!idempotency)(key|token|auth)$")
_SECRET_VALUE = re.compile(
    r"\bsk-[\w-]{16,}|\bAIza[\w-]{30,}|\bBearer [\w.~+/=-]{16,}|://[^/\s:@]+:[^/\s@]+@"
)
_KEYED_BY_ANY_WORD = ("properties", "logit_bias")  # a schema's fields, and a vocabulary


def names_a_secret(name: object) -> bool:
    return _SECRET_NAME.search(_letters(name)) is not None


def _secret_places(value: object, place: Place) -> Iterator[Place]:
    """Yield where a model's `parameters` hold a secret, known by its name or by its shape."""
    if isinstance(value, str) and _SECRET_VALUE.search(value):
        yield place
    elif isinstance(value, list | tuple):
        for index, each in enumerate(value):
            yield from _secret_places(each, (*place, index))
    elif isinstance(value, Mapping):
        for name, each in value.items():
            if each and each is not True and _is_secret_under(place[-1], name):
                yield (*place, str(name))
            else:
                yield from _secret_places(each, (*place, str(name)))


def _is_secret_under(parent: str | int, name: object) -> bool:
    if parent in _KEYED_BY_ANY_WORD:
        return False
    if _letters(parent).endswith(("headers", "query")) and _SECRET_HEADER.search(_letters(name)):
        return True
    return names_a_secret(name) or (parent == "parameters" and _letters(name) == "key")


def _letters(name: object) -> str:
    return re.sub("[^a-z]", "", str(name).lower())
