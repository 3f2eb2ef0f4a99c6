"""Token probabilities. They are most of a reply's size, so only possible answers are decoded."""

from collections.abc import Iterable

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from shinpan.calls import Choice, Reply, may_be_answer
from shinpan.providers.faults import UNDECODABLE

ABSENT = Raw(b"null")


class _AlternativeToken(Struct, gc=False):
    token: str
    logprob: float | None = None


class _WrittenToken(Struct, gc=False):
    token: str
    logprob: float | None = None
    utf8: list[int] | None = msgspec.field(default=None, name="bytes")  # a token may be part of a character
    top_logprobs: Raw = ABSENT


_TOKENS = msgspec.json.Decoder(list[_WrittenToken] | None)
_ALTERNATIVES = msgspec.json.Decoder(list[_AlternativeToken] | None)


def choice(start: int, weighed: Iterable[tuple[str, float | None]]) -> Choice:
    """From (token, logprob) pairs with the chosen token first. It is usually listed again among the rest."""
    pairs = list(weighed)
    alternatives: dict[str, float] = {}
    for token, logprob in pairs:
        if logprob is not None:
            alternatives[token] = max(logprob, alternatives.get(token, logprob))
    return Choice(start, pairs[0][0], tuple(alternatives.items()))


def with_logprobs(reply: Reply, tokens: Raw) -> Reply:
    """Add a list of tokens in OpenAI's form. One that cannot be read leaves the reply unweighted."""
    spelled = bytearray()
    choices = []
    try:
        for token in _TOKENS.decode(tokens) or ():
            if may_be_answer(token.token):
                others = _ALTERNATIVES.decode(token.top_logprobs) or ()
                weighed = [(token.token, token.logprob), *((other.token, other.logprob) for other in others)]
                choices.append(choice(len(spelled), weighed))
            spelled.extend(token.utf8 or token.token.encode())
    except (*UNDECODABLE, ValueError):
        return reply
    return replace(reply, spelled=bytes(spelled), choices=tuple(choices)) if spelled else reply
