"""Questions from documents, of four kinds.

Code chooses the sentence that a question is about, so its quote is the document's own, and code checks
each reply against that sentence. A model then has one small job in each call, which a weak one can do.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, zip_longest

import polars as pl

from shinpan.data.document_text import UNSPACED, unwrapped
from shinpan.data.documents import Passage, find_quote
from shinpan.messages import message
from shinpan.methods.material import holds_a_verdict
from shinpan.methods.parsing import JsonNode, chosen, member, text_at
from shinpan.methods.reply_schemas import TEXT, one_of
from shinpan.origins import FROM_DOCUMENTS
from shinpan.providers.secrets import MASK, masked_document
from shinpan.runner.probes import ALTERATIONS
from shinpan.suite.models import Judge
from shinpan.text import Language, language_of, sentences, words
from shinpan.writing.attempts import Attempt, Dropped, Steps, ask
from shinpan.writing.case_file import Row, short_hash

PLAIN, TWO_PASSAGES, FALSE_PREMISE, UNANSWERABLE = "plain", "two_passages", "false_premise", "unanswerable"
COLUMNS = ("id", "input", "reference", "quote", "source", "quote_2", "source_2", "task", "group")

_MIX = (PLAIN, FALSE_PREMISE, PLAIN, TWO_PASSAGES, PLAIN, UNANSWERABLE, PLAIN)
_CALLS = {PLAIN: 1, FALSE_PREMISE: 1, TWO_PASSAGES: 3, UNANSWERABLE: 2}
_MOST_VISITS = 8  # to one passage
_NEAREST = 3  # passages beside its own that might answer an unanswerable question
_SEARCH_TERMS = 16
_LONGEST_QUESTION = 400
_SHORT_LINE = 45  # bytes

_CODE_BLOCK = re.compile(r"^ *(```|~~~).*?(?:^ *\1|\Z)", re.M | re.S)
_HEADING = re.compile(r"^ *#.*|^.*\n *[=\-~]{3,} *$|^.*\n *\|? *:?-{3,}.*$", re.M)  # or a table's header
_WRAPPED = re.compile(r"^(.*[^\n|])\n(?![ \t]*(?:\n|[-*+|>・]|\d+[.)] ))(?=\s*(.?))", re.M)
_CLAUSE = re.compile("[,;]|[^はもでに]、")
_CONTRAST = re.compile(r"\b(?:but|whereas)\b|[すんるい]が、")
_LEANS_BACK = re.compile(
    r"(?i)(?:it|its|they|their|this|these|that|those|such|otherwise|then|also|after that|if so|however)\b"
    r"|[こそ](?:れ|の|こ|ちら)|また、|ただし|なお"
)
_ABOUT_THE_TEXT = re.compile(
    r"(?i)\b(?:according to|based on|as (?:per|stated in|described in)) (?:the|this|that) (?:\w+ )?"
    r"(?:passage|document|text|article|section|excerpt|information|fact|context|topic|content|source)"
    r"|\b(?:this|the (?:above|given|provided|following)) "
    r"(?:passage|document|text|article|section|excerpt|information|fact|context|topic|page|paragraph|table)\b"
    r"|\bthe (?:passage|excerpt|belief|author)\b|\b(?:afore)?mentioned\b|\b(?:described|listed) above"
    r"|\bthe (?:document|text|article|fact) (?:say|state|mention|describe)|</?(?:topic|fact|passage|belief)"
    r"|(?:本文|文章|文中|資料|文書|記事|テキスト)(?:中|内)?(?:によ[るれ]|に基づ|では|で述べ|に(?:書かれ|記載))"
    r"|(?:この|その|上の)(?:文|資料|記事|段落|ページ|節|情報|事実)|上記|前述|本文|本書"
)
# A pointer to something that the question does not name.
_DANGLING = re.compile(
    r"(?i)\b(?:this|these|those)\b(?! (?:year|month|week))|^(?:\w+ ){1,3}(?:they|them|its)\b"
    r"|^[こそ](?:れ|の|ちら)"
)
_IN_OUR_PROMPTS = re.compile("audio guide|family ticket|音声ガイド|家族券")  # a weak model copies these
_YES_OR_NO = re.compile(r"(?i)(?:yes|no)(?:[,.]|$)|はい|いいえ")
_ASKS = re.compile(r"[?？؟]|(?:か|ください|たい|たいです)。?$")
_ASKS_WHY = re.compile(r"(?i)\bwhy\b|how come|なぜ|どうして|理由")
_ASKS_OTHERWISE = re.compile(
    r"(?i)^(?:is|are|does|do I|can|should|must|what|when|where|which|who|how)\b|[ぁ-ん]"
)
_NEGATION = re.compile(r"(?i)\b(?:not|no|never|cannot)\b|n['’]t\b|ない|ません|なかっ")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_HIRAGANA = re.compile("[ぁ-ん]")
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")
_JAPANESE_AMOUNT = re.compile(
    r"(?<![\dA-Za-z.,])\d[\d,.]*[万億]?"
    r"(?:円|[%％]|営業日|[かヶカ]月|[日週年時分秒]間?半?|[回歳件個人名台度]|段階|[ァ-ヶー]{2,})(?:以[内上下]|前|後|未満)?"
)
_NUMBER_WORDS = dict(zip(("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"), count(2)))
_STOP_WORD = re.compile(
    "the|and|for|are|was|were|can|could|will|would|should|must|may|does|did|has|have|had|you|your|our|its|"
    "they|their|this|that|these|those|what|when|where|which|who|why|how|much|many|long|not|any|all|with|from|"
    "into|than|then|there|about|also|but|get|yes|use|need|some|been|being|何|場合|必要|可能|方法"
)


@dataclass(frozen=True)
class _Fact:
    """A sentence of a passage."""

    passage: Passage
    quote: str

    @property
    def text(self) -> str:
        return unwrapped(self.quote)

    @property
    def language(self) -> Language:
        return language_of([self.passage.text])


class DocumentQuestions:
    """Asks of each passage once, in turns of the documents, before it asks of any twice."""

    origin = FROM_DOCUMENTS
    asking = ("input",)

    def __init__(self, passages: Sequence[Passage], about: str, seed: int, secrets: Collection[str]) -> None:
        self.about, self._seed = about, seed
        self.language = language_of([each.text for each in passages])
        by_source: dict[str, list[Passage]] = {}
        for each in sorted(passages, key=lambda each: short_hash(seed, each.text)):
            text, heading = masked_document(each.text, secrets), masked_document(each.heading, secrets)
            by_source.setdefault(each.source, []).append(Passage(each.source, each.number, text, heading))
        self._passages = [each for turn in zip_longest(*by_source.values()) for each in turn if each]

    def laps(self, written: Mapping[str, str]) -> Iterator[Iterator[Attempt]]:
        cases = Counter[int]()  # by the passage's place

        def attempts(visit: int) -> Iterator[Attempt]:
            for place in sorted(range(len(self._passages)), key=cases.__getitem__):
                passage = self._passages[place]
                if visit < len(facts := self._facts(passage)):
                    # A passage that has given nothing yet gets the easiest kind.
                    kind = PLAIN if visit and not cases[place] else _MIX[(place + 3 * visit) % len(_MIX)]
                    yield self._attempt(_id(passage, visit), kind, facts[visit:], is_first=not visit)

        for visit in range(_MOST_VISITS):
            yield attempts(visit)
            cases.update(at for at, each in enumerate(self._passages) if _id(each, visit) in written)

    def _attempt(self, id: str, kind: str, facts: Sequence[_Fact], *, is_first: bool) -> Attempt:
        fact, steps = facts[0], partial(self._plain, facts[0])
        if kind == FALSE_PREMISE and (belief := _false_belief(facts)):
            steps = partial(self._false_premise, *belief)
        elif kind == TWO_PASSAGES and len(self._passages) > 1:
            steps = partial(self._two_passages, fact)
        elif kind == UNANSWERABLE:
            steps = partial(self._unanswerable, fact, is_first)
        else:
            kind = PLAIN

        def case(writer: Judge) -> Steps[Row]:
            group = f"{fact.passage.source}#{fact.passage.number}"
            return (
                dict.fromkeys(COLUMNS, "")
                | {"id": id, "task": kind, "group": group}
                | (yield from steps(writer))
            )

        return Attempt(id, case, _CALLS[kind])

    def _facts(self, passage: Passage) -> list[_Fact]:
        """Return the sentences to ask about, first those that stand alone and have one clear answer."""

        def rank(quote: str) -> tuple[bool, bool, str]:
            is_involved = bool(_CONTRAST.search(quote) or (_CLAUSE.search(quote) and not _figures(quote)))
            has_no_subject = len(terms := _terms(quote)) < 4 and terms.isdisjoint(_terms(passage.heading))
            return (
                bool(_LEANS_BACK.match(quote)) or has_no_subject,
                is_involved,
                short_hash(self._seed, quote),
            )

        return [_Fact(passage, each) for each in sorted(_statements(passage), key=rank)]

    def _ask(
        self,
        writer: Judge,
        prompt: str,
        fact: _Fact,
        keys: Sequence[str],
        block: tuple[str, str],
        number: str = "",
    ) -> Steps[JsonNode]:
        shown = [*([("about", self.about)] if self.about else []), ("topic", fact.passage.heading), block]
        schema = dict.fromkeys(keys, TEXT)
        return ask(writer, prompt, fact.language, schema, shown, about=bool(self.about), number=number)

    def _plain(self, fact: _Fact, writer: Judge) -> Steps[Row]:
        # Small models write sound Japanese questions only when they are told what to ask for.
        number = max(_JAPANESE_AMOUNT.findall(fact.text), key=len, default="")
        keys, shown = ("answer", "question"), ("fact", fact.text)
        reply = yield from self._ask(writer, "case_question", fact, keys, shown, number)
        question, answer = _question(reply, fact), unwrapped(text_at(reply, "answer") or "")
        whole, asked, stated = f"{fact.passage.heading}\n{fact.text}", _terms(question), _terms(fact.text)
        told = _terms(answer) - asked
        if not answer or not _figures(f"{answer} {question}") <= _figures(whole):
            raise Dropped("unsupported")
        is_a_no = _NEGATION.search(answer) and _NEGATION.search(fact.text) and not _NEGATION.search(question)
        if _terms(answer) and not (told or is_a_no):
            raise Dropped("gives_the_answer")
        is_copied = bool(told & _figures(answer)) or 3 * len(told & stated) > 2 * len(told)
        # Users do ask in words of their own, but so does a model that has missed the sentence's point.
        in_its_words = asked & stated - _terms(fact.passage.heading)
        if not (is_copied and in_its_words) and not (
            yield from _is_answered(writer, question, [whole], fact)
        ):
            raise Dropped("unsupported")
        answer = answer if is_copied else fact.text
        return {"input": question, "reference": answer, **_cited(fact)}

    def _false_premise(self, fact: _Fact, belief: str, writer: Judge) -> Steps[Row]:
        wrong = _figures(belief) - _figures(fact.text)
        number = min(wrong, default="")
        reply = yield from self._ask(writer, "case_premise", fact, ("question",), ("belief", belief), number)
        question = _question(reply, fact)
        if wrong:
            keeps_it = wrong <= _figures(question)
        else:
            keeps_it = bool(_NEGATION.search(question)) == bool(_NEGATION.search(belief))
        may_ask_why = _ASKS_WHY.search(question) or not _ASKS_OTHERWISE.search(question)
        if not (keeps_it and may_ask_why):
            raise Dropped("no_false_premise")
        reference = message("writing.reference.false_premise", fact=fact.text)[fact.language]
        return {"input": question, "reference": reference, **_cited(fact)}

    def _two_passages(self, fact: _Fact, writer: Judge) -> Steps[Row]:
        first = yield from self._plain(fact, writer)
        own = _terms(fact.text)
        near = self._nearest(f"{fact.passage.heading} {fact.text}", fact.passage)
        # Each passage's first sentence to ask about is left for its own case.
        others = (each for facts in map(self._facts, near) for each in facts[1:] or facts)
        said = _terms(fact.passage.text)
        related = (each for each in others if _terms(each.text) - said and not _LEANS_BACK.match(each.quote))
        if not (other := max(related, key=lambda each: len(_terms(each.text) & own), default=None)):
            raise Dropped("one_passage")
        second = yield from self._plain(other, writer)
        for part, elsewhere in ((first, other), (second, fact)):
            told = _terms(part["reference"]) - _terms(part["input"])
            if (told or _terms(part["reference"])) <= _terms(elsewhere.passage.text):
                raise Dropped("one_passage")
        asked = [("question", part["input"]) for part in (first, second)]
        reply = yield from ask(writer, "case_join", fact.language, {"question": TEXT}, asked)
        question = _joined(first["input"], second["input"], reply, fact)
        reference = "\n".join(f"{part['input']} → {part['reference']}" for part in (first, second))
        return first | {
            "input": question,
            "reference": reference,
            "quote_2": second["quote"],
            "source_2": second["source"],
        }

    def _unanswerable(self, fact: _Fact, is_first: bool, writer: Judge) -> Steps[Row]:
        own = fact.passage
        shown = ("passage", own.text if is_first else f"{fact.text}\n\n{own.text}")
        question = _question(
            (yield from self._ask(writer, "case_gap", fact, ("missing", "question"), shown)), fact
        )
        near = [own, *self._nearest(question, own)]
        if _terms(question) <= _terms(" ".join(f"{each.heading} {each.text}" for each in near)):
            raise Dropped("answerable")
        if (yield from _is_answered(writer, question, [each.text for each in near], fact, in_doubt=True)):
            raise Dropped("answerable")
        return {"input": question, "reference": message("writing.reference.unanswerable")[fact.language]}

    def _nearest(self, text: str, own: Passage) -> list[Passage]:
        """Return the other passages that share the most words with a text. A rare word counts for more."""
        scores = pl.zeros(len(self._passages), eager=True)
        for term in sorted(_terms(text), key=lambda term: (-len(term), term))[:_SEARCH_TERMS]:
            holds = self._searched.str.contains(term, literal=True)
            scores += holds * math.log(1 + len(holds) / (1 + holds.sum()))
        best = scores.to_frame("score").with_row_index().filter(pl.col("score") > 0)
        places = best.top_k(_NEAREST + 1, by=["score", "index"]).sort("score", "index", descending=True)[
            "index"
        ]
        return [self._passages[place] for place in places if self._passages[place] is not own][:_NEAREST]

    @cached_property
    def _searched(self) -> pl.Series:
        texts = pl.Series([f"{each.heading} {each.text}" for each in self._passages])
        return texts.str.normalize("NFKC").str.to_lowercase()


def outdated(rows: Iterable[Mapping[str, str]], passages: Sequence[Passage]) -> Iterator[str]:
    """Yield the id of each case with a quote that its source, one of these documents, no longer holds."""
    texts: dict[str, list[str]] = {}
    for passage in passages:
        texts.setdefault(passage.source, []).append(" ".join(passage.text.split()))
    for row in rows:
        for end in ("", "_2"):
            quote, own = " ".join(row.get(f"quote{end}", "").split()), texts.get(row.get(f"source{end}", ""))
            if own and not any(quote in text for text in own):
                yield row.get("id", quote)
                break


def _id(passage: Passage, visit: int) -> str:
    return f"doc-{short_hash(passage.text, visit)}"


def _statements(passage: Passage) -> Iterator[str]:
    """Yield the sentences that state something, as the passage writes them."""
    text = passage.text
    for pattern in (_CODE_BLOCK, _HEADING):
        text = pattern.sub(lambda found: "\n" * len(found[0]), text)
    first, _, rest = text.partition("\n")
    if first.strip() in passage.heading:
        text = "\n" * (len(first) + 1) + rest
    text, end = _WRAPPED.sub(_unwrap, text), 0
    for sentence in sentences(text):
        start = text.index(sentence, end)
        end = start + len(sentence)
        is_unfit = sentence.endswith((*"?？:：",)) or MASK in sentence or holds_a_verdict(sentence)
        if not is_unfit and len(_terms(sentence)) > 2 and len(words(sentence)) > 4:
            yield passage.text[start:end]


def _unwrap(line: re.Match[str]) -> str:
    """Join a line to the next, unless it is as short as a heading. Every character keeps its place."""
    return f"{line[1]} " if len(line[1].encode()) >= _SHORT_LINE or line[2].islower() else line[0]


def _is_answered(
    writer: Judge, question: str, passages: Sequence[str], fact: _Fact, *, in_doubt: bool = False
) -> Steps[bool]:
    """Return `in_doubt` where the model says no, and yet gives an answer from the passages."""
    blocks = [*(("passage", each) for each in passages), ("question", question)]
    keys = {"found": TEXT, "stated": one_of(("yes", "no"))}  # asked for a bare verdict, small models say no
    reply = yield from ask(writer, "case_answered", fact.language, keys, blocks)
    found = _terms(said := text_at(reply, "found") or "")
    is_theirs = 3 * len(found & _terms(" ".join(passages))) >= 2 * len(found) > 2
    is_theirs |= bool(_YES_OR_NO.match(said))
    return chosen(member(reply, "stated"), ("yes", "no")) == "yes" or (in_doubt and is_theirs)


def _cited(fact: _Fact) -> Row:
    if (quote := find_quote(fact.quote, fact.passage)) is None:
        raise Dropped("no_quote")
    return {"quote": quote, "source": fact.passage.source}


def _false_belief(facts: Sequence[_Fact]) -> tuple[_Fact, str] | None:
    """Return a sentence, and its false version: with another number if one has a number, or else negated."""
    facts = sorted(facts, key=lambda each: len(each.text))  # a short one makes a single claim
    for fact in facts:
        belief = ALTERATIONS["number"](fact.text, "")
        if belief and _figures(belief) - _figures(fact.passage.text):
            return fact, belief
    for fact in facts:
        belief = ALTERATIONS["negation"](fact.text, "")
        if belief and len(_NEGATION.findall(f"{belief} {fact.text}")) == 1:
            return fact, belief
    return None


def _question(reply: JsonNode, fact: _Fact) -> str:
    """Return the reply's question, if a user who has not seen the passage could have typed it."""
    question, passage = unwrapped(text_at(reply, "question") or ""), fact.passage
    if not _ASKS.search(question) or len(question) > _LONGEST_QUESTION:
        raise Dropped("no_question")
    if language_of([question]) != fact.language or (
        _UNSPACED.search(question) and not _UNSPACED.search(passage.text)
    ):
        raise Dropped("other_language")
    if _ABOUT_THE_TEXT.search(question) or _DANGLING.search(question):
        raise Dropped("needs_the_text")
    whole = f"{passage.heading} {passage.text}".lower()
    is_ours = any(each not in whole for each in _IN_OUR_PROMPTS.findall(question.lower()))
    if is_ours or not _terms(question) & _terms(whole):
        raise Dropped("off_topic")
    return question


