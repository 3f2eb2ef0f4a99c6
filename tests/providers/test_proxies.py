"""No client shows a key to a proxy, or to a host that a redirect names."""

import base64
import json
import os
import shutil

import pytest

import shinpan
from shinpan.aws.stack import Stack
from shinpan.calls import Reply
from shinpan.errors import InputError
from shinpan.providers.spec import check_ready
from shinpan.reports.github import GitHub, GitHubError
from tests.providers.batch_server import BatchApis
from tests.providers.sending import judge_at, send
from tests.support import suites
from tests.support import wire_replies as replies
from tests.support.proxy import ConnectProxy, server_context
from tests.support.wire_server import WireServer

KEY = "made-up-7Hq2xV9pLm"
every_key = pytest.mark.parametrize(
    ("provider", "variable"),
    [
        ("openai", "OPENAI_API_KEY"),
        ("azure", "AZURE_OPENAI_API_KEY"),
        ("azure", "AZURE_OPENAI_AD_TOKEN"),
        ("anthropic", "ANTHROPIC_API_KEY"),
        ("gemini", "GEMINI_API_KEY"),
        ("ollama", "OLLAMA_API_KEY"),
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK"),
        ("bedrock", "AWS_SESSION_TOKEN"),
    ],
)


@pytest.fixture
def proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ConnectProxy() as running:
        monkeypatch.setenv("HTTPS_PROXY", running.url)
        monkeypatch.setenv("HTTP_PROXY", running.url)
        yield running


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    return server_context(folder), str(folder / "cert")


@pytest.fixture
def secure(certified, monkeypatch):
    context, certificate = certified
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    monkeypatch.setenv("AWS_CA_BUNDLE", certificate)
    server = WireServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    with server:
        yield server


def assert_only_the_server_saw_the_key(server, proxy):
    assert server.received and all(KEY in f"{each.headers}{each.path}" for each in server.received)
    assert proxy.heads and all(head.startswith("CONNECT ") for head in proxy.heads)
    assert KEY.encode() not in proxy.carried
    assert "authorization" not in "".join(proxy.heads).lower()


def set_state(url, token=KEY):
    GitHub(url, token, "shop/bot").set_state("abc", "success", "Fine.", context="shinpan")


@every_key
def test_a_tunnel_shows_no_key(secure, proxy, monkeypatch, provider, variable):
    monkeypatch.setenv(variable, KEY)
    secure.answer = getattr(replies, provider)()
    assert isinstance(send(judge_at(secure, provider)), Reply)
    assert_only_the_server_saw_the_key(secure, proxy)


def test_a_tunnel_shows_no_credentials_of_the_address(secure, proxy):
    secure.answer = replies.openai()
    address = secure.url.replace("//", f"//me:{KEY}@") + f"/v1?api-key={KEY}"
    assert isinstance(send(judge_at(secure, base_url=address)), Reply)
    assert_only_the_server_saw_the_key(secure, proxy)


def test_a_proxy_gets_its_own_password_and_the_server_does_not(secure, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//me:open-sesame@"))
    secure.answer = replies.openai()
    send(judge_at(secure))
    basic = base64.b64encode(b"me:open-sesame").decode()
    assert f"Proxy-Authorization: Basic {basic}" in proxy.heads[0]
    assert basic not in str(secure.received[0].headers)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_batchs_upload_and_download_show_no_key(secure, proxy, monkeypatch, tmp_path, provider):
    monkeypatch.setenv("TEAM_JUDGE", KEY)
    text = json.dumps({"accuracy": {"score": 4}})
    secure.answer = BatchApis(lambda body: (200, getattr(replies, provider)(text=text)))
    judge = {"model": f"{provider}:m", "base_url": f"{secure.url}/v1", "api_key_env": "TEAM_JUDGE"}
    result = shinpan.run(suites.suite(suites.cases(2), judge, executor="batch"), store=tmp_path)
    assert result.usage.calls == 4
    assert_only_the_server_saw_the_key(secure, proxy)


def test_githubs_tunnel_shows_no_token(secure, proxy):
    secure.answer = {}
    set_state(secure.url)
    assert_only_the_server_saw_the_key(secure, proxy)


def test_the_stacks_tunnel_shows_no_token(secure, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", KEY)
    monkeypatch.setenv("AWS_ENDPOINT_URL", secure.url)
    secure.answer = {}
    Stack("gate", None, "q", "b", "t").client("dynamodb").list_tables()
    assert_only_the_server_saw_the_key(secure, proxy)


def test_plain_http_to_this_machine_goes_past_the_proxy(server, proxy, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    server.answer = replies.openai()
    send(judge_at(server))
    send(judge_at(server, base_url=server.url.replace("127.0.0.1", "localhost")))
    set_state(server.url)
    Stack("gate", None, "q", "b", "t").client("dynamodb").list_tables()
    assert (len(server.received), proxy.heads) == (4, [])


@every_key
def test_a_key_is_not_sent_through_a_proxy_over_plain_http(server, proxy, monkeypatch, provider, variable):
    monkeypatch.setenv(variable, KEY)
    judge = judge_at(server, provider, base_url="http://judge.test/v1")
    for attempt in (check_ready, send):
        with pytest.raises(InputError, match=r"could read the key.*judge\.test to NO_PROXY"):
            attempt(judge)
    assert proxy.heads == []
    monkeypatch.setenv("NO_PROXY", "judge.test")
    check_ready(judge)


def test_nor_is_a_token_or_a_key_in_the_address(server, proxy, monkeypatch):
    with pytest.raises(InputError, match="NO_PROXY") as raised:
        send(judge_at(server, base_url=f"http://judge.test/v1?key={KEY}"))
    assert KEY not in str(raised.value)
    with pytest.raises(GitHubError, match="NO_PROXY"):
        set_state("http://github.test")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://aws.test")
    with pytest.raises(InputError, match="NO_PROXY"):
        Stack("gate", None, "q", "b", "t").client("sqs")
    assert proxy.heads == []


@pytest.mark.parametrize("key", ["", "EMPTY"])
def test_plain_http_with_no_key_uses_the_proxy(server, proxy, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    send(judge_at(server, base_url="http://judge.test/v1"))
    assert proxy.heads[0].startswith("POST http://judge.test/v1/chat/completions ")


@every_key
@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_takes_no_key_elsewhere(server, monkeypatch, provider, variable, status):
    monkeypatch.setenv(variable, KEY)
    with WireServer({}) as elsewhere:
        server.answer = (status, {}, {"Location": elsewhere.url})
        assert "not followed" in send(judge_at(server, provider)).message
    assert elsewhere.received == []


def test_a_redirect_takes_no_github_token_elsewhere(server):
    with WireServer({}) as elsewhere:
        server.answer = (302, {}, {"Location": elsewhere.url})
        set_state(server.url)
    assert [each.headers["Authorization"] for each in elsewhere.received] == [None]


def test_a_broken_github_token_is_not_quoted(server):
    with pytest.raises(GitHubError, match="Copy it again") as raised:
        set_state(server.url, f"{KEY}\n{KEY}")
    assert KEY not in str(raised.value)
