import gc
import ipaddress
import os
import socket
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.judge_server import JudgeServer

pytest_plugins = ["tests.support.github_api", "tests.support.models", "tests.support.plots"]

# Collection imports a million objects that live to the end, and the default would scan them again and again.
gc.set_threshold(50_000)

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

for name in list(os.environ):
    if name.startswith(
        ("OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "GEMINI_", "GOOGLE_API", "OLLAMA_", "AWS_", "GITHUB_")
    ):
        del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    LANGSMITH_TRACING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
)

# `--quick` leaves out the tests with these markers. A test has one by its own mark, its fixtures or its path.
SLOW = {
    "browser": "needs Chromium",
    "model": "needs a real model, and the `local` extra",
    "service": "needs Ray, moto, llama-server, Ollama or LiteLLM",
    "simulation": "a long simulation",
}
MARKER_BY_FIXTURE = {
    "browser": "browser",
    "small_model": "model",
    "llama_server": "service",
    "ollama_server": "service",
}
# These cannot even be collected without the library that is named.
SLOW_PATHS = {
    Path(__file__).parent / "aws": ("service", "moto"),
    Path(__file__).parent / "execution/test_ray.py": ("service", "ray"),
    Path(__file__).parent / "providers/local": ("model", "torch"),
}
# These need signals, resource limits or a POSIX shell.
if sys.platform == "win32":
    collect_ignore = [
        "cli/test_exit_codes.py",
        "examples",
        "execution/test_whole_runs.py",
        "reports/github",
        "systems/test_code.py",
    ]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=f"leave out tests marked {', '.join(SLOW)}")


def pytest_configure(config):
    for marker, meaning in SLOW.items():
        config.addinivalue_line("markers", f"{marker}: {meaning}")


def pytest_ignore_collect(collection_path, config):
    if collection_path in SLOW_PATHS:
        _, library = SLOW_PATHS[collection_path]
        return config.getoption("quick") or not find_spec(library) or None
    return None


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses by marker
def pytest_collection_modifyitems(config, items):
    quick, slow = [], []
    for item in items:
        for fixture in MARKER_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKER_BY_FIXTURE[fixture])
        for path, (marker, _) in SLOW_PATHS.items():
            if item.path.is_relative_to(path):
                item.add_marker(marker)
        (slow if any(map(item.get_closest_marker, SLOW)) else quick).append(item)
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=slow)
        items[:] = quick


def pytest_collection_finish():
    gc.freeze()


def is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Fail any test that reaches off loopback. Models are downloaded before this, by session fixtures."""
    reached = []

    def refuse(host):
        if not is_loopback(host):
            reached.append(host)
            raise OSError(f"tests may not reach {host}")

    def guarded(real):
        def connect(self, address):
            if self.family in (socket.AF_INET, socket.AF_INET6):
                refuse(address[0])
            return real(self, address)

        return connect

    def getaddrinfo(host, *args, real=socket.getaddrinfo, **options):
        refuse(host or "localhost")
        return real(host, *args, **options)

    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect))
    monkeypatch.setattr(socket.socket, "connect_ex", guarded(socket.socket.connect_ex))
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield
    assert not reached, f"the test tried to reach {reached}"


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("SHINPAN_PUBLIC_DATA")
    if not folder:
        pytest.skip("SHINPAN_PUBLIC_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture
def judge_server():
    with JudgeServer() as server:
        yield server
