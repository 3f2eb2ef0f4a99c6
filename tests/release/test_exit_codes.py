"""Users' CI scripts depend on these numbers."""

import pytest

from tests.support.command import shinpan_command


@pytest.mark.parametrize(
    ("count", "loss", "code"), [(300, 0, 0), (300, 2, 1), (8, 0, 3)], ids=["pass", "fail", "inconclusive"]
)
def test_a_decision_keeps_its_exit_code(count, loss, code, tmp_path):
    rows = [f"{n},old,{4 + n % 2}\n{n},new,{4 + n // 2 % 2 - loss}\n" for n in range(count)]
    (scores := tmp_path / "scores.csv").write_text("id,system,score\n" + "".join(rows))
    assert shinpan_command("analyze", scores, "--baseline", "old", "--scale", 1, 5).code == code


def test_wrong_input_and_an_invalid_run_keep_their_exit_codes(project):
    assert shinpan_command("run", "absent.yaml").code == 2
    cut_short = shinpan_command("run", "facts-en.yaml", "--store", "empty")
    assert cut_short.code == 4
    assert "budget" in cut_short.out
