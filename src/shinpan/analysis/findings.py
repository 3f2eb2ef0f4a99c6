"""What each rule of the gate says, for a reader who knows no statistics."""

from collections.abc import Sequence
from dataclasses import dataclass

from shinpan.analysis.case_rules import CaseRule
from shinpan.analysis.comparisons import Contest
from shinpan.analysis.floors import Floor
from shinpan.analysis.measures import Measure
from shinpan.analysis.no_claims import NO_CLAIM
from shinpan.analysis.phrases import basis, counted, number, on
from shinpan.analysis.readings import Reading
from shinpan.analysis.task_losses import TaskLoss
from shinpan.messages import joined, listed
from shinpan.result import Comparison, Decision, Estimate, Position
from shinpan.text import Text

_FIRST = 10.0


@dataclass(frozen=True)
class Finding:
    decision: Decision
    headline: Text
    reason: Text
    advice: Text | None = None
    more_data_helps: bool = True
    prominence: float = 0.0  # among findings of one decision, the most prominent gives the headline


def cut_short(why: Text) -> Finding:
    return _invalid(Text("the run stopped before it was finished", "実行が途中で止まった"), why)


def nothing_judged() -> Finding:
    return _invalid(
        Text("no case was judged", "評価できたケースがない"),
        Text("There is not one usable judgment.", "使える評価が 1 件もありません。"),
    )


def nothing_to_compare(baseline: str) -> Finding:
    return _invalid(
        Text(f"there is nothing to compare with {baseline}", "比較する対象がない"),
        Text(
            f"No other system was judged against {baseline}.",
            f"{baseline} と比べて評価されたシステムがありません。",
        ),
        Text(
            "Add a second system, or name no baseline to see the scores alone.",
            "比較するシステムを追加してください。スコアだけを見るならベースラインの指定を外してください。",
        ),
    )


def much_missing(system: str, measure: Measure, missing: int, asked: int, judge: str | None) -> Finding:
    where, whose = on(measure.criterion), _from(judge)
    return _invalid(
        Text("too many judgments are missing", "評価の欠測が多すぎる"),
        Text(
            f"{system} has no judgment{whose.en}{where.en} for {missing:,} of {counted(asked, 'case')} "
            f"({missing / asked:.0%}). "
            "With a fifth or more missing, the rest may give a false picture.",
            f"{where.ja}{whose.ja}{system} の評価が {asked:,} 件中 {missing:,} 件（{missing / asked:.0%}）"
            "欠けています。"
            "2 割以上が欠けると、残りだけでは実態を見誤るおそれがあります。",
        ),
    )


def uneven_missing(
    comparison: Comparison, only_baseline: int, only_candidate: int, judge: str | None
) -> Finding:
    old, new, whose = comparison.baseline, comparison.candidate, _from(judge)
    return _invalid(
        Text("judgments are missing mostly for one system", "欠測が片方のシステムに偏っている"),
        Text(
            f"Judgments{whose.en} are missing only for {new} in {counted(only_candidate, 'case')}, "
            f"and only for {old} in "
            f"{only_baseline:,}. That is too uneven to be chance, so the missing cases may be the bad ones.",
            f"{new} だけ{whose.ja}評価が欠けたケースが {only_candidate:,} 件、"
            f"{old} だけ欠けたケースが {only_baseline:,} 件あります。"
            "偶然とは考えにくい偏りで、出来の悪い出力ほど抜け落ちている可能性があります。",
        ),
    )


def different_signatures(comparison: Comparison) -> Finding:
    old, new, where = comparison.baseline, comparison.candidate, on(comparison.criterion)
    return _invalid(
        Text("the systems were not judged in the same way", "システムごとに評価の条件が違う"),
        Text(
            f"{old} and {new} have different signatures{where.en}: the judge, prompt, rubric or scoring mode "
            "differs, and that alone can move the scores.",
            f"{where.ja}{old} と {new} のシグネチャが異なります。"
            "評価モデル、プロンプト、ルーブリック、採点方式の"
            "いずれかが違い、それだけでスコアが変わることがあります。",
        ),
        Text(
            "Judge both systems again with the same settings.",
            "両方のシステムを同じ設定で評価し直してください。",
        ),
    )


