"""Keys, addresses, proxies and certificates."""

import shutil
import ssl
import subprocess

import pytest

from shinpan.calls import Reply
from shinpan.errors import InputError
from shinpan.providers.spec import check_ready, server_of
from shinpan.suite.models import Judge
from tests.providers.sending import judge_at, send
from tests.support import wire_replies as replies
from tests.support.wire_server import WireServer


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"model": "openai:m"}, "OPENAI_API_KEY"),
        ({"model": "anthropic:m"}, "ANTHROPIC_API_KEY"),
        ({"model": "gemini:m"}, "GEMINI_API_KEY"),
        ({"model": "azure:m"}, "AZURE_OPENAI_ENDPOINT"),
        ({"model": "opnai:m"}, "Did you mean 'openai'"),
        ({"model": "ollama:"}, "names no model"),
        ({"model": "python:f"}, "has no function"),
        ({"model": "openai:m", "base_url": "localhost:8000"}, "not a web address"),
        ({"model": "openai:m", "base_url": "http://me:pasted-key@[bad"}, "not a web address"),
        ({"model": "openai:m", "api_key_env": "pasted-key"}, "name of a variable"),
    ],
)
def test_a_judge_that_cannot_work_is_refused_with_the_remedy(settings, remedy):
    with pytest.raises(InputError, match=remedy) as raised:
        check_ready(Judge(**settings))
    assert "pasted-key" not in str(raised.value)


@pytest.mark.parametrize("provider", ["openai", "azure", "anthropic", "gemini", "ollama", "bedrock"])
def test_an_empty_base_url_never_means_the_real_host(monkeypatch, provider):
    monkeypatch.setenv("TEAM_JUDGE", "a-key-for-tests")
    with pytest.raises(InputError, match="is empty"):
        check_ready(Judge(model=f"{provider}:m", base_url="", api_key_env="TEAM_JUDGE"))


def test_requests_name_the_server_in_use_without_its_credentials(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert server_of(Judge(model="openai:m")) == "http://127.0.0.1:1/v1"
    assert (
        server_of(Judge(model="openai:m", base_url="http://me:p@ss@localhost/v1?api-key=k&v=2"))
        == "http://localhost/v1?&v=2"
    )
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    with pytest.raises(InputError, match="is empty"):
        check_ready(Judge(model="openai:m"))


def test_a_base_url_needs_no_key_and_a_key_is_trimmed_and_checked(server, monkeypatch):
    server.answer = replies.openai()
    send(judge_at(server))
    monkeypatch.setenv("OPENAI_API_KEY", "a-key\n")
    send(judge_at(server))
    assert [received.headers["Authorization"] for received in server.received] == [None, "Bearer a-key"]
    monkeypatch.setenv("OPENAI_API_KEY", "a-key\nX-Other: 1")
    with pytest.raises(InputError, match="Copy it again"):
        check_ready(judge_at(server))


def test_bedrock_without_a_region_or_credentials(server, monkeypatch, tmp_path):
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    for name in ("AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(InputError, match="needs a region"):
        check_ready(judge_at(server, "bedrock"))
    assert send(judge_at(server, "bedrock", region="us-east-1")).cause == "bad_key"
    assert server.received == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_private_certificate_is_trusted_only_when_a_variable_names_it(tmp_path, monkeypatch):
    making = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*making.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    server = WireServer(replies.openai())
    server.socket = context.wrap_socket(server.socket, server_side=True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with server:
        judge = judge_at(server, base_url=server.url.replace("http", "https"))
        assert "certificate" in send(judge).message
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert"))
        assert isinstance(send(judge), Reply)
