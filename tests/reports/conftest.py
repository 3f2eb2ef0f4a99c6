import pytest

from tests.support.browser import browser, page

__all__ = ["browser", "page"]


@pytest.fixture
def show(page, tmp_path):
    """Opens HTML from a file, as a reader would."""

    def opened(html):
        file = tmp_path / "page.html"
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    return opened
