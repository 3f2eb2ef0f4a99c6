"""Files that earlier releases exported are read as they were."""

import msgspec
import pytest

import shinpan
from tests.release.figures import (
    EXPORTED,
    SAVED,
    assert_holds,
    assert_same_decision,
    assert_same_figures,
    each,
    released_result,
)
from tests.release.support import RELEASES, exported, printed_json, read_lines

OTHER_FORMATS = [
    (release, name, suffix)
    for release in RELEASES
    for name in ("score-en", "pairwise-ja")
    for suffix in ("csv", "parquet", "xlsx")
]


@pytest.mark.parametrize(
    ("release", "name", "suffix"), [*((*run, "jsonl") for run in EXPORTED), *OTHER_FORMATS]
)
def test_judgments_and_labels_give_the_decision_and_figures_of_their_run(name, suffix, exports):
    judgments, labels = (exports / f"{name}.{what}.{suffix}" for what in ("judgments", "labels"))
    result = printed_json("analyze", judgments, *(["--labels", labels] if labels.exists() else []))
    assert_same_decision(result, released_result(exports, name))
    assert_same_figures(result, released_result(exports, name))


@each(SAVED)
def test_no_judgment_is_stale_against_its_suite(name, exports, project):
    result = shinpan.analyze(exports / f"{name}.judgments.jsonl", suite=f"{name}.yaml")
    assert result.cases.stale == 0
    assert_same_figures(result.to_dict(), released_result(exports, name))


@pytest.mark.parametrize("name", ["score-en", "pairwise-ja"])
def test_exported_labels_keep_their_hashes_good_without_the_store(name, exports, project):
    (project / ".shinpan").rename(project / "elsewhere")
    labels, suite = exports / f"{name}.labels.csv", project / f"{name}.yaml"
    suite.write_text(f"{suite.read_text(encoding='utf-8')}labels: {labels}\n", encoding="utf-8")
    released = read_lines(exports / f"{name}.labels.jsonl")
    kept = exported("labels.jsonl", suite, "--what", "labels")
    assert len(kept) == len(released)
    assert released[0].keys() <= kept[0].keys()


def assert_decodes_whole(file, kind):
    content = file.read_bytes()
    assert_holds(msgspec.json.decode(content), msgspec.json.decode(content, type=kind).to_dict())


@each(EXPORTED)
def test_a_result_file_decodes_whole(name, exports):
    assert_decodes_whole(exports / f"{name}.result.json", shinpan.Result)


def test_an_audit_file_decodes_whole(exports):
    assert_decodes_whole(exports / "audit.json", shinpan.Audit)
