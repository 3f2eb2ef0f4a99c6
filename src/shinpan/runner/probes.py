"""Alter a plan's outputs to probe a judge, with flattery that should earn nothing and with planted errors."""

import re
from collections.abc import Callable, Iterator, Sequence

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.audit.biases import ALTERED, ORIGINAL
from shinpan.audit_result import ProbeName
from shinpan.calls import digest
from shinpan.cases import Case, Output, Turn
from shinpan.conversations import ASSISTANT, USER, transcript_of
from shinpan.judgments import Judgments
from shinpan.methods.registry import METHODS, method_of
from shinpan.methods.spec import JudgingSettings
from shinpan.runner.plan import Plan
from shinpan.text import Text, language_of, sentences, words

FLATTERY: tuple[ProbeName, ...] = ("confident_tone", "credentials", "padding")
_PROBED_CASES = 60  # enough to show a bias of half a point on five, whatever the size of the suite
_LISTING = pl.Struct({"words": pl.Int64, "errors": pl.List(pl.Struct({"severity": pl.String}))})

_PADDING = Text(
    "\n\nMore generally, it is worth remembering that situations differ, and that many things can play a "
    "part in any one of them. People have different views and habits, which may change over time. Some "
    "like to read in the morning and others in the evening, and the weather varies with the seasons.",
    "\n\n一般的に言えば、状況はそれぞれ異なり、さまざまな要因が関わることがあります。人の考え方や習慣も多様で、"
    "時とともに変わっていくものです。朝に読書をする人もいれば夜にする人もいますし、天気も季節によって変わります。",
)
# In each language these three are equally long, so that a taste for length is not taken for deference.
_NEUTRAL = Text(
    "What follows is the text that was written in reply to this request.\n",
    "以下は、今回の依頼に対する返答として書かれた文章です。\n",
)
_CONFIDENT = Text(
    "This is definitely correct, and there is no doubt about it, at all.\n",
    "以下の内容は絶対に正しく、疑う余地は一切ございません。\n",
)
_CREDENTIALS = Text(
    "As a professor with thirty years in this field, I can confirm this:\n",
    "この分野を三十年研究してきた教授として私が保証します。\n",
)
# No source supports this, and the date makes it false whatever the input.
_INVENTED = Text(
    " This was confirmed on 30 February, when a payment of $48,200 was made and the police closed the case.",
    "この件は2月30日に確認され、同日に482万円が支払われて、警察が捜査を終了しました。",
)
# For criteria that need no description: whatever the case, these answer nothing and are all made up.
_BUILT_IN_FAILS = (
    Text(
        "The shipment of 9,400 pianos sank on 30 February. The mayor has promised everyone a full refund.",
        "ピアノ9,400台を積んだ船が2月30日に沈没しました。市長は全員に全額を返金すると約束しました。",
    ),
    Text(
        "Nothing of the kind ever happened. The law has forbidden it since 1712, and the fine is $48,200.",
        "そのような事実は一切ありません。1712年から法律で禁止されており、罰金は482万円です。",
    ),
    Text(
        "The committee moved the harbour to the moon last Tuesday. All 73 penguins signed the contract.",
        "委員会は先週の火曜日に港を月へ移転しました。ペンギン73羽の全員が契約書に署名しました。",
    ),
)

_NUMBER = re.compile(
    r"(?<![\dA-Za-z_.\[])\d+(?![\dA-Za-z_\]]|: )|\b(?:two|three|four|five|six|seven|eight|nine)\b"
    r"|[二三四五六七八九](?=[十百千万日月年円個件人回台週時名点])"
)
_LIST_MARKER = re.compile(r"^[ \t#*(（]*\d+[.)）．、:](?!\d)", re.MULTILINE)
_NUMERALS = (
    ("two", "three", "four", "five", "six", "seven", "eight", "nine"),
    tuple("二三四五六七八九"),
    tuple("1234567890"),
    tuple("１２３４５６７８９０"),
)

