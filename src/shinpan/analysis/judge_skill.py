"""Before a pass, each judge must show that it can tell a bad output from a good one.

The cheapest proof comes first: people's labels, then the run's own judgments, then controls. A blind judge
has a chance at each test here, and under 5% at all of them together.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from scipy.special import stdtr

from shinpan.analysis.gate_input import GateInput
from shinpan.analysis.items import ITEM_RULE, criterion_of_rule
from shinpan.analysis.quantities import Quantity
from shinpan.analysis.rules import CaseRule
from shinpan.analysis.samples import Sample
from shinpan.analysis.tests import BLANK, GateFinding, about, lasting_doubt, number
from shinpan.analysis.values import DIGITS
from shinpan.judgments import (
    HAS_VALUE,
    MUST_PASS,
    SYSTEM_JUDGED,
    WAS_CALLED,
    WORTH_TO_B,
    CodedJudgments,
    has_flag,
    read_details,
)
from shinpan.messages import message
from shinpan.methods.items import judged_share
from shinpan.methods.registry import METHODS
from shinpan.result import Controls, JudgeSkill, SkillProof
from shinpan.stats.inference import Floats, sign_test
from shinpan.suite.schema import Rules

# The least difference that counts, as a share of the scale. A model too small to judge has probabilities that
# follow any text a little, which is no sign that it would show a loss.
CLEAR = 0.1
FEWEST_CONTROLS = 5

_OWN_ALPHA = 0.005  # for each way in which a run's own judgments can show skill
_PAIRED_ALPHA = 0.02  # six controls marked down and none marked up, or better
_POOLED_ALPHA = 0.02  # a blind judge that passes one of these two mostly passes both
_LONE_ALPHA = 0.03  # with so few outputs that no other test can succeed
_FEWEST_PAIRS = 6
_SHUFFLES, _MOST_SHUFFLED = 2000, 1000
_LISTED_ERRORS = pl.Struct({"errors": pl.List(pl.Struct({"severity": pl.String}))})


def judge_skills(
    system: str, samples: Sequence[Sample], rules: Sequence[CaseRule], inputs: GateInput
) -> list[JudgeSkill]:
    """Say how each judge behind this system's pass was shown to see, on each criterion that decides.

    `samples` are those of its gated comparisons and floors, and `rules` are its gated rules.
    """
    if inputs.is_interim or inputs.facts.controls is None or not inputs.rules.gate.test_judge:
        return []
    tested = {(each.judge, each.kind, each.criterion): each for each in inputs.facts.controls}
    found = []
    for quantity, (is_labelled, is_only_compared) in _deciding(samples, rules, inputs).items():
        rows = _answers(inputs.table, quantity)
        own = rows.filter(SYSTEM_JUDGED.eq(system))
        if is_only_compared and (system in inputs.facts.identical or _is_unchanged(rows, system, inputs)):
            continue
        for judge in own["judge"].drop_nulls().unique().cast(pl.String).sort():
            proof = "labels" if is_labelled else _own_proof(rows, judge, system, quantity, inputs)
            controls = None if proof else tested.get((judge, quantity.kind, quantity.criterion))
            skill = JudgeSkill(
                system=system,
                judge=judge,
                kind=quantity.kind,
                criterion=quantity.criterion,
                shown_by="controls" if controls and controls.sees else proof,
                controls=controls,
            )
            found.append(skill)
    return found


def unproven_judges(skills: Sequence[JudgeSkill], quantities: Sequence[Quantity]) -> Iterator[GateFinding]:
    """Yield a finding for each judge whose controls did not show that it can see.

    A live run adds the controls that are lacking and decides again. `analyze` has no judge to ask.
    """
    by_key = {quantity.key: quantity for quantity in quantities}
    for skill in skills:
        if skill.controls and not skill.controls.sees:
            yield unproven_judge(skill.system, skill.controls, by_key[skill.kind, skill.criterion])


def unproven_judge(system: str, controls: Controls, quantity: Quantity) -> GateFinding:
    example = BLANK
    if controls.example is not None and quantity.kind == "score":
        score, usual = (number(each, quantity) for each in (controls.example_score, controls.usual_score))
        example = message("gate.spoiled.score", output=controls.example, score=score, usual=usual)
    elif controls.example is not None:
        rate = number(controls.example_score, quantity)
        example = message("gate.spoiled.verdict", output=controls.example, rate=rate)
    counts = {"planned": controls.planned, "judged": controls.judged, "marked_down": controls.marked_down}
    values = about(system, quantity) | counts | {"judge": controls.judge, "example": example}
    overrides = [f"judge_blind_{controls.source}"]
    if controls.judged < FEWEST_CONTROLS:
        overrides = ["controls_refused" if controls.refused else "controls_unjudged"]
    return lasting_doubt("judge_blind", values, overrides=overrides)


def weigh_scores(spoiled: Floats, originals: Floats, unspoiled: Floats, clear: float) -> tuple[int, bool]:
    """Return how many controls the judge marked down, and whether that shows that it can see.

    More is better in all three arrays. `originals` has the mark of each control's own output, and is NaN
    where that is unknown or an earlier control has it. `unspoiled` has the marks of all the run's outputs.
    Controls must fall below their originals, or else below the run as a whole, which is the keener test
    where some of the originals already fail.
    """
    down, up = _clear_signs(originals - spoiled, clear)
    below = _clear_signs(unspoiled.mean() - spoiled, clear)[0] if len(unspoiled) else 0
    alpha = _LONE_ALPHA if len(unspoiled) < _FEWEST_PAIRS else _POOLED_ALPHA
    is_below_all = len(spoiled) >= FEWEST_CONTROLS and 2 * below >= len(spoiled)
    sees = _outnumbers(down, up, _PAIRED_ALPHA) or (is_below_all and _is_lower(spoiled, unspoiled, alpha))
    return max(down, below), sees


def weigh_verdicts(worths: Floats) -> tuple[int, bool]:
    """Do as `weigh_scores` does, from each control's worth against its original in the two orders."""
    down, up = _clear_signs(0.5 - worths.mean(axis=1), CLEAR)
    by_replies = 2 * down >= len(worths) and _outnumbers(*_clear_signs(0.5 - worths, CLEAR), _PAIRED_ALPHA)
    return down, len(worths) >= FEWEST_CONTROLS and (by_replies or _outnumbers(down, up, _PAIRED_ALPHA))


