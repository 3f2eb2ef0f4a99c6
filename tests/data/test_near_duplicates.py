"""Which questions count as already asked."""

import pytest

from shinpan.data.near_duplicates import NearDuplicates

TICKET = (
    "Last week I ordered a blue jacket from your online shop, paid by card, and chose express delivery. "
    "The parcel arrived today with a torn sleeve, a missing button and a {} stain near the collar. "
    "Could someone arrange a replacement before my holiday starts?"
)


def is_duplicate(one, other):
    both = []
    for held, asked in ((one, other), (other, one)):
        seen = NearDuplicates()
        seen.add("Something else altogether")
        seen.add(held)
        both.append(seen.has(asked))
    assert both[0] == both[1]
    return both[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("How do I reset my password?", "how do i reset my password"),
        ("How do I reset my password?", "HOW DO I RESET MY PASSWORD!!"),
        ("How do I reset my password?", "Ｈｏｗ ｄｏ Ｉ ｒｅｓｅｔ ｍｙ ｐａｓｓｗｏｒｄ？"),
        ("How do I reset my password?", "My password: how can I reset it?"),
        ("How do I reset my password?", "Hi, could you tell me how to reset the password, please?"),
        ("How do I reset my password?", "How do I reset my pasword?"),
        ("What is the price of the Pro plan?", "What's the Pro plan's price?"),
        ("What is the limit on plan A?", "what is the limit on plan a"),
        ("Can I send 1,000 emails a day?", "Can I send 1000 emails a day?"),
        ("Why can't I log in?", "Why can I not log in?"),
        ("How long do refunds take?", "How long does a refund take?"),
        (
            "How long does a refund take to reach my card?",
            "How long does a refund usually take to reach my card?",
        ),
        (TICKET.format("large"), TICKET.format("big")),
        ("パスワードを変更するには？", "ﾊﾟｽﾜｰﾄﾞを変更するには?"),
        ("返品の期限はいつまでですか？", "返品期限はいつまで？"),
        ("パスワードの変更方法を教えてください。", "パスワードの変更方法は？"),
        ("Proプランは月額いくらですか", "月額いくらですか、ＰＲＯプランは。"),
        ("サーバーを再起動できますか", "サーバの再起動はできますか？"),
        ("👍", " 👍 "),
    ],
)
def test_the_same_question_in_other_dress_is_a_duplicate(one, other):
    assert is_duplicate(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("How much is the Basic plan?", "How much is the Pro plan?"),
        (
            "how many seats do i get each month on the basic plan",
            "how many seats do i get each month on the pro plan",
        ),
        (
            "How many seats does the Pro plan give each month?",
            "How many seats does the Pro Plus plan give each month?",
        ),
        ("What is the limit on plan A?", "What is the limit on plan B?"),
        ("Do you ship to Austria?", "Do you ship to Australia?"),
        ("Is there a client for C++?", "Is there a client for C#?"),
        ("Can I return it after 30 days?", "Can I return it after 60 days?"),
        ("Does it work at 5 degrees?", "Does it work at -5 degrees?"),
        ("Is version 1.2 supported?", "Is version 2.1 supported?"),
        ("A room for 2 adults and 3 children", "A room for 3 adults and 2 children"),
        (
            "Which kinds of items bought online can be returned?",
            "Which kinds of items bought online can't be returned?",
        ),
        (
            "How do I turn on alerts for new sign-ins by email?",
            "How do I turn off alerts for new sign-ins by email?",
        ),
        ("How do I enable alerts?", "How do I disable alerts?"),
        ("A flight from Tokyo to Osaka", "A flight from Osaka to Tokyo"),
        ("When is my order shipped?", "Where is my order shipped?"),
        (TICKET.format("5 cm"), TICKET.format("9 cm")),
        ("Hello", "Thanks"),
        ("👍", "👎"),
        ("ベーシックプランの料金はいくらですか", "プロプランの料金はいくらですか"),
        ("30日後に返品できますか", "60日後に返品できますか"),
        ("三人で予約できますか", "五人で予約できますか"),
        (
            "オンラインで購入した場合、返品できる商品は何ですか",
            "オンラインで購入した場合、返品できない商品は何ですか",
        ),
        ("東京から大阪までの運賃は？", "大阪から東京までの運賃は？"),
        ("田中さんの内線番号は？", "中田さんの内線番号は？"),
        ("のぞみは何時に出発しますか", "ひかりは何時に出発しますか"),
        ("りんごの値段は？", "みかんの値段は？"),
        ("うなぎの値段は？", "すしの値段は？"),
        ("なすの値段は？", "すしの値段は？"),
    ],
)
def test_another_number_name_or_negation_is_another_question(one, other):
    assert not is_duplicate(one, other)


def test_a_duplicate_is_found_among_many_that_are_nearly_alike():
    seen = NearDuplicates()
    for number in range(2000):
        seen.add(f"Where is my order {number}?")
    assert seen.has("My order 1234: where is it?")
    assert not seen.has("Where is my order 2001?")
