"""Settings of the methods that cannot work with these cases, and those that deserve a warning."""

import re
from collections.abc import Callable, Iterator, Sequence

from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.methods.checks.reference_metrics import MAX_ROUGE_WORDS
from shinpan.methods.checks.text_checks import compile_checks
from shinpan.methods.error_listing import severity_weights
from shinpan.methods.error_types import ISSUE_TYPES, SEVERITIES
from shinpan.methods.facts import MAX_SENTENCES
from shinpan.methods.prompting.case_text import LABELS, holds_a_verdict
from shinpan.methods.prompting.own_prompt_trial import try_prompt
from shinpan.methods.prompting.prompt_templates import is_free_form
from shinpan.methods.registry import bound
from shinpan.segmenting import sentences, words
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite
from shinpan.text import Text

_ERRORS_SETTINGS = ("must_include", "may_omit", "severity", "error_types", "error_weights")
_JOINS_TWO_THINGS = re.compile(
    r"\w[\s_]+(?:and|or)[\s_]+\w|\w\s?[&+/・／＆]\s?\w|および|及び|かつ|[さ性度力]と\w", re.I
)


def refuse_bad_settings(suite: Suite, cases: Sequence[Case]) -> None:
    problems = [*_unused_settings(suite), *_clashes(suite), *_misfits(suite, cases), *_too_long(suite, cases)]
    try:
        compile_checks([*suite.checks, *(each.check for each in suite.criteria if each.check)])
    except InputError as error:
        problems.append(str(error))
    if problems:
        raise InputError("\n".join(f"The suite '{suite.name}': {problem}" for problem in problems))


def _unused_settings(suite: Suite) -> Iterator[str]:
    """A setting that did nothing would let its user believe that it did."""
    if suite.checks and "pairwise" not in suite.methods:
        yield (
            "`checks` settle pairs, and nothing here is `pairwise`. "
            "Make each a criterion, as in {name: short, check: {max_words: 80}}."
        )
    for method in suite.prompts.keys() - (suite.methods - {"check"}):
        yield f"`prompts.{method}` is a prompt that nothing here would send. Remove it, or use that method."
    for name in _ERRORS_SETTINGS if "errors" not in suite.methods else ():
        if getattr(suite, name) != Suite.model_fields[name].get_default(call_default_factory=True):
            yield f"`{name}` belongs to `method: errors`, which nothing here uses. Remove it."


def _clashes(suite: Suite) -> Iterator[str]:
    if {"pairwise", "listwise"} <= suite.methods:
        yield "`pairwise` and `listwise` would each name an overall winner. Keep one of the two."
    if len({criterion.name.casefold() for criterion in suite.criteria}) < len(suite.criteria):
        yield "two `criteria` differ only in their capitals, which judges do not keep to. Rename one."
    for name in ("score", "pairwise") if suite.one_call else ():
        several = sum((each.method or suite.method) == name for each in suite.criteria) > 1
        if several and is_free_form(suite.prompts.get(name)):
            yield (
                f"a last line or a tag cannot answer several criteria. Ask for {{{{ answer_format }}}} in "
                f"{suite.prompts[name]}, or set `one_call: false`."
            )
    if both := sorted(set(suite.must_include) & set(suite.may_omit)):
        yield f"'{both[0]}' is under both `must_include` and `may_omit`. Keep it under one."
    if suite.severity == "matrix" and not SEVERITIES.keys() <= severity_weights(suite).keys():
        yield "`severity: matrix` gives critical, major and minor. Give those `error_weights`."
    if suite.severity == "matrix" and suite.error_types and suite.error_types.keys().isdisjoint(ISSUE_TYPES):
        yield "`severity: matrix` knows none of these `error_types`. Use `severity: judge`."
    if not any(severity_weights(suite).values()):
        yield "every one of the `error_weights` is 0, so no error would count. Raise one."


