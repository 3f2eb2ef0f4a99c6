"""Adding a key to the suite changes nothing that was stored before, until someone sets the key."""

import json
import sqlite3
from contextlib import closing

import pytest
from pydantic import Field

from shinpan.suite.models import Settings, signed
from shinpan.suite.schema import Check, Criterion, EdgeCase, Gate, Level, Rubric, Rules
from tests.release.support import keys_of, read_lines, unpack
from tests.support.suites import cases


class Options(Settings):
    depth: int = 1


def with_later_keys(released):
    class Later(released):
        strict: bool = False
        aliases: dict[str, str] = Field(default_factory=dict)
        options: Options = Options()

    Later.__name__ = released.__name__
    return Later


SIGNED = [Criterion, Rubric, Level, EdgeCase, Check]


def signed_and_printed(changed=None, **later):
    """A criterion and a check, where the class `changed` has gained keys, with the values in `later`."""

    def make(cls, **written):
        return with_later_keys(cls)(**written, **later) if cls is changed else cls(**written)

    rubric = make(
        Rubric,
        levels=[make(Level, score=5, description="Right.")],
        edge_cases=[make(EdgeCase, situation="Empty", guidance="Give 1.")],
    )
    criterion, check = make(Criterion, name="accuracy", rubric=rubric), make(Check, max_words=9)
    return signed([criterion, check]), f"{criterion} {[check]}"


@pytest.mark.parametrize("changed", SIGNED)
def test_a_later_key_is_signed_and_printed_only_when_it_is_set(changed):
    released = signed_and_printed()
    assert signed_and_printed(changed) == released
    assert signed_and_printed(changed, strict=False, aliases={}, options={"depth": 1}) == released
    for later in ({"strict": True}, {"aliases": {"a": "b"}}, {"options": {"depth": 2}}):
        data, text = signed_and_printed(changed, **later)
        assert data != released[0]
        assert text != released[1]


def test_a_later_key_inside_a_later_key_is_signed_only_when_it_is_set():
    def check(options):
        return signed(with_later_keys(Check)(options=options))

    assert check(with_later_keys(Options)(depth=2)) == check(Options(depth=2))
    assert check(with_later_keys(Options)(depth=2, strict=True)) != check(Options(depth=2))


def test_a_weight_is_not_signed():
    assert signed(Criterion(name="accuracy", weight=3)) == signed(Criterion(name="accuracy"))


@pytest.mark.parametrize("place", ["rubric", "check criterion", "checks"])
def test_a_run_keeps_its_signature_and_hashes_until_a_later_key_is_set(place, tmp_path):
    def run(name, extended, **later):
        level = extended(Level)(score=5, description="Right.", **later)
        check = extended(Check)(max_words=50, **later)
        settings = {
            "rubric": {"criteria": [{"name": "accuracy", "rubric": Rubric(levels=[level])}]},
            "check criterion": {"criteria": [{"name": "short", "check": check}]},
            "checks": {"method": "pairwise", "checks": [check]},
        }[place]
        judges = [{"model": "python:judge", "version": "1"}]
        suite = {"data": cases(2), "systems": ["v1", "v2"], "baseline": "v1", "judges": judges}
        return keys_of(suite | settings, tmp_path / name)

    released = run("released", lambda cls: cls)
    assert run("unset", with_later_keys) == released
    assert run("set", with_later_keys, strict=True)["signature"] != released["signature"]


def test_released_rules_load_once_keys_have_been_added(tmp_path):
    class LaterRules(with_later_keys(Rules)):
        criteria: tuple[with_later_keys(Criterion), ...] = ()
        gate: with_later_keys(Gate)

    with closing(sqlite3.connect(unpack("project", tmp_path) / "store/store.sqlite")) as store:
        saved = [json.loads(rules) for (rules,) in store.execute("SELECT rules FROM runs")]
    files = unpack("exports", tmp_path / "exports").glob("*.judgments.jsonl")
    exported = [json.loads(read_lines(file)[0]["settings"])["rules"] for file in files]
    assert (len(saved), len(exported)) == (14, 7)
    for written in saved + exported:
        rules = LaterRules.model_validate(written)
        assert not rules.gate.strict
        assert signed(rules.criteria) == signed(Rules.model_validate(written).criteria)
