"""Messages that are stored in English, as a Japanese reader sees them."""

import ast
import re
from typing import get_args

import pytest

from shinpan.calls import Cause
from shinpan.messages import section
from shinpan.messages.diagnostics import check_reason, diagnostic, with_cause
from tests.messages.test_catalogue import calls_of


def written(node):
    """The texts that an argument may be, with a 7 for each value that is filled in."""
    match node:
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr(values=parts):
            yield "".join(part.value if isinstance(part, ast.Constant) else "7" for part in parts)
        case ast.IfExp():
            yield from (*written(node.body), *written(node.orelse))


def test_every_failure_that_the_code_words_has_its_japanese():
    put_together = {"It 7", "Its process 7"}  # the next test has these whole
    said = [
        text
        for name, place in (("Unreadable", 0), ("SystemFailed", 0), ("Failure", 1))
        for _, call in calls_of(name)
        for argument in call.args[place : place + 1]
        for text in written(argument)
        if text not in put_together
    ]
    assert len(said) > 40
    assert [text for text in said if not re.search("[ぁ-ん]", diagnostic(text).ja)] == []


@pytest.mark.parametrize(
    ("english", "japanese"),
    [
        ("It exited with 3: no {key}: found", "終了コード 3 で終了しました: no {key}: found"),
        (
            "Its process was killed by Killed (signal 9).",
            "プロセスがシグナル 9（Killed）で強制終了されました。",
        ),
        ("It reached its timeout of 0.5 seconds", "0.5 秒でタイムアウトしました。"),
        ("KeyError: 'a' (app.py, line 3)", "KeyError: 'a' (app.py の 3 行目)"),
        ("The reply is an error.", "応答がエラーです。"),
        (
            "The reply cannot be read: a tool call has id, and not a name with its arguments.",
            "応答を読み取れません（ツール呼び出しに名前と引数がなく、id があります）。",
        ),
        ("timeout: No reply within 2 seconds.", "タイムアウト：2 秒以内に応答がありませんでした。"),
        ("HTTP 500: It gave no output: x", "HTTP 500: It gave no output: x"),
    ],
)
def test_our_words_are_translated_and_others_stay(english, japanese):
    assert (with_cause(english).en, with_cause(english).ja) == (english, japanese)


def test_a_checks_reasons_are_translated_but_a_judges_like_words_are_not():
    said = "tone: lacks 'a: b'; matches the forbidden x+ at character 1,200; my own words"
    assert (
        check_reason(said).ja
        == "tone: 「a: b」がありません; 1,200 文字目が禁止パターン x+ に一致します; my own words"
    )
    assert diagnostic("does not match the reference").ja == "does not match the reference"


def test_every_cause_has_a_name():
    assert set(get_args(Cause)) <= section("reports.cause").keys()