def _joined(first: str, second: str, reply: JsonNode, fact: _Fact) -> str:
    """Return the model's one message for two questions, or else the two in a row if it lost a part."""
    with suppress(Dropped):
        question = _question(reply, fact)
        if _terms(f"{first} {second}") <= _terms(question):
            return question
    return unwrapped(f"{first}\n{second}")


def _figures(text: str) -> set[str]:
    plain = unicodedata.normalize("NFKC", text).lower()
    spelled = {str(_NUMBER_WORDS[word]) for word in re.findall(r"[a-z]+", plain) if word in _NUMBER_WORDS}
    return spelled | {figure.replace(",", "") for figure in _FIGURE.findall(plain)}


def _terms(text: str) -> set[str]:
    """Return the stems of the words that carry meaning, and the numbers."""
    terms = _figures(text)
    for word in words(unicodedata.normalize("NFKC", text).lower()):
        if _STOP_WORD.fullmatch(word) or word in _NUMBER_WORDS or _FIGURE.fullmatch(word):
            continue
        if _UNSPACED.search(word):
            terms.add(max(_HIRAGANA.split(word), key=len))
        elif len(word) > 2:
            terms.add(re.sub(r"(?<=\w{3})(?:['’]s|ing|ed|es|e|s)$", "", word)[:6])
    return terms - {""}
