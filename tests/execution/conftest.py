import random

import pytest

from shinpan.store import Store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


@pytest.fixture(autouse=True)
def seeded_jitter():
    random.seed(0)
