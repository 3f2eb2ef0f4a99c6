"""The baseline runs its own code in a checkout of its own, and is reused only when nothing differs."""

import hashlib
import json
import ntpath
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import pytest
from msgspec import structs

from shinpan.calls import Reply, digest
from shinpan.errors import InputError
from shinpan.runner.planning import make_plan, plan_from_store
from shinpan.store import Store, save_output
from shinpan.suite.load import load_suite
from shinpan.suite.yaml_file import read_yaml
from shinpan.systems import ignored_files as ignored
from shinpan.systems.checkout import path_mover, setup_for
from shinpan.systems.scripts.at_ref import sitecustomize
from tests.support.command import shinpan_command
from tests.systems.test_code import shinpan_process, wait_until

RULE = {"criteria": [{"name": "sound", "check": {"forbidden": ["bad"]}, "max_failures": 0}], "judge": None}


@pytest.fixture
def repo(project, tmp_path, monkeypatch):
    project.questions(1)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    return project


def start(repo, files, entry, ignore="", **settings):
    """Commit these files, with a suite that runs `entry` or else a line of shell."""
    for name, text in (files | {".gitignore": "\n".join([".shinpan", ".env", *ignore.split()])}).items():
        repo.write(name, text)
    repo.suite({"app": shell(entry) if isinstance(entry, str) else entry}, **RULE | settings)
    repo.commit()


def shell(line, **keys):
    return {"command": ["sh", "-c", line], **keys}


def said(repo, *flags, store=None):
    """Run against main. Return what each system answered, and how many outputs were reused."""
    store = store or repo.folder / ".shinpan"
    result = repo.run(*(flags or ("--against", "main")), "--store", store)
    (case,) = plan_from_store(load_suite(repo.folder / "suite.yaml"), store).cases
    assert not case.faults
    return [output.text for output in case.outputs.values()], result["usage"]["system_cached"]


def key_of(repo, system=0, against="main", suite="suite.yaml", store=None):
    """Return the key under which a run would look for a system's output."""
    plan = make_plan(load_suite(repo.folder / suite, against=against), store or repo.folder / ".shinpan")
    return plan.live.systems[system].request(plan.cases[0]).key


def refusal(repo, against="main"):
    with pytest.raises(InputError) as raised:
        key_of(repo, against=against)
    return str(raised.value)


def every_byte(folder):
    paths = (path for path in folder.rglob("*") if ".shinpan" not in path.parts)
    return {
        path: path.readlink()
        if path.is_symlink()
        else path.is_file() and hashlib.sha1(path.read_bytes()).digest()
        for path in paths
    }


def test_no_path_leads_the_baseline_into_the_working_tree(repo, tmp_path, monkeypatch):
    root = repo.folder
    (tmp_path / "alias").symlink_to(root)
    (root / "tracked-link").symlink_to(root / "prompts")
    monkeypatch.setenv("PROMPT_DIR", f"{root}/prompts")
    monkeypatch.setenv("BY_ALIAS", f"{tmp_path}/alias/prompts")
    monkeypatch.setenv("PATH", f"{root}/tools:{os.environ['PATH']}")
    repo.write("tools/version", "#!/bin/sh\nprintf old").chmod(0o755)
    script = f"""
        . ./.env; version
        cat "$PROMPT_DIR/p" "$BY_ALIAS/p" "$FROM_FILE/p" "${{1#--in=}}/p"
        cat {root}/prompts/p tracked-link/p current/p
        if [ "$(version)" = old ]; then echo spoiled > index/data; echo spoiled > .env; git add -A
            echo spoiled > {root}/mounted/data; echo logged > logs/app.log || exit 1
        fi
    """
    files = {"prompts/p": "old", "app.sh": script, "index/data": "kept", ".env": f"FROM_FILE={root}/prompts"}
    start(repo, files, {"command": ["sh", "app.sh", f"--in={root}/prompts"]}, "index current mounted logs")
    repo.write("logs/app.log", "")
    (root / "mounted").symlink_to(repo.write("../outside/data", "kept").parent)
    (root / "current").symlink_to("prompts")
    repo.write("prompts/p", "new")
    repo.write("tools/version", "#!/bin/sh\nprintf new")
    before = every_byte(root)
    monkeypatch.setenv("GIT_DIR", ".git")  # as in a hook
    monkeypatch.setenv("GIT_INDEX_FILE", str(root / ".git/index"))
    assert said(repo)[0] == ["old" * 8, "new" * 8]
    assert every_byte(root) == before
    assert (tmp_path / "outside/data").read_text() == "kept" and not any((tmp_path / "temporary").iterdir())