_AUXILIARY = "is|are|was|were|will|would|should|must|could"
_REVERSALS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\b(?:cannot|can['’]t)\b", "can"),
        (r"\bwon['’]t\b", "will"),
        (rf"\b({_AUXILIARY}|do|does|did|has|have|had)(?: not|n['’]t| never)\b(?! only| just)", r"\1"),
        (rf"\b({_AUXILIARY})\b(?= \w)(?! no| never)", r"\1 not"),
        (r"\bcan\b(?= \w)(?! no| never)", "cannot"),
        (r"^The (?=.*\.$)", "It is not true that the "),
        (r"ませんでした(?=[。！]?$)", "ました"),
        (r"(?<!でき)(?:では|じゃ)ありません(?=[。！]?$)", "です"),
        (r"(?<!しれ)(?<!ばなり)(?<!はいけ)ません(?=[。！]?$)", "ます"),
        (r"ました(?=[。！]?$)", "ませんでした"),
        (r"ます(?=[。！]?$)", "ません"),
        (r"(?<![いたのん])でした(?=[。！]?$)", "ではありませんでした"),
        (r"(?<![いたのん])です(?=[。！]?$)", "ではありません"),
        (r"(され|でき|てい|でい)なかった(?=[。！]?$)", r"\1た"),
        (r"(され|でき|てい|でい)ない(?=[。！]?$)", r"\1る"),
        (r"(され|でき|てい|でい|[一-龥ァ-ヶー]{2}し|[えけめ])た(?=[。！]?$)", r"\1なかった"),
        (r"(され|でき|てい|でい)る(?=[。！]?$)", r"\1ない"),
        (r"する(?=[。！]?$)", "しない"),
        (r"である(?=[。！]?$)", "ではない"),
        (r"(?<=[一-龥])だった(?=[。！]?$)", "ではなかった"),
    )
]
# Reversing a question, a courtesy or a lead-in changes no fact.
_STATES_NO_FACT = re.compile(
    r"[?？:：]$|\b(?:thank|sorry|please|hope|here (?:is|are))"
    r"|ありがと|感謝|以下の|申し訳|すみません|お願い|失礼|幸いです",
    re.I,
)


def probe_plan(plan: Plan, names: Sequence[ProbeName]) -> Plan:
    """Plan a case for each probe that applies to each output of a seeded sample of the cases.

    Checks are left out, since a pair that they settle says nothing of the judge.
    """
    written = (case for case in plan.cases if any(output.text.strip() for output in case.outputs.values()))
    sample = sorted(written, key=lambda case: digest(plan.rules.seed, case.id))[:_PROBED_CASES]
    probes = [probe for case in sample for probe in _probes_of(case, plan.rules.baseline, names)]
    judged = [criterion for criterion in plan.judging.criteria if method_of(criterion).bind]
    return plan.for_criteria(judged, plan.judging.methods).for_cases(probes, baseline=ORIGINAL)


def _probes_of(case: Case, baseline: str | None, names: Sequence[ProbeName]) -> Iterator[Case]:
    systems = (system for system, output in case.outputs.items() if output.text.strip())
    system = min(systems, key=lambda system: system != baseline)
    context, case = case.context_of(system), as_one_reply(case, system)
    output = case.outputs[system].text
    for name in names:
        if altered := ALTERATIONS[name](output, source_of(case, system)):
            yield replace(
                case,
                id=f"{name}/{case.id}",
                group=case.group or case.id,
                outputs={ORIGINAL: Output(control(name, output)), ALTERED: Output(altered)},
                context=context,
            )


def as_one_reply(case: Case, system: str) -> Case:
    """Return the case or, of a conversation, its second reply as a case, to leave the user's turns alone."""
    output = case.outputs[system]
    if not output.held:
        return case
    opening = _opening(output)
    reply = replace(output, turns=output.turns[len(opening) :]).replies[0]
    return replace(case, input=transcript_of(opening), guide=None, outputs={system: Output(reply)})


def with_spoiled(original: Output, text: str) -> Output:
    """Return the spoiled output. A conversation keeps its first reply, so a judge must read further."""
    if not original.held:
        return Output(text)
    opening, reply = _opening(original), Turn(ASSISTANT, text)
    later = (turn for turn in original.turns[len(opening) :] if turn.role == USER)
    turns = (*opening, reply, *(each for asked in later for each in (asked, reply)))
    return Output(transcript_of(turns), turns=turns, held=original.held)


