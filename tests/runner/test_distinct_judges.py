"""Judges that are meant to differ never share replies, and one judge always finds its own."""

import json
import random
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

import shinpan
from shinpan.store import Store
from tests.support.suites import cases, honest, suite


def scored(score, request=None):
    return {"accuracy": {"score": score}}


def from_factory(score, log=None):
    def judge(request):
        if log is not None:
            log.append(request)
        return scored(score)

    return judge


class Scorer:
    def __init__(self, score):
        self._settings = {"score": score}
        self._lock = threading.Lock()

    def __call__(self, request):
        return scored(self._settings["score"])

    def judge(self, request):
        return self(request)


def of_made_class(score):
    class Made:
        def __call__(self, request):
            return scored(score)

    return Made()


def seeded(score):
    chance = random.Random(score)
    return lambda request: scored(1 if chance.getstate() == random.Random(1).getstate() else 5)


KINDS = {
    "factory": from_factory,
    "lambda": lambda score: (lambda request: scored(1)) if score == 1 else (lambda request: scored(5)),
    "default": lambda score: lambda request, score=score: scored(score),
    "partial": lambda score: partial(scored, score),
    "bound method": lambda score: Scorer(score).judge,
    "object": Scorer,
    "class": of_made_class,
    "seed": seeded,
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shinpan.reports.exports.to_page", lambda report: "")


def run(judge):
    """Each judge's scores, and the calls made."""
    usage = shinpan.run(suite(cases(2), judge, reasons=False), out="report").usage
    scores = {}
    for row in map(json.loads, Path("report/judgments.jsonl").read_text().splitlines()):
        scores.setdefault(row["judge"], set()).add(row["score"])
    return [scores[name] for name in sorted(scores)], usage.calls


def versioned(function, **settings):
    return {"function": function, "version": "1", **settings}


@every_kind
@pytest.mark.parametrize("version", [None, "1"])
@pytest.mark.parametrize("names", [("a", "b"), ("", "")], ids=["named", "unnamed"])
def test_two_functions_of_one_name_are_two_judges(make, version, names):
    def panel():
        pairs = zip((1, 5), names, strict=True)
        return [{"function": make(score), "name": name, "version": version} for score, name in pairs]

    assert run(panel()) == ([{1}, {5}], 8)
    assert run(panel()) == ([{1}, {5}], 0 if version else 8)


@every_kind
def test_runs_that_share_a_store_keep_them_apart(make):
    runs = [run(versioned(make(score))) for score in (1, 5, 1, 5)]
    assert runs == [([{1}], 4), ([{5}], 4), ([{1}], 0), ([{5}], 0)]


def test_a_lone_function_is_sent_plain_requests_and_finds_replies_that_have_no_owner():
    log = []
    run(versioned(from_factory(1, log)))
    assert {request.function_id for request in log} == {None}
    with Store(".shinpan") as store:
        store.query("DELETE FROM notes")
    assert run(versioned(from_factory(1))) == ([{1}], 0)
    assert run(versioned(from_factory(5))) == ([{5}], 4)
    assert run([versioned(from_factory(1)), versioned(from_factory(5))]) == ([{1}, {5}], 0)


def test_a_function_that_logs_its_calls_stays_the_same_judge():
    log = []
    assert [run(versioned(from_factory(3, log)))[1] for _ in range(2)] == [4, 0]
    assert run(versioned(from_factory(3, [])))[1] == 0


def test_functions_that_look_alike_are_told_apart_by_name():
    assert run([versioned(from_factory(3), name=name) for name in "ab"]) == ([{3}, {3}], 8)


def test_a_dry_run_and_an_analysis_know_each_functions_replies():
    run(versioned(from_factory(1)))
    second = suite(cases(2), versioned(from_factory(5)), reasons=False)
    assert shinpan.dry_run(second).calls == 4
    shinpan.run(second, out="report")
    assert shinpan.dry_run(second).calls == 0
    assert shinpan.analyze("report/judgments.jsonl", suite=second).cases.stale == 0


def test_a_function_around_a_client_is_known_in_another_process_and_with_a_new_key():
    Path("judging.py").write_text(
        "import sys, openai\n"
        "from shinpan.runner.function_ids import _fingerprint_of as fingerprint\n"
        "def make(port):\n"
        "    client = openai.OpenAI(base_url=f'http://127.0.0.1:{port}/v1', api_key=sys.argv[1])\n"
        "    return lambda request: client if request in {'a', 'b', 'c'} else None\n"
        "print(fingerprint(make(1)).hash, fingerprint(make(2)).hash)\n"
    )
    first, second = (
        subprocess.check_output([sys.executable, "judging.py", f"a-made-up-key-number-{number}"]).split()
        for number in (1, 2)
    )
    assert first == second and first[0] != first[1]


def test_one_model_listed_twice_is_warned_of(judge_server):
    judge_server.answer = honest

    def warned(**settings):
        panel = [judge_server.judge(name="a"), judge_server.judge(name="b", **settings)]
        return "share one set of replies" in json.dumps(shinpan.run(suite(cases(2), panel)).to_dict())

    assert [warned(), warned(concurrency=2), warned(version="2"), warned(reasons=False)] == [1, 1, 0, 0]
