"""Interface words in one language. They are in messages/reports.toml."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from shinpan.judgments import OVERALL
from shinpan.messages import entries, filled, section
from shinpan.text import Language, Text

# How a line of a reason starts where it lists an error: see `ListedError.summary` and `error_line`.
_ERROR_NAMES = (
    re.compile(r"^(?P<issue_type>[\w -]{1,40}) \((?P<severity>\w{1,20})\): ", re.MULTILINE),
    re.compile(r"^(?P<severity>\w{1,20}) \| (?P<issue_type>[\w -]{1,40}) \| ", re.MULTILINE),
)


@dataclass(frozen=True)
class Words:
    language: Language
    titles: Mapping[str, Text] = field(default_factory=dict)  # of the criteria that shinpan has named

    def __call__(self, key: str, /, **values: object) -> str:
        return filled(entries("reports")[key], self.language, values)

    def name(self, section: str, name: str) -> str:
        """The word for a name from an open set, such as a cause. A user's own name stays as it is."""
        known = entries("reports").get(f"{section}.{re.sub('[ -]', '_', name.lower())}")
        return known[self.language] if known else name

    def section(self, heading: str) -> dict[str, str]:
        """A whole section, for a page's script."""
        return {name: text[self.language] for name, text in section(f"reports.{heading}").items()}

    def criterion(self, name: str, *, lower_is_better: bool = False) -> str:
        title = self.titles[name][self.language] if name in self.titles else name
        title = self("name.overall") if name == OVERALL else title
        return self("note.lower", criterion=title) if lower_is_better else title

    def reason(self, reason: str) -> str:
        """A judge's or a rater's words, with our names for errors as the rest of the report gives them."""

        def named(found: re.Match[str]) -> str:
            return "{} ({}): ".format(*(self.name(each, found[each]) for each in ("issue_type", "severity")))

        for names in _ERROR_NAMES:
            reason = names.sub(named, reason)
        return reason

    def decision(self, decision: str | None) -> str:
        return self(f"decision.{decision or 'none'}")

    def sentences(self, parts: Iterable[str]) -> str:
        return ("" if self.language == "ja" else " ").join(parts)
