"""How reports write things: words in one language, numbers, what a run cost, and the commands to suggest."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from os import PathLike, fspath
from string import ascii_uppercase

from shinpan.judgments import CHECK, OVERALL
from shinpan.messages import entries, filled, message, section
from shinpan.messages.diagnostics import check_reason, diagnostic, with_cause
from shinpan.result import Interval, Missing, Style, Usage
from shinpan.text import Language, Text, printable
from shinpan.text_file import FilePath

_UNKNOWN = "-"
_CATALOGUE_FILES = ("reports", "edits", "cases_page", "history", "labelling", "classes", "checklist")
# How a line of a reason starts where it lists an error: see `ListedError.summary` and `error_line`.
_ERROR_NAMES = (
    re.compile(r"^(?P<issue_type>[\w -]{1,40}) \((?P<severity>\w{1,20})\): ", re.MULTILINE),
    re.compile(r"^(?P<severity>\w{1,20}) \| (?P<issue_type>[\w -]{1,40}) \| ", re.MULTILINE),
)
_WHOLE_KEY = 4  # systems. Of more, a key has only the letters that the reason uses
_LETTER = re.compile(r"(?<![A-Za-z0-9])[A-Z](?![A-Za-z0-9])")
# The marks of a transcript: see `transcript_of`.
_ROLE_TAG = re.compile(r"(?<!\S)\[(system|user|assistant|tool)(?= [^\]\n]*\]\s|\](?!\S))")
_PART_TAG = re.compile(r"(?<!\S)\((thinking|tool call)\) ")


@cache
def report_words() -> Mapping[str, Text]:
    return {key: text for file in _CATALOGUE_FILES for key, text in entries(file).items()}


@dataclass(frozen=True)
class Words:
    """The words of reports and pages in one language. Call it with a key and its values."""

    language: Language
    titles: Mapping[str, Text] = field(default_factory=dict)  # of the criteria that shinpan has named

    def __call__(self, key: str, /, **values: object) -> str:
        return filled(report_words()[key], self.language, values)

    def name(self, section: str, name: str) -> str:
        """Return the word for a name from an open set, such as a cause. A user's own name stays."""
        known = report_words().get(f"{section}.{re.sub('[ -]', '_', name.lower())}")
        return known[self.language] if known else name

    def section(self, heading: str) -> dict[str, str]:
        """Return a whole section, for a page's script."""
        sections = (section(f"{file}.{heading}") for file in _CATALOGUE_FILES)
        return {name: text[self.language] for each in sections for name, text in each.items()}

    def criterion(self, name: str, *, lower_is_better: bool = False) -> str:
        title = self.titles[name][self.language] if name in self.titles else name
        title = self("name.overall") if name == OVERALL else title
        return self("note.lower", criterion=title) if lower_is_better else title

    def reason(self, reason: str, shown: Sequence[str] = (), method: str | None = None) -> str:
        """Return a judge's or a rater's words, with errors named as in the rest of the report.

        The judge knew the systems that it was `shown` as A, B and so on. A key goes before its words, which
        stay as they are, since an "A" may be an article.
        """

        def named(found: re.Match[str]) -> str:
            return "{} ({}): ".format(*(self.name(each, found[each]) for each in ("issue_type", "severity")))

        if method == CHECK:
            return check_reason(reason)[self.language]
        for names in _ERROR_NAMES:
            reason = names.sub(named, reason)
        used, key = set(_LETTER.findall(reason)), dict(zip(ascii_uppercase, shown, strict=False))
        if not used & key.keys():
            return diagnostic(reason)[self.language]  # a system's failure is its judgment's reason
        meant = (
            f"{letter} = {name}" for letter, name in key.items() if letter in used or len(key) <= _WHOLE_KEY
        )
        return self("reason.key", key=self.commas(meant), reason=reason)

    def failure(self, said: str) -> str:
        """Return why a call, a reply, a check or a system failed."""
        return with_cause(said)[self.language]

    def excerpt(self, text: str) -> str:
        """Return a case's text. A transcript's marks are in the report's language."""
        if not _ROLE_TAG.match(text):
            return text
        text = _ROLE_TAG.sub(lambda found: f"[{self.name('transcript_mark', found[1])}", text)
        return _PART_TAG.sub(lambda found: f"({self.name('transcript_mark', found[1])}) ", text)

    def commas(self, parts: Iterable[str]) -> str:
        return ("、" if self.language == "ja" else ", ").join(parts)

    def decision(self, decision: str | None) -> str:
        return self(f"decision.{decision or 'none'}")

    def sentences(self, parts: Iterable[str]) -> str:
        return ("" if self.language == "ja" else " ").join(parts)