def later_stages(rules: Rules) -> set[str]:
    """Return the judges of a cascade that see only the cases which an earlier stage doubted."""
    return {judge for stage in (rules.cascade.stages[1:] if rules.cascade else ()) for judge in stage}


def _deciding(
    samples: Sequence[Sample], rules: Sequence[CaseRule], inputs: GateInput
) -> dict[Quantity, tuple[bool, bool]]:
    """For each judged quantity, say whether labels decide it, and whether it is only compared."""
    floors = inputs.rules.gate.min
    uses = [(each.quantity, bool(each.corrected), each.quantity.criterion not in floors) for each in samples]
    uses += [(rule.quantity, _is_all_labelled(rule, inputs), False) for rule in rules]
    found: dict[Quantity, tuple[bool, bool]] = {}
    for quantity, is_labelled, is_compared in uses:
        if quantity.method == ITEM_RULE:  # the judge answers its items with the rest of the checklist
            key = "score", criterion_of_rule(quantity.criterion)
            quantity = next(each for each in inputs.quantities if each.key == key)
        if quantity.is_judged:
            labelled, compared = found.get(quantity, (True, True))
            found[quantity] = labelled and is_labelled, compared and is_compared
    return found


def _is_all_labelled(rule: CaseRule, inputs: GateInput) -> bool:
    """Say whether labels replace the judge throughout a rule. Each does so only in its own case and trial."""
    if inputs.labels is None:
        return False
    subject = {"kind": "score", "criterion": rule.quantity.criterion, "system": rule.system}
    judged = inputs.table.filter(MUST_PASS | (not rule.must_pass), **subject)
    labelled = inputs.labels.filter(pl.col("score").is_not_null(), **subject)["case"]
    return judged["trial"].n_unique() == 1 and judged["case"].is_in(labelled.implode()).all()


def _answers(table: CodedJudgments, quantity: Quantity) -> CodedJudgments:
    """Keep the rows that a judge answered. Code scores a crash, however blind the judge is."""
    by_code = pl.col("mode").is_null() & has_flag("empty_output")
    return table.filter(WAS_CALLED, HAS_VALUE, ~by_code, kind=quantity.kind, criterion=quantity.criterion)


def _is_unchanged(rows: CodedJudgments, system: str, inputs: GateInput) -> bool:
    """Say whether the judgments show the same outputs. After an early stop, nothing else can."""
    if inputs.rules.baseline is None or rows["system"].is_null().all():
        return False
    old, new = (
        set(rows.filter(system=name).select("case", "hash", "length").iter_rows())
        for name in (inputs.rules.baseline, system)
    )
    return old == new


