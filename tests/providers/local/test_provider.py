import asyncio
import json
import threading
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError

import shinpan
from shinpan.calls import FATAL_CAUSES, Request
from shinpan.errors import InputError
from shinpan.methods.prompting import request_to
from shinpan.providers import local
from shinpan.providers.local import loading
from shinpan.providers.spec import check_ready, connect
from shinpan.suite.models import Judge

YES_OR_NO = json.dumps({"enum": ["yes", "no"]})


def ask(name, *case_texts, **settings):
    judge = Judge(model=f"local:{name}")
    requests = [
        Request(model=judge.model, instructions="", case_text=text, **settings) for text in case_texts
    ]

    async def send_all():
        async with connect(judge) as local:
            return await asyncio.gather(*map(local.send, requests))

    return asyncio.run(send_all())


@pytest.fixture
def folder(tiny_model, tmp_path):
    model = tiny_model()
    model.network.save_pretrained(tmp_path)
    model.tokenizer.save_pretrained(tmp_path)
    return str(tmp_path)


def test_with_no_schema_the_model_writes_until_it_ends_its_turn(small_model):
    [reply] = ask(small_model, "What is the capital of France? Answer in one sentence.", max_tokens=40)
    assert reply.text == "The capital of France is Paris."


def test_a_model_is_loaded_by_its_first_request_and_only_once(folder, monkeypatch):
    loads, load = [], loading._load_from_disk
    monkeypatch.setattr(loading, "_load_from_disk", lambda name, int8: loads.append(name) or load(name, int8))

    ask(folder)
    assert loads == []
    replies = ask(folder, "One", "Two", schema=YES_OR_NO) + ask(folder, "Three", schema=YES_OR_NO)

    assert loads == [folder]
    assert {json.loads(reply.text) for reply in replies} <= {"yes", "no"}


@pytest.mark.parametrize(("measures", "is_batched"), [({}, True), ({"latency": {"max": 60}}, False)])
def test_a_gate_on_latency_times_each_answer_alone(folder, monkeypatch, tmp_path, measures, is_batched):
    sizes, answer = [], local._LocalProvider._answer
    monkeypatch.setattr(
        local._LocalProvider, "_answer", lambda self, jobs: sizes.append(len(jobs)) or answer(self, jobs)
    )
    suite = {
        "data": [{"input": f"Question {number}"} for number in range(6)],
        "systems": {"bot": {"model": f"local:{folder}", "max_tokens": 2}},
        "criteria": [{"name": "clean", "check": {"forbidden": ["secret"]}}],
        "measures": measures,
    }
    shinpan.run(suite, store=tmp_path / "store")
    assert sum(sizes) == 6 and (max(sizes) > 1) == is_batched


def test_a_folder_with_no_model_stops_the_run(tmp_path):
    [failure] = ask(tmp_path, "Hello")
    assert failure.cause in FATAL_CAUSES
    assert str(tmp_path) in failure.message


def test_a_model_that_the_hub_cannot_give_stops_the_run(monkeypatch):
    def unreachable(name):
        raise LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(loading, "download", unreachable)
    failures = ask("nobody/no-such-model", "One", "Two")
    assert [failure.cause for failure in failures] == ["unknown_model"] * 2
    assert "no connection" in failures[0].message


@pytest.mark.parametrize(("hub", "token"), [("http://mirror.test", False), ("https://mirror.test", None)])
def test_a_download_shows_a_proxy_no_token(monkeypatch, capsys, hub, token):
    tokens = []
    file = SimpleNamespace(filename="config.json", file_size=700, will_download=True)
    for name, value in {"all_proxy": "http://127.0.0.1:1", "no_proxy": "other.test"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(loading.constants, "ENDPOINT", hub)
    monkeypatch.setattr(loading, "get_token", lambda: "hf_made_up")
    monkeypatch.setattr(loading, "snapshot_download", lambda *_, token, **__: tokens.append(token) or [file])
    monkeypatch.setattr(loading, "hf_hub_download", lambda *_, token, **__: tokens.append(token))
    loading.download("some/model")
    assert tokens == [token, token]
    assert ("token is not sent" in capsys.readouterr().err) == (token is False)


def test_a_download_says_its_size_and_fetches_only_what_is_absent(monkeypatch, capsys):
    files = [
        SimpleNamespace(filename="config.json", file_size=700, will_download=False),
        SimpleNamespace(filename="model.safetensors", file_size=5_070_000_000, will_download=True),
    ]
    fetched = []
    monkeypatch.setattr(loading, "snapshot_download", lambda *_, **__: files)
    monkeypatch.setattr(loading, "hf_hub_download", lambda _, filename, **__: fetched.append(filename))

    loading.download("some/model")

    assert fetched == ["model.safetensors"]
    assert "some/model (5.1 GB)" in capsys.readouterr().err


def test_code_that_comes_with_a_model_is_never_run(tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}), "utf-8")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')", "utf-8")

    assert ask(tmp_path, "Hello")[0].cause == "unknown_model"
    assert not (tmp_path / "ran").exists()


def test_a_crash_in_the_model_is_a_failure_and_the_next_batch_goes_on(folder):
    def run_out(*_):
        raise torch.OutOfMemoryError("out of memory")

    with loading.load_model(folder).network.register_forward_pre_hook(run_out):
        assert ask(folder, "Hello", schema=YES_OR_NO)[0].cause == "server_error"
    assert ask(folder, "Hello", schema=YES_OR_NO)[0].text in ('"yes"', '"no"')


def test_the_event_loop_stays_free_and_cancelling_stops_the_model(folder):
    judge, working = Judge(model=f"local:{folder}"), threading.Event()
    loading.load_model(folder).network.register_forward_hook(lambda *_: working.set())
    endless = json.dumps({"type": "string", "minLength": 100_000})

    async def judge_for_ever():
        async with connect(judge) as local:
            await local.send(Request(model=judge.model, instructions="", case_text="Go on", schema=endless))

    async def interrupt():
        task = asyncio.create_task(judge_for_ever())
        await asyncio.to_thread(working.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(interrupt())
    assert "shinpan-local" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(
    ("features", "dtype"),
    [({"avx512_bf16": True}, torch.bfloat16), ({"avx2": True, "avx512_bf16": False}, torch.float32)],
)
def test_a_cpu_gets_bfloat16_only_if_it_computes_in_it(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert loading.fastest_dtype(torch.device("cpu")) == dtype


def test_an_absent_extra_is_named_before_any_call(monkeypatch):
    monkeypatch.setattr(local, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="'local' extra"):
        check_ready(Judge(model="local:some/model"))


@pytest.mark.parametrize("setting", [{"base_url": "http://127.0.0.1:1/v1"}, {"parameters": {"top_p": 0.5}}])
def test_settings_for_a_server_are_refused_not_ignored(setting):
    with pytest.raises(InputError, match=f"takes no `{next(iter(setting))}`"):
        check_ready(Judge(model="local:some/model", **setting))


def test_a_wrong_folder_is_refused_before_any_call(tmp_path):
    with pytest.raises(InputError, match="names no folder"):
        check_ready(Judge(model=f"local:{tmp_path / 'absent'}"))


def test_eight_bit_weights_have_keys_of_their_own(folder):
    judges = [Judge(model=f"{name}:{folder}") for name in ("local", "local-int8")]
    assert len({request_to(judge, "", "Hello", None).key for judge in judges}) == 2