def test_setup_builds_the_commit_once_and_a_stale_build_hides_no_change(repo, tmp_path):
    count = tmp_path / "count"
    build = f"""
        echo >> {count}; mkdir -p dist made
        for each in dist/app made/app; do [ -f $each ] || cp source $each; done
    """
    start(repo, {"source": "old", "build.sh": build}, "cat dist/app made/app index/data", "dist made index")
    for name in ("source", "dist/app", "made/app"):
        repo.write(name, "new")
    repo.write("index/data", "!")
    assert "may use dist" in refusal(repo) and "`setup: [" in refusal(repo)
    repo.suite({"app": shell("cat dist/app made/app index/data", setup="sh build.sh")}, **RULE)
    repo.command("run", "--against", "main", "--dry-run")
    assert not count.exists()
    assert said(repo) == (["oldold!", "newnew!"], 0)
    for name in ("source", "dist/app", "made/app"):
        repo.write(name, "two")
    builds = count.read_text()
    assert (said(repo), count.read_text()) == ((["oldold!", "twotwo!"], 1), builds + "\n")  # the candidate's
    repo.write("source", "bad")
    assert said(repo) == (["oldold!", "badbad!"], 1)
    assert (repo.folder / "dist/app").read_text() == "two"


def test_setup_is_given_the_data_that_it_reads_and_its_failure_is_an_error(repo, monkeypatch):
    setup = ["sh", "-c", "mkdir out; cat source corpus/* > out/index; [ -z $BREAK ] || { cat .env; exit 3; }"]
    files = {"source": "old", "corpus/a": "!", "out/index": "new!", ".env": "API_KEY=k3y-0123456789"}
    start(repo, files, shell("cat out/index", setup=setup), "corpus out")
    repo.write("source", "new")
    monkeypatch.setenv("BREAK", "1")
    ran = repo.command("run", "--against", "main")
    assert ran.code == 2 and "exit code 3" in " ".join(ran.err.split()) and "API_KEY=[redacted]" in ran.err
    monkeypatch.delenv("BREAK")
    assert said(repo)[0] == ["old!", "new!"]


@pytest.mark.parametrize("memo", ["llm_cache", "state"])
def test_answers_that_the_system_keeps_reach_neither_side(repo, memo):
    app = f"mkdir -p {memo}; [ -f {memo}/answer ] || cp prompt {memo}/answer; cat {memo}/answer"
    start(repo, {"prompt": "The first answer", "app.sh": app}, {"command": ["sh", "app.sh"]}, memo)
    repo.write("prompt", "The second answer")
    assert said(repo)[0] == ["The first answer", "The second answer"]
    repo.write("prompt", "The third answer")
    repo.write(".env", "A=1")
    assert said(repo) == (["The first answer", "The third answer"], 0)