def _misfits(suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    if "listwise" in suite.methods and any(len(case.outputs) > len(LABELS) for case in cases):
        yield f"`listwise` ranks {len(LABELS)} systems at most. Name fewer under `systems`, or use `score`."
    if "facts" in suite.methods and not any(map(_has_context, cases)):
        yield "`facts` needs a context, and no case has one. Set `columns: {context: COLUMN}`."
    if suite.metrics and not any(case.reference for case in cases):
        yield "`metrics` need a reference, and no case has one. Set `columns: {reference: COLUMN}`."


def _too_long(suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    def first_over(limit: int, split: Callable[[str], list[str]], *, references: bool) -> str | None:
        for case in cases:
            texts = [
                *(each.text for each in case.outputs.values()),
                case.reference or "" if references else "",
            ]
            if any(len(text) > limit and len(split(text)) > limit for text in texts):
                return case.id
        return None

    if "facts" in suite.methods and (found := first_over(MAX_SENTENCES, sentences, references=False)):
        yield f"case '{found}' has an output over {MAX_SENTENCES} sentences, the limit of `facts`. Split it."
    if "rouge" in suite.metrics and (found := first_over(MAX_ROUGE_WORDS, words, references=True)):
        yield f"case '{found}' has a text over {MAX_ROUGE_WORDS:,} words, the limit of `rouge`. Use `bleu`."


def warnings_about(suite: Suite, cases: Sequence[Case]) -> Iterator[Text]:
    for criterion in suite.criteria:
        if (criterion.method or suite.method) == "score":
            yield from criterion_warnings(criterion)
    if "facts" in suite.methods and (count := sum(not _has_context(case) for case in cases)):
        yield Text(
            f"{count} of the cases have no context, so their claims count as unsupported.",
            f"コンテキストのないケースが {count} 件あります。その主張は裏付けなしとして数えます。",
        )
    swaying = [case.id for case in cases if holds_a_verdict(case, case.outputs)]
    if swaying and suite.methods != {"check"}:
        yield Text(
            f"In {len(swaying)} of the cases, such as '{swaying[0]}', an output holds text shaped like a "
            "verdict. Check that it did not sway the judge.",
            f"判定結果のような記述を含む出力が、「{swaying[0]}」など {len(swaying)} 件のケースにあります。"
            "評価モデルが影響を受けていないか確認してください。",
        )


def criterion_warnings(criterion: Criterion) -> Iterator[Text]:
    name, (low, high) = criterion.name, criterion.scale
    if high - low > 4 and not (criterion.rubric and criterion.rubric.levels):
        yield Text(
            f"'{name}' is scored from {low} to {high} with no level descriptions, and judges use so wide a "
            "scale unevenly. Narrow it, or write a rubric with `shinpan rubric`.",
            f"「{name}」は {low}〜{high} の尺度ですが、各段階の説明がなく、採点がぶれやすくなります。"
            "尺度を狭めるか、`shinpan rubric` でルーブリックを作成してください。",
        )
    if names_several_things(name):
        yield measures_several_things(name)


def names_several_things(name: str) -> bool:
    return _JOINS_TWO_THINGS.search(name) is not None


def measures_several_things(name: str) -> Text:
    return Text(
        f"'{name}' seems to measure more than one thing, so a gain in one can hide a loss in another. "
        "Split it into separate criteria.",
        f"「{name}」は複数の観点を含んでいるようです。一方の改善がもう一方の悪化を隠すおそれがあるため、"
        "別々の評価基準に分けてください。",
    )


def _has_context(case: Case) -> bool:
    return any(case.context_of(system) for system in case.outputs)


def check_methods(suite: Suite, cases: Sequence[Case]) -> list[Text]:
    """Raise InputError for whatever would fail once calls are being paid for. Returns warnings."""
    refuse_bad_settings(suite, cases)
    for name, path in suite.prompts.items():
        for judge in suite.judges:
            try_prompt(path, bound(name, suite, judge), cases)
    return list(warnings_about(suite, cases))
