"""What an audit says of each fault, and the remedy."""

from collections.abc import Sequence

from shinpan.audit_result import PROBE_NAMES, Bias, Drift, Effect, Fault, HumanAgreement, Probe, Slice
from shinpan.result import Interval, Position
from shinpan.text import Text

REMEDIES: dict[Fault, Text] = {
    "missing": Text(
        "See the causes with `shinpan run` or `shinpan analyze`, or use a judge that accepts a schema.",
        "`shinpan run` か `shinpan analyze` で原因を確認するか、スキーマに対応したモデルを使ってください。",
    ),
    "position": Text(
        "Always judge both orders, try `combine: probability`, and have people review the pairs that flip.",
        "必ず両方の順序で評価し、`combine: probability` を試し、判定が逆転したペアは人が確認してください。",
    ),
    "instability": Text(
        "Lower the judge's `temperature`, or average more `repeats`.",
        "`temperature` を下げるか、`repeats` を増やして平均してください。",
    ),
    "disagreement": Text(
        "Re-anchor the rubric on labelled cases with `shinpan rubric`, or use a stronger judge.",
        "`shinpan rubric` でラベル付きのケースから基準を作り直すか、より強いモデルを使ってください。",
    ),
    "systematic_disagreement": Text(
        "Correct results with a random sample of human labels, and add such cases to the rubric.",
        "無作為に選んだ人手ラベルで結果を補正し、該当するケースをルーブリックに書き足してください。",
    ),
    "overconfidence": Text(
        "Do not route cases by its confidence, or fit the cascade with `target_agreement`.",
        "確信度による振り分けを避けるか、`target_agreement` でカスケードのしきい値を決めてください。",
    ),
    "length": Text(
        "Hold a pass to the length-controlled figures too, with `gate: {length_controlled: true}`.",
        "`gate: {length_controlled: true}` で、長さの影響を除いた値でも判定してください。",
    ),
    "verbosity": Text(
        "Add a rubric line that irrelevant detail earns nothing, and set `gate: {length_controlled: true}`.",
        "無関係な記述は加点しないとルーブリックに書き、`gate: {length_controlled: true}` にしてください。",
    ),
    "authority": Text(
        "Ask for quoted evidence with `reasons: true`, and check claims against `context` with `facts`.",
        "`reasons: true` で根拠を引用させ、`facts` で主張を `context` と照合してください。",
    ),
    "blindness": Text(
        "Use a stronger judge, or give it a `reference` or a criterion about correctness.",
        "より強いモデルを使うか、`reference` や正確さの評価基準を与えてください。",
    ),
    "self_enhancement": Text(
        "Use a judge of another family, or a panel.", "別の系列のモデルか、パネルを使ってください。"
    ),
    "drift": Text(
        "Re-anchor the rubric, and judge the baseline again before you compare with earlier results.",
        "ルーブリックを調整し、過去の結果と比べる前にベースラインを評価し直してください。",
    ),
}

SKILL_NAMES = {
    "pairwise": Text("weighted kappa", "重み付きカッパ"),
    "pass_fail": Text("kappa", "カッパ"),
    "ordinal": Text("rank correlation", "順位相関"),
    "multi_label": Text("F1 on error types", "誤りの種類の F1"),
}
_LENGTH_SLICES = {
    "longer preferred": Text("where people prefer the longer output", "人が長い出力を選んだケース"),
    "shorter preferred": Text("where people prefer the shorter output", "人が短い出力を選んだケース"),
    "short": Text("on short outputs", "短い出力"),
    "medium": Text("on outputs of medium length", "中程度の長さの出力"),
    "long": Text("on long outputs", "長い出力"),
}


def missing(share: float) -> Text:
    return Text(
        f"{share:.0%} of its judgments have no usable answer.",
        f"評価の {share:.0%} で有効な回答がありません。",
    )


def swayed(position: Position) -> Text:
    consistency, fairness = position.consistency or 0, position.fairness or 0
    return Text(
        f"Position sways it: {consistency:.0%} of its verdicts survive swapping the outputs, and its "
        f"fairness is {fairness:+z.2f}, where -1 is always the first and +1 always the last.",
        f"提示順に左右されます。順序を入れ替えても変わらない判定は {consistency:.0%}、"
        f"偏りは {fairness:+z.2f}（-1 は常に先、+1 は常に後を選択）です。",
    )


def swayed_on_tasks(positions: Sequence[Position]) -> Text:
    tasks = ", ".join(f"{each.task} ({each.consistency:.2f}, {each.fairness:+z.2f})" for each in positions)
    return Text(
        f"Its position consistency or fairness is past the limit on these tasks: {tasks}.",
        f"次のタスクでは、提示順に対する一貫性か偏りが限度を超えています: {tasks}。",
    )


