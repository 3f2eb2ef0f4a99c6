"""One job for shinpan and for promptfoo: run two prompts on 200 questions, and judge the answers."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.jobs import CRITERION, Bench, Process, case, seen_by_server, timed
from benchmarks.speed.server import SLOTS

QUESTIONS = 200
OLD_PROMPT = "Answer politely."


@dataclass(frozen=True)
class Compared:
    process: Process
    calls: int
    result: str


def compare_prompts(bench: Bench, tool: str, new_prompt: str, **suite) -> Compared:
    with tempfile.TemporaryDirectory() as name:
        folder, prompts = Path(name), {"old": OLD_PROMPT, "new": new_prompt}
        url = f"{bench.server}/{tool}/prompts/{folder.name}"
        rows = [{"question": case(number)["input"]} for number in range(QUESTIONS)]
        if tool == "shinpan":
            process, result = _run_shinpan(folder, url, prompts, rows, suite, bench)
        else:
            process, result = _run_promptfoo(folder, url, prompts, rows, bench)
    return Compared(process, seen_by_server(url)["requests"], result)


def _run_shinpan(
    folder: Path, url: str, prompts: dict, rows: list, more: dict, bench: Bench
) -> tuple[Process, str]:
    connection, systems = {"base_url": url, "concurrency": SLOTS}, {}
    for name, prompt in prompts.items():
        (folder / name).write_text(prompt, encoding="utf-8")
        systems[name] = {"model": "openai:app", "system_prompt": name, **connection}
    suite = {"data": "questions.json", "systems": systems, "baseline": "old", **more}
    suite |= {"criteria": [{"name": "accuracy", "description": CRITERION}]}
    suite |= {"judge": {"model": "openai:judge", **connection}}
    (folder / "questions.json").write_text(json.dumps(rows), encoding="utf-8")
    (folder / "suite.yaml").write_text(json.dumps(suite), encoding="utf-8")
    process = bench.shinpan(folder, "run", "suite.yaml", "--json")
    result = json.loads(process.output)
    return process, f"{result['decision']} after {result['cases']['judged']} cases"


def _run_promptfoo(folder: Path, url: str, prompts: dict, rows: list, bench: Bench) -> tuple[Process, str]:
    def provider(model: str) -> dict:
        return {"id": f"openai:chat:{model}", "config": {"apiBaseUrl": url, "apiKey": "none"}}

    def messages(prompt: str) -> str:
        return json.dumps(
            [{"role": "system", "content": prompt}, {"role": "user", "content": "{{question}}"}]
        )

    rubric = {"type": "llm-rubric", "value": CRITERION + " The question: {{question}}"}
    config = {
        "prompts": [{"label": name, "raw": messages(prompt)} for name, prompt in prompts.items()],
        "providers": [provider("app")],
        "defaultTest": {"assert": [rubric], "options": {"provider": provider("judge")}},
        "tests": [{"vars": row} for row in rows],
    }
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    options = ["--max-concurrency", str(SLOTS), "--no-table", "--no-progress-bar", "--no-share"]
    # It reports that its telemetry is off. As a proxy, the benchmark's own server refuses that request.
    proxy = {"HTTPS_PROXY": bench.server, "NO_PROXY": "127.0.0.1"}
    command = [bench.promptfoo, "eval", "-c", "config.json", "-o", "result.json", *options]
    process = timed(command, folder, **proxy)
    results = json.loads((folder / "result.json").read_text(encoding="utf-8"))["results"]
    assert results["stats"]["errors"] == 0, process.output
    old, new = (each["metrics"]["score"] / QUESTIONS for each in results["prompts"])
    return process, f"means of {old:.2f} and {new:.2f}"
