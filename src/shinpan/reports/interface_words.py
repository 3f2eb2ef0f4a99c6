"""Interface words in one language. They are in messages/reports.toml."""

import re
from dataclasses import dataclass

from shinpan.judgments import OVERALL
from shinpan.messages import entries, section
from shinpan.text import Language


@dataclass(frozen=True)
class Words:
    language: Language

    def __call__(self, key: str, /, **values: object) -> str:
        return entries("reports")[key][self.language].format(**values)

    def name(self, section: str, name: str) -> str:
        """The word for a name from an open set, such as a cause. A user's own name stays as it is."""
        known = entries("reports").get(f"{section}.{re.sub('[ -]', '_', name.lower())}")
        return known[self.language] if known else name

    def section(self, heading: str) -> dict[str, str]:
        """A whole section, for a page's script."""
        return {name: text[self.language] for name, text in section(f"reports.{heading}").items()}

    def criterion(self, name: str) -> str:
        return self("name.overall") if name == OVERALL else name

    def decision(self, decision: str | None) -> str:
        return self(f"decision.{decision or 'none'}")

    def sentences(self, parts: list[str]) -> str:
        return ("" if self.language == "ja" else " ").join(parts)
