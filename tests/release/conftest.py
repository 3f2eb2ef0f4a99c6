import pytest

from tests.release.support import RELEASES, unpack


@pytest.fixture(params=RELEASES)
def release(request):
    """Each release in turn, for a test that names none among its own parameters."""
    return request.param


@pytest.fixture
def project(release, tmp_path, monkeypatch):
    """A copy of the released suites and their store, as the working directory."""
    folder = unpack("project", tmp_path / "project", release)
    (folder / "store").rename(folder / ".shinpan")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def exports_by_release(tmp_path_factory):
    return {release: unpack("exports", tmp_path_factory.mktemp("exports"), release) for release in RELEASES}


@pytest.fixture
def exports(release, exports_by_release):
    return exports_by_release[release]
