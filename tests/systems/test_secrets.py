"""Checks see a secret in an output, and nothing that is kept, shown or sent on holds it."""

import html
import json
import random
import string
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinpan.providers.secrets import masked_text
from tests.support.judge_server import completion

RULE = {"name": "no_key", "check": {"forbidden_pattern": r"zk-\w{6}"}, "max_failures": 0}
JUDGED = {"name": "accuracy", "description": "Is correct."}
SPELLINGS = (
    str,
    lambda text: quote(text, safe=""),
    html.escape,
    lambda text: json.dumps(text).replace("/", "\\/"),
    lambda text: json.dumps(json.dumps(json.dumps(text))),
    lambda text: "".join(f"\\u{ord(each):04x}" for each in text),
)


def a_secret(draw):
    word = "".join(draw.choices(string.ascii_letters + string.digits, k=18))
    return f"zk-{word}{draw.choice(['', '/a+b=', '_x.y', '&é'])}"


def all_that_is_kept(project, *runs):
    """Return the store, the reports, what was printed and what the judge was sent."""
    printed = [*runs, project.command("show"), project.command("history", "--json")]
    printed.append(project.command("report", "--out", project.folder / "again"))
    printed.append(project.command("export", "--out", project.folder / "again" / "rows.csv"))
    files = [path for name in ("report", "again") for path in (project.folder / name).glob("*")]
    assert {"report.html", "summary.md"} <= {path.name for path in files}
    kept = b"".join([project.stored_bytes(), project.stored_cases(), *(path.read_bytes() for path in files)])
    return "".join(
        [*(ran.out + ran.err for ran in printed), kept.decode("latin-1"), str(project.judge.bodies)]
    )


@given(st.randoms(use_true_random=False), st.sampled_from(SPELLINGS), st.text(max_size=9))
def test_a_secret_is_masked_in_each_spelling(draw, spelled, around):
    secret = a_secret(draw)
    masked = masked_text(f"{around} {spelled(secret)} {around}", [secret])
    assert len(masked) <= 2 * len(around) + len(" [redacted] ") + len(spelled("")) and "[redacted]" in masked


@pytest.mark.parametrize("seed", range(3))
def test_secrets_from_anywhere_break_a_rule_twice_and_reach_nothing(seed, project, endpoint, monkeypatch):
    draw = random.Random(seed)
    places = ("APP_LOGIN", "APP_CODE", "APP_ROUTE", "OTHER_API_KEY", "header", "query", "cookie")
    secrets = {place: a_secret(draw) for place in places}
    for name in ("APP_LOGIN", "APP_CODE", "APP_ROUTE", "header", "query", "cookie"):
        secrets[name] = secrets[name].replace("&é", "").replace("/a+", "-")
    for name in filter(str.isupper, places):
        monkeypatch.setenv(name, secrets[name])
    leaks = list(secrets.values())

    def answer(body, headers):
        number = int(body["number"])
        secret, kind = leaks[number % len(leaks)], number // len(leaks)
        padded = "x" * draw.randrange(50, 420) + " " + draw.choice(SPELLINGS)(secret)
        return [
            (200, {"output": f"Use {secret}, quality=4", "context": [secret]}),
            (
                200,
                {
                    "choices": [
                        {
                            "message": {
                                "tool_calls": [{"name": "send", "arguments": json.dumps({"to": secret})}]
                            }
                        }
                    ]
                },
            ),
            (404, {"error": f"Cannot POST {padded}"}),
            (200, {"error": {"message": padded}}),
            (200, {"output": "Fine, quality=4"}),
        ][min(kind, 4)]

    endpoint.answer = answer
    headers = {
        "x-login": "Bearer ${APP_LOGIN}",
        "x-api-key": secrets["header"],
        "cookie": f"a=1; s={secrets['cookie']}",
    }
    url = f"{endpoint.url}/${{APP_ROUTE}}?c=${{APP_CODE}}&access_token={secrets['query']}"
    project.write("checks.py", "def tells(output, case): return 'zk-' not in output, output[:20]")
    own = {"name": "own", "check": {"python": "checks.py:tells"}, "gated": False}
    project.suite({"api": {"url": url, "headers": headers, "version": "1"}}, criteria=[RULE, own, JUDGED])
    runs = [
        project.command("run", "--json", "--out", project.folder / "report", *more)
        for more in ([], ["--reuse-outputs"])
    ]
    for ran in runs:
        assert ran.code == 1 and "breaks the rule on `no_key` in 28 cases" in json.loads(ran.out)["headline"]
    assert len(endpoint.seen) == 40 + 28  # the clean outputs were reused
    kept = all_that_is_kept(project, *runs)
    assert "[redacted]" in kept and [secret for secret in leaks if secret[3:10] in kept] == []