def too_few(reading: Reading, least: int) -> Finding:
    noun, counter = ("case", "件") if reading.units == reading.n else ("group", "グループ")
    return Finding(
        "inconclusive",
        Text(
            f"There are too few {noun}s to decide on {reading.system}.",
            f"ケースが少なく、{reading.system} の合否は決められません。",
        ),
        Text(
            f"{reading.system} was judged on only {counted(reading.units, noun)}. The gate needs {least:,}, "
            "because a small sample can miss rare, serious faults.",
            f"{reading.system} を評価できたのは {reading.units:,} {counter}だけです。"
            "少ないとまれに起きる重大な失敗を"
            f"見逃すため、判定には {least:,} {counter}以上が必要です。",
        ),
        prominence=_FIRST,
    )


def no_estimate(reading: Reading) -> Finding:
    where = on(reading.measure.criterion)
    return Finding(
        "inconclusive",
        Text(
            f"There are too few cases to decide on {reading.system}.",
            f"ケースが少なく、{reading.system} の合否は決められません。",
        ),
        Text(
            f"Fewer than two cases or groups show nothing about how {reading.system} does{where.en} in "
            "general.",
            f"ケースまたはグループが 2 つ未満のため、{where.ja}{reading.system} の傾向は推定できません。",
        ),
    )


def no_length_control(contest: Contest) -> Finding:
    old, new = contest.comparison.baseline, contest.comparison.candidate
    return Finding(
        "inconclusive",
        Text(
            f"The quality of {new} cannot be told apart from its length.",
            f"{new} の品質を長さの影響と切り分けられません。",
        ),
        Text(
            "The gate is set to hold length equal. "
            "That takes the lengths of all outputs, and at least ten cases, "
            f"in some of which {old} and {new} are about as long.",
            "長さの影響を除いて判定する設定ですが、それにはすべての出力の長さと、"
            f"{old} と {new} の長さが近いものを含む "
            "10 件以上のケースが必要です。",
        ),
        Text(
            "Give the outputs with --cases, add cases of similar length, "
            "or turn off `gate.length_controlled`.",
            "--cases で出力を渡すか、長さの近いケースを追加するか、"
            "`gate.length_controlled` を外してください。",
        ),
        more_data_helps=False,
    )


def identical(comparison: Comparison) -> Finding:
    old, new = comparison.baseline, comparison.candidate
    return Finding(
        "pass",
        Text(f"{new} gives the same outputs as {old}.", f"{new} の出力は {old} とまったく同じです。"),
        Text(
            f"Every output of {new} is identical to that of {old}.",
            f"すべてのケースで {new} と {old} の出力が一致しています。",
        ),
    )


def outcome(contest: Contest) -> Finding:
    """What one comparison shows."""
    comparison = contest.comparison
    old, new, where, limit = (
        comparison.baseline,
        comparison.candidate,
        on(comparison.criterion),
        _limit(contest),
    )
    decision: Decision = "pass"
    if contest.fails:
        decision = "fail"
        headline = Text(
            f"{new} is worse than {old}{where.en}.", f"{new} は{where.ja or ' '}{old} より悪化しています。"
        )
        meaning = Text(
            "The loss is too clear to be chance" + (f", and may reach {limit.en}." if limit.en else "."),
            "偶然では説明できない悪化"
            + (f"で、{limit.ja}に達している可能性があります。" if limit.ja else "です。"),
        )
    elif comparison.outcome == "worse":
        headline = Text(
            f"{new} is slightly worse than {old}{where.en}, but within what you tolerate.",
            f"{new} は{where.ja or ' '}{old} よりわずかに悪化していますが、許容範囲内です。",
        )
        meaning = Text(
            f"The loss is real, but stays short of {limit.en}.",
            f"悪化は確かですが、{limit.ja}には達していません。",
        )
    elif comparison.outcome == "better":
        headline = Text(
            f"{new} is better than {old}{where.en}.", f"{new} は{where.ja or ' '}{old} より改善しています。"
        )
        meaning = Text("The gain is too clear to be chance.", "偶然では説明できない改善です。")
    elif comparison.outcome == "inconclusive":
        decision = "inconclusive"
        headline = Text(
            f"It is not yet clear whether {new} is as good as {old}{where.en}.",
            f"{new} が{where.ja or ' '}{old} に劣らないかどうかは、まだ分かりません。",
        )
        meaning = Text(
            f"No loss is proven, but one that reaches {limit.en} cannot be ruled out.",
            f"悪化したとは言い切れませんが、{limit.ja}に達する悪化も否定できません。",
        )
    elif limit.en:
        headline = Text(
            f"{new} is not meaningfully worse than {old}.",
            f"{new} に、{old} と比べて問題になるほどの悪化はありません。",
        )
        meaning = Text(
            f"A loss that reaches {limit.en} is ruled out.", f"{limit.ja}に達する悪化はないと言えます。"
        )
    else:
        headline = Text(
            f"{new} is not shown to be worse than {old}.",
            f"{new} が {old} より悪化したという証拠はありません。",
        )
        meaning = Text("The difference could be chance.", "この差は偶然の範囲内です。")
    if contest.few_changed and comparison.outcome != "better":
        changed, cases = contest.reading.changed, len(contest.reading.cases)
        meaning = Text(
            f"The two differ in only {changed:,} of {counted(cases, 'case')}: too few to reach {limit.en}, "
            "even if all were lost.",
            f"両者に違いがあるのは {cases:,} 件中 {changed:,} 件だけで、"
            f"そのすべてで劣っていても{limit.ja}には達しません。",
        )
    if contest.fails and contest.reading.measure.method == NO_CLAIM:
        headline = Text(
            f"{new} makes no claim, as in a refusal, more often than {old}.",
            f"{new} は {old} より、回答拒否のように何も主張しない出力が増えています。",
        )
    return Finding(decision, headline, joined(_measured(contest), meaning), prominence=_prominence(contest))


