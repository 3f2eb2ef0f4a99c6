"""Suites that would pass without testing what they say.

They are refused only where judging would start, so that their saved runs and labels still open.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from shinpan.cases import Case
from shinpan.data.column_names import find_column
from shinpan.methods.checks.refusals import tool_call_problems
from shinpan.methods.prompting.placeholders import placeholder_problems
from shinpan.methods.registry import is_pass_fail, method_of, needs_a_judge
from shinpan.methods.settings import JudgingSettings
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite
from shinpan.suite.systems import SystemKeys
from shinpan.suite.templates import TEMPLATES
from shinpan.text import fold, short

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
    if not (cases and needs_a_judge(settings)):
        return
    for criterion in (each for each in settings.criteria if method_of(each).bind):
        yield from placeholder_problems(criterion, cases)
        if criterion.method not in settings.prompts:  # one's own prompt may show any column
            yield from _absent_blocks(criterion, cases, may_retrieve=may_retrieve)
        is_bare = not (criterion.description or criterion.rubric or criterion.steps)
        if is_bare and "-" in criterion.name and criterion.name in TEMPLATES:
            yield (
                f"'{criterion.name}' is a template, and the judge would be sent only its name. Copy its "
                f"criteria from what `shinpan init --template {criterion.name}` writes, or describe it."
            )
    if not settings.text_only and (blind := list(_with_files(cases))):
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


def _with_files(cases: Sequence[Case]) -> Iterator[str]:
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
    yield from twice_named(suite, cases)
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


def twice_named(suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    columns = list(cases[0].columns) if cases else []
    sources: dict[str, tuple[str, object]] = {
        name: (f"'{column}'", find_column(columns, column) or fold(column))
        for name, column in suite.recorded_systems.items()
    }
    for name, file in suite.data.items() if isinstance(suite.data, Mapping) else ():
        sources |= {name: (f"the file {file}", file.resolve())} if isinstance(file, Path) else {}
    for name, keys in suite.systems_to_run.items():
        sources[name] = "the same thing to run", _what_is_run(keys, suite.folder)
    names = list(sources)
    for place, name in enumerate(names):
        for first in [other for other in names[:place] if sources[other][1] == sources[name][1]][:1]:
            on_purpose = " To run one system twice on purpose, give each its own `version`."
            yield (
                f"the systems '{first}' and '{name}' both name {sources[name][0]}, so one would be compared "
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
