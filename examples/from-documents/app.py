"""A help-centre bot. It finds the passages that share the rarest runs of characters with a question.

Runs of characters need no word boundaries, so the same search serves English and Japanese.
"""

import json
import math
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
JAPANESE = re.compile("[ぁ-ヿ一-鿿]")
SENTENCE = re.compile(r".+?(?:。|\.\s|$)")
LEAST_MATCH = 0.15  # the share of a question that the best passage must hold
UNKNOWN = {
    "en": "I do not know. The help centre does not say.",
    "ja": "ヘルプに記載がないため、わかりません。",
}


def grams(text: str) -> set[str]:
    size = 2 if JAPANESE.search(text) else 4
    plain = " ".join(re.findall(r"\w+", text.lower()))
    runs = (plain[start : start + size] for start in range(len(plain) - size + 1))
    return {run for run in runs if not re.fullmatch("[ぁ-ゖ ]+", run)}  # hiragana alone is mostly grammar


class HelpCentre:
    """The passages of one language's documents. A passage is a paragraph, searched with its heading."""

    def __init__(self, folder: Path) -> None:
        self.passages = []
        for path in sorted(folder.iterdir()):
            text = re.sub(r"<[^>]*>|#", "", path.read_text(encoding="utf-8"))
            lines = [line.strip() for line in text.splitlines() if line.strip()]
            for heading, line in pairwise(lines):
                if line.endswith((".", "。")):
                    self.passages.append((path.name, line, grams(f"{heading} {line}")))
        self.passages_with = Counter(gram for *_, own in self.passages for gram in own)

    def weight(self, shared: set[str]) -> float:
        return math.fsum(math.log(len(self.passages) / (self.passages_with[gram] or 1)) for gram in shared)

    def search(self, asked: set[str]) -> list[tuple[str, str, set[str]]]:
        ranked = sorted(self.passages, key=lambda passage: -self.weight(asked & passage[2]))
        is_found = self.weight(asked & ranked[0][2]) > LEAST_MATCH * self.weight(asked)
        return ranked[: SETTINGS["passages"]] if is_found else []

    def best_sentences(self, asked: set[str], passages: list[str]) -> list[str]:
        sentences = [each.strip() for passage in passages for each in SENTENCE.findall(passage)]
        best = sorted(sentences, key=lambda each: -self.weight(asked & grams(each)))[: SETTINGS["sentences"]]
        return [each for each in sentences if each in best]


CENTRES = {language: HelpCentre(HERE / "docs" / language) for language in UNKNOWN}


def answer(case: dict) -> dict:
    question = case["input"]
    language = "ja" if JAPANESE.search(question) else "en"
    centre = CENTRES[language]
    found = centre.search(grams(question[: SETTINGS["searched_characters"]]))
    passages = [text for _, text, _ in found]
    sentences = centre.best_sentences(grams(question), passages)
    return {
        "output": ("" if language == "ja" else " ").join(sentences) or UNKNOWN[language],
        "context": passages,
        "retrieved": list(dict.fromkeys(name for name, _, _ in found)),
    }