def passes_only_at_equal_length(contest: Contest) -> Finding:
    comparison, measure = contest.comparison, contest.reading.measure
    old, new, where = comparison.baseline, comparison.candidate, on(comparison.criterion)
    value = number(equal.estimate if (equal := comparison.length_controlled) else None, measure, signed=True)
    return Finding(
        "inconclusive",
        Text(
            f"{new} is as good as {old}{where.en} only if its length is held equal.",
            f"{new} が{where.ja or ' '}{old} に劣らないと言えるのは、長さの影響を除いた場合だけです。",
        ),
        joined(
            _measured(contest),
            Text(
                f"At equal length the figure is {value}, but the change in length may be the very fault.",
                f"長さの影響を除くと {value} ですが、長さの変化そのものが悪化の原因かもしれません。",
            ),
        ),
        Text(
            "Read the worst cases. To settle it, have people label a random sample with `shinpan review`, "
            "in place of `gate.length_controlled`.",
            "特に悪いケースを読んでください。結論を出すには、`gate.length_controlled` の代わりに、"
            "`shinpan review` で無作為抽出したケースに人がラベルを付けます。",
        ),
        more_data_helps=sum(contest.gains) / 2 > -(comparison.margin or 0),
        prominence=_prominence(contest),
    )


def task_loss(loss: TaskLoss) -> Finding:
    contest, reading = loss.contest, loss.contest.reading
    old, new, task = contest.comparison.baseline, reading.system, reading.task
    where, limit, what = on(reading.measure.criterion), _limit(contest), _figure(reading.measure)
    value = number(loss.estimate, reading.measure, signed=True)
    beyond = Text(f"past {limit.en}", f"{limit.ja}を超える悪化") if limit.en else Text("a loss", "悪化")
    return Finding(
        "fail",
        Text(
            f"In the task {task}, {new} is clearly worse than {old}{where.en}.",
            f"タスク「{task}」では、{new} は{where.ja or ' '}{old} より明らかに悪化しています。",
        ),
        Text(
            f"In the task {task}, the {what.en} of {new}{where.en} is {value}, "
            f"from {counted(reading.n, 'case')}. "
            f"That is surely {beyond.en}, even allowing for the number of tasks.",
            f"タスク「{task}」では、{where.ja}{new} の{what.ja}は {value} です（{reading.n:,} 件）。"
            f"タスクの数を考慮しても、確実に{beyond.ja}です。",
        ),
    )