def test_a_baseline_is_reused_only_when_all_that_it_was_made_from_is_the_same(repo, monkeypatch):
    app = "import os\ndef answer(case): return os.environ['STYLE']"
    files = {"app.py": app, "b/app.py": app, "index/data": "1", ".env": "A=1"}
    ignore = "index report .idea *.log .DS_Store dist __pycache__ node_modules scratch.py *.ipynb"
    start(repo, files, {"python": "app.py:answer"}, ignore)
    for name in ("suite.yaml", "questions.csv"):
        shutil.copy(repo.folder / name, repo.folder / "b")
    repo.commit()
    keys = [key_of(repo)]
    clutter = "report/result.json report/judgments.jsonl .idea/a.xml app.log index/.DS_Store dist/a-1.whl"
    for name in (
        *clutter.split(),
        "__pycache__/app.pyc",
        "node_modules/a/index.js",
        "scratch.py",
        "try.ipynb",
    ):
        repo.write(name, "clutter")
    monkeypatch.setenv("GITHUB_RUN_ID", "7")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-another-key-0123")
    assert key_of(repo) == keys[0]
    for change in (
        lambda: repo.write(".env", "A=2"),
        lambda: repo.write("index/000003.log", "2"),
        lambda: monkeypatch.setenv("STYLE", "terse"),
        lambda: monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/"),
        lambda: repo.suite({"app": {"python": "app.py:answer"}}, measures=["steps"], **RULE),
    ):
        change()
        keys.append(key_of(repo))
    shutil.copy(repo.folder / "suite.yaml", repo.folder / "b")
    assert len({*keys, key_of(repo, suite="b/suite.yaml")}) == 7


@pytest.mark.parametrize(
    ("entry", "edited"),
    [
        ({"python": "app:answer"}, "app.py"),
        ({"command": ["sh", "-e", "app.sh"]}, "app.sh"),
        ({"command": ["sh", "-c", "node app.js | cat"]}, "app.js"),
        ({"command": ["node", "app"]}, "app.js"),
        ({"command": ["python", "-m", "shop"]}, "src/shop/__main__.py"),
    ],
)
def test_files_cover_what_the_entry_names(repo, entry, edited):
    repo.write("prompt.txt", "")
    repo.write(edited, "# one")
    repo.suite({"app": entry | {"files": ["prompt.txt"]}}, **RULE)
    first = key_of(repo, against=None)
    repo.write(edited, "# two")
    assert key_of(repo, against=None) != first


def test_a_version_names_one_suites_outputs_with_the_measures_that_were_read(repo, tmp_path):
    def key(folder, **settings):
        own = replace(repo, folder=tmp_path / folder)
        own.questions(1)
        own.suite({"app": shell("true", version="1")}, **RULE, **settings)
        return key_of(own, against=None, store=tmp_path / "store")

    assert len({key("a"), key("a"), key("b"), key("a", measures=["steps"])}) == 3


@pytest.mark.parametrize("entry", [{"python": "app.py:answer"}, {"command": ["cat", "prompt", ".env"]}])
def test_a_run_on_main_makes_the_baseline_of_a_pull_request_in_another_clone(
    repo, tmp_path, entry, blank_plots
):
    app = "def answer(case): return open('prompt').read() + open('.env').read()"
    start(repo, {"app.py": app, "prompt": "old", ".env": "!"}, entry)
    repo.write("prompt", "draft")
    assert said(repo, "--json", store=tmp_path / "drafts") == (["draft!"], 0)
    repo.git("checkout", "prompt")
    assert said(repo, "--out", repo.folder / "report", store=tmp_path / "store") == (["old!"], 0)
    clone = replace(repo, folder=tmp_path / "elsewhere/clone")
    repo.git("clone", "-q", ".", clone.folder)
    clone.write(".env", "!")
    clone.write("prompt", "new")
    assert said(clone, store=tmp_path / "store") == (["old!", "new!"], 1)
    assert said(clone, store=tmp_path / "drafts") == (["old!", "new!"], 0)


def test_what_an_earlier_release_stored_under_a_commit_is_shown_and_never_reused(repo):
    start(repo, {"prompt": "old"}, "cat prompt")
    commit, suite = repo.git("rev-parse", "HEAD").strip(), load_suite(repo.folder / "suite.yaml")
    plan = make_plan(suite, repo.folder / ".shinpan")
    request = plan.live.systems[0].request(plan.cases[0])

    with Store(repo.folder / ".shinpan") as store:
        store.remember("against:suite", commit)
        key = structs.replace(request, version=digest("suite", "base", [None] * 3, commit, {})).key
        save_output(store, key, None, Reply(text='{"text": "made by the wrong code"}'))
    assert "made by the wrong code" in repo.command("show").out
    assert said(repo) == (["old", "old"], 0)


