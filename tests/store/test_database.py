import math
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinpan.calls import Choice, Reply, Request, Tokens
from shinpan.cases import Case, Output
from shinpan.errors import StoreError
from shinpan.judgments import SCHEMA, Judgment
from shinpan.result import Usage
from shinpan.store import MIGRATIONS, Store, list_runs, load_labels, load_run, save_labels, save_run
from tests.reports.samples import comparison, record_of, small_result
from tests.support.simulation import GOOD, numbered


@given(st.text(), st.text(), st.binary(), st.integers(0, 99))
def test_requests_and_replies_come_back_unchanged(tmp_path_factory, instructions, text, spelled, repeat):
    request = Request(model="m", instructions=instructions, case_text=text + "\0'); --", repeat=repeat)
    choice = Choice(0, "4", (("4", -0.1), ("5", -math.inf)))
    reply = Reply(text=text, tokens=Tokens(1, 2, 3, 4, 5), spelled=spelled, choices=(choice,))
    folder = tmp_path_factory.mktemp("store")
    with Store(folder) as store:
        assert (store.reply(request.key), store.exchanges()) == (None, [])
        store.save_reply(request, reply)
    with Store(folder) as store:
        assert (store.reply(request.key), store.exchanges()) == (reply, [(request, reply)])


def test_notes_are_kept_and_found_by_a_literal_prefix(tmp_path):
    with Store(tmp_path) as store:
        for name in ("a_1", "a_2", "ab1", "A_3", "ba_"):
            store.remember(name, name.upper())
        store.remember("a_2", None)
        assert store.recall_all("a_") == {"a_1": "A_1"}
        assert (store.recall("ab1"), store.recall("a_2")) == ("AB1", None)


def test_a_new_store_folder_ignores_itself_in_git(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    with Store(tmp_path / "評価" / ".shinpan"):
        status = subprocess.run(["git", "-C", tmp_path, "status", "-s"], capture_output=True, check=True)
    assert status.stdout == b""


@pytest.mark.parametrize("name", ["", "mine.db", "mine.sqlite"])
def test_a_folder_of_the_user_s_is_not_hidden_from_git(tmp_path, name):
    with Store(tmp_path / name):
        pass
    assert [path.name for path in tmp_path.iterdir()] == [name or "store.sqlite"]


def test_a_newer_store_is_refused_untouched(tmp_path):
    with Store(tmp_path) as store:
        store.query("INSERT INTO migrations VALUES ('999_future')")
    before = store.file.read_bytes()
    with pytest.raises(StoreError, match="newer shinpan"):
        Store(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == {store.file: before}


def test_another_program_s_database_is_refused_untouched(tmp_path):
    file = tmp_path / "shop.db"
    with closing(sqlite3.connect(file)) as other:
        other.execute("CREATE TABLE orders (id)")
    before = file.read_bytes()
    with pytest.raises(StoreError, match="another program's"):
        Store(file)
    assert file.read_bytes() == before


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 500, lambda data: data[: len(data) // 2]])
def test_a_damaged_store_is_named_and_left_as_it_is(tmp_path, damage):
    with Store(tmp_path) as store:
        for request in numbered(500):
            store.save_reply(request, GOOD)
    damaged = damage(store.file.read_bytes())
    store.file.write_bytes(damaged)
    with pytest.raises(StoreError, match=r"store\.sqlite is damaged.*move it away"):
        Store(tmp_path)
    assert store.file.read_bytes() == damaged


def test_a_damaged_reply_is_an_error_and_never_a_judgment(tmp_path):
    (request,) = numbered(1)
    with Store(tmp_path) as store:
        store.save_reply(request, GOOD)
        store.query("UPDATE replies SET reply = x'c1'")
        with pytest.raises(StoreError, match="damaged"):
            store.reply(request.key)


def test_a_file_in_the_folder_s_place_is_a_clear_error(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(StoreError, match="cannot be used"):
        Store(tmp_path / "taken")


def test_an_older_store_is_upgraded_and_a_failed_upgrade_changes_nothing(tmp_path, monkeypatch):
    (request,) = numbered(1)
    known = MIGRATIONS
    monkeypatch.setattr("shinpan.store.MIGRATIONS", dict(list(known.items())[:1]))
    with Store(tmp_path) as store:
        store.save_reply(request, GOOD)
    monkeypatch.setattr("shinpan.store.MIGRATIONS", known | {"900_bad": ("DROP TABLE replies", "NOT SQL")})
    with pytest.raises(StoreError):
        Store(tmp_path)
    monkeypatch.undo()
    with Store(tmp_path) as store:
        assert (store.reply(request.key), list_runs(store)) == (GOOD, [])


@pytest.mark.parametrize("attempt", range(5))
def test_several_runs_can_make_and_fill_one_store_at_once(tmp_path, attempt):
    def fill(start):
        with Store(tmp_path / "new") as store:
            for request in numbered(80)[start : start + 20]:
                store.save_reply(request, GOOD)

    with ThreadPoolExecutor(7) as threads:
        list(threads.map(fill, range(0, 70, 10)))
    with Store(tmp_path / "new") as store:
        assert all(store.reply(request.key) == GOOD for request in numbered(80))


def test_a_label_replaces_only_the_same_rater_s_label_of_the_same_thing(tmp_path):
    def verdict(rater, winner, a="old", b="new"):
        return Judgment(id="1", kind="verdict", judge=rater, system_a=a, system_b=b, winner=winner)

    with Store(tmp_path) as store:
        save_labels(
            store, "suite", [verdict("lead", "a"), verdict("tester", "a"), verdict("lead", "a", b="v3")]
        )
        save_labels(store, "suite", [verdict("lead", "tie", a="new", b="old")])
        labels = load_labels(store, "suite").select("judge", "system_b", "winner")
        assert labels.rows() == [("tester", "new", "a"), ("lead", "v3", "a"), ("lead", "old", "tie")]
        other = load_labels(store, "other")
        assert (other.height, other.schema) == (0, SCHEMA)


def test_an_output_keeps_its_passages_messages_and_measures_in_a_saved_run(tmp_path):
    messages = ({"role": "user", "content": "返金は？"}, {"role": "assistant", "tool_calls": [{"id": "1"}]})
    outputs = {
        "v1": Output("Friday.", ("規約", "FAQ"), messages, {"latency": 0.25, "cost": 0.001}),
        "v2": Output("Monday.", passages=()),  # it retrieved nothing, which is not the case's context
        "v3": Output(""),
    }
    cases = (Case(id="1", input="When?", outputs=outputs, context=("shared",)),)
    with Store(tmp_path) as store:
        run_id = save_run(store, replace(record_of(small_result()), cases=cases)).origin.number
    with Store(tmp_path) as store:
        assert load_run(store, run_id).cases == cases


def test_a_result_of_the_first_release_is_loaded_in_todays_form(tmp_path):
    old = small_result(usage=Usage(calls=9, failed=2), comparisons=(comparison(lower_is_better=True),))
    with Store(tmp_path) as store:
        save_run(store, record_of(old))
        for result in (load_run(store).result, list_runs(store)[0].result):
            assert result.usage.failed_by_cause == {"retried": 2}
            assert [each.lower_is_better for each in result.systems] == [True, True]
