"""Broken streams and crashes, in real processes. Exit 1 always means that the candidate is worse."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

SHINPAN = [sys.executable, "-m", "shinpan"]
needs_full_disk = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def analyze(name, *options):
    return ["analyze", f"{name}.csv", "--baseline", "old", "--scale", "1", "5", *options]


@pytest.fixture(autouse=True)
def scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    for name, count, loss in [("same", 200, 0), ("worse", 200, 2), ("few", 5, 0)]:
        rows = (f"{n},old,{3 + n % 3}\n{n},new,{3 + n % 3 - loss}\n" for n in range(count))
        Path(f"{name}.csv").write_text("id,system,score\n" + "".join(rows))


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


def ended(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
    return subprocess.run(command, stdout=stdout, stderr=stderr, text=True, check=False)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (analyze("same"), 0),
        (analyze("worse", "--json"), 1),
        (analyze("few"), 3),
        (["schema"], 0),
        (["--help"], 0),
    ],
)
def test_a_closed_pipe_keeps_the_code(closed_pipe, arguments, code):
    ran = ended([*SHINPAN, *arguments], stdout=closed_pipe)
    assert (ran.returncode, ran.stderr) == (code, "")


@pytest.mark.parametrize(("arguments", "code"), [(analyze("same", "--out", "out"), 0), (["nonsense"], 2)])
def test_so_does_one_on_standard_error(closed_pipe, arguments, code):
    assert ended([*SHINPAN, *arguments], stdout=closed_pipe, stderr=closed_pipe).returncode == code


@pytest.mark.parametrize(("closing", "name", "code"), [(">&- 2>&-", "few", 3), ("2>&-", "absent", 2)])
def test_streams_that_were_never_open(closing, name, code):
    ran = ended(["sh", "-c", f'"$@" {closing}', "sh", *SHINPAN, *analyze(name)])
    assert (ran.returncode, ran.stdout) == (code, "")


@needs_full_disk
@pytest.mark.parametrize(
    "arguments", [analyze("same"), analyze("worse", "--json"), ["schema"], ["--version"]]
)
def test_a_full_disk_exits_4(arguments):
    with Path("/dev/full").open("w") as full:
        ran = ended([*SHINPAN, *arguments], stdout=full)
    assert ran.returncode == 4 and "Standard output could not be written" in ran.stderr


@needs_full_disk
def test_a_full_disk_under_both_streams_exits_4():
    with Path("/dev/full").open("w") as full:
        assert ended([*SHINPAN, "--help"], stdout=full, stderr=full).returncode == 4


@pytest.mark.parametrize(
    "error",
    [
        "__import__('polars').exceptions.PanicException('capacity overflow')",
        "MemoryError()",
        "EOFError()",
        "BrokenPipeError(32, 'Broken pipe')",
        "SystemExit(1)",
        "SystemExit(0)",
        pytest.param(
            "__import__('ctypes').CDLL(None).exit(1)",
            marks=pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc"),
        ),
        "__import__('asyncio').CancelledError()",
    ],
)
def test_any_crash_exits_4(closed_pipe, error):
    program = (
        "import shinpan.cli, shinpan.suite.load\n"
        f"def crash(): raise {error}\n"
        "shinpan.suite.load.suite_schema = crash\n"
        "shinpan.cli.main()"
    )
    assert ended([sys.executable, "-c", program, "schema"], stderr=closed_pipe).returncode == 4


def test_a_broken_installation_exits_4():
    program = "import sys; sys.modules['typer'] = None; import shinpan.cli; shinpan.cli.main()"
    ran = ended([sys.executable, "-c", program, "schema"])
    assert ran.returncode == 4 and "typer" in ran.stderr