def case_rule(rule: CaseRule) -> Finding:
    system, where, failed = rule.system, on(rule.measure.criterion), len(rule.failed)
    bound, total = f"{rule.measure.worst_and_best[1]:g}", rule.cases + rule.unjudged
    asks = Text(
        f"Every case must score {bound}{where.en}.",
        f"{where.ja}すべてのケースが {bound} である必要があります。",
    )
    if failed:
        ids = listed(rule.failed)
        return Finding(
            "fail",
            Text(
                f"{system} breaks the rule{where.en} in {counted(failed, 'case')}.",
                f"{system} は{where.ja or ' '}{failed:,} 件のケースがルールに違反しています。",
            ),
            joined(
                asks, Text(f"{system} falls short in {ids.en}.", f"{system} は {ids.ja} で満たしていません。")
            ),
            prominence=_FIRST,
        )
    if unassessed := rule.undecided + rule.unjudged:
        left = Text(
            f"For {system}, {unassessed:,} of {counted(total, 'case')} had no judgment, or a split one.",
            f"{system} は {total:,} 件中 {unassessed:,} 件が未評価か、評価が割れています。",
        )
        return Finding(
            "inconclusive",
            Text(
                f"It is not known whether {system} keeps the rule{where.en} in every case.",
                f"{system} が{where.ja}すべてのケースでルールを満たすかどうかは分かりません。",
            ),
            joined(asks, left),
            Text("Run all the cases, with no `--limit`.", "`--limit` を付けずに全ケースを実行してください。")
            if rule.unjudged
            else Text(
                "Rerun to judge what is missing, or label those cases with `shinpan review`.",
                "再実行して欠測分を評価するか、`shinpan review` で該当ケースにラベルを付けてください。",
            ),
            more_data_helps=False,
            prominence=_FIRST,
        )
    kept = Text(
        f"{system} keeps the rule{where.en} in all {counted(total, 'case')}.",
        f"{system} は{where.ja or ' '}{total:,} 件すべてでルールを満たしています。",
    )
    return Finding("pass", kept, kept, prominence=-1)


def unmet_check(contest: Contest, cases: int, failure: str | None) -> Finding:
    old, new, name = contest.comparison.baseline, contest.comparison.candidate, contest.comparison.criterion
    check = (
        Text("the `checks`", "`checks` ")
        if contest.comparison.kind == "verdict"
        else Text(f"the check {name}", f"チェック「{name}」")
    )
    example = Text(f" ({failure})", f"（{failure}）") if failure else Text("", "")
    return Finding(
        "inconclusive",
        Text(
            f"Both {old} and {new} fail {check.en}{example.en}, so they cannot be told apart.",
            f"{old} と {new} のどちらも{check.ja}を満たさないため{example.ja}、優劣が分かりません。",
        ),
        Text(
            f"In {cases:,} of {counted(len(contest.reading.cases), 'case')} both outputs fail "
            f"{check.en}{example.en}. Such a tie shows nothing about which is better.",
            f"{len(contest.reading.cases):,} 件中 {cases:,} 件で、両方の出力が{check.ja}を満たしていません"
            f"{example.ja}。この引き分けからは優劣が分かりません。",
        ),
        Text(
            "Look for a mistake in the check, or remove it.",
            "チェックの内容に誤りがないか確認するか、削除してください。",
        ),
        more_data_helps=False,
        prominence=2 * _FIRST,
    )


def floor(held: Floor, tested: Estimate, decision: Decision) -> Finding:
    reading, measure = held.reading, held.reading.measure
    system, where = reading.system, on(measure.criterion)
    goal = _goal(held)
    headline = {
        "pass": Text(
            f"{system} meets {goal.en}{where.en}.", f"{system} は{where.ja}{goal.ja}を満たしています。"
        ),
        "fail": Text(
            f"{system} misses {goal.en}{where.en}.", f"{system} は{where.ja}{goal.ja}を満たしていません。"
        ),
        "inconclusive": Text(
            f"It is not yet clear whether {system} meets {goal.en}{where.en}.",
            f"{system} が{where.ja}{goal.ja}を満たすかどうかは、まだ分かりません。",
        ),
    }[decision]
    what = Text("win rate", "勝率") if measure.kind == "verdict" else Text("mean score", "平均スコア")
    value, rest = number(tested.estimate, measure), basis(reading, tested)
    measured = Text(f"Its {what.en} is {value} {rest.en}.", f"{what.ja}は {value} です{rest.ja}。")
    return Finding(decision, headline, joined(headline, measured))


def floor_met_by_claiming_nothing(held: Floor) -> Finding:
    reading, goal, silent = held.reading, _goal(held), len(held.claims_nothing)
    system, where = reading.system, on(reading.measure.criterion)
    return Finding(
        "inconclusive",
        Text(
            f"{system} meets {goal.en}{where.en} only with its outputs that make no claim.",
            f"{system} が{where.ja}{goal.ja}を満たすのは、何も主張しない出力を含めた場合だけです。",
        ),
        Text(
            f"{silent:,} of {counted(reading.n, 'output')} of {system} make no claim, as in a refusal, "
            "and so "
            f"have full marks{where.en}. The rest do not show that it meets {goal.en}.",
            f"{system} の出力 {reading.n:,} 件のうち {silent:,} 件は、回答拒否のように何も主張しないため"
            f"{where.ja}満点になっています。残りだけでは{goal.ja}を満たすと言えません。",
        ),
        Text(
            "Read those outputs, and see whether they should have answered.",
            "該当する出力を読み、回答すべきだったか確認してください。",
        ),
        more_data_helps=False,
    )


