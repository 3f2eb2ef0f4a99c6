"""When the marks that a judge gave its controls show that it can see."""

import numpy as np
import pytest

from shinpan.analysis.judge_skill import weigh_scores


@pytest.mark.parametrize(
    ("spoiled", "unspoiled", "sees"),
    [
        ([1] * 5, [5] * 40, True),
        ([1] * 4, [5] * 40, False),  # too few controls
        ([1] * 3 + [5] * 5, [5] * 40, False),  # most were not marked down
        ([1] * 8, [5] * 3, True),
        ([1, 2, 3, 5, 5], [4, 5], False),  # lower, but no more than chance would make them
    ],
)
def test_controls_with_no_known_original_must_fall_below_the_run(spoiled, unspoiled, sees):
    unknown = np.full(len(spoiled), np.nan)
    assert weigh_scores(np.array(spoiled, float), unknown, np.array(unspoiled, float), 0.4)[1] == sees