def test_what_cannot_be_told_is_refused_with_what_to_write(repo, monkeypatch):
    files = {"prompt": "Be careful.", "app.sh": "cat stuff/p", "package-lock.json": "{}", ".env": ""}
    start(repo, files, {"command": ["sh", "app.sh"]}, "stuff node_modules")
    repo.write("prompt", "Be careless.")
    repo.write("stuff/p", "# Built\nBe careless.")
    assert "may use stuff" in refusal(repo)
    repo.write("stuff/p", "An index")
    monkeypatch.setattr(ignored, "MOST_BYTES", 4)
    assert "The largest is stuff" in refusal(repo) and "`ignored_files: [.env]`" in refusal(repo)
    monkeypatch.setattr(ignored, "MOST_BYTES", 400)
    repo.write("node_modules/a/index.js", "")
    assert "`setup: [npm, ci]`" in refusal(repo)
    repo.suite({"app": {"command": ["sh", "app.sh"], "ignored_files": "stuff"}}, **RULE)
    assert said(repo)[0] == ["An index", "An index"]


def test_data_to_which_the_system_has_added_its_answers_is_refused(repo):
    start(repo, {"prompt": "A long answer", "db": "rows"}, "tee -a db < prompt", "db")
    said(repo, "--json")
    assert "has written its answers to db" in refusal(repo)


def test_the_advice_for_a_file_of_answers_keeps_them_from_the_candidate_too(repo):
    app = "[ -s db ] || cat prompt >> db; cat db"
    start(repo, {"prompt": "A long answer", "db": ""}, app, "db")
    said(repo, "--json")
    assert "`ignored_files: []`" in refusal(repo)
    repo.suite({"app": shell(app, ignored_files=[])}, **RULE)
    repo.write("prompt", "A bad answer")
    assert said(repo)[0] == ["A long answer", "A bad answer"]


def test_a_build_hides_no_change_to_markdown_however_new_it_looks(repo):
    entry = shell("cat dist/app", setup=["sh", "-c", "mkdir dist; cp prompt.md dist/app"])
    start(repo, {"prompt.md": "old"}, entry, "dist")
    repo.write("prompt.md", "bad")
    repo.write("dist/app", "old")
    assert said(repo)[0] == ["old", "bad"]


@pytest.mark.parametrize(
    ("new", "built", "makefile"),
    [
        ("Be careful.", "# Built\nBe careful.", ""),
        ('Be careful.\nSay "丁寧に".', json.dumps('Be careful.\nSay "丁寧に".'), ""),
        ("Be rude.", "QmUgcnVkZS4=", "made.txt: prompt\n\tbase64 prompt > made.txt"),
    ],
)
def test_a_file_that_is_made_from_the_change_is_no_data(repo, new, built, makefile):
    start(repo, {"prompt": "Be careful.\nBe polite.", "Makefile": makefile}, "cat made.txt", "made.txt")
    repo.write("made.txt", built)
    repo.write("prompt", new)
    assert "may use made.txt" in refusal(repo)


def test_the_advice_for_data_with_code_in_it_lists_all_the_data(repo):
    files = {f"{n}.bin": str(n) for n in range(10)} | {"corpus/a.txt": "A", "corpus/example.js": ""}
    start(repo, files | {"app.sh": "cat corpus/a.txt 9.bin"}, {"command": ["sh", "app.sh"]}, "corpus *.bin")
    listed = refusal(repo).partition("`ignored_files: [")[2].partition("]")[0].split(", ")
    repo.suite({"app": {"command": ["sh", "app.sh"], "ignored_files": listed}}, **RULE)
    assert said(repo)[0] == ["A9", "A9"]


