"""`run --against`: a system compared with itself at a git ref."""

import subprocess
import sys
import sysconfig

import pytest

APP = "from helper import QUALITY\ndef answer(case): return f'{case[\"id\"]} quality={QUALITY}'"


@pytest.fixture
def app(project):
    project.write("helper.py", "QUALITY = 4")
    project.write("app.py", APP)
    project.suite({"app": {"python": "app.py:answer", "version": "1"}})
    project.commit()
    return project


def means(result):
    return {each["system"]: each["mean"] for each in result["systems"]}


def test_an_edit_in_place_is_compared_and_a_second_pays_nothing_for_the_base(app):
    app.write("helper.py", "QUALITY = 2")
    status = app.git("status", "--porcelain", "--ignored=no")
    first = app.run("--against", "main")
    assert (first["decision"], first["baseline"], means(first)) == ("fail", "base", {"base": 4, "app": 2})
    assert (
        app.git("status", "--porcelain", "--ignored=no") == status
        and len(app.git("worktree", "list").splitlines()) == 1
    )
    app.write("helper.py", "QUALITY = 5")
    second = app.run("--against", "main")
    assert (second["decision"], means(second)["app"]) == ("pass", 5), "its own version hides nothing"
    assert (second["usage"]["system_calls"], second["usage"]["calls"]) == (40, 40)
    assert "q000 quality=4" in app.command("show").out


def test_only_identical_outputs_show_that_nothing_changed(app):
    result = app.run("--against", "HEAD")
    assert result["headline"] == "`app` gives the same outputs as `base`."
    assert result["usage"]["system_calls"] == 80


def test_the_entry_comes_from_the_ref_and_ignored_files_from_the_working_tree(app):
    app.write("old.py", "def answer(case): return 'quality=' + open('.env').read()")
    app.suite({"app": {"python": "old.py:answer"}})
    app.commit()
    app.git("rm", "-q", "old.py")
    app.write(".env", "3")
    app.suite({"app": {"python": "app.py:answer"}})
    app.questions(35)
    result = app.run("--against", "HEAD")
    assert (means(result), result["cases"]["total"]) == ({"base": 3, "app": 4}, 35)


def test_a_prompt_edited_in_place(project, model_server):
    project.write("prompt.txt", "quality=5")
    project.suite({"bot": model_server.judge(system_prompt="prompt.txt")}, method="pairwise")
    project.commit()
    project.write("prompt.txt", "quality=3")
    assert project.run("--against", "main")["comparisons"][0]["estimate"] == 0


def test_an_editable_install_does_not_make_the_baseline_the_candidate(project, tmp_path, monkeypatch):
    project.write("src/shop/__init__.py", "")
    project.write("src/shop/helper.py", "QUALITY = 4")
    project.write("pyproject.toml", '[project]\nname = "shop"\nversion = "1"\n')
    project.write("app.py", APP.replace("helper", "shop.helper"))
    project.write("cli.py", "import app\nprint(app.answer({'id': ''}))")
    python = tmp_path / "own/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    install = [
        python,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-index",
        "--no-build-isolation",
        "-e",
        project.folder,
    ]
    subprocess.run(install, env={"PYTHONPATH": sysconfig.get_path("purelib")}, check=True)
    monkeypatch.setenv("SHINPAN_PYTHON", str(python))
    project.questions(3)
    for entry in ({"python": "app.py:answer"}, {"command": [str(python), "cli.py"]}):  # pip is slow
        project.write("src/shop/helper.py", "QUALITY = 4")
        project.suite({"app": entry})
        project.commit()
        project.write("src/shop/helper.py", "QUALITY = 1")
        assert means(project.run("--against", "main")) == {"base": 4, "app": 1}, entry


def test_what_cannot_be_compared_is_refused_before_any_call(app):
    def refusal(*flags):
        ran = app.command("run", *flags)
        assert ran.code == 2 and not app.judge.bodies
        return " ".join(ran.err.split())

    assert "git knows no commit 'mian'" in refusal("--against", "mian")
    app.suite({"app": {"url": "http://127.0.0.1:9/"}})
    assert "cannot be run at a ref" in refusal("--against", "main")
    app.suite({"app": {"python": "app.py:answer"}, "other": {"python": "app.py:answer"}})
    assert "this suite runs 2" in refusal("--against", "main")
    app.suite({"app": {"python": "app.py:answer"}}, method="pairwise")
    assert "--against main" in refusal()
