"""Files that the first release exported are read as they were."""

import msgspec
import pytest

import shinpan
from tests.release.figures import SUITES, assert_holds, assert_same_figures, released_result
from tests.release.support import exported, printed_json, read_lines

OTHER_FORMATS = [
    (name, suffix) for name in ("score-en", "pairwise-ja") for suffix in ("csv", "parquet", "xlsx")
]


@pytest.mark.parametrize(("name", "suffix"), [*((name, "jsonl") for name in SUITES), *OTHER_FORMATS])
def test_judgments_and_labels_give_the_figures_of_their_run(name, suffix, exports):
    judgments, labels = (exports / f"{name}.{what}.{suffix}" for what in ("judgments", "labels"))
    result = printed_json("analyze", judgments, "--labels", labels)
    assert_same_figures(result, released_result(exports, name))


@pytest.mark.parametrize("name", SUITES)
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


@pytest.mark.parametrize(
    ("file", "kind"), [*((f"{name}.result.json", "Result") for name in SUITES), ("audit.json", "Audit")]
)
def test_a_result_file_decodes_whole(file, kind, exports):
    content = (exports / file).read_bytes()
    decoded = msgspec.json.decode(content, type=getattr(shinpan, kind))
    assert_holds(msgspec.json.decode(content), decoded.to_dict())