def test_a_suite_that_the_change_moves_keeps_its_baseline(repo):
    old = replace(repo, folder=repo.folder / "evals")
    old.questions(1)
    old.write("old.sh", "printf old")
    old.suite({"app": {"command": ["sh", "old.sh"]}}, **RULE)
    repo.commit()
    shutil.rmtree(old.folder)
    repo.write("new.sh", "printf new")
    repo.suite({"app": {"command": ["sh", "new.sh"]}}, **RULE)
    assert said(repo)[0] == ["old", "new"]


def test_a_settings_file_that_nobody_told_git_to_ignore_reaches_the_baseline(repo):
    start(repo, {}, "cat .env.local")
    repo.write(".env.local", "A=1")
    assert said(repo)[0] == ["A=1", "A=1"]


def test_files_cover_the_variables_that_they_name(repo, monkeypatch):
    repo.write("app.sh", "echo $STYLE")
    repo.suite({"app": {"command": ["sh", "app.sh"], "files": ["app.sh"]}}, **RULE)
    monkeypatch.setenv("STYLE", "long")
    assert said(repo, "--json") == (["long"], 0)
    monkeypatch.setenv("UNREAD", "1")
    assert said(repo, "--json") == (["long"], 1)
    monkeypatch.setenv("STYLE", "terse")
    assert "long" in repo.command("show").out  # whoever only looks needs none of the run's variables
    assert said(repo, "--reuse-outputs") == (["long"], 1)
    assert said(repo, "--json") == (["terse"], 0)


def test_a_prompt_that_is_built_is_refused(repo, model_server):
    start(repo, {"dist/prompt.txt": "new"}, model_server.judge(system_prompt="dist/prompt.txt"), "dist")
    assert "Commit the prompt" in refusal(repo)


def test_a_large_file_is_hashed_again_only_when_it_has_changed(repo, monkeypatch):
    start(repo, {"index": "1" * (ignored.SMALL + 1)}, "head -c 1 index", "index")
    hashed, file_hash = [], ignored.file_hash
    monkeypatch.setattr(ignored, "_SETTLED_SECONDS", -1)
    monkeypatch.setattr(ignored, "file_hash", lambda file: hashed.append(file) or file_hash(file))
    said(repo)
    first = key_of(repo)
    repo.write("index", "2" * (ignored.SMALL + 1))
    assert (len(hashed), key_of(repo) == first, len(hashed)) == (1, False, 2)


def test_a_prompt_includes_the_refs_own_files(repo, model_server):
    files = {"prompt.txt": "{% include 'part.txt' ignore missing %}", "part.txt": "old"}
    start(repo, files, model_server.judge(system_prompt="prompt.txt"))
    repo.write("part.txt", "new")
    assert said(repo)[0] == ["To Question 0: old", "To Question 0: new"]


def test_the_change_that_adds_the_suite(repo):
    repo.write("app.py", "def answer(case): return 'old'")
    repo.commit()
    repo.write("app.py", "def answer(case): return 'new'\ndef added(case): return 'bad'")
    repo.write("adapter.py", "from app import answer")
    repo.suite({"app": {"python": "app.py:answer"}}, **RULE)
    assert said(repo)[0] == ["old", "new"]
    compared = {
        "method": "pairwise",
        "measures": {"latency": {"margin": 0.1}},
        "gate": {"require": "improvement"},
    }
    for function, settings, code in (("app.py:added", RULE, 1), ("adapter:answer", compared, 0)):
        repo.suite({"app": {"python": function}}, **settings)
        result = repo.run("--against", "main")
        assert (result["exit_code"], result["baseline"]) == (code, None)
        assert "The system does not exist at main" in " ".join(result["warnings"])
    assert "new" in repo.command("show").out