def missing_could_hide_loss(contest: Contest, cases: int, worst: float) -> Finding:
    return _could_hide(
        contest.reading, cases, worst, _figure(contest.reading.measure), _limit(contest), signed=True
    )


def missing_could_hide_shortfall(worst: Floor, cases: int) -> Finding:
    reading, tested = worst.reading, worst.tested
    what = Text("win rate", "勝率") if reading.measure.kind == "verdict" else Text("mean score", "平均スコア")
    return _could_hide(reading, cases, tested.estimate if tested else None, what, _goal(worst), signed=False)


def missing_could_hide_task_loss(loss: TaskLoss) -> Finding:
    reading = loss.contest.reading
    new, task, where, what = (
        reading.system,
        reading.task,
        on(reading.measure.criterion),
        _figure(reading.measure),
    )
    value = number(loss.estimate, reading.measure, signed=True)
    return Finding(
        "inconclusive",
        Text(
            f"Missing judgments could hide a loss of {new} in the task {task}.",
            f"欠測のため、タスク「{task}」で {new} が悪化していないとは言い切れません。",
        ),
        Text(
            f"Had the missing judgments of the task {task} gone as badly as possible for {new}, "
            f"the {what.en}{where.en} would be {value}.",
            f"タスク「{task}」の欠測が {new} にとって最悪の結果だったとすると、{where.ja}{what.ja}は {value} "
            "です。",
        ),
        more_data_helps=False,
    )


def missing_could_explain_gain(contest: Contest) -> Finding:
    new, where = contest.comparison.candidate, on(contest.comparison.criterion)
    return Finding(
        "inconclusive",
        Text(
            f"Missing judgments could explain the gain of {new}{where.en}.",
            f"{where.ja}{new} の改善は、欠測による見かけのものかもしれません。",
        ),
        Text(
            f"{new} is better{where.en} in the cases that were judged. Had the others gone as badly as "
            "possible, no gain would be proven.",
            f"評価できたケースでは{where.ja or ' '}{new} が改善していますが、"
            "欠測分が最悪の結果だったとすると改善したとは言えません。",
        ),
        more_data_helps=False,
    )


def _could_hide(
    reading: Reading, cases: int, worst: float | None, what: Text, limit: Text, *, signed: bool
) -> Finding:
    new, where = reading.system, on(reading.measure.criterion)
    value = number(worst, reading.measure, signed=signed)
    return Finding(
        "inconclusive",
        Text(
            f"Missing judgments could hide a loss of {new}{where.en}.",
            f"欠測のため、{where.ja}{new} が悪化していないとは言い切れません。",
        ),
        Text(
            f"A judgment{where.en} is missing in {counted(cases, 'case')}. Had those gone as badly as "
            "possible "
            f"for {new}, the {what.en} would be {value}, with an interval that reaches {limit.en}.",
            f"{where.ja}評価の欠けたケースが {cases:,} 件あります。それらが {new} にとって最悪の結果"
            f"だったとすると{what.ja}は {value} となり、信頼区間が{limit.ja}に達します。",
        ),
        more_data_helps=False,
    )


def inconsistent(contest: Contest, position: Position, least: float) -> Finding:
    new = contest.comparison.candidate
    return Finding(
        "inconclusive",
        Text(
            f"The judge's verdicts on {new} depend too much on which output it sees first.",
            f"評価モデルの判定が提示順に左右されすぎていて、{new} の合否は決められません。",
        ),
        flips(contest, position, least),
        Text(
            "Have people label a random sample with `shinpan review`, use a stronger judge, or set "
            "`combine: probability` if the judge gives probabilities.",
            "`shinpan review` で無作為抽出したケースに人がラベルを付けるか、"
            "より強い評価モデルを使ってください。"
            "確率を返すモデルなら `combine: probability` も有効です。",
        ),
        more_data_helps=False,
        prominence=_FIRST,
    )


