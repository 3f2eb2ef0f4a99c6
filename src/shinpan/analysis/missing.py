"""Missing judgments: counted by cause, and explained."""

from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from shinpan.analysis.evidence import Evidence
from shinpan.analysis.missing_rules import MOST_MISSING
from shinpan.analysis.no_claims import NO_CLAIM
from shinpan.analysis.phrases import counted
from shinpan.calls import remedy
from shinpan.messages import joined, listed
from shinpan.result import Missing
from shinpan.text import Text

_IS_MISSING = pl.col("score").is_null() & pl.col("winner").is_null()
_SYSTEM = pl.coalesce("system", "system_b")
_BECAUSE = {
    "unreadable": Text("the judge's reply could not be read", "評価モデルの応答を読み取れなかった"),
    "out_of_range": Text("the score was outside the scale", "スコアが尺度の範囲外だった"),
    "refused": Text("the judge refused", "回答を拒否された"),
    "filtered": Text("the reply was blocked", "応答が遮断された"),
    "truncated": Text("the reply was cut off", "応答が途中で切れた"),
    "context_overflow": Text("the case was too long for the judge", "ケースが長すぎた"),
    "bad_request": Text("the server rejected the request", "サーバーにリクエストを拒否された"),
    "rate_limited": Text("the provider's rate limit was reached", "レート制限に達した"),
    "server_error": Text("the server failed", "サーバーでエラーが起きた"),
    "timeout": Text("the call timed out", "呼び出しがタイムアウトした"),
    "connection": Text("the server could not be reached", "サーバーに接続できなかった"),
    "bad_response": Text("the server's response was malformed", "サーバーの応答が壊れていた"),
    "expired": Text("the batch expired", "バッチの期限が切れた"),
    "bad_key": Text("the API key was rejected", "API キーが拒否された"),
    "unknown_model": Text("the model was not found", "モデルが見つからなかった"),
    "quota": Text("the account's quota ran out", "利用上限に達した"),
    "budget": Text("the budget ran out", "予算を使い切った"),
    "stale": Text("the recorded judgment is out of date", "記録された評価が古くなっている"),
    "no_output": Text("there was no output to judge", "評価する出力がなかった"),
    "not_judged": Text("the case was not judged", "評価が行われていない"),
}


def count_missing(table: pl.DataFrame, evidence: Evidence) -> tuple[Missing, ...]:
    """The table's missing rows, and the rows that a system lacks altogether. The commonest come first."""
    rows = (
        _judgments(table)
        .filter(_IS_MISSING)
        .group_by(pl.col("cause").fill_null("not_judged"), _SYSTEM, "judge")
    )
    counts = Counter(
        {(cause, system, judge): n for cause, system, judge, n in rows.len().collect().iter_rows()}
    )
    asked = evidence.asked
    for level in evidence.levels:
        if level.measure.decides and level.measure.method != NO_CLAIM:
            counts["not_judged", level.system, None] += asked[level.measure.criterion, None] - len(
                level.cases
            )
    ordered = sorted((+counts).items(), key=lambda item: (-item[1], [name or "" for name in item[0]]))
    return tuple(
        Missing(cause=cause, judgments=n, system=system, judge=judge) for (cause, system, judge), n in ordered
    )


def missing_advice(missing: Sequence[Missing]) -> Iterator[Text]:
    by_cause: Counter[str] = Counter()
    for each in missing:
        by_cause[each.cause] += each.judgments
    for cause, count in by_cause.most_common():
        because = _BECAUSE.get(cause, Text(f"of “{cause}”", f"「{cause}」の"))
        explained = Text(
            f"{counted(count, 'judgment')} {'is' if count == 1 else 'are'} missing because {because.en}.",
            f"{because.ja}ため、{count:,} 件の評価が欠けています。",
        )
        yield joined(explained, remedy(cause))


def missing_warnings(table: pl.DataFrame, evidence: Evidence) -> Iterator[Text]:
    """From a fifth: of one system's judgments on a criterion, of its cases, or of one judge's replies."""
    shares = _judgments(table).group_by(_SYSTEM, "criterion", "judge").agg(share=_IS_MISSING.mean()).collect()
    asked = evidence.asked
    found = [(system, share) for system, _, _, share in shares.iter_rows()]
    found += [
        (r.system, 1 - r.n / asked[r.measure.criterion, None]) for r in evidence.levels if r.measure.decides
    ]
    found += [
        (contest.reading.system, 1 - contest.reading.n / len(contest.reading.cases))
        for contest in evidence.gated
        if contest.reading.measure.kind == "verdict"
    ]
    heavy = sorted((system or "", share) for system, share in found if round(share, 9) >= MOST_MISSING)
    if not heavy:
        return
    systems, most = listed(system for system, _ in heavy), max(share for _, share in heavy)
    judges = shares.filter(pl.col("share") >= MOST_MISSING)["judge"].drop_nulls().sort()
    whose = listed(judges) if len(judges) and shares["judge"].drop_nulls().n_unique() > 1 else None
    yield Text(
        f"20% or more of the judgments of {systems.en}{f' by {whose.en}' if whose else ''} are missing (up "
        "to "
        f"{most:.0%}). They are left out of every figure, which may bias it. "
        "A rerun judges only the missing ones.",
        f"{f'{whose.ja} による ' if whose else ''}{systems.ja} の評価が 20% 以上欠けています（最大 "
        f"{most:.0%}）。"
        "欠測は集計から除いているため、数値が偏っているおそれがあります。再実行すると欠測分だけを評価します。",
    )


def _judgments(table: pl.DataFrame) -> pl.LazyFrame:
    """A reference metric has no value where a case has no reference, and that is no fault."""
    return table.lazy().filter(pl.col("method").ne_missing("metric"))
