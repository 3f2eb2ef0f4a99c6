"""Interface words in one language. They are all in words.toml."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from shinpan.judgments import OVERALL
from shinpan.text import Language, Text


@cache
def catalogue() -> dict[str, Text]:
    sections = tomllib.loads(files("shinpan.reports").joinpath("words.toml").read_text(encoding="utf-8"))
    return {f"{name}.{key}": Text(*pair) for name, words in sections.items() for key, pair in words.items()}


@dataclass(frozen=True)
class Words:
    language: Language

    def __call__(self, key: str, /, **values: object) -> str:
        return catalogue()[key][self.language].format(**values)

    def name(self, section: str, name: str) -> str:
        """The word for a name from an open set, such as a cause. A user's own name stays as it is."""
        known = catalogue().get(f"{section}.{re.sub('[ -]', '_', name.lower())}")
        return known[self.language] if known else name

    def section(self, section: str) -> dict[str, str]:
        """A whole section, for a page's script."""
        keys = (key.partition(".") for key in catalogue())
        return {name: catalogue()[f"{own}.{name}"][self.language] for own, _, name in keys if own == section}

    def criterion(self, name: str) -> str:
        return self("name.overall") if name == OVERALL else name

    def sentences(self, parts: list[str]) -> str:
        return ("" if self.language == "ja" else " ").join(parts)
