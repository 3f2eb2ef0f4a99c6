"""Comparing today's results with the released ones."""

import json

import pytest

from tests.release.support import RELEASES, frozen

EXPECTED = {release: frozen("expected.json", release) for release in RELEASES}


def _listed(key):
    return [(release, name) for release in RELEASES for name in EXPECTED[release].get(key, ())]


# As (release, name): the suites that have labels and a sheet, all that have a saved run, and all exports.
LABELLED = _listed("sheets")
SAVED = LABELLED + _listed("other_suites")
EXPORTED = SAVED + _listed("analyses")


_OTHER_FIGURES = {
    "task_systems": ("system", "criterion", "task", "n", "mean"),
    "rules": ("system", "criterion", "failures", "allowed", "unassessed"),
    "failures": ("system", "cases", "failed", "outputs"),
    "measures": ("measure", "system", "n", "mean", "median"),
    "measure_comparisons": ("measure", "candidate", "n", "ratio"),
    "ranking": ("system", "n", "mean"),
}


def each(runs):
    return pytest.mark.parametrize(("release", "name"), runs)


def released_result(exports, name):
    return json.loads((exports / f"{name}.result.json").read_text(encoding="utf-8"))


def assert_holds(released, today):
    """Today's JSON has all of the released one, and may have further fields."""
    assert _cut_down(today, released) == released


def _cut_down(value, model):
    if isinstance(value, dict) and isinstance(model, dict):
        return {key: _cut_down(part, model[key]) for key, part in value.items() if key in model}
    if isinstance(value, list) and isinstance(model, list) and len(value) == len(model):
        return list(map(_cut_down, value, model))
    return value


def fields_in(value, path="$"):
    """The dotted paths in a JSON value."""
    if isinstance(value, dict):
        return {path}.union(*(fields_in(part, f"{path}.{key}") for key, part in value.items()))
    if isinstance(value, list):
        return {path}.union(*(fields_in(part, f"{path}[]") for part in value))
    return {path}


def assert_same_figures(result, released):
    """Counts, and the judge's own estimates. The intervals and the wording are free to improve."""
    assert result["signature"] == released["signature"]
    assert released["cases"].items() <= result["cases"].items()
    means = {(row["system"], row["criterion"]): row for row in result["systems"]}
    for old in released["systems"]:
        new = means[old["system"], old["criterion"]]
        assert (new["n"], new["missing"]) == (old["n"], old["missing"])
        assert new["mean"] == pytest.approx(old["mean"])
    comparisons = {(row["candidate"], row["criterion"]): row for row in result["comparisons"]}
    for old in released["comparisons"]:
        new = comparisons[old["candidate"], old["criterion"]]
        assert new["n"] == old["n"]
        if old["correction"]:
            assert new["correction"]["labels"] == old["correction"]["labels"]
        # How ranks and a panel's votes become one figure is the analysis's own choice.
        if not (released["rankings"] or released["panel"]):
            assert _judges_own(new) == pytest.approx(_judges_own(old))
    for part, fields in _OTHER_FIGURES.items():
        today = [{field: row[field] for field in fields} for row in result[part]]
        for old in released.get(part, ()):
            assert pytest.approx({field: old[field] for field in fields}) in today, part
    if released["cascade"]:
        assert result["cascade"]["escalated"] == pytest.approx(released["cascade"]["escalated"])


def assert_same_decision(result, released):
    for field in ("decision", "exit_code", "candidates", "best"):
        assert result[field] == released.get(field), field


def _judges_own(comparison):
    return (comparison["judge_only"] or comparison)["estimate"]
