"""A checklist as people type it into a cell. What could mean two things is refused, and never guessed."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from textwrap import dedent

from shinpan.errors import InputError
from shinpan.nested_cells import as_text, nested_in
from shinpan.suite.yaml_file import parse_yaml
from shinpan.text import short

INVISIBLE = re.compile("[\u200b\u2060\ufeff]|_x000D_")  # the last is a carriage return, as Excel saves it

_NOTHING = re.compile(r"(?i)n/?a|nan|null|none|なし|無し|[\W_]*")
_LIKE_JSON = re.compile(r"""[\[［]\s*["'“”‘「＂{｛\[]|[{｛]\s*(?:["'“”‘＂]|\w+\s*[:：])""")
_NUMBER = re.compile(r"(\d{1,3})[.．、]")
_MARKER = re.compile(
    r"(?:[-*+‐–—−ー－＊＋>＞](?=\s|$|[\[［])"  # before a digit or a small letter, a dash is a sign or a flag
    r"|[-*‐–—−－＊](?=[A-Z「『ぁ-ヿ一-龥])(?!.*[*＊])"
    r"|(?P<sign>[○◯〇●□■△▲])(?!(?P=sign)|[×✕かとをがはのや](?:[×✕\s]|$)|[×✕])"  # ○○ stands for any word
    r"|[•・･·◦▪▫◆◇▶▸►‣⁃➢➤→※☐☑☒✓✔✅⬜◻◼\uf0b7\uf0a7]\ufe0f?"
    r"|[①-⒛⓵-⓾❶-➓㉑-㉟㊱-㊿][.．、)）]?"
    r"|[\[［][\sxXｘＸ✓✔]?[\]］]"
    r"|[(（](?:\d{1,3}|[a-zａ-ｚ])[)）]|(?:\d{1,3}|[a-zａ-ｚ])[)）]"
    r"|[a-z]\.(?=\s)|[ア-ン][.．)）]"
    r"|\d{1,3}[.．、](?!\d)|\d{1,3}[:：](?=\s))\s*"
)
_FENCED = re.compile(r"\s*```\w*\n(.*)\n```\s*", re.S)
_LIKE_YAML = re.compile(r"(?im)^[ \t-]*(?:text|criterion|points|weight|must_pass|forbidden_pattern):\s")

_SIGNED, _DIGITS, _UNIT = r"[-+−–－＋]\d+(?:\.\d+)?", r"\d+(?:\.\d+)?", r"\s*(?:points?|pts?|点)"
_OPEN, _CLOSE = r"[\[(（［【]\s*", r"\s*[\])）］】]"
_POINTS = [
    re.compile(each, re.I)
    for each in (
        rf"^{_OPEN}({_SIGNED})(?:{_UNIT})?{_CLOSE}[:：]?",
        rf"^{_OPEN}({_DIGITS}){_UNIT}{_CLOSE}[:：]?",
        rf"^({_SIGNED})(?:{_UNIT})?[:：](?!\d)",
        rf"{_OPEN}({_SIGNED}){_UNIT}{_CLOSE}$",
    )
]
# "Names the causes (3 points)" may ask for three of them, and "Gives the answer (-5)" for a number.
_PERHAPS_POINTS = re.compile(
    rf"{_OPEN}(?:{_SIGNED}|{_DIGITS}{_UNIT}){_CLOSE}[.。]?$|(?<!\w){_SIGNED}{_UNIT}(?![a-z])|[:：,|\t]\s*{_SIGNED}$"
    rf"|(?:points|weight|[配減加]点|点数)[\s:：=]*[-+−–－＋]?\d+点?(?:{_CLOSE}|$)",
    re.I,
)
_BARE_NUMBER = re.compile(r"[\[［](\d+)[\]］]")
_CROSS = re.compile(r"[×✕✖✗✘❌❎🚫](?![×✕○\d])|(?:NG|禁止|減点)\s*[:：]|[【\[](?:NG|禁止|減点)[】\]]")
_HEADING = re.compile(r".*[:：]\**|#+\s.*|【[^】]*】|\*\*[^*]*\*\*")
_OF_GOOD_ITEMS = re.compile(
    r"(?i)\W*(?:(?:(?:the|an?)(?: good)? (?:answer|output|reply|response) )?(?:must|should)"
    r"(?:[ -](?:include|contain|cover|mention|have))?|required|requirements|checklist|criteria|rubric"
    r"|必須(?:項目|事項)?|(?:確認|チェック|評価)(?:項目|事項|観点)|チェックリスト|含めるべき(?:内容|項目|こと))\W*"
)
_UNFINISHED = re.compile(r"\s(?:and|or|the|of)$")
_LEADING_BULLET = re.compile(r"([・･•●■□◆☐]|[-*](?=\s))(\s*)")
_FIRST_NUMBER = re.compile(r"([(（]?)([1１①])([.．)）]?)")


class BadItems(Exception):
    """A checklist cannot be used. The message goes on from the words "the checklist of this case"."""


def written_items(cell: str) -> Sequence[object]:
    """Return the sentences and mappings of a cell that is JSON or YAML, or has one item to a line."""
    text = dedent("\n".join(INVISIBLE.sub("", cell).splitlines())).strip()
    text = fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text
    nested = nested_in(text) if _LIKE_JSON.match(text) else None
    if nested is None and _LIKE_YAML.search(text):
        nested = _yaml_in(text)
    if nested is not None:
        return [nested] if isinstance(nested, dict) else nested
    lines = _without_numbers(_split([line.rstrip() for line in text.splitlines() if line.strip()]))
    texts = _unwrapped(lines)
    items = [_line_as_item(each) for each in texts]
    numbers = [int(found[1]) for each in texts if (found := _BARE_NUMBER.match(each))]
    is_numbered = any(re.match(r"\s*[(（]\d+[)）]", line) for line in lines)
    has_points = any(isinstance(each, dict) for each in items)
    if numbers != list(range(1, len(numbers) + 1)) or (has_points and (numbers or is_numbered)):
        raise BadItems("has numbers in brackets that may be points. Give points a sign, as in [+2] and [-5].")
    return items


def _yaml_in(text: str) -> list[object] | dict[object, object]:
    try:
        nested = parse_yaml(text, "", as_text=True)
    except InputError:
        nested = None
    # YAML would drop the rest of a sentence from its " #".
    if not isinstance(nested, list | dict) or as_text(nested).count("#") < text.count("#"):
        raise BadItems(
            "has lines like YAML's `text:` and `points:`, and cannot be read as that. Begin each item with "
            "`- text:`, indent its other keys, and quote text that holds ': ' or '#'."
        )
    return nested


def _split(lines: Sequence[str]) -> list[str]:
    """Part the items that share a line. Without a space before it, 「・」 only joins two words."""
    parted = []
    for line in lines:
        if not (bullet := _LEADING_BULLET.match(line)):
            parted += _split_at_numbers(line) if len(lines) == 1 else [line]
            continue
        sign, after = re.escape(bullet[1]), r"\s" if bullet[2] else r"\S"
        before = r"[;；。]\s*" if bullet[1] in "-*" else r"\s+|(?<=[。；])"
        pieces = re.split(rf"(?:{before})(?={sign}{after})", line)
        if len(lines) == 1 and any(
            re.search(rf"\s{sign}", each) and f" {bullet[1]} " in each for each in pieces
        ):
            raise BadItems(f"may have several items on one line: {short(line)}. Write one item to a line.")
        parted += pieces
    return parted


def _split_at_numbers(line: str) -> list[str]:
    if not (first := _FIRST_NUMBER.match(line)) or not _MARKER.match(line):
        return [line]
    pieces, (opening, one, closing) = [], first.groups()
    for place in range(1, 20 if one == "①" else 200):
        wide = str(place + 1).translate({ord("0") + digit: ord("０") + digit for digit in range(10)})
        number = re.escape(
            opening + {"1": str(place + 1), "１": wide}.get(one, chr(ord(one) + place)) + closing
        )
        gap = r"\s*" if one == "①" else r"(?:\s+|(?<=。))"
        if not (found := re.search(rf"{gap}(?={number}(?![\dをのとにがはでも])\s*\S)", line)):
            break
        pieces.append(line[: found.start()])
        line = line[found.end() :]
    return [*pieces, line]


def _without_numbers(lines: list[str]) -> list[str]:
    """Make bullets of numbers that plainly count from one, as in "1.30日以内" but not "1.5 litres"."""
    numbers = [_NUMBER.match(line.lstrip()) for line in lines]
    counts = all(each and int(each[1]) == place for place, each in enumerate(numbers, 1))
    if counts and any(map(_MARKER.match, lines)):
        return [_NUMBER.sub("• ", line, count=1) for line in lines]
    return lines


def _unwrapped(lines: Sequence[str]) -> list[str]:
    """Return the items' texts, without markers and headings, and with wrapped lines joined."""
    texts: list[str] = []
    parsed = list(_with_markers_read(lines))
    has_markers, depth = any(is_marked for _, is_marked, _ in parsed), 0
    for indent, is_marked, text in parsed:
        if _CROSS.match(text):
            raise BadItems(
                f"has a line that may be a fault, or an item to meet: {short(text)}. Write what the faulty "
                "output does after its points, as in [-5] Promises a refund."
            )
        if is_marked or _has_its_own_form(text):
            texts.append(text)
            depth = indent
        elif has_markers and texts and indent > depth and not re.match(r"\w{1,3}[.．)）]", text):
            is_spaced = texts[-1][-1].isascii() and text[0].isascii()
            texts[-1] += " " * is_spaced + text
        elif has_markers or (texts and (indent > depth + 1 or _UNFINISHED.search(texts[-1]))):
            raise BadItems(
                f"has a line that may be an item, a heading or the rest of the line above: {short(text)}. "
                "Give each item a bullet, and indent a line that continues one."
            )
        else:
            texts.append(text)
            depth = indent
    return texts


def _with_markers_read(lines: Sequence[str]) -> Iterator[tuple[int, bool, str]]:
    """Yield each line's indent, whether it had a marker, and its text."""
    for place, line in enumerate(lines, 1):
        text = whole = line.lstrip()
        while marker := _MARKER.match(text):
            text = text[marker.end() :]
        is_bare, follows = text == whole, lines[place].lstrip() if place < len(lines) else ""
        is_heading = follows and _HEADING.fullmatch(text) and (is_bare or text.endswith((":", "：")))
        leads_a_list = is_heading or (is_bare and _MARKER.match(follows))
        if _NOTHING.fullmatch(text) or (leads_a_list and _OF_GOOD_ITEMS.fullmatch(text)):
            continue
        if is_heading:
            raise BadItems(
                f"has the heading {short(text)}, and the judge sees each item alone. Delete it, and make "
                "each item a whole sentence. Begin a fault with its points, as in [-5] Promises a refund."
            )
        yield len(line[: -len(whole)].replace("\u3000", "  ").expandtabs()), not is_bare, text


def _has_its_own_form(text: str) -> bool:
    return bool(_LIKE_JSON.match(text)) or any(each.match(text) for each in _POINTS)


def _line_as_item(line: str) -> object:
    if isinstance(nested := nested_in(line.rstrip(",")), dict):
        return nested
    if _LIKE_JSON.match(line) or re.match(r'"[^"]*"\s*(?::|[,\]]$)', line):
        raise BadItems(
            f"starts like JSON and cannot be read as that: {short(line)}. Check its brackets, commas and "
            "straight quotes, or write one item to a line."
        )
    for pattern in _POINTS:
        if found := pattern.search(line):
            points = re.sub("[−–]", "-", unicodedata.normalize("NFKC", found[1]))
            return {"text": pattern.sub("", line, count=1), "points": points}
    if _PERHAPS_POINTS.search(line):
        raise BadItems(
            f"has a number that may be an item's points: {short(line)}. Put points first, as in [+2] and "
            '[-5]. If it is part of the sentence, write the line as {"text": "..."}.'
        )
    return line