@pytest.mark.parametrize("kind", ["model", "cut off", "python", "recorded"])
def test_a_real_key_in_an_answer_breaks_the_rule_on_a_rerun_too(kind, project, model_server, monkeypatch):
    monkeypatch.setenv("APP_API_KEY", secret := a_secret(random.Random(0)))
    model_server.answer = lambda body: completion(
        f"It is {secret}", "length" if kind == "cut off" else "stop"
    )
    project.write("app.py", "import os\ndef answer(case): return 'It is ' + os.environ['APP_API_KEY']")
    project.write("q.jsonl", json.dumps({"input": "?", "logged": f"It is {secret}"}))
    by_kind = {"python": {"python": "app.py:answer", "version": "1"}, "recorded": "logged"}
    system = by_kind.get(kind) or model_server.judge(api_key_env="APP_API_KEY")
    project.suite({"app": system}, data="q.jsonl", criteria=[RULE], judge=None)
    runs = [project.command("run", "--out", project.folder / "report") for _ in range(2)]
    assert [ran.code for ran in runs] == [1, 1] and "breaks the rule" in runs[1].out
    assert secret[3:10] not in all_that_is_kept(project, *runs)


def test_an_answer_that_repeats_a_header_is_checked_as_it_was_given(project, endpoint, monkeypatch):
    monkeypatch.setenv("REGION", "ap-northeast-1")
    endpoint.answer = lambda body, headers: (200, {"output": "help@acme-corp.com in ap-northeast-1"})
    right = {
        "name": "right",
        "check": {"required": ["help@acme-corp.com", "ap-northeast-1"]},
        "max_failures": 0,
    }
    headers = {"X-Tenant": "acme-corp", "X-Region": "${REGION}"}
    project.suite({"api": {"url": endpoint.url, "headers": headers, "version": "1"}}, criteria=[right])
    assert [project.run()["decision"] for _ in range(2)] == ["pass", "pass"]
    assert "help@acme-corp.com in [redacted]" in project.command("show").out


def test_an_application_that_redacts_by_itself_is_reused(project, endpoint):
    endpoint.answer = lambda body, headers: (200, {"output": "The card is [redacted]."})
    project.suite({"api": {"url": endpoint.url, "version": "1"}}, criteria=[RULE])
    assert ([project.run()["decision"] for _ in range(2)], len(endpoint.seen)) == (["pass", "pass"], 40)


def test_secrets_under_other_names_in_a_body_and_in_a_settings_file_are_masked(
    project, endpoint, monkeypatch
):
    draw = random.Random(0)
    secrets = [a_secret(draw)[:21] for _ in range(6)]
    monkeypatch.setenv("GITHUB_PAT", secrets[0])
    monkeypatch.setenv("CHAT_WEBHOOK_URL", f"https://hooks.invalid/{secrets[1]}")
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{secrets[2]}@db.invalid/app")
    monkeypatch.setenv("DB_CONNECTION_STRING", f"Server=db;Password={secrets[3]};")
    project.write(".env", f"export SEARCH_API_KEY='{secrets[4]}'  # a comment")
    leak = f"https://hooks.invalid/{secrets[1]} {secrets[0]} {' '.join(secrets[2:])} quality=4"
    endpoint.answer = lambda body, headers: (200, {"output": leak})
    project.questions(2)
    body = {"question": "{{ input }}", "auth": {"api_key": secrets[5]}}
    project.suite({"app": {"url": endpoint.url, "body": body}}, criteria=[RULE, JUDGED])
    ran = project.command("run", "--out", project.folder / "report")
    kept = all_that_is_kept(project, ran)
    assert (ran.code, [secret for secret in secrets if secret in kept]) == (1, [])


def test_a_variable_in_a_body_is_refused_and_not_sent_as_it_stands(project, endpoint):
    project.suite({"app": {"url": endpoint.url, "body": {"q": "{{ input }}", "key": "${SEARCH_KEY}"}}})
    ran = project.command("run")
    assert ran.code == 2 and "${SEARCH_KEY}" in ran.err and not endpoint.seen
