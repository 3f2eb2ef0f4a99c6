"""A help-centre bot. It finds the article that shares the rarest words with a question, and quotes it."""

import json
import math
import re
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
ARTICLES = (HERE / "help.txt").read_text(encoding="utf-8").splitlines()


def stems(text: str) -> list[str]:
    return [word.removesuffix("s")[:5] for word in re.findall(r"\w+", text.lower())]


INDEX = {article: set(stems(article)) for article in ARTICLES}
ARTICLES_WITH = Counter(stem for own in INDEX.values() for stem in own)


def search(question: str) -> str:
    searched = set(stems(question)[: SETTINGS["searched_words"]])

    def relevance(article: str) -> float:
        return math.fsum(math.log(len(INDEX) / ARTICLES_WITH[stem]) for stem in searched & INDEX[article])

    return max(ARTICLES, key=relevance)


def answer(case: dict) -> dict:
    article = search(case["question"])
    return {"output": SETTINGS["greeting"] + article, "context": [article]}