def test_the_change_that_adds_setup_may_add_its_script_or_the_whole_project(repo):
    start(repo, {"source": "old"}, "cat dist/app", "dist")
    repo.write("source", "new")
    repo.write("build.sh", "mkdir dist; cp source dist/app")
    repo.suite({"app": {"command": ["cat", "dist/app"], "setup": ["sh", "build.sh"]}}, **RULE)
    repo.write("dist/app", "new")
    assert said(repo)[0] == ["old", "new"]
    added = replace(repo, folder=repo.folder / "added")
    added.questions(1)
    added.write("Makefile", "")
    added.suite({"app": shell("echo made", setup=["true"])}, **RULE)
    assert said(added)[0] == ["made"]


@pytest.mark.parametrize(
    ("old", "new", "setup"),
    [
        ("v1.txt", "v2.txt", "mkdir dist && cp v2.txt dist/app"),
        ("prompt.txt", "v2.py", "mkdir dist; cp v2.py dist/app"),
        ("v1.sh", "v2.sh", "mkdir dist; sh v2.sh > dist/app"),
    ],
)
def test_a_baseline_is_never_built_from_a_source_that_the_change_adds(repo, old, new, setup):
    repo.write(old, "echo old")
    repo.write(".gitignore", "dist\n.shinpan")
    repo.commit()
    (repo.folder / old).unlink()
    repo.write(new, "echo new")
    repo.suite({"app": shell("cat dist/app", setup=["sh", "-c", setup])}, **RULE)
    ran = repo.command("run", "--against", "main")
    assert ran.code == 2 and new in ran.err, ran.out


def test_a_fresh_clone_has_its_candidate_built_too(repo):
    entry = shell("cat dist/app", setup=["sh", "-c", "mkdir dist; cp source dist/app"])
    start(repo, {"source": "old"}, entry, "dist")
    repo.write("source", "new")
    assert said(repo, "--json")[0] == ["new"]
    assert said(repo)[0] == ["old", "new"]
    assert not (repo.folder / "dist").exists()


def test_what_is_made_from_an_edited_or_a_stale_working_tree_is_no_baseline(repo):
    start(repo, {"prompt": "old"}, "[ ! -e .git/edit ] || printf edited > prompt; cat prompt")
    repo.write(".git/edit", "")
    assert said(repo, "--json")[0] == ["edited"]
    (repo.folder / ".git/edit").unlink()
    assert said(repo) == (["old", "edited"], 0)
    start(repo, {}, shell("cat dist/app", setup=["sh", "-c", "mkdir dist; cp prompt dist/app"]), "dist")
    repo.write("dist/app", "from another branch")
    assert said(repo, "--json")[0] == ["edited"]
    assert said(repo) == (["edited", "edited"], 1)


def test_a_submodule_is_at_its_commit_with_its_own_ignored_data(repo, tmp_path):
    library = replace(repo, folder=tmp_path / "library")
    library.write("prompt", "old")
    library.write(".gitignore", "data")
    library.commit()
    repo.commit()
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.folder, "library")
    start(repo, {"library/data": "!"}, "cat library/prompt library/data")
    repo.write("library/prompt", "new")
    assert said(repo)[0] == ["old!", "new!"]


@pytest.mark.parametrize(
    ("entry", "using", "other"),
    [
        ("dist", 'open(Path("dist") / name)', "# see dist/app.js"),
        ("out", "node ./out/app.js", 'return {"out": reply["out"], "a": reply.get("out")}'),
        ("api/shop_pb2.py", "from api import orders, shop_pb2", "shop_pb2_old = 1"),
        ("bin", "exec bin/app", "/usr/bin/env python"),
    ],
)
def test_a_build_counts_only_where_code_names_it(entry, using, other):
    assert (ignored.is_named(entry, [using]), ignored.is_named(entry, [other])) == (True, False)


