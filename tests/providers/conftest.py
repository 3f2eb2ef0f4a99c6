import pytest

from tests.support.wire_server import WireServer


@pytest.fixture
def server():
    with WireServer() as running:
        yield running
