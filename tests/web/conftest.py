import json

import pytest

from tests.support.browser import browser, page
from tests.support.review_server import start_review, start_review_process, start_view
from tests.support.suites import honest, suite

__all__ = ["browser", "page", "start_review", "start_review_process", "start_view"]


@pytest.fixture
def write_suite(tmp_path, judge_server):
    judge_server.answer = honest

    def write(data, **settings):
        (tmp_path / "cases.json").write_text(json.dumps(data))
        (tmp_path / "s.yaml").write_text(json.dumps(suite("cases.json", judge_server.judge(), **settings)))
        return tmp_path / "s.yaml"

    return write
