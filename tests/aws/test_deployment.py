import json
import os
import re
import subprocess
import sys
import zipfile
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging import markers
from packaging.requirements import Requirement

from shinpan.aws.package import MAX_UNZIPPED_BYTES, PYTHON, _pins
from tests.aws.cloud import RESOURCES, TEMPLATE, TEMPLATE_FILE, is_allowed

FUNCTIONS = [each["Properties"] for each in RESOURCES.values() if each["Type"] == "AWS::Lambda::Function"]

# Run by a bare Python: both handlers import, and the unpacked libraries can read replies and decide.
IN_LAMBDA = """
import importlib, json, sys
for handler in sys.argv[1:]:
    module, _, name = handler.rpartition(".")
    assert callable(getattr(importlib.import_module(module), name))
import aiohttp, shinpan.providers.bedrock
assert "polars" not in sys.modules
from shinpan.calls import remedy
assert remedy("budget").ja

from shinpan.aws.stack import unpack_libraries
unpack_libraries()
import shinpan.aws.deciding
from shinpan.calls import Tokens
from shinpan.execution.budget import PriceList
from shinpan.suite.models import Judge
assert PriceList(Judge(model="bedrock:amazon.nova-pro-v1:0")).of_tokens(Tokens(1000, 100)) > 0
texts = {"reference": "返金は明日です", "a": "返金は明日です", "b": "はい"}
result = shinpan.run({
    "data": [{"input": str(number), **texts} for number in range(30)],
    "systems": ["a", "b"], "baseline": "a", "metrics": ["bleu", "rouge"],
    "criteria": [{"name": "long", "check": {"min_words": 3}}, {"name": "json", "check": {"json_schema": {}}}],
})
print(json.dumps(result.decision))
"""


def test_the_template_passes_cfn_lint():
    linted = subprocess.run(
        [Path(sys.executable).with_name("cfn-lint"), TEMPLATE_FILE],
        capture_output=True,
        text=True,
        check=False,
    )
    assert linted.returncode == 0, linted.stdout


def test_the_functions_have_the_runtime_that_the_package_is_built_for():
    assert [function["Runtime"] for function in FUNCTIONS] == [f"python{PYTHON}"] * 2


@pytest.mark.parametrize(
    ("role", "action", "parameters"),
    [
        ("SubmitterRole", "s3:PutObject", {"Key": "results/run/result.json"}),
        ("SubmitterRole", "dynamodb:PutItem", {"Item": {"pk": {"S": "ended"}}}),
        ("SubmitterRole", "secretsmanager:GetSecretValue", {}),
        ("SubmitterRole", "bedrock:InvokeModel", {}),
        ("DispatcherRole", "dynamodb:PutItem", {"Item": {"pk": {"S": "ended"}}}),
        ("DispatcherRole", "secretsmanager:GetSecretValue", {}),
        ("AggregatorRole", "bedrock:InvokeModel", {}),
    ],
)
def test_a_role_cannot_do_anothers_work(role, action, parameters):
    assert not is_allowed(role, action, parameters)


def test_the_handlers_import_nothing_from_the_inner_archive():
    modules = ", ".join(function["Handler"].rpartition(".")[0] for function in FUNCTIONS)
    program = f"import sys, {modules}; print({{'polars', 'numpy', 'scipy'}} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_the_package_fits_lambda_and_works_in_a_bare_python(tmp_path):
    if not (folder := os.environ.get("SHINPAN_LAMBDA")):
        pytest.skip("SHINPAN_LAMBDA does not name the folder that .ci/run builds the package in")
    [package] = Path(folder, "deploy").glob("*.zip")
    assert f"Default: {package.name}" in Path(folder, "deploy", "template.yaml").read_text()
    with zipfile.ZipFile(package) as archive:
        assert sum(entry.file_size for entry in archive.infolist()) < MAX_UNZIPPED_BYTES
        archive.extractall(tmp_path / "task")
    ran = subprocess.run(
        [
            Path(folder, "bin", "python"),
            "-S",
            "-c",
            IN_LAMBDA,
            *(function["Handler"] for function in FUNCTIONS),
        ],
        cwd=tmp_path,
        env={"PYTHONPATH": str(tmp_path / "task"), "TMPDIR": str(tmp_path), "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout) == "fail"


def test_the_packages_libraries_are_lambdas_whatever_python_builds_it(monkeypatch):
    needs = {
        "app": [
            "old>=1; python_version < '3.14'",
            "new; python_version >= '3.14'",
            "mac; sys_platform == 'darwin'",
        ],
        "new": [],
        "mac": [],
    }

    def installed(name):
        if name not in needs:
            raise PackageNotFoundError(name)
        return SimpleNamespace(version="2", requires=needs[name])

    here = markers.default_environment() | {"python_version": "3.14", "sys_platform": "darwin"}
    monkeypatch.setattr(markers, "default_environment", lambda: dict(here))
    monkeypatch.setattr("shinpan.aws.package.distribution", installed)
    assert _pins([Requirement("app")]) == {"app==2", "old>=1"}


def test_the_dispatcher_may_use_the_default_project():
    [policy] = TEMPLATE["Resources"]["DispatcherRole"]["Properties"]["Policies"]
    statements = policy["PolicyDocument"]["Statement"]
    assert any(
        "bedrock:InvokeModel" in each["Action"] and ":project/default" in str(each) for each in statements
    )


@pytest.mark.parametrize("subject", ["repo:team/*", "repo:team@123/app@456:ref:refs/heads/main"])
def test_both_forms_of_githubs_subject_are_taken(subject):
    assert re.fullmatch(TEMPLATE["Parameters"]["GitHubSubjects"]["AllowedPattern"], subject)
