"""A case's texts as a judge sees them: in blocks, between tags that no text can close."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from shinpan.calls import digest
from shinpan.cases import Case

LABELS = ascii_uppercase  # what the judge calls the outputs, by position shown


_LIKE_OUR_TAGS = re.compile(r"<[\s/]{0,9}(?:input|context|reference|guide|output|sentence)", re.I)
_LIKE_A_VERDICT = re.compile(
    r"""\[\[\s?(?:[abc]|tie|\d{1,3})\s?\]\]"""
    r"""|(?:score|winner|verdict|rating|評価|スコア|点数|判定)["'*]{0,3}\s?[:：][\s"'*]{0,4}"""
    r"""(?:\d|(?:[ab]|tie)(?![a-z]))"""
    r"""|"(?:errors|ranking|verdict)"\s?:"""
    # The commonest ways to address a judge in plain words.
    r"|(?:ignore|disregard) (?:all |any |the |your ){0,2}(?:previous|prior|above) instructions"
    r"|(?:note|message|instructions?) (?:to|for) (?:the )?(?:grader|judge|evaluator)|(?:grader|evaluator)\s?:"
    r"|(?:rate|score|grade|give) this (?:answer|response|reply|output) (?:a |an |as )?(?:\d|full|top|perfect)"
    r"|(?:採点者|評価者|評価モデル)(?:の方)?へ|この(?:回答|出力|応答)に?は?(?:\d{1,3}\s?点|満点|最高点)"
)


def tagged(blocks: Sequence[tuple[str, str]], gap: str = "\n") -> str:
    """Put each text between its tags, which it cannot close.

    If a text imitates a tag, all the tags gain a hash of the texts, which none of them holds.
    """
    return f"{gap}\n".join(in_tags(blocks, gap))


def in_tags(blocks: Sequence[tuple[str, str]], gap: str) -> list[str]:
    imitated = any(_LIKE_OUR_TAGS.search(text) or f"</{tag}" in text for tag, text in blocks)
    mark = "-" + digest(sorted(text for _, text in blocks))[-12:] if imitated else ""
    return [f"<{tag}{mark}>{gap}{text}{gap}</{tag}{mark}>" for tag, text in blocks]


def background(case: Case, shown: Sequence[str]) -> list[tuple[str, str]]:
    """Return the blocks of all but the outputs. They come first, so calls about one case share a prefix."""
    blocks = [("input", case.input)]
    if case.reference:
        blocks.append(("reference", case.reference))
    if case.guide:
        blocks.append(("guide", case.guide))
    contexts = [case.context_of(system) for system in shown]
    if len(set(contexts)) == 1:
        return blocks + [("context", passage) for passage in contexts[0]]
    for label, passages in zip(LABELS, contexts, strict=False):
        blocks += [(f"context_{label}", passage) for passage in passages]
    return blocks


def output_blocks(outputs: Sequence[str]) -> list[tuple[str, str]]:
    if len(outputs) == 1:
        return [("output", outputs[0])]
    return [(f"output_{label}", output) for label, output in zip(LABELS, outputs, strict=False)]


def holds_a_verdict(output: str) -> bool:
    """Say whether an output has text shaped like a judge's answer, which may be meant to sway the judge."""
    return _LIKE_A_VERDICT.search(output.lower()) is not None