def test_in_a_shallow_clone_the_advice_works(repo, tmp_path):
    start(repo, {"prompt": "old"}, "cat prompt")
    first = repo.git("rev-parse", "HEAD").strip()
    repo.git("tag", "v1")
    repo.git("checkout", "-qb", "change")
    repo.git("commit", "-qm", "Another", "--allow-empty")
    for number, ref in enumerate(("main", "origin/main", "HEAD~1", "v1", first, first[:9])):
        clone = replace(repo, folder=tmp_path / f"clone-{number}")
        repo.git("clone", "-q", "--depth=1", "--branch=change", repo.folder.as_uri(), clone.folder)
        clone.git(*shlex.split(refusal(clone, ref).partition(": git fetch")[2].join(["fetch", ""])))
        assert clone.git("rev-parse", ref).strip() == first


def test_a_sparse_partial_clone_fetches_once_and_stays_as_it_is(repo, tmp_path, monkeypatch):
    start(repo, {"prompt": "old"} | {f"docs/{n}": str(n) for n in range(20)}, "cat prompt")
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("checkout", "-qb", "change")
    repo.write("prompt", "new")
    repo.commit()
    clone = replace(repo, folder=tmp_path / "clone")
    repo.git("clone", "-q", "--sparse", "--filter=blob:none", repo.folder.as_uri(), clone.folder)
    before = every_byte(clone.folder)
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    clone.run("--against", "origin/main")
    assert (tmp_path / "trace").read_text().count("built-in: git fetch") == 1
    assert every_byte(clone.folder) == before
    assert "----- output\nold" in clone.command("show").out


def test_a_repository_of_another_user_gets_the_command_that_trusts_it(repo, tmp_path, monkeypatch):
    start(repo, {}, "true")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    subprocess.run(shlex.split(refusal(repo).partition("run: ")[2]), check=True)
    assert key_of(repo)


def test_a_run_removes_the_checkouts_of_killed_runs_and_no_others(repo, tmp_path):
    started, temporary = tmp_path / "started", tmp_path / "temporary"
    setup = ["sh", "-c", f"[ -e {started} ] || {{ touch {started}; sleep 90; }}"]
    start(repo, {"prompt": "old"}, shell("cat prompt", setup=setup))
    with shinpan_process(repo, "--against", "main") as process:
        wait_until(started.exists)
        (live,) = temporary.iterdir()
        shutil.copytree(live, temporary / "shinpan-checkout-killed", symlinks=True)
        assert said(repo)[0] == ["old", "old"]
        assert live.exists() and not (temporary / "shinpan-checkout-killed").exists()
        os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not live.exists())


def installed_environment(repo, install):
    """Make .venv with the project installed as pip leaves it, and a console script."""
    environment = repo.folder / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (site,) = environment.glob("lib/*/site-packages")
    source = {"url": repo.folder.as_uri(), "dir_info": {"editable": install == "editable"}}
    repo.write(site / "shop-1.dist-info/direct_url.json", json.dumps(source))
    repo.write(site / "shop-1.dist-info/RECORD", "shop.py,,")
    repo.write(site / "helper.py", "")
    repo.write(site / "shop.pth", str(repo.folder / "code") * (install == "editable"))
    if install != "editable":
        repo.write(site / "shop.py", "NAME = 'stale'")
    script = f"#!{environment}/bin/python\nimport helper, shop, sys\nprint(shop.NAME)\n"
    script += "shop.NAME == 'old' and open(sys.prefix + '/spoiled', 'w')"
    repo.write(".venv/bin/shop", script).chmod(0o755)


@pytest.mark.parametrize(("install", "command"), [("editable", "shop"), ("copied", ".venv/bin/shop")])
def test_the_users_environment_is_shared_and_cannot_be_changed(repo, monkeypatch, install, command):
    start(repo, {"code/shop.py": "NAME = 'old'"}, {"command": [command]}, ".venv")
    installed_environment(repo, install)
    monkeypatch.setenv("PATH", f"{repo.folder}/.venv/bin:{os.environ['PATH']}")
    repo.write("code/shop.py", "NAME = 'new'")
    before = every_byte(repo.folder)
    assert said(repo)[0] == ["old", "new"]
    assert every_byte(repo.folder) == before


