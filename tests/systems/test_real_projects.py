"""`--against` with the tools that people build with. None of them needs a registry here."""

import json
import os
import shutil
import subprocess

import pytest

from tests.systems.test_baseline import RULE, every_byte

pytestmark = pytest.mark.service

PYPROJECT = """
    [project]
    name = "shop"
    version = "1"
    requires-python = ">=3.9"
    scripts = {shop = "shop:main"}
    [build-system]
    requires = ["uv_build"]
    build-backend = "uv_build"
"""
SHOP = "def answer(case): return 'An answer, WORD'\ndef main(): print(answer(None))"
UV = {"pyproject.toml": PYPROJECT, "src/shop/__init__.py": SHOP}
NPM = {
    "package.json": json.dumps({"name": "all", "workspaces": ["packages/*"]}),
    "app.js": "console.log(require('shop'))",
    "packages/shop/package.json": json.dumps({"name": "shop", "version": "1.0.0"}),
    "packages/shop/index.js": "module.exports = 'An answer, WORD'",
}
MAKE = {"Makefile": "dist/app.sh: app.in\n\tmkdir -p dist && cp $< $@", "app.in": "echo An answer, WORD"}


@pytest.mark.parametrize(
    ("files", "build", "entry"),
    [
        (UV, "uv sync", {"command": "uv run shop"}),
        (UV, "uv sync", {"python": "shop:answer", "setup": "uv sync"}),
        (NPM, "npm install", {"command": "node app.js", "setup": "npm ci"}),
        (MAKE, "make", {"command": "sh dist/app.sh", "setup": "make"}),
    ],
    ids=["uv run", "uv sync", "npm workspace", "build folder"],
)
def test_a_harmful_commit_fails_a_harmless_one_passes_and_no_byte_changes(
    project, tmp_path, monkeypatch, files, build, entry
):
    if not shutil.which(program := build.split()[0]):
        pytest.skip(f"needs {program}")
    offline = {"UV_OFFLINE": "1", "UV_CACHE_DIR": f"{tmp_path}/uv", "npm_config_cache": f"{tmp_path}/npm"}
    offline |= {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
    used = {"UV_PROJECT_ENVIRONMENT": f"{project.folder}/.venv", "VIRTUAL_ENV": f"{project.folder}/.venv"}
    for name, value in (offline | used | {"npm_config_offline": "true"}).items():
        monkeypatch.setenv(name, value)
    project.questions(2)
    project.write(".gitignore", ".venv\nnode_modules\ndist\n__pycache__")
    project.suite({"app": entry}, **RULE, gate={"min_cases": 2})

    def commit(word):
        for name, text in files.items():
            project.write(name, text.replace("WORD", word))
        subprocess.run(build.split(), cwd=project.folder, env=os.environ, check=True, capture_output=True)
        project.commit()

    commit("sound")
    project.git("tag", "start")
    for word, mean, decision in (("bad", 0, "fail"), ("still sound", 1, "pass")):
        commit(word)
        before = every_byte(project.folder)
        result = project.run("--against", "start")
        assert (result["decision"], [each["mean"] for each in result["systems"]]) == (decision, [1, mean])
        assert every_byte(project.folder) == before
