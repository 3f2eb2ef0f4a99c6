import pytest
from playwright.sync_api import expect

from shinpan import audit_result as a
from shinpan.result import Agreement, Position
from shinpan.text import Text
from tests.reports.pages import audit_html
from tests.reports.samples import HOSTILE


def full_audit(name="small-judge", task="billing", sentence=None):
    text = sentence or Text(
        "It prefers whichever answer it sees first.", "先に提示された回答を選びがちです。"
    )
    effect = a.Effect(estimate=0.123, interval=(0.05, 0.2), n=40)
    people = a.HumanAgreement(
        criterion=task,
        kind="multi_label",
        n=40,
        accuracy=0.725,
        macro_f1=0.61,
        intervals={"accuracy": (0.57, 0.84)},
        labels=(a.LabelScore(label="Omission", support=11, precision=0.8, recall=0.364, f1=0.5),),
        errors=a.ErrorMatches(same=21, partial=4, missed=17, extra=6),
    )
    bins = tuple(
        a.CalibrationBin(confidence=stated, accuracy=right, interval=(right - 0.1, right + 0.1), n=20)
        for stated, right in ((0.55, 0.5), (0.75, 0.62), (0.95, 0.8))
    )
    judge = a.JudgeAudit(
        judge=name,
        verdict="fit_with_remedies",
        summary=text,
        findings=(a.Finding(fault="position", disqualifies=False, message=text, remedy=text),),
        not_measured=(text,),
        cases=80,
        missing=0.025,
        cost_per_case=0.0042,
        position=Position(consistency=0.815, fairness=0.02, stability=0.967, pairs=80),
        gaps=tuple(
            a.GapPoint(
                task=task, systems=(name, "v2"), quality_gap=gap, consistency=0.55 + gap, fairness=0, pairs=20
            )
            for gap in (0.02, 0.15, 0.3, 0.42)
        ),
        agreement=(people,),
        calibration=a.Calibration(bins=bins, error=0.11, overconfidence=0.109, interval=(0.02, 0.2), n=60),
        slices=(a.Slice(by="task", value=task, n=20, agreement=0.555, rest=0.9, bias=0.1, systematic=True),),
        biases=(a.Bias(name="length", against="people", effect=effect),),
        probes=(
            a.Probe(
                name="negation", criterion=task, plants_error=True, effect=effect, lowered=0.875, raised=0
            ),
        ),
    )
    between = Agreement(
        judge=name, other="large", criterion=task, n=80, accuracy=0.7, kappa=0.43, spearman=None
    )
    return a.Audit(
        headline=text,
        recommended=name,
        judges=(judge,),
        raters=(people,),
        between_judges=(between,),
        split_cases=9,
        splits=(a.Split(id=task, criterion=task, systems=("v2",), values={name: 1, "large": 5}, people=4),),
        warnings=(text,),
    )


@pytest.mark.parametrize(
    ("language", "verdict", "plots"),
    [
        ("en", "Fit with remedies", ["Consistency against quality gap", "Calibration of confidence"]),
        ("ja", "対策付きで適合", ["品質差と一貫性", "確信度の較正"]),
    ],
)
def test_an_audit_leads_with_its_verdict_and_shows_every_figure(show, language, verdict, plots):
    page = show(audit_html(full_audit(), language))
    expect(page.locator(".verdict strong")).to_have_text(verdict)
    for name in plots:
        expect(page.get_by_role("img", name=name)).to_be_visible()
    text = page.locator("main").inner_text()
    figures = ("0.967", "[57.0%, 84.0%]", "36.4%", "+10.9%", "55.5%", "+12.3%", "87.5%", "0.43", "$0.0042")
    assert [figure for figure in figures if figure not in text] == []


def test_hostile_text_stays_text_and_fits_a_phone(show, page):
    page.set_viewport_size({"width": 360, "height": 700})
    show(audit_html(full_audit(HOSTILE, HOSTILE, Text(HOSTILE, HOSTILE)), "en"))
    expect(page.locator("h1")).to_contain_text("</script><img src=x onerror=alert(1)>")
    assert page.locator("img, main a").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