def _own_proof(
    rows: CodedJudgments, judge: str, system: str, quantity: Quantity, inputs: GateInput
) -> SkillProof | None:
    cascade = inputs.rules.cascade
    if cascade and judge not in (cascade.stages[-1] if cascade.stages else ()):
        return None  # it decides only where its answers agree, so those would agree by selection
    # One answer for each case: repeats, and cases with the same texts, are no independent evidence.
    rows = rows.filter(judge=judge).sort("case", "trial", "repeat")
    systems = rows.select(SYSTEM_JUDGED.cast(pl.String)).to_series().unique().sort()
    others = [name for name in systems if name != system]
    alpha = _OWN_ALPHA / max(len(others) + (quantity.kind == "verdict"), 1)
    if quantity.kind == "verdict":
        return _proof_of_verdicts(rows.filter(system_b=system), alpha)
    other = inputs.rules.baseline if inputs.rules.baseline in others else next(iter(others), None)
    if other is None:
        return None
    marks = [quantity.sign * pl.col("score") / quantity.span]
    if (spec := METHODS.get(quantity.method or "")) and spec.lists_errors:
        # The score is per word, so it follows the length even where the judge always lists one error.
        listed = pl.col("details").str.json_decode(_LISTED_ERRORS).struct["errors"].list.len()
        marks.append(-listed.cast(pl.Float64) / 4)
    if spec and spec.items_of:  # its checks would follow the outputs even under a blind judge
        shares = [judged_share(read_details(cell).items or ()) or 0.0 for cell in rows["details"]]
        marks = [pl.lit(pl.Series(shares, dtype=pl.Float64))]
    proofs = [_proof_of_scores(rows.with_columns(mark=mark), system, other, inputs, alpha) for mark in marks]
    return proofs[0] if all(proofs) else None


def _proof_of_scores(
    rows: CodedJudgments, system: str, other: str, inputs: GateInput, alpha: float
) -> SkillProof | None:
    new, old = (
        rows.filter(system=name)
        .unique("case", keep="first", maintain_order=True)
        .select("case", "hash", "mark")
        for name in (system, other)
    )
    if not inputs.rules.paired:
        ours, theirs = (_distinct(side, "hash")["mark"].to_numpy() for side in (new, old))
        is_clear = len(ours) and len(theirs) and ours.mean() - theirs.mean() >= CLEAR / 2
        return "gain" if is_clear and _is_lower(theirs, ours, alpha) else None
    pairs = new.join(old, on="case", maintain_order="left").filter(pl.col("hash") != pl.col("hash_right"))
    ours, theirs = _distinct(pairs, "hash", "hash_right").select("mark", "mark_right").to_numpy().T
    if _outnumbers(*_clear_signs(ours - theirs, CLEAR), alpha):
        return "gain"
    return "cases" if _are_correlated(ours, theirs, alpha, inputs.rules.seed) else None


def _proof_of_verdicts(rows: CodedJudgments, alpha: float) -> SkillProof | None:
    ab, ba = (
        rows.filter(order=order).unique("case", keep="first").select("case", "hash", lean=WORTH_TO_B - 0.5)
        for order in ("ab", "ba")
    )
    first, second = _distinct(ab.join(ba, on="case"), "hash").select("lean", "lean_right").to_numpy().T
    if _outnumbers(*_clear_signs(first + second, CLEAR), alpha):
        return "gain"
    # Whatever its taste for a position, a blind judge names one winner twice at most as often as it flips.
    return "orders" if _outnumbers(*_clear_signs(first * second, CLEAR), alpha) else None


def _distinct(rows: pl.DataFrame, *hashes: str) -> pl.DataFrame:
    return rows.filter(pl.col(name).is_first_distinct() for name in hashes)


def _clear_signs(differences: Floats, clear: float) -> tuple[int, int]:
    """Count the differences that are clearly positive, and those that are clearly negative."""
    beyond = np.round(np.abs(differences) - clear, DIGITS) >= 0
    return int((beyond & (differences > 0)).sum()), int((beyond & (differences < 0)).sum())


def _outnumbers(count: int, opposite: int, alpha: float) -> bool:
    return count > opposite and sign_test(count, opposite) / 2 <= alpha


def _is_lower(lower: Floats, higher: Floats, alpha: float) -> bool:
    """Apply a one-sided t test. A blind judge treats both sides alike, so their variance is pooled."""
    freedom, gap = len(lower) + len(higher) - 2, float(higher.mean() - lower.mean())
    if freedom < FEWEST_CONTROLS - 1 or gap <= 0:
        return False
    variance = (lower.var() * len(lower) + higher.var() * len(higher)) / freedom
    error = math.sqrt(variance * (1 / len(lower) + 1 / len(higher)))
    return not error or float(stdtr(freedom, -gap / error)) <= alpha


def _are_correlated(one: Floats, other: Floats, alpha: float, seed: int) -> bool:
    """Say whether the two share a clear spread, which shuffling the cases would seldom give."""
    if len(one) < _FEWEST_PAIRS:
        return False
    one, other = (side[:_MOST_SHUFFLED] - side[:_MOST_SHUFFLED].mean() for side in (one, other))
    shared = round(float(one @ other) / len(one), DIGITS)
    if shared < CLEAR**2:
        return False
    shuffled = np.random.default_rng(seed).permuted(np.tile(other, (_SHUFFLES, 1)), axis=1) @ one / len(one)
    return bool((shuffled.round(DIGITS) >= shared).mean() < alpha)
