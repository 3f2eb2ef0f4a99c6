import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.client import BaseClient
from moto import mock_aws

from shinpan.aws import aggregator, dispatcher, submitting
from tests.aws.cloud import Cloud
from tests.support import wire_replies
from tests.support.suites import honest_answer
from tests.support.wire_server import WireServer


@pytest.fixture
def bedrock(monkeypatch):
    """Set `judge` to a function from the case's text and the schema to a reply, or to a status and body."""

    def converse(received):
        schema = received.body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
        reply = server.judge(received.body["messages"][0]["content"][0]["text"], json.loads(schema))
        return reply if isinstance(reply, tuple) else wire_replies.bedrock(text=json.dumps(reply))

    with WireServer(converse) as server:
        server.judge = honest_answer
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
        yield server


@pytest.fixture
def cloud(monkeypatch, tmp_path, github, bedrock):
    """A deployed stack, and the environment of a pull request's job."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "event.json").write_text(
        json.dumps({"pull_request": {"number": 7, "head": {"sha": "abc123"}}})
    )
    job = {"GITHUB_ACTIONS": "true", "GITHUB_REPOSITORY": "shop/bot", "GITHUB_EVENT_PATH": "event.json"}
    with mock_aws():
        cloud = Cloud()
        for name, value in (job | cloud.environment(github.url)).items():
            monkeypatch.setenv(name, value)
        dispatcher._stack.cache_clear()
        aggregator._stack.cache_clear()

        def checked(client, operation, parameters, call=BaseClient._make_api_call):
            cloud.note(f"{client.meta.service_model.endpoint_prefix}:{operation}", parameters)
            return call(client, operation, parameters)

        def polled(*arguments, poll=submitting.outcomes_of):
            with ThreadPoolExecutor(1) as thread:
                thread.submit(cloud.dispatch).result()
            return poll(*arguments)

        monkeypatch.setattr(BaseClient, "_make_api_call", checked)
        monkeypatch.setattr(submitting, "outcomes_of", polled)
        monkeypatch.setattr(submitting, "_POLL_SECONDS", 0)
        yield cloud
    assert not cloud.denied
