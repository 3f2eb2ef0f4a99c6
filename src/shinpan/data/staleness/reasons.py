"""Why a label is stale."""

from collections.abc import Mapping

from shinpan.data.staleness.basis import Details, Today, changes
from shinpan.judgments import Judgment
from shinpan.text import Text

REASONS = {
    "texts": Text("the input or output has changed", "入力か出力が変更された"),
    "order": Text(
        "the two outputs have changed places, and the label does not say which text it chose",
        "2 つの出力が入れ替わり、どちらの文を選んだか分からなくなった",
    ),
    "context": Text("the context has changed", "参照情報が変更された"),
    "reference": Text("the reference has changed", "模範解答が変更された"),
    "guide": Text("the marking guide has changed", "採点基準が変更された"),
    "criteria": Text("their criterion is no longer asked", "その評価基準がなくなった"),
    "method": Text("the method has changed", "評価方法が変更された"),
    "scale": Text("the scale has changed", "尺度が変更された"),
    "direction": Text("`lower_is_better` has changed", "`lower_is_better` が変更された"),
    "error_names": Text("the error types or severities have changed", "誤りの種類か重大度が変更された"),
    "must_include": Text("`must_include` has changed", "`must_include` が変更された"),
    "may_omit": Text("`may_omit` has changed", "`may_omit` が変更された"),
}


def question_change(label: Judgment, details: Details, today: Today) -> str | None:
    """What has changed in the question, as far as the label recorded it."""
    if details.ticket and today.questions is not None:
        question = today.questions.get((label.kind, label.criterion))
        if question is None:
            return "method" if any(name == label.criterion for _, name in today.questions) else "criteria"
        # A label that does not name its method shows at least whether it listed errors.
        methods = ["score", "facts"] if details.errors is None else ["errors"]
        if changed := next(changes({"method": methods} | details.asked, question), None):
            return changed
        used = [error.get(key) for error in details.errors or () for key in ("issue_type", "severity")]
        if any(name not in today.error_names for name in used):
            return "error_names"
    scale = today.scales.get(label.criterion) if label.kind == "score" else None
    ends = zip((label.scale_min, label.scale_max), scale or (), strict=False)
    return "scale" if any(then is not None and then != now for then, now in ends) else None


def stale_warnings(counts: Mapping[str, int]) -> list[Text]:
    return [
        Text(
            f"Labels were left out as stale ({counts[name]:,}): {reason.en}. "
            "Label those cases again; `shinpan review` asks for what is needed.",
            f"{reason.ja}ため、ラベル {counts[name]:,} 件を除外しました。"
            "`shinpan review` などで、該当するケースにラベルを付け直してください。",
        )
        for name, reason in REASONS.items()
        if name in counts
    ]