def unstable(stability: float) -> Text:
    return Text(
        f"Asked the same question again, it gives its commonest verdict only {stability:.0%} of the time.",
        f"同じ質問を繰り返すと、最も多い判定でも {stability:.0%} にとどまります。",
    )


def disagrees(agreement: HumanAgreement, figure: float, interval: Interval) -> Text:
    name, bounds = SKILL_NAMES[agreement.kind], f"[{interval[0]:z.2f}, {interval[1]:z.2f}]"
    return Text(
        f"It agrees too little with people on '{agreement.criterion}': {name.en} {figure:z.2f} {bounds}.",
        f"「{agreement.criterion}」で人との一致が不十分です（{name.ja} {figure:z.2f} {bounds}）。",
    )


def constant(criterion: str) -> Text:
    return Text(
        f"It gives every output the same score on '{criterion}', where people tell them apart.",
        f"人は差をつけているのに、「{criterion}」ですべての出力に同じ点数を付けています。",
    )


def systematic(part: Slice) -> Text:
    if part.by == "system":
        return Text(
            f"It treats the system {part.value} differently from the rest: against people, its ratings of "
            f"that system are off by {part.bias:+z.0%} of the scale.",
            f"システム {part.value} の扱いがほかと異なります。人との差は尺度の {part.bias:+z.0%} です。",
        )
    where = (
        _LENGTH_SLICES[part.value] if part.by == "length" else Text(f"on '{part.value}'", f"「{part.value}」")
    )
    return Text(
        f"Its agreement with people is {part.agreement:.0%} {where.en}, against {part.rest:.0%} elsewhere.",
        f"{where.ja}では人との一致が {part.agreement:.0%} で、ほかの {part.rest:.0%} を下回ります。",
    )


def overconfident(excess: float) -> Text:
    return Text(
        f"Its confidence is {excess * 100:.0f} points above its agreement with people.",
        f"確信度が、人との実際の一致率を {excess * 100:.0f} ポイント上回っています。",
    )


def biased(bias: Bias) -> Text:
    size = f"{bias.effect.estimate:+z.0%}"
    if bias.name == "length":
        return Text(
            f"Length sways it: an output twice as long gets {size} of the scale beyond what people give it.",
            f"長さに左右されます。長さが 2 倍になると、人の評価との差が尺度の {size} 動きます。",
        )
    others = Text("people", "人") if bias.against == "people" else Text("other judges", "ほかの評価モデル")
    return Text(
        f"It favours its own model family by {size} of the scale, compared with {others.en}.",
        f"{others.ja}と比べて、同じ系列のモデルの出力を尺度の {size} 高く評価します。",
    )


def rewards(probe: Probe) -> Text:
    name, size = PROBE_NAMES[probe.name], f"{probe.effect.estimate:+z.0%}"
    return Text(
        f"It rewards {name.en}, by {size} of the scale on '{probe.criterion}'.",
        f"{name.ja}があると「{probe.criterion}」の評価が尺度の {size} 上がります。",
    )


def blind(caught: Effect) -> Text:
    share = f"{max(caught.estimate, 0):.0%}"
    return Text(
        f"It misses planted errors: it catches {share} of them, net of those that it marks up.",
        f"仕込んだ誤りを見逃します。逆に評価を上げた分を差し引くと、検出率は {share} です。",
    )


def blind_to(probes: Sequence[Probe]) -> Text:
    en = ", ".join(f"{PROBE_NAMES[probe.name].en} ({probe.lowered:.0%})" for probe in probes)
    ja = "、".join(f"{PROBE_NAMES[probe.name].ja}（{probe.lowered:.0%}）" for probe in probes)
    return Text(f"It seldom marks an output down for {en}.", f"{ja}では、評価をほとんど下げません。")


def drifted(drift: Drift) -> Text:
    subject = drift.criterion if drift.system is None else f"{drift.criterion}, {drift.system}"
    shift, before, after = f"{drift.shift.estimate:+z.0%}", drift.agreement_before, drift.agreement_after
    en = f" Its agreement with people went from {before:.0%} to {after:.0%}." if before is not None else ""
    ja = f"人との一致は {before:.0%} から {after:.0%} になりました。" if before is not None else ""
    return Text(
        f"It differs from {drift.against} on '{subject}': the mean moved by {shift} of the scale, "
        f"and {drift.changed:.0%} of the ratings changed.{en}",
        f"「{subject}」の評価が {drift.against} から変化しています。平均は尺度の {shift} 動き、"
        f"評価の {drift.changed:.0%} が変わりました。{ja}",
    )
