import asyncio
import threading

import pytest

from shinpan.calls import Reply, Tokens
from shinpan.suite.models import Judge
from tests.providers.sending import CASE, request_to, send, send_each


def judge_of(function, **settings):
    return Judge(model="python:f", function=function, **settings)


async def echo(request):
    return request.case_text


@pytest.mark.parametrize(
    ("function", "reply"),
    [
        (echo, Reply(text=CASE)),
        (lambda request: echo(request), Reply(text=CASE)),
        (lambda request: {"reason": "良い", "score": 4}, Reply(text='{"reason":"良い","score":4}')),
        (lambda request: 4, Reply(text="4")),
        (lambda request: Reply(text="4", tokens=Tokens(9, 1)), Reply(text="4", tokens=Tokens(9, 1))),
    ],
)
def test_what_a_function_may_return(function, reply):
    assert send(judge_of(function)) == reply


def test_an_exception_is_a_failure_with_no_key_in_it(monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "k3y-0123456789")

    def failing(request):
        raise ValueError("refused k3y-0123456789")

    assert send(judge_of(failing)).message == "ValueError: refused [redacted]"
    assert send(judge_of(lambda request: object())).cause == "server_error"
    assert send(judge_of(lambda request: None)).cause == "refused"


def test_the_timeout_applies():
    assert send(judge_of(lambda request: asyncio.sleep(60), timeout=0.05)).cause == "timeout"


def test_plain_functions_run_side_by_side():
    together = threading.Barrier(12, timeout=20)
    judge = judge_of(lambda request: together.wait(), concurrency=12)
    assert {int(reply.text) for reply in send_each(judge, [request_to(judge)] * 12)} == set(range(12))


def test_a_judge_keeps_its_one_thread_though_a_call_outlasts_the_timeout():
    threads, go_on = [], threading.Event()

    def judge(request):
        threads.append(threading.current_thread())
        return go_on.wait(20)

    slow = judge_of(judge, concurrency=1, timeout=0.2)
    assert [each.cause for each in send_each(slow, [request_to(slow)], [request_to(slow)])] == ["timeout"] * 2
    [thread] = threads
    assert thread.daemon, "or a function that hangs would keep the program from ending"
    go_on.set()
    thread.join(20)
    assert not thread.is_alive()


def test_a_spent_iterator_fails_at_once():
    assert send(judge_of(lambda request: next(iter(())), timeout=20)).message == "StopIteration:"
