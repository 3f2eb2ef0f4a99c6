"""Whatever is added to a reply, it is read as before or is missing. `benchmarks.fuzz_replies` tries more."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.fuzz_replies import damaged
from benchmarks.reply_variants import (
    DESIGNS,
    PLACE,
    case_holding,
    changed_reading,
    explanation,
    forms_of,
    quoted_reading,
    read,
    written,
)
from shinpan.methods.prose_verdicts import half_width
from tests.support.methods import as_reply, weighed

every_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=list(DESIGNS))


def seeded(design, form=""):
    """Yield 50 generators. Hypothesis would cost more than the tests, and cannot shrink a seed."""
    return (Random(f"{design.settings} {form} {number}") for number in range(50))


def forms(*names):
    return [
        pytest.param(DESIGNS[name], form, id=f"{name}: {called}")
        for name in names
        for called, form in forms_of(DESIGNS[name]).items()
    ]


@pytest.mark.parametrize(("design", "form"), forms(*DESIGNS))
def test_every_form_is_read_as_the_plain_json_is(design, form):
    case = case_holding(design, "", "input")
    expected = [read(design, case, as_reply(design.members(verdict))) for verdict in design.verdicts]
    assert len({tuple(rows) for rows in expected}) == len(design.verdicts)
    assert [
        read(design, case, written(design, form, each, Random(0))) for each in design.verdicts
    ] == expected


@pytest.mark.parametrize(("design", "form"), forms(*DESIGNS))
def test_quotations_and_explanations_never_give_another_value(design, form):
    for random in seeded(design, form):
        reply = written(design, form, random.choice(design.verdicts), random)
        assert changed_reading(design, reply, random) is None


@every_design
def test_a_reply_that_only_quotes_a_verdict_is_missing(design):
    for random in seeded(design):
        assert quoted_reading(design, random) is None


@pytest.mark.parametrize(("design", "form"), forms("score"))
def test_an_explanation_never_moves_the_weighting_to_another_token(design, form):
    for random in seeded(design, form):
        before, after = (
            written(design, form.replace("{wide}", "{value}"), 7, random).replace(PLACE, "Fair.").split("7")
        )
        case, odds, text = (
            case_holding(design, "", "input"),
            {"7": 0.6, "8": 0.4},
            explanation(design, random),
        )
        assert read(design, case, weighed(before, odds, after)) == [7.4]
        # A score that is given twice may be weighed at the other place, where this judge was certain.
        allowed = [None, [7.4], *([[7]] if "7" in half_width(text) else [])]
        assert read(design, case, weighed(text + "\n" + before, odds, after)) in allowed
        assert read(design, case, weighed(before, odds, after + "\n" + text)) in allowed


@every_design
@given(st.integers(0, 2**32).map(Random), st.text())
def test_a_damaged_reply_gives_a_possible_value_or_is_unreadable(design, random, text):
    form = random.choice(list(forms_of(design).values()))
    reply = damaged(design, written(design, form, design.verdicts[0], random).replace(PLACE, text), random)
    rows = read(design, case_holding(design, text, "reference"), reply) or []
    assert all(value in ("a", "b", "tie") or 0 <= value <= 100 for value in rows)
