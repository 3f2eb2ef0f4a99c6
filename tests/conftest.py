import ipaddress
import os
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.judge_server import JudgeServer

pytest_plugins = ["tests.support.github_api", "tests.support.models"]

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
