"""Reading the `details` of a judgment or a label, whoever wrote them."""

import json

import pytest

from shinpan.judgments import Details, ListedError, read_details


def test_an_error_with_null_or_odd_members_still_counts():
    errors = [{"issue_type": "Omission", "span": None, "severity": 3, "start": "x", "note": []}, {}]
    details = read_details(json.dumps({"ticket": "t", "errors": errors}))
    assert details == Details(ticket="t", errors=(ListedError(issue_type="Omission"), ListedError()))


def test_another_tools_member_does_not_hide_the_rest():
    cell = json.dumps({"improvement": "Shorten it.", "distribution": [0.1, 0.9], "errors": []})
    assert read_details(cell) == Details(improvement="Shorten it.", errors=())


@pytest.mark.parametrize(
    "cell",
    [None, "", "notes", "[1]", '{"words": "x", ', '{"errors": [1]}', '{"ticket": "A-1", "answers": [1]}'],
)
def test_details_that_are_not_shinpans_are_empty(cell):
    assert read_details(cell) == Details()
