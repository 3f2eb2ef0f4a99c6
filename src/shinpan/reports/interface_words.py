"""Interface words in one language. They are in messages/reports.toml."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from shinpan.judgments import OVERALL
from shinpan.messages import entries, section
from shinpan.text import Language, Text


@dataclass(frozen=True)
class Words:
    language: Language
    titles: Mapping[str, Text] = field(default_factory=dict)  # of the criteria that shinpan has named

    def __call__(self, key: str, /, **values: object) -> str:
        return entries("reports")[key][self.language].format(**values)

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

    def decision(self, decision: str | None) -> str:
        return self(f"decision.{decision or 'none'}")

    def sentences(self, parts: Iterable[str]) -> str:
        return ("" if self.language == "ja" else " ").join(parts)
