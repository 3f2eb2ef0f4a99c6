"""Nothing that the first release made public is gone or narrowed."""

import pytest

import shinpan
from tests.release import interface
from tests.release.interface import lost
from tests.release.support import command, frozen

RELEASED = frozen("interface.json")


def test_the_package_offers_its_names():
    assert lost(RELEASED["all"], list(shinpan.__all__)) == []


@pytest.mark.parametrize("kind", ["python", "lambda_handlers"])
def test_functions_classes_and_constants_take_what_they_took(kind):
    assert lost(RELEASED[kind], {name: interface.python_name(name) for name in RELEASED[kind]}) == []


def test_commands_keep_their_arguments_and_flags():
    assert lost(RELEASED["commands"], interface.commands()) == []


def test_suite_keys_keep_their_values_and_defaults():
    assert lost(RELEASED["suite_keys"], interface.suite_keys()) == []


@pytest.mark.parametrize("name", RELEASED["json_fields"])
def test_json_keeps_its_fields(name):
    assert lost(RELEASED["json_fields"][name], interface.json_fields(getattr(shinpan, name))) == []


def test_the_action_keeps_its_inputs_and_outputs():
    assert lost(RELEASED["action"], interface.action()) == []


@pytest.mark.parametrize(
    ("outcome", "count", "loss"), [("pass", 300, 0), ("fail", 300, 2), ("inconclusive", 8, 0)]
)
def test_a_decision_keeps_its_exit_code(outcome, count, loss, tmp_path):
    rows = [f"{n},old,{4 + n % 2}\n{n},new,{4 + n // 2 % 2 - loss}\n" for n in range(count)]
    (scores := tmp_path / "scores.csv").write_text("id,system,score\n" + "".join(rows))
    ran = command("analyze", scores, "--baseline", "old", "--scale", 1, 5)
    assert ran.code == RELEASED["exit_codes"][outcome]


def test_wrong_input_and_an_invalid_run_keep_their_exit_codes(project):
    assert command("run", "absent.yaml").code == RELEASED["exit_codes"]["wrong input"]
    cut_short = command("run", "facts-en.yaml", "--store", "empty")
    assert cut_short.code == RELEASED["exit_codes"]["invalid"]
    assert "budget" in cut_short.out


@pytest.mark.parametrize(
    ("old", "wider", "narrower"),
    [
        ({"flags": {"--out": {}}}, {"flags": {"--out": {}, "--new": {}}}, {"flags": {}}),
        ({"accepts": ["string=en"]}, {"accepts": ["string"]}, {"accepts": ["string=ja"]}),
        ({"in_order": ["a", "b"]}, {"in_order": ["a", "b", "c"]}, {"in_order": ["b", "a"]}),
        ({"demands": ["a"]}, {"demands": []}, {"demands": ["a", "b"]}),
        ({"limits": {"maximum": 9}}, {"limits": {}}, {"limits": {"maximum": 8}}),
        ({"limits": {"minimum": 1}}, {"limits": {"minimum": 0}}, {"limits": {"minimum": 1, "maximum": 9}}),
        ({"default": 40}, {"default": 40}, {"default": 60}),
    ],
)
def test_the_comparison_allows_additions_and_finds_losses(old, wider, narrower):
    assert lost(old, wider) == []
    assert len(lost(old, narrower)) == 1
