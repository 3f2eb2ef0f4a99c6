"""Functions and commands: what they are given, their failures, and never a stale output."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import shinpan
from shinpan.suite.yaml_file import read_yaml
from tests.support.command import shinpan_command

APP = {"old": "recorded", "new": {"python": "app.py:answer"}}
GOOD = """
    def answer(case):
        return f"Answer {case['number']} quality=4"
"""


def misbehaving(action, every=10):
    return f"""
        import os, subprocess, sys, time
        def answer(case):
            if int(case["number"]) % {every} == 0:
                {action}
            return f"Answer {{case['number']}} quality=4"
    """


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(") ")[2][0] != "Z"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def shinpan_process(project, *arguments):
    command = [sys.executable, "-m", "shinpan", "run", project.folder / "suite.yaml", "--json", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_function_gets_the_case_and_gives_its_output_context_and_numbers(project):
    project.write(
        "app.py",
        """
        from pathlib import Path
        async def answer(case):
            assert Path("questions.csv").exists() and case["input"] == case["question"]
            return {"output": f"{case['id']} quality=4", "context": ["A passage"], "cost": 0.01, "steps": 3}
        """,
    )
    project.suite(APP)
    result = project.run()
    means = {each["measure"]: each["mean"] for each in result["measures"]}
    assert (result["decision"], means["cost"], means["steps"]) == ("pass", 0.01, 3)
    assert any("A passage" in body["messages"][-1]["content"] for body in project.judge.bodies)


def test_in_python_a_system_is_a_callable(project):
    def answer(case):
        if case["id"] == "q007":
            raise KeyError("seven")
        return "Poor quality=1"

    result = shinpan.run(project.suite(APP), systems={"old": "recorded", "new": answer})
    assert (result.decision, result.systems[1].failed, result.usage.system_calls) == ("fail", 1, 40)
    assert result.failures[0].errors[0].cases == ("q007",)


def test_a_command_reads_json_and_is_given_no_shell(project):
    script = project.write(
        "answer.sh",
        """
        #!/bin/sh
        read -r case
        printf '{"reply": {"text": "%s quality=4"}, "case": %s, "steps": 2}' "$1" "$case"
        """,
    )
    script.chmod(0o755)
    keys = {"command": ["./answer.sh", "$HOME; x"], "output": "join(' ', [case.id, reply.text])"}
    project.suite({"old": "recorded", "new": keys}, measures={"steps": {"max": 3}})
    result = project.run()
    assert (result["decision"], result["measure_limits"][0]["estimate"]) == ("pass", 2)
    assert "q003 $HOME; x quality=4" in project.command("show", "q003").out


@pytest.mark.parametrize(
    ("action", "error"),
    [
        ("raise ValueError('No index')", "ValueError: No index (app.py, line 4)"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("os._exit(0)", "exited with 0"),
        ("os.kill(os.getpid(), 11)", "signal 11"),
        ("time.sleep(60)", "timeout of 1 seconds"),
        ("return None", "None"),
        ("input()", "EOFError"),
    ],
)
def test_a_failure_is_the_worst_score_with_its_error_and_no_call(project, action, error):
    project.questions(12)
    project.write("app.py", misbehaving(action, every=11))
    project.suite({"old": "recorded", "new": {"python": "app.py:answer", "timeout": 1, "version": "1"}})
    result = project.run()
    (failures,), new = result["failures"], result["systems"][1]
    assert error in failures["errors"][0]["error"]
    assert (new["failed"], new["mean"], new["missing"], result["usage"]["calls"]) == (2, 3.5, 0, 22)
    assert [each["n"] for each in result["measures"]] == [12 if "timeout" in error else 10]
    project.write("app.py", GOOD)
    assert project.run()["usage"]["system_calls"] == 2, "a failure is never reused"


@pytest.mark.parametrize("method", ["score", "pairwise", "listwise"])
@pytest.mark.parametrize("failing", ["old", "new"])
def test_only_the_candidates_failures_count(project, method, failing, blank_plots):
    project.questions(60)
    app = misbehaving("raise OSError('Down')", every=6)
    project.write(
        "app.py", app.replace("Answer", "Recorded") if method == "listwise" else app
    )  # no rank ties
    systems = {"old": "recorded", "new": "recorded"} | {failing: {"python": "app.py:answer"}}
    project.suite(systems, method=method)
    result = project.run("--out", project.folder / "report")
    compared = result["comparisons"][0]
    even = 0 if method == "score" else 0.5
    expected = (
        ("pass", 50, even)
        if failing == "old"
        else ("fail", 60, even - (0.5 if method == "score" else 1 / 12))
    )
    assert (result["decision"], compared["n"], compared["estimate"]) == pytest.approx(expected)
    assert result["missing"] == [] and "OSError: Down" in result["warnings"][0]
    for report in (project.folder / "report").iterdir():
        assert "OSError: Down" in report.read_text(), report.name


def test_a_baseline_that_fails_on_a_fifth_makes_the_run_invalid(project):
    project.write("app.py", misbehaving("raise OSError('Down')", every=5))
    project.suite({"old": {"python": "app.py:answer"}, "new": "recorded"})
    result = project.run()
    assert (result["decision"], result["exit_code"]) == ("invalid", 4)
    assert "8 of 40" in result["reasons"][0]


@pytest.mark.parametrize("method", ["score", "pairwise", "listwise"])
@pytest.mark.parametrize(("failing", "decision"), [("old", "invalid"), ("new", "fail")])
def test_ten_failures_in_a_row_stop_the_run(project, method, failing, decision, blank_plots):
    project.write("app.py", misbehaving("raise OSError('Down')", every=1))
    project.suite(
        {"old": "recorded", "new": "recorded"} | {failing: {"python": "app.py:answer"}}, method=method
    )
    result = project.run("--out", project.folder / "report")
    assert (result["decision"], result["usage"]["system_calls"], result["usage"]["calls"]) == (
        decision,
        10,
        0,
    )
    assert "OSError: Down" in result["headline"] + result["reasons"][0]
    assert (result["warnings"], result["missing"]) == ([], [])


def test_printing_and_stray_processes_touch_neither_the_json_nor_the_machine(project):
    project.questions(3)
    child = "subprocess.Popen(['sleep', '90'], start_new_session=case['id'] != 'q000')"
    stray = f"print({child}.pid, file=open('pids', 'a'), flush=True)"
    action = f"print('{{'); os.write(1, b'}}'); {stray}"
    project.write("app.py", misbehaving(action, every=1))
    project.suite(APP)
    out, err = shinpan_process(project).communicate(timeout=80)
    assert json.loads(out)["usage"]["system_calls"] == 3 and "{" in err
    pids = (project.folder / "pids").read_text().split()
    assert len(pids) == 3
    wait_until(lambda: not any(map(is_running, pids)))


def test_after_a_kill_only_the_output_in_flight_is_made_again(project):
    pids = 'f\'{os.getpid()} {subprocess.Popen(["sleep", "90"], start_new_session=True).pid}\''
    action = f"os.path.exists('hang') and (open('pid', 'w').write({pids}), time.sleep(90))"
    project.write("app.py", misbehaving(f"case['id'] == 'q025' and {action}", every=1))
    project.write("hang", "")
    project.suite(APP)
    pid = project.folder / "pid"
    with shinpan_process(project) as process:
        wait_until(lambda: pid.exists() and pid.read_text())
        os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pid.read_text().split())))
    (project.folder / "hang").unlink()
    result = project.run("--reuse-outputs")
    assert (result["decision"], result["usage"]["system_calls"]) == ("pass", 15)


@pytest.mark.parametrize(
    ("keys", "unchanged", "decision"),
    [({}, 40, "fail"), ({"files": ["*.py"]}, 0, "fail"), ({"version": "1"}, 0, "pass")],
    ids=["nothing", "files", "version"],
)
def test_a_changed_helper_is_seen_unless_the_user_hides_it(project, keys, unchanged, decision):
    project.write("helper.py", "QUALITY = 4")
    project.write("app.py", "from helper import QUALITY\ndef answer(case): return f'quality={QUALITY}'")
    project.suite({"old": "recorded", "new": {"python": "app.py:answer", **keys}}, gate={"test_judge": False})
    assert project.run()["decision"] == "pass"
    usage = project.run()["usage"]
    assert (usage["system_calls"], usage["calls"]) == (unchanged, 0)
    project.write("helper.py", "QUALITY = 1")
    assert project.run()["decision"] == decision


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"python": "absent.py:answer"}, "absent.py"),
        ({"python": "app.py:anser"}, "'answer'"),
        ({"python": "app.py"}, "FILE:FUNCTION"),
        ({"python": "broken.py:answer"}, "No module named 'no_such_module'"),
        ({"python": "app.py:answer", "files": ["prompts/*"]}, "prompts/*"),
        ({"python": "app.py:answer", "output": "a[["}, "JMESPath"),
        ({"python": "app.py:answer", "timout": 1}, "timeout"),
        ({"command": ["no-such-program"]}, "no-such-program"),
        ({"command": ["./app.py"]}, "chmod +x"),
        ({"url": "localhost/chat"}, "http://"),
        ({"url": "http://127.0.0.1:9/", "body": {"q": "{{ questoin }}"}}, "'question'"),
        ({"url": "http://127.0.0.1:9/", "headers": {"key": "${NO_SUCH_KEY}"}}, "NO_SUCH_KEY"),
        ({"model": "openai:fake", "base_url": "http://127.0.0.1:9/", "prompt": "absent.txt"}, "absent.txt"),
        ({"pyton": "app.py:answer"}, "model, python, command, url"),
    ],
)
def test_what_cannot_run_is_refused_before_any_call(project, model_server, keys, words):
    project.write("app.py", GOOD)
    project.write("broken.py", "import no_such_module\ndef answer(case): ...")
    project.suite({"old": model_server.judge(), "new": keys})
    ran = project.command("run")
    assert ran.code == 2 and words in " ".join(ran.err.split()), ran.err
    assert not (project.judge.bodies or model_server.bodies)


def test_a_key_in_an_error_reaches_neither_the_store_nor_a_report(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789abcdefghijklmnop")
    project.write("app.py", misbehaving("raise OSError('Refused ' + os.environ['OPENAI_API_KEY'])"))
    project.suite(APP)
    ran = project.command("run", "--out", project.folder / "report")
    reports = "".join(path.read_text() for path in (project.folder / "report").iterdir())
    assert "Refused" in reports and key not in reports + ran.out + ran.err
    assert key.encode() not in project.stored_bytes()


def test_a_function_runs_in_the_projects_own_python(project, monkeypatch, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    monkeypatch.setenv("SHINPAN_PYTHON", str(tmp_path / "own/bin/python"))
    project.questions(1)
    project.write("app.py", "import sys\ndef answer(case): return sys.prefix + ' quality=4'")
    project.suite(APP)
    project.run()
    assert f"{tmp_path / 'own'} quality=4" in project.command("show").out


@pytest.mark.parametrize(
    ("flags", "systems"),
    [
        (["--python", "app.py:answer"], {"app": {"python": "../app.py:answer"}}),
        (["--command", "python 'app.py' --fast"], {"app": {"command": ["python", "../app.py", "--fast"]}}),
        (
            ["--output", "recorded", "--url", "http://127.0.0.1:9/chat"],
            {"recorded": "recorded", "api": {"url": "http://127.0.0.1:9/chat"}},
        ),
    ],
)
def test_init_writes_a_suite_that_runs_code(project, monkeypatch, flags, systems):
    monkeypatch.chdir(project.folder)
    project.write("app.py", GOOD)
    ran = shinpan_command("init", "questions.csv", *flags, "--out", "evals/suite.yaml")
    assert ran.code == 0, ran.err
    assert read_yaml(project.folder / "evals/suite.yaml")["systems"] == systems


def test_init_on_inputs_alone_names_the_ways_to_run_a_system(project):
    ran = shinpan_command(
        "init", project.write("only.csv", "question\nWhy?"), "--out", project.folder / "s.yaml"
    )
    assert ran.code == 2 and "--prompt" in ran.err and "--python" in ran.err
