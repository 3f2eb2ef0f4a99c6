"""Driving shinpan as a user does: through its public names, its command line and its review routes."""

import contextlib
import gzip
import html
import json
import re
import subprocess
import sys
import urllib.request
from functools import cache
from pathlib import Path

import shinpan
from tests.support.command import shinpan_command

FOLDER = Path(__file__).parent
RELEASES = ("format-1", "format-2")
LABEL_FIELDS = ("rater", "id", "criterion", "system", "score", "system_a", "system_b", "winner", "sample")
KEY_FIELDS = ("id", "criterion", "judge", "hash", "signature")

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def frozen(name, release="format-1"):
    return json.loads(gzip.decompress((FOLDER / release / f"{name}.gz").read_bytes()))


def unpack(folder, into, release="format-1"):
    """Copy a folder of a release. Its larger files are kept gzipped, and come out as they were written."""
    for name, content in _contents(FOLDER / release / folder).items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        (into / name).write_bytes(content)
    return into


@cache
def _contents(source):
    files = {str(file.relative_to(source)): file.read_bytes() for file in source.rglob("*") if file.is_file()}
    return {
        name.removesuffix(".gz"): gzip.decompress(content) if name.endswith(".gz") else content
        for name, content in files.items()
    }


def printed(*arguments):
    ran = shinpan_command(*arguments)
    assert ran.code == 0, ran.err
    return ran.out


def printed_json(*arguments):
    ran = shinpan_command(*arguments, "--json")
    assert ran.out, ran.err
    return json.loads(ran.out)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def exported(path, *arguments):
    printed("export", *arguments, "--out", path)
    return read_lines(path)


def picked(rows, fields):
    """These fields of each row, in an order that does not depend on the rows'."""
    return sorted(([row[field] for field in fields] for row in rows), key=repr)


@contextlib.contextmanager
def review_server(suite, *options):
    """The address of `shinpan review`, on a port that the system chose."""
    arguments = [sys.executable, "-m", "shinpan", "review", str(suite), "--port", "0", *options]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
        finally:
            process.terminate()


def get(url):
    with _DIRECT.open(url) as response:
        return response.read().decode()


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with _DIRECT.open(request) as response:
        return response.status


def attributes(page, name):
    return [html.unescape(value) for value in re.findall(rf' {name}="([^"]*)"', page)]


def fitting(schema):
    """A value that fits a reply's schema."""
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {key: fitting(part) for key, part in schema["properties"].items()}
    if schema["type"] == "array":
        return schema["items"].get("enum") or [fitting(schema["items"])]
    return {"string": "Compare it with the input.", "number": 0.8}[schema["type"]]


def answer(request):
    """A readable answer to any request, except that the version `stumbling` needs a re-ask."""
    if request.version == "stumbling" and not request.reask:
        return "Let me think."
    if request.schema is None:
        return "[[A]]" if "[[A]]" in request.instructions + request.case_text else "Score: 3"
    return fitting(json.loads(request.schema))


def keys_of(suite, folder):
    """Run a suite whose judges are functions: the keys that they saw, and what the run stored."""
    requests = []

    def judge(request):
        requests.append(request.key)
        return answer(request)

    judges = [each | {"function": judge} for each in suite["judges"]]
    result = shinpan.run(
        suite | {"judges": judges, "gate": suite.get("gate", {}) | {"test_judge": False}},
        store=folder / "store",
    )
    rows = exported(folder / "judgments.jsonl", "--store", folder / "store")
    return {"signature": result.signature, "requests": sorted(requests), "rows": picked(rows, KEY_FIELDS)}