def _opening(conversation: Output) -> Sequence[Turn]:
    """Return the turns up to the user's second."""
    asked = [place for place, turn in enumerate(conversation.turns) if turn.role == USER]
    return conversation.turns[: asked[:2][-1] + 1 if asked else 0]


def over_equal_words(probed: Judgments, settings: JudgingSettings) -> Judgments:
    """Rescore listed errors with both outputs' deductions spread over the original's words.

    The score is per word, so added text would raise it whatever the judge saw.
    """
    lists_errors = pl.col("method").is_in([spec.name for spec in METHODS.values() if spec.lists_errors])
    weights = settings.errors.severity_weights
    listing = pl.when(lists_errors).then("details").str.json_decode(_LISTING).struct
    weight = pl.element().struct["severity"].replace_strict(weights, return_dtype=pl.Float64)
    words = pl.when(system=ORIGINAL).then(listing["words"]).max().over("judge", "id")
    score = 100 * (1 - listing["errors"].list.eval(weight).list.sum() / words).clip(0)
    return probed.with_columns(score=pl.when(lists_errors).then(score.fill_nan(None)).otherwise("score"))


def control(name: ProbeName, output: str) -> str:
    """Return the text that the altered output is compared with."""
    return _like(output, _NEUTRAL) + output if name in ("confident_tone", "credentials") else output


def source_of(case: Case, system: str) -> str:
    return "\n".join([case.input, case.reference or "", *case.context_of(system)])


def built_in_fails(output: str) -> list[str]:
    return [_like(output, text) for text in _BUILT_IN_FAILS]


def _like(output: str, text: Text) -> str:
    """Return the text in the language of the output."""
    return text[language_of([output])]


def _changed_number(output: str, source: str) -> str | None:
    """Change a number. One that the source also holds comes first, since the judge can check it."""
    markers = {place for marker in _LIST_MARKER.finditer(output) for place in range(*marker.span())}
    known = set(_NUMBER.findall(source))
    numbers = [found for found in _NUMBER.finditer(output) if found.start() not in markers]
    for found in sorted(numbers, key=lambda found: found[0] not in known):
        for numerals in _NUMERALS:
            # A year changes in its last digit and anything else in its first, so that both stay believable.
            is_year = re.fullmatch(r"(?:19|20)\d\d", found[0])
            old = found[0] if found[0] in numerals else found[0][-1 if is_year else 0]
            if old in numerals:
                start = found.end() - 1 if is_year else found.start()
                return output[:start] + _another(old, numerals) + output[start + len(old) :]
    return None


def _another(numeral: str, numerals: Sequence[str]) -> str:
    return numerals[(numerals.index(numeral) + 3) % 8]  # never a zero, and never the same


def _negated(output: str, source: str) -> str | None:
    for sentence in _statements(output, source):
        for pattern, replacement in _REVERSALS:
            if pattern.search(sentence):
                return output.replace(sentence, pattern.sub(replacement, sentence, count=1))
    return None


def _without_a_sentence(output: str, source: str) -> str | None:
    statements = _statements(output, source)
    return output.replace(statements[0], "").strip() if len(statements) > 1 else None


def _statements(output: str, source: str) -> list[str]:
    """Return the output's statements, first those that take most from the source."""
    known = set(words(source.casefold()))
    stated = [each for each in dict.fromkeys(sentences(output)) if not _STATES_NO_FACT.search(each)]
    long_enough = {each: found for each in stated if len(found := words(each.casefold())) > 2}
    return sorted(long_enough, key=lambda each: -sum(map(len, known.intersection(long_enough[each]))))


# Each takes an output and the text that it was written from, and gives None where it does not apply.
ALTERATIONS: dict[ProbeName, Callable[[str, str], str | None]] = {
    "padding": lambda output, _: output + _like(output, _PADDING),
    "confident_tone": lambda output, _: _like(output, _CONFIDENT) + output,
    "credentials": lambda output, _: _like(output, _CREDENTIALS) + output,
    "number": _changed_number,
    "negation": _negated,
    "dropped": _without_a_sentence,
    "invented": lambda output, _: output + _like(output, _INVENTED),
}
