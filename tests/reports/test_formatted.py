import msgspec
import pytest

from shinpan.reports.formatted import markdown_nodes


def words_in(nodes):
    return "".join(node if isinstance(node, str) else words_in(node.children) for node in nodes)


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)><script>alert(1)</script>",
        "[a](javascript:alert(1))",
        "[a](JaVaScRiPt:alert(1)) <javascript:alert(1)>",
        "[a](data:text/html,x) [b](/runs/1) [c](//example.com) [d](file:///a)",
        "[hidden]: https://example.com/",
    ],
)
def test_html_and_unsafe_links_stay_text(text):
    nodes = markdown_nodes(f"# Title\n\n{text}")
    assert words_in(nodes) == f"Title{text}"
    assert b'"href"' not in msgspec.json.encode(nodes)


def test_an_image_is_only_a_link():
    [paragraph] = markdown_nodes("![a](https://example.com/a.png)")
    assert (words_in([paragraph]), paragraph.children[1].tag) == ("!a", "a")


@pytest.mark.parametrize(
    "text", ["Plain.\n\nsnake_case and 2 * 3", "> " * 50 + "deep", "*" * 999 + "a" + "*" * 999]
)
def test_a_text_is_left_raw_if_it_is_plain_or_would_lose_words(text):
    assert markdown_nodes(text) is None
