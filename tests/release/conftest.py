import pytest

from tests.release.support import unpack


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy of the released suites and their store, as the working directory."""
    folder = unpack("project", tmp_path / "project")
    (folder / "store").rename(folder / ".shinpan")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    return unpack("exports", tmp_path_factory.mktemp("exports"))
