"""Replies that real judges and a real server wrote."""

import json
import math

import msgspec
import pytest

from benchmarks.replies import RECORDED, readings, recorded_rows, tally
from shinpan.calls import Reply
from shinpan.providers.wire import with_logprobs
from tests.support.methods import case_of, judged, suite_of


def test_odd_replies_are_missing_unless_they_give_one_plain_verdict(public_data):
    rows = [row | {"order": "ab"} for row in recorded_rows(public_data / "odd-replies" / "replies.jsonl.gz")]
    read = {
        row["raw"].strip(): winner for row, winner in zip(rows, readings(rows, None), strict=True) if winner
    }
    assert len(rows) == 133
    assert sorted(read.values()) == ["a", "a", "tie"]
    for raw, winner in read.items():
        assert raw.startswith("[[Tie]]\n") if winner == "tie" else raw.rstrip("*").endswith("[[A]]")
    assert set(readings(rows, (1, 10))) == {None}


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_replies_are_read_as_their_sources_read_them(public_data, name):
    counts = tally(public_data, name)
    assert counts["same"] >= 0.98 * counts.total()
    # Those two are among the odd replies, where the source took an earlier tag or none.
    assert counts["different"] == (2 if name == "position-bias/mtbench_verdicts" else 0)


@pytest.mark.parametrize(
    ("name", "chosen"), [("llama_server_logprobs_json_schema", "5"), ("llama_server_multibyte", "4")]
)
def test_a_real_servers_score_is_weighted_at_its_own_token(public_data, name, chosen):
    recorded = json.loads(
        (public_data.parent / "server-replies" / f"{name}.json").read_text(encoding="utf-8")
    )
    choice = recorded["response"]["choices"][0]
    tokens = choice["logprobs"]["content"]
    reply = with_logprobs(Reply(text=choice["message"]["content"]), msgspec.Raw(json.dumps(tokens).encode()))
    [token] = [token for token in tokens if token["token"] == chosen]
    odds = {each["token"]: math.exp(each["logprob"]) for each in [token, *token["top_logprobs"]]}
    valid = {int(digit): share for digit, share in odds.items() if digit in list("12345")}
    mass = sum(valid.values())

    [row] = judged(suite_of(criteria=["quality"]), case_of(), reply)

    if mass >= 0.5:
        assert row.mode == "weighted"
        assert row.score == pytest.approx(sum(score * share for score, share in valid.items()) / mass)
    else:
        assert (row.mode, row.score) == ("integer", int(chosen))