def run_title(number: int, name: str | None) -> Text:
    """Return how a sentence names a saved run."""
    return message("runs.named_run" if name else "runs.run", number=number, name=name)


def one_line(text: str, limit: int = 2000) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def _style(spec: str) -> Style:
    return lambda value: _UNKNOWN if value is None else format(value, spec)


number, fine, signed = _style("z.2f"), _style("z.3f"), _style("+z.2f")
percent = _style("z.1%")
points = _style("+z.1%")  # a difference between two shares


def count(value: float | None) -> str:
    """Write a count, which averaging over repeats may have made fractional."""
    return _UNKNOWN if value is None else f"{value:z,.2f}".rstrip("0").rstrip(".")


def p_value(value: float | None) -> str:
    if value is None:
        return _UNKNOWN
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return _UNKNOWN
    return f"${dollars:,.4f}" if 0 < abs(dollars) < 0.1 else f"${dollars:,.2f}"


def interval(bounds: Interval | None, style: Style = number) -> str:
    return _UNKNOWN if bounds is None else f"[{style(bounds[0])}, {style(bounds[1])}]"


def usage_facts(usage: Usage, say: Words) -> list[str]:
    """Return a sentence each on the calls, their cost and their tokens."""
    return call_facts(usage, say) + token_facts(usage, say)


def call_facts(usage: Usage, say: Words) -> list[str]:
    facts = []
    if usage.system_calls or usage.system_cached:
        facts.append(say("fact.outputs", made=count(usage.system_calls), cached=count(usage.system_cached)))
    if usage.user_calls:
        facts.append(say("fact.user_calls", calls=usage.user_calls))
    # Judgments that the first release exported name no causes.
    by_cause = usage.failed_by_cause or ({"retried": usage.failed} if usage.failed else {})
    if failed := sum(by_cause.values()):
        made, causes = usage.calls + failed, _by_cause(by_cause, say)
        facts.append(say("fact.failed_calls", calls=made, failed=count(failed), causes=causes))
    elif usage.calls:
        facts.append(say("fact.calls", calls=usage.calls))
    if usage.cached:
        facts.append(say("fact.cached", cached=usage.cached))
    if usage.calls or usage.user_calls or (usage.system_calls and usage.cost != 0):
        facts.append(say("fact.no_cost") if usage.cost is None else say("fact.cost", cost=money(usage.cost)))
    return facts


def missing_facts(missing: Iterable[Missing], say: Words) -> list[str]:
    """Count the missing judgments by cause. A reply that was cut off or unreadable is no failed call."""
    by_cause = Counter[str]()
    for each in missing:
        by_cause[each.cause] += each.judgments
    causes = _by_cause(dict(by_cause.most_common()), say)
    return [say("fact.missing", count=by_cause.total(), causes=causes)] if by_cause else []


def _by_cause(counts: Mapping[str, int], say: Words) -> str:
    return say.commas(f"{say.name('cause', cause)} × {count(each)}" for cause, each in counts.items())


def explaining_facts(usage: Usage, say: Words) -> list[str]:
    """Say what `explain` paid for, apart from the run that it explained."""
    key = "fact.explaining" if usage.cost is None else "fact.explaining_cost"
    calls = usage.calls + sum(usage.failed_by_cause.values())
    return [say(key, calls=calls, cost=money(usage.cost))] if calls else []


def token_facts(usage: Usage, say: Words) -> list[str]:
    facts = []
    if usage.input_tokens or usage.output_tokens:
        facts.append(say("fact.tokens", input=count(usage.input_tokens), output=count(usage.output_tokens)))
    if usage.cache_read_tokens or usage.cache_write_tokens or usage.reasoning_tokens:
        read, written = count(usage.cache_read_tokens), count(usage.cache_write_tokens)
        reasoning = count(usage.reasoning_tokens)
        facts.append(say("fact.token_parts", read=read, written=written, reasoning=reasoning))
    return facts


def suite_arguments(suite: object, store: FilePath | None) -> str | None:
    """Return what names a suite and its store in a command, or None for a suite that is no file."""
    if not isinstance(suite, str | PathLike):
        return None
    path = fspath(suite)
    named = [f"./{path}" if path.startswith("-") else path, *(["--store", fspath(store)] if store else [])]
    return shlex.join(named)


def suggest_commands(steps: Iterable[tuple[str, ...]], arguments: str | None, say: Words) -> list[str]:
    """Return a sentence for each verb and its options. It names the user's suite, ready to be pasted."""
    return [
        say(f"command.{verb}", command=" ".join(["shinpan", verb, arguments, *map(shlex.quote, rest)]))
        for verb, *rest in steps
        if arguments
    ]
