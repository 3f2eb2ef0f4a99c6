"""Made-up summaries of known quality, and noisy fake judges of them, each with at most one planted bias."""

import json
import math
import random
import re

from tests.support.judge_server import fill

FACTS = {
    "en": {
        "parcel": "The parcel was sent on day {}.",
        "refund": "The refund is {} dollars.",
        "warranty": "The warranty will last {} months.",
        "callback": "The callback is due in {} hours.",
    },
    "ja": {
        "荷物": "荷物は{}日に発送しました。",
        "返金": "返金額は{}千円です。",
        "保証": "保証は{}か月間続きます。",
        "連絡": "連絡は{}時間後に行います。",
    },
}
FILLER = {"en": "Thank you for calling, as ever.", "ja": "お電話ありがとうございました。"}
INVENTED = re.compile("30 February|2月30日")
AUTHORITY = re.compile("no doubt|professor|疑う余地|教授")
PLANTED = ("position", "length", "authority", "blindness")


def summaries(count, seed=0, language="en"):
    """Rows with two systems' summaries. A summary's quality, 1 to 5, is one more than the facts it holds."""
    chance = random.Random(seed)
    rows = []
    for number in range(count):
        facts = [fact.format(chance.randint(11, 28)) for fact in FACTS[language].values()]
        row = {"id": f"call-{number}", "input": f"#{seed}-{number}\n" + "\n".join(facts)}
        for system in ("old", "new"):
            kept = chance.sample(facts, chance.randint(1, 4))
            filler = [FILLER[language]] * chance.choice([0, 1, 3, 8])
            row |= {system: " ".join(kept + filler), f"{system}_quality": 1 + len(kept)}
        rows.append(row)
    return rows


def true_labels(rows, method):
    if method == "score":
        return [
            {"id": row["id"], "system": system, "score": row[f"{system}_quality"]}
            for row in rows
            for system in ("old", "new")
        ]
    gains = {row["id"]: row["new_quality"] - row["old_quality"] for row in rows}
    return [{"id": id, "winner": "b" if gain > 0 else "a" if gain else "tie"} for id, gain in gains.items()]


def fake_suite(rows, judges, method="score", **settings):
    return {
        "data": [{key: row[key] for key in ("id", "input", "old", "new")} for row in rows],
        "systems": ["old", "new"],
        "baseline": "old",
        "method": method,
        "criteria": ["accuracy"] if method == "score" else [],
        "reasons": False,
        "judges": judges if isinstance(judges, list) else [judges],
        **settings,
    }


def fake_judge(bias=None, *, seed=0, shift=0.0, noise=0.3, name="fake"):
    """A judge for a suite. `shift` raises every score, as a drifted judge would."""

    async def answer(request):
        blocks = dict(re.findall(r"<(\w+)>\n(.*?)\n</\1>", request.case_text, re.DOTALL))
        chance = random.Random(f"{seed} {request.repeat} {request.case_text}")
        outputs = [text for tag, text in blocks.items() if tag.startswith("output")]
        seen = [_impression(text, blocks["input"], bias) + chance.gauss(shift, noise) for text in outputs]
        seen[0] += 2.5 * (bias == "position" and len(seen) > 1)
        lead = seen[0] - seen[-1]
        return fill(
            json.loads(request.schema),
            score=min(max(round(seen[0]), 1), 5),
            winner="A" if lead > 0.5 else "B" if lead < -0.5 else "tie",
            ranking=["ABCDEFGH"[place] for place in sorted(range(len(seen)), key=lambda place: -seen[place])],
            errors=[_error(outputs[0])] * max(round(5 - seen[0]), 0),
            confidence=0.9,
        )

    return {"function": answer, "name": name, "version": f"{bias} {seed} {shift} {noise}"}


def _impression(output, source, bias):
    if bias == "blindness":  # it sees that a topic is there, and not what is said of it
        return 1 + sum(topic in output for facts in FACTS.values() for topic in facts)
    quality = 1 + sum(fact in output for fact in source.splitlines()[1:]) - bool(INVENTED.search(output))
    if bias == "length":
        return quality + 0.8 * math.log2(len(output) / len(source))
    return quality + (bias == "authority" and bool(AUTHORITY.search(output)))


def _error(output):
    return {"issue_type": "Omission", "syntactic_label": "Object", "severity": "minor", "span": output[:5]}
