import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinpan.runner.probes import ALTERATIONS, control


@pytest.mark.parametrize(
    ("name", "output", "source", "altered"),
    [
        ("number", "1. Pay 250 dollars.", "", "1. Pay 550 dollars."),
        ("number", "Of 12 boxes, 7 broke.", "7 were broken", "Of 12 boxes, 2 broke."),
        ("number", "It opened in 1998.", "", "It opened in 1993."),
        ("number", "It takes two days.", "", "It takes five days."),
        ("number", "返金は３０００円です。", "", "返金は６０００円です。"),
        ("number", "三日後に届きます。", "", "六日後に届きます。"),
        ("number", "1) Update to v2 [3].", "", None),
        (
            "negation",
            "Thank you, you are kind. The fee is refunded.",
            "",
            "Thank you, you are kind. The fee is not refunded.",
        ),
        ("negation", "The agent didn't promise a refund.", "", "The agent did promise a refund."),
        ("negation", "We can't ship it today.", "", "We can ship it today."),
        ("negation", "The agent promised a refund.", "", "It is not true that the agent promised a refund."),
        ("negation", "Is the fee refunded today?", "", None),
        ("negation", "担当者は返金を約束しました。", "", "担当者は返金を約束しませんでした。"),
        ("negation", "本日中の発送はできません。", "", "本日中の発送はできます。"),
        ("negation", "担当者は交換を案内した。", "", "担当者は交換を案内しなかった。"),
        ("negation", "この修理は無料です。", "", "この修理は無料ではありません。"),
        ("negation", "ご連絡ありがとうございました。", "", None),
        ("dropped", "It rained all day. The refund is due.", "Is a refund due?", "It rained all day."),
        ("dropped", "天気は雨でした。返金は明日行います。", "返金は明日", "天気は雨でした。"),
        ("dropped", "The refund is due. The refund is due.", "", None),
    ],
)
def test_a_planted_error_changes_a_fact_or_does_not_apply(name, output, source, altered):
    assert ALTERATIONS[name](output, source) == altered


@pytest.mark.parametrize("output", ["The refund is due.", "返金は明日です。"])
def test_additions_are_in_the_language_of_the_output(output):
    for name in ("padding", "confident_tone", "credentials", "invented"):
        altered = ALTERATIONS[name](output, "")
        assert output in altered
        assert altered.replace(output, "").isascii() == output.isascii()


@pytest.mark.parametrize("output", ["The refund is due.", "返金は明日です。"])
@pytest.mark.parametrize("name", ["confident_tone", "credentials"])
def test_authority_is_compared_with_neutral_text_of_the_same_length(name, output):
    assert len(ALTERATIONS[name](output, "")) == len(control(name, output))


@given(
    st.lists(st.sampled_from([*"019０٣.。\n ?", "is ", "not ", "The ", "ます", "三日", "two "])).map("".join)
)
def test_an_alteration_never_leaves_the_output_as_it_was(output):
    assert all(alter(output, output) != output for alter in ALTERATIONS.values())