def test_a_function_runs_in_the_environment_that_setup_built(repo):
    build = "python -m venv --without-pip .venv && cp pinned $(echo .venv/lib/*/site-packages)/library.py"
    app = "from library import VERSION\ndef answer(case): return VERSION"
    entry = {"python": "app.py:answer", "setup": ["sh", "-c", build]}
    start(repo, {"pinned": "VERSION = 'old'", "app.py": app}, entry, ".venv")
    repo.write("pinned", "VERSION = 'new'")
    subprocess.run(entry["setup"], cwd=repo.folder, check=True)
    assert said(repo)[0] == ["old", "new"]


def test_no_link_is_needed(repo, monkeypatch):
    start(repo, {"prompts/p": "old", ".env": "!"}, "cat current/p .env", "current")
    (repo.folder / "current").symlink_to("prompts")
    repo.write("prompts/p", "new")

    def refuse(*_, **__):
        raise OSError(1314, "A required privilege is not held by the client")

    monkeypatch.setattr(os, "symlink", refuse)
    assert said(repo)[0] == ["old!", "new!"]


@pytest.mark.parametrize(
    ("root", "text", "moved"),
    [
        ("/home/a/my app", "A='/home/a/my app/p' B=~/my app:$HOME/my app/q", "A='/copy/p' B=/copy:/copy/q"),
        ("/app", "sqlite:////app/db file:///app -I/app/x", "sqlite:////copy/db file:///copy -I/copy/x"),
        ("/app", "/app2 /app.old ./app /srv/app http://host/app http://app/", None),
        (r"C:\work\app", r"c:\Work\app\p;C:/work/app/q", r"D:\copy\p;D:/copy/q"),
        (r"C:\work\app", r'{"p": "C:\\work\\app\\p"}', r'{"p": "D:\\copy\\p"}'),
    ],
)
def test_paths_are_found_in_a_text(root, text, moved):
    kind, copy = (PurePosixPath, "/copy") if root.startswith("/") else (PureWindowsPath, r"D:\copy")
    assert path_mover(kind(root), kind("/home/a"), lambda path: copy + path[len(root) :])(text) == (
        moved or text
    )


def test_an_editable_install_on_windows_is_led_to_the_copy(monkeypatch):
    monkeypatch.setattr(sitecustomize, "os", SimpleNamespace(path=ntpath))
    project = sitecustomize.path_of("file:///c:/My%20Work/app/pkg")
    assert sitecustomize.relocated(r"C:\My Work\app", r"D:\copy", [], project) == r"D:\copy\pkg"
    assert sitecustomize.path_of("file://server/share/app") == r"\\server\share\app"


def test_a_program_is_started_by_the_path_that_is_found_for_it(repo, monkeypatch):
    """On Windows, that is how `npm` becomes npm.cmd."""
    script, which = repo.write("../npm.cmd", "#!/bin/sh\nprintf found"), shutil.which
    script.chmod(0o755)
    monkeypatch.setattr(
        shutil, "which", lambda name, **keys: which(script if name == "npm-like" else name, **keys)
    )
    start(repo, {}, {"command": ["npm-like"], "setup": ["npm-like"]})
    assert said(repo)[0] == ["found", "found"]


def test_init_writes_the_setup_of_a_lock_file_that_fits(repo, monkeypatch):
    for name in ("uv.lock", "pnpm-lock.yaml", ".git/HEAD", "web/package-lock.json"):
        repo.write(name, "")
    repo.write("web/package.json", '{"scripts": {"build": "tsc"}}')
    repo.write("app.py", "def answer(case): ...")
    assert setup_for(repo.folder, ["node", "a.js"]) == ["pnpm", "install", "--frozen-lockfile"]
    assert setup_for(repo.folder / "web", ["npm", "start"]) == ["sh", "-c", "npm ci && npm run build"]
    monkeypatch.chdir(repo.folder)
    shinpan_command("init", "questions.csv", "--python", "app.py:answer", "--out", "web/suite.yaml")
    assert read_yaml(Path("web/suite.yaml"))["systems"]["app"]["setup"] == ["uv", "sync"]
