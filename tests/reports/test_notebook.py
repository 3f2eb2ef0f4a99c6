from tests.reports.samples import full_result, hostile_result, small_result


def test_a_result_becomes_a_frame_of_comparisons():
    frame = full_result().to_frame()
    assert frame["criterion"].to_list() == ["accuracy", "brevity", "overall"]
    assert frame.select("estimate", "low", "high", "outcome").row(0) == (-0.31, -0.45, -0.17, "worse")
    assert frame["wins"].to_list() == [None, None, 56]
    assert full_result().to_frame(by_task=True).select("task", "estimate").rows() == [("billing", -0.42)]


def test_the_systems_means_come_on_request_or_where_nothing_was_compared():
    means = [("v1", 3.91), ("v2", 3.6)]
    assert small_result().to_frame(systems=True).select("system", "mean").rows() == means
    assert small_result(comparisons=()).to_frame().select("system", "mean").rows() == means


def test_a_notebook_gets_the_decision_and_tables_with_no_style_or_script():
    html = hostile_result()._repr_html_()
    assert "Fail: sentence &lt;/script&gt;&lt;img" in html
    assert "<td>[-0.45, -0.17]</td>" in html
    assert not any(tag in html for tag in ("<img", "<script", "<style", "\x1b"))
