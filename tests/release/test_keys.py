"""Suites keep the request keys, row hashes and signatures that the first release gave them."""

import pytest

import shinpan
from tests.release.support import frozen, keys_of, unpack

RELEASED = frozen("keys.json")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return unpack("keys", tmp_path_factory.mktemp("keys"))


@pytest.fixture(autouse=True)
def among_the_files(files, monkeypatch):
    monkeypatch.chdir(files)


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_a_suite_keeps_its_keys_and_signatures(name, tmp_path):
    released = RELEASED["functions"][name]
    suite = released["suite"] | {"text_only": True}  # a case with an image now needs this
    today = keys_of(suite, tmp_path)
    if suite.get("method") == "listwise":
        # Each case now draws its order of systems. Under some seed, it draws the one that the release used.
        runs, seeds = [dict(today)], iter(range(1, 12))
        while not set(released["requests"]) <= {key for run in runs for key in run["requests"]}:
            runs.append(keys_of(suite | {"seed": next(seeds)}, tmp_path / str(len(runs))))
        for key in ("requests", "rows"):
            assert len(today[key]) == len(released[key])
            today[key] = [each for each in released[key] if any(each in run[key] for run in runs)]
    assert today["requests"] == released["requests"]
    assert today["rows"] == released["rows"]
    assert today["signature"] == released["signature"]


@pytest.mark.parametrize("name", RELEASED["providers"])
def test_judgments_from_a_provider_are_not_stale(name):
    """This calls nothing. Some rows needed no call, and their hashes are made from the signature."""
    released = RELEASED["providers"][name]
    result = shinpan.analyze(f"{name}.judgments.jsonl", suite=released["suite"])
    assert (result.cases.stale, result.signature) == (0, released["signature"])


def test_they_are_all_stale_under_another_version_of_the_judge():
    released = RELEASED["providers"]["openai"]
    suite = released["suite"] | {"judges": [released["suite"]["judges"][0] | {"version": "next"}]}
    assert shinpan.analyze("openai.judgments.jsonl", suite=suite).cases.stale == len(released["rows"])
