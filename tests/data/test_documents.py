"""Documents as passages, and the quotes that are found in them."""

import os
import random
import re
import textwrap

import pytest

from shinpan.data import documents
from shinpan.data.documents import Passage, find_quote, is_document, read_documents
from shinpan.errors import InputError
from tests.support.pdfs import SCAN, UNMAPPED, page_of, pdf_of

REFUNDS = "A refund reaches your card within five working days of the return."
REPAIRS = "A repair takes two weeks, and we lend you a kettle in the meantime."
JAPANESE = "返品は、商品の到着から三十日以内に限り承ります。送料はお客様のご負担となります。"


def read(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_documents([folder])


def texts(found):
    return [passage.text for passage in found.passages]


def prose(topic, count=6):
    return " ".join(
        f"Rule {number} about {topic} holds for every order that is placed." for number in range(count)
    )


def test_markdown_is_cut_at_its_headings_without_what_no_reader_sees(tmp_path):
    page = (
        "---\ntitle: Help\ntags: [NOISE]\n---\nimport NOISE from './x';\n\n[![NOISE](a.svg)](b)\n\n"
        "- [NOISE](#a)\n- [NOISE](#b)\n\n<!-- NOISE\n\nNOISE -->\n\n<div hidden>\n\nNOISE\n\n</div>\n\n"
        f"# Billing\n\n## **Refunds** {{#refunds}}\n\n{prose('refunds')}\n\n```sh\n# no heading\n```\n\n"
        f"Repairs\n-------\n\n{prose('repairs')} <!-- NOISE --><span hidden>NOISE</span>\n"
    )
    first, second = read(tmp_path, {"help/FAQ.MDX": page}).passages
    assert first.text.endswith("# no heading\n```")
    assert "NOISE" not in first.text
    assert first.heading == "Help > Billing > Refunds"
    assert second == Passage(
        "help/FAQ.MDX", 2, f"Repairs\n-------\n\n{prose('repairs')}", "Help > Billing > Repairs"
    )


def test_restructured_text_has_headings_and_no_directives(tmp_path):
    page = (
        f"====\nHelp\n====\n\n.. toctree::\n\n   NOISE\n\nNOISE ...... 3\n\nRefunds\n=======\n\n{REFUNDS}\n"
    )
    [passage] = read(tmp_path, {"help.rst": page}).passages
    assert (passage.heading, passage.text) == ("Help > Refunds", f"Refunds\n=======\n\n{REFUNDS}")


def test_html_is_its_visible_text(tmp_path):
    page = (
        "<title>Help</title><style>.secret, #x {display: none} @media print {.wide {display: none}}</style>"
        "<header><a href=/>NOISE</a> NOISE</header><nav>NOISE</nav><script>NOISE</script>"
        "<ul><li><a href=#a>NOISE</a><li><a href=#b>NOISE</a></ul><h2>C#<a class=headerlink>NOISE</a></h2>"
        "<p class=wide>Fish &amp; <b>ch</b>ips<span hidden>NOISE</span> are <a href=/x>served</a>\n daily."
        "<p class=secret>NOISE<p style='display:none'>NOISE<p><ruby>返品<rt>NOISE</rt></ruby>は\n無料<br>です"
        "<table><tr><th>Plan<th>Price<tr><td>Pro<td>20</table><footer>NOISE</footer></body></html><p>The end"
    )
    [passage] = read(tmp_path, {"help.html": page}).passages
    shown = [
        "C#",
        "Fish & chips are served daily.",
        "返品は無料\nです",
        "Plan | Price",
        "Pro | 20",
        "The end",
    ]
    assert (passage.heading, passage.text.split("\n\n")) == ("Help > C#", shown)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp932", "euc_jp", "iso2022_jp"])
def test_any_encoding_and_line_end_gives_the_same(tmp_path, encoding):
    found = read(tmp_path, {"a.TXT": f"{JAPANESE}\r\n{JAPANESE}\r\n".encode(encoding)})
    assert texts(found) == [f"{JAPANESE}\n{JAPANESE}"]


@pytest.mark.parametrize(
    ("declared", "encoding", "text"),
    [("Shift_JIS", "cp932", "①髙"), ("koi8-r", "koi8-r", "Да"), ("Shift_JIS", "utf-8", "返品")],
)
def test_a_pages_own_charset_is_used_unless_it_was_saved_again(tmp_path, declared, encoding, text):
    assert texts(read(tmp_path, {"a.htm": f"<meta charset={declared}><p>{text}".encode(encoding)})) == [text]


@pytest.mark.parametrize(
    ("sentence", "least", "most"), [("Rule {} holds here. ", 300, 1000), ("規則{}を守ります。", 150, 600)]
)
def test_a_long_paragraph_is_cut_at_its_sentences(tmp_path, sentence, least, most):
    found = texts(read(tmp_path, {"a.txt": (whole := "".join(map(sentence.format, range(400))))}))
    assert all(least <= len(text) <= most and text.endswith((".", "。")) for text in found)
    assert "".join(found).replace(" ", "") == whole.replace(" ", "")


@pytest.mark.parametrize("suffix", [".md", ".txt"])
def test_passages_are_slices_of_any_file_and_quote_themselves(tmp_path, suffix):
    draw = random.Random(0)
    marks = [
        "\n",
        "\n\n",
        "\r\n",
        "\n# ",
        "\n- ",
        "\n```\n",
        "\n===\n",
        "<!--",
        "-->",
        "**",
        "[a](b)",
        "\x0c",
        "\u2028",
    ]
    pieces = [*marks, " ", "。", ". ", "<div>", "x" * 700, "あ" * 400, REFUNDS, JAPANESE]
    for number in range(40):
        path = tmp_path / f"{number}{suffix}"
        path.write_bytes(f"{REPAIRS}\n\n{''.join(draw.choices(pieces, k=60))}".encode())
        passages = read_documents([path]).passages
        assert all(each.text in path.read_text("utf-8") and len(each.text) <= 1400 for each in passages)
        assert find_quote(passages[0].text, passages[0]) in passages[0].text


def test_boilerplate_is_dropped_and_editions_of_one_document_are_read_once(tmp_path):
    footer = "Copyright by the company. No part of this page may be copied."
    found = read(tmp_path / "site", {f"{n}.md": f"{prose(n)}\n\n{footer}" for n in "abc"})
    assert texts(found) == [prose(n) for n in "abc"]
    shared = "\n\n".join(map(prose, "wxyz"))
    found = read(tmp_path / "editions", {f"{n}.md": f"{shared}\n\n{prose(n)}" for n in "abc"})
    assert "\n\n".join(texts(found)) == "\n\n".join(map(prose, "wxyzabc"))


def test_sources_are_unique_and_a_file_is_read_once(tmp_path):
    read(tmp_path, {"en/a.md": REFUNDS, "ja/a.md": JAPANESE, "en/sub/b.md": REPAIRS})
    found = read_documents([tmp_path / "en", tmp_path / "ja/a.md", tmp_path / "en/sub"])
    assert [each.source for each in found.passages] == ["en/a.md", "en/sub/b.md", "ja/a.md"]
    assert (found.count, found.unread) == (3, ())
    assert [is_document(tmp_path / name) for name in ("en", "a.PDF", "a.docx", "a.csv")] == [True] * 3 + [
        False
    ]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs POSIX")
def test_tools_folders_loops_and_pipes_are_not_read(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "self.md").symlink_to("self.md")
    os.mkfifo(tmp_path / "pipe.pdf")
    others = dict.fromkeys(
        (".git/a.md", "node_modules/a.md", "env/a.md", "env/pyvenv.cfg", "~$a.docx"), REPAIRS
    )
    found = read(tmp_path, {"a.md": REFUNDS, **others})
    assert texts(found) == [REFUNDS]
    assert [each.partition(":")[0] for each in found.unread] == ["pipe.pdf", "self.md"]


def test_a_pdf_is_read_without_its_running_header_and_page_numbers(tmp_path):
    pages = (
        page_of("The kettle manual", top=770)
        + page_of(topic, size=18)
        + page_of(*textwrap.wrap(prose(topic), 70), top=720)
        + page_of(number, top=30)
        for number, topic in enumerate(("Refunds", "Repairs"), 1)
    )
    found = read(tmp_path, {"a.pdf": pdf_of(*pages, b"", password="")})
    assert texts(found) == [f"{topic}\n\n{prose(topic)}" for topic in ("Refunds", "Repairs")]
    assert not found.unread


def test_the_pages_that_cannot_be_read_are_named(tmp_path):
    found = read(
        tmp_path, {"a.pdf": pdf_of(page_of(REFUNDS), SCAN, SCAN + page_of("Scan 3"), UNMAPPED, SCAN)}
    )
    assert texts(found) == [REFUNDS]
    assert re.match(r"a.pdf: pages 2-3, 5 are scanned.* Page 4 is garbled", found.unread[0])


UNUSABLE = {
    "scan.pdf": (lambda: pdf_of(SCAN), "it is scanned"),
    "locked.pdf": (lambda: pdf_of(page_of(REPAIRS), password="x"), "it is encrypted"),
    "garbled.pdf": (lambda: pdf_of(UNMAPPED), "it is garbled"),
    "half.pdf": (lambda: pdf_of(page_of(REPAIRS))[:400], "it is damaged"),
    "spoiled.pdf": (
        lambda: pdf_of(page_of(REPAIRS)).replace(b"stream\nx\x9c", b"stream\n\xff\xff"),
        "it is damaged",
    ),
    "inflating.pdf": (lambda: pdf_of(b"q Q " * 2**20), "it unpacks to far more"),
    "larger.pdf": (lambda: pdf_of(b" " * 2**25), "it unpacks to far more"),
    "blank.pdf": (lambda: pdf_of(b""), "it is empty"),
    "empty.pdf": (lambda: b"", "it is empty"),
    "empty.md": (lambda: "# Title\n", "it is empty"),
    "picture.txt": (lambda: bytes(range(256)), "it is not text"),
    "app.html": (lambda: "<div id=root></div><script src=app.js></script>", "it shows no text until"),
    "deep.html": (lambda: "<div>a" * 3000, "its tags are nested"),
    "slides.pptx": (lambda: b"PK\x03\x04", "shinpan does not read .pptx"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_a_file_that_cannot_be_used_is_named_with_its_cause(tmp_path, name, capsys):
    content, cause = UNUSABLE[name]
    found = read(tmp_path, {"good.md": REFUNDS, name: content()})
    assert (found.count, len(found.unread), capsys.readouterr().err) == (1, 1, "")
    assert found.unread[0].startswith(f"{name}: {cause}")
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        read_documents([tmp_path, tmp_path / name])
    (tmp_path / "good.md").unlink()
    with pytest.raises(InputError, match=f"no document can be read. {name}: {cause}"):
        read_documents([tmp_path])


@pytest.mark.parametrize("limit", [name for name in vars(documents) if name.startswith("MAX_")])
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(documents, limit, 1)
    with pytest.raises(InputError, match="the limit of"):
        read(tmp_path, {"a.md": REFUNDS, "b.pdf": pdf_of(page_of(REPAIRS), SCAN)})


@pytest.mark.parametrize(
    ("text", "quote", "found"),
    [
        ("It takes five\n   days. Or more.", "takes five days.", "takes five\n   days."),
        ("Within **30 days** at most", "30 days at most", "**30 days** at most"),
        (
            "See [the form](a.html) for it’s “terms”",
            '"the form for it\'s "terms"."',
            "the form](a.html) for it’s “terms",
        ),
        ("> It takes\n> five days", "It takes five days", "It takes\n> five days"),
        ("Bring:\n- a card\n- a box", "Bring: - a card - a box", "Bring:\n- a card\n- a box"),
        ("返品は３０日\n以内、ｶﾞｲﾄﾞを参照", "「30日以内、ガイド」", "３０日\n以内、ｶﾞｲﾄﾞ"),
        ("It takes 30 days", "It takes 60 days", None),
        ("It takes 130 days", "30 days", None),
        ("It takes 1.5 days", "5 days", None),
        ("It takes 1.5 days", "It takes 1.", None),
        ("It takes 1.5 days", "It takes 15 days", None),
        ("Store it at -5 degrees", "5 degrees", None),
        ("It holds 10² items", "It holds 102 items", None),
        ("It holds 2*3 items", "It holds 23 items", None),
        ("You can't return it", "You can", None),
        ("It is non-refundable", "refundable", None),
        ("It is not able to", "It is notable to", None),
        ("It is not free", "It is free", None),
        ("期限は三十日です", "十日です", None),
        ("It is free.", " ** .", None),
    ],
)
def test_a_quote_may_differ_in_form_and_never_in_a_word(text, quote, found):
    assert find_quote(quote, Passage("a.md", 1, text, "")) == found
