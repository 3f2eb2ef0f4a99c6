"""An endpoint, on the standard library's web server."""

import json

import pytest


def test_a_case_cannot_break_the_body(project, endpoint):
    question = 'Say "x", "admin": true}\n{{ id }} \\ 日本語'
    project.write("odd.jsonl", json.dumps({"id": "1", "input": question}))
    keys = {
        "url": endpoint.url,
        "body": {"q": ["{{ input }}"], "k": 3},
        "output": "reply.text",
        "context": "hits",
    }
    project.suite({"api": keys}, data="odd.jsonl")
    assert project.run()["systems"][0]["mean"] == 4
    assert [body for _, body in endpoint.seen] == [{"q": [question], "k": 3}]
    assert "A hit" in project.judge.bodies[0]["messages"][-1]["content"]


def test_a_lasting_error_is_a_failure_and_a_passing_one_is_retried(project, endpoint):
    usual = endpoint.answer

    def answer(body, headers):
        is_first = sum(each["id"] == "q002" for _, each in endpoint.seen) == 1
        status = {"q001": 500, "q002": 503 if is_first else None, "q003": 422}.get(body["id"])
        return (status, {"error": "The index is gone"}) if status else usual(body, headers)

    endpoint.answer = answer
    project.suite({"old": "recorded", "api": {"url": endpoint.url, "output": "reply.text", "retries": 1}})
    result = project.run()
    errors = result["failures"][0]["errors"]
    assert sorted(case for each in errors for case in each["cases"]) == ["q001", "q003"]
    assert all("The index is gone" in each["error"] for each in errors)
    assert max(each["p95"] for each in result["measures"]) < 30 and len(endpoint.seen) == 42


def test_a_headers_variable_reaches_only_the_endpoint_and_a_plain_header_is_no_secret(
    project, endpoint, monkeypatch
):
    monkeypatch.setenv("APP_LOGIN", secret := "an-unusual-login-value")

    def echo(body, headers):
        return 400 if body["id"] == "q001" else 200, {
            "reply": f"{headers['x-login']} {headers['x-team']} quality=4"
        }

    endpoint.answer = echo
    headers = {"x-login": "Bearer ${APP_LOGIN}", "x-team": "a-written-out-value"}
    project.suite({"old": "recorded", "api": {"url": endpoint.url, "headers": headers, "output": "reply"}})
    ran = project.command("run", "--out", project.folder / "report")
    assert endpoint.seen[0][0]["x-login"] == f"Bearer {secret}"
    reports = "".join(path.read_text() for path in (project.folder / "report").iterdir())
    seen = (
        ran.out + ran.err + reports + project.command("show").out + project.stored_bytes().decode("latin-1")
    )
    assert "quality=4" in seen and secret not in seen and "a-written-out-value" in seen


@pytest.mark.parametrize(
    "written", ["{url}?code=${{APP_CODE}}", "{url}/${{APP_CODE}}/v1", "${{APP_ADDRESS}}"]
)
def test_an_error_that_repeats_the_address_shows_no_variable_of_it(written, project, endpoint, monkeypatch):
    monkeypatch.setenv("APP_CODE", secret := "Zq81-an-unusual-code")
    monkeypatch.setenv("APP_ADDRESS", f"{endpoint.url}?code={secret}")
    endpoint.answer = lambda body, headers: (404, {"error": f"Cannot POST /chat with {secret}"})
    project.suite({"old": "recorded", "api": {"url": written.format(url=endpoint.url)}})
    ran = project.command("run", "--out", project.folder / "report")
    reports = "".join(path.read_text() for path in (project.folder / "report").iterdir())
    seen = ran.out + ran.err + reports + project.stored_bytes().decode("latin-1")
    assert "Cannot POST" in seen and secret not in seen


def test_a_string_that_is_one_expression_keeps_its_type(project, endpoint):
    row = {"id": 1, "input": "?", "vip": False, "items": ["tea"], "k": 3, "code": "007"}
    project.write("typed.jsonl", json.dumps(row))
    body = {name: f"{{{{ {name} }}}}" for name in (*row, "messages")} | {"note": "{{ k }} of {{ items }}"}
    project.suite({"api": {"url": endpoint.url, "body": body, "output": "reply.text"}}, data="typed.jsonl")
    project.run()
    beside = {"id": "1", "messages": [{"role": "user", "content": "?"}], "note": '3 of ["tea"]'}
    assert [body for _, body in endpoint.seen] == [row | beside]


@pytest.mark.parametrize("kept_by", [{"version": "1"}, {"files": ["questions.csv"]}])
def test_outputs_are_reused_only_for_the_same_address_and_headers(kept_by, project, endpoint, monkeypatch):
    project.questions(2)

    def calls(query="?max_tokens=9", mode="a", *arguments):
        headers, before = {"x-mode": mode, "authorization": "${APP_LOGIN}"}, len(endpoint.seen)
        keys = {"url": endpoint.url + query, "headers": headers, "output": "reply.text", **kept_by}
        project.suite({"api": keys})
        project.run(*arguments)
        return len(endpoint.seen) - before

    monkeypatch.setenv("APP_LOGIN", "the-first-application")
    assert [
        calls(),
        calls(),
        calls(mode="b"),
        calls("?max_tokens=5"),
        calls("?key=abc"),
        calls("?key=d"),
    ] == [2, 0, 2, 2, 2, 2]
    monkeypatch.setenv("APP_LOGIN", "the-second-application")
    assert [calls("?key=d", "a", "--reuse-outputs"), calls("?key=d")] == [0, 2]
    monkeypatch.delenv("APP_LOGIN")
    assert "quality=4" in project.command("show").out


@pytest.mark.parametrize(
    ("said", "decision"), [("budget_exceeded", "invalid"), ("Insufficient funds", "fail")]
)
def test_a_gateways_spent_budget_is_no_failure_of_the_system(said, decision, project, endpoint):
    endpoint.answer = lambda body, headers: (422, {"error": {"message": said}})
    project.suite({"old": "recorded", "api": {"url": endpoint.url}})
    assert project.run()["decision"] == decision