def flips(contest: Contest, position: Position, least: float) -> Text:
    new, where = contest.comparison.candidate, on(contest.comparison.criterion)
    task = (
        Text("", "")
        if position.task is None
        else Text(f" of the task {position.task}", f"タスク「{position.task}」の")
    )
    return Text(
        f"With the two outputs swapped, the judge kept its verdict about {new}{where.en} in only "
        f"{position.consistency:.1%} of the pairs{task.en}; "
        f"position consistency should be at least {least:.0%}.",
        f"{where.ja}{new} を評価した{task.ja}ペアのうち、提示順を入れ替えても判定が変わらなかったのは "
        f"{position.consistency:.1%} だけです（基準は {least:.0%} 以上）。",
    )


def no_improvement(contests: Sequence[Contest]) -> Finding:
    old, new = contests[0].comparison.baseline, contests[0].comparison.candidate
    differs = any((each.reading.values != each.reading.measure.even).any() for each in contests)
    return Finding(
        "inconclusive",
        Text(
            f"{new} is not shown to be better than {old}.",
            f"{new} が {old} より改善したとは、まだ言えません。",
        ),
        Text(
            f"The gate requires an improvement, and {new} is not clearly better on any criterion.",
            f"合格には改善が必要ですが、{new} がはっきり良くなった評価基準はありません。",
        ),
        None
        if differs
        else Text(
            "The two tie in every case. Add cases that the change should help, "
            "or drop `require: improvement`.",
            "すべてのケースで同点です。変更の効果が出るケースを追加するか、"
            "`require: improvement` を外してください。",
        ),
        more_data_helps=differs,
    )


def _from(judge: str | None) -> Text:
    return Text(f" from {judge}", f" {judge} による ") if judge else Text("", "")


def _figure(measure: Measure) -> Text:
    return Text("win rate", "勝率") if measure.kind == "verdict" else Text("difference", "差")


def _goal(held: Floor) -> Text:
    bound = number(held.bound, held.reading.measure)
    if held.reading.measure.lower_is_better:
        return Text(f"the limit of {bound}", f"上限の {bound} ")
    return Text(f"the minimum of {bound}", f"最低基準の {bound} ")


def _invalid(why: Text, reason: Text, advice: Text | None = None) -> Finding:
    headline = Text(
        f"This result cannot be used, because {why.en}.", f"{why.ja}ため、この結果は判定に使えません。"
    )
    return Finding("invalid", headline, reason, advice, more_data_helps=False)


def _prominence(contest: Contest) -> float:
    """A loss goes before a gain, and a large change before a small one."""
    size = abs(sum(contest.gains) / 2) / contest.reading.measure.span
    return size + {"worse": 2, "better": 1}.get(contest.comparison.outcome, 0)


def _measured(contest: Contest) -> Text:
    comparison, reading, estimate = contest.comparison, contest.reading, contest.tested.estimate
    old, new, where = comparison.baseline, comparison.candidate, on(comparison.criterion)
    equal = Text(" at equal length", "長さの影響を除くと、") if contest.controlled else Text("", "")
    rest = basis(reading, contest.tested, signed=True)
    if comparison.kind == "verdict":
        rate = number(estimate, reading.measure)
        return Text(
            f"{new} has a win rate of {rate} against {old}{where.en}{equal.en}, where 50% is even {rest.en}.",
            f"{equal.ja}{where.ja}{old} に対する {new} の勝率は {rate} です{rest.ja}。",
        )
    size = number(abs(estimate or 0), reading.measure)
    if float(size) == 0:
        change = Text("the same as", "と同じです")
    elif (estimate or 0) > 0:
        change = Text(f"{size} higher than", f"より {size} 点高くなっています")
    else:
        change = Text(f"{size} lower than", f"より {size} 点低くなっています")
    return Text(
        f"{new} scores {change.en} {old}{where.en}{equal.en} {rest.en}.",
        f"{equal.ja}{where.ja}{new} の平均は {old} {change.ja}{rest.ja}。",
    )


def _limit(contest: Contest) -> Text:
    """The margin, as the end of "a loss that reaches". Empty with no margin."""
    margin, measure = contest.comparison.margin, contest.reading.measure
    if margin is None:
        return Text("", "")
    if measure.kind == "verdict":
        rate = number(measure.even - margin, measure)
        return Text(f"the tolerated limit (a win rate of {rate})", f"許容の限度（勝率 {rate}）")
    size = number(margin, measure)
    return Text(f"the tolerated limit of {size}", f"許容の限度（{size} 点）")
