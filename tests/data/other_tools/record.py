"""Writes the result files in this folder by running DeepEval, promptfoo, Inspect and lm-eval for real.

Install them apart from shinpan, with `pip install deepeval inspect-ai lm-eval openai` and
`npm install promptfoo`, and put their commands on PATH. Then, with loopback as the only network:

    unshare -rn sh -c 'ip link set lo up && python tests/data/other_tools/record.py'

Each tool judges two systems on four questions. A loopback server plays the systems and the judge: `old`
answers rightly, `new` answers two questions wrongly, and the judge fails on new's last answer.
To write only some of the files, name their functions, as in `record.py promptfoo_meanings`.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).parent
QUESTIONS = {
    "Capital of Japan?": "Tokyo",
    "富士山の高さは？": "3776メートル",
    "2 + 2?": "4",
    "Boiling point?": "100 C",
}
NEW_ANSWERS = {
    "Capital of Japan?": "Tokyo",
    "富士山の高さは？": "WRONG 高い",
    "2 + 2?": "WRONG 5",
    "Boiling point?": "BROKEN",
}
ANSWERS = {"old": QUESTIONS, "new": NEW_ANSWERS}
QUIET = {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
    "PROMPTFOO_DISABLE_TELEMETRY": "1",
    "PROMPTFOO_DISABLE_UPDATE": "1",
    "PROMPTFOO_DISABLE_SHARING": "1",
    "PROMPTFOO_DISABLE_REMOTE_GENERATION": "1",
    "OPENAI_API_KEY": "unused",
}

DEEPEVAL = """
import json, os, sys
from deepeval import evaluate
from deepeval.evaluate import CacheConfig, ErrorConfig
from deepeval.metrics import ExactMatchMetric, GEval
from deepeval.models import LocalModel
from deepeval.test_case import LLMTestCase, SingleTurnParams

judge = LocalModel(model="judge", base_url=os.environ["OPENAI_BASE_URL"], api_key="unused")
shown = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]
evaluate(
    [LLMTestCase(input=q, actual_output=a, expected_output=e) for q, a, e in json.loads(sys.argv[1])],
    [GEval("Correctness", shown, evaluation_steps=["Check the answer."], model=judge), ExactMatchMetric()],
    error_config=ErrorConfig(ignore_errors=True),
    cache_config=CacheConfig(write_cache=True),
)
"""

# The answer is as good in both. The component `search` finds worse passages for `new`.
DEEPEVAL_COMPONENTS = """
import json, sys
from deepeval.dataset import EvaluationDataset, Golden
from deepeval.evaluate import AsyncConfig
from deepeval.metrics import ExactMatchMetric
from deepeval.test_case import LLMTestCase
from deepeval.tracing import observe, update_current_span, update_current_trace

rows = {q: (a, e) for q, a, e in json.loads(sys.argv[1])}

@observe(type="retriever", metrics=[ExactMatchMetric()])
def search(question, found):
    case = LLMTestCase(input=question, actual_output=found, expected_output=rows[question][1])
    update_current_span(test_case=case)

@observe()
def answer(question):
    found, right = rows[question]
    search(question, right)
    search(question, found)
    update_current_trace(input=question, output=right, expected_output=right)
    return right

dataset = EvaluationDataset(goldens=[Golden(input=question) for question in rows])
settings = AsyncConfig(run_async=False)
for golden in dataset.evals_iterator(metrics=[ExactMatchMetric()], async_config=settings):
    answer(golden.input)
"""

INSPECT = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes, model_graded_qa

@task
def quiz():
    samples = [Sample(input=q, target=a, id=f"q{n}") for n, (q, a) in enumerate(%r.items(), 1)]
    return Task(samples, scorer=[model_graded_qa(model="openai-api/local/judge"), includes()], epochs=2)
"""

INSPECT_REDUCERS = """
from inspect_ai import Epochs, Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, score_reducer, scorer

@score_reducer(name="last")
def last():
    return lambda scores: scores[-1]

@scorer(metrics=[accuracy()])
def planned():
    async def score(state, target):
        return Score(value=target.text[state.epoch - 1])
    return score

@task
def quiz():
    grades = ["CCC", "CII", "ICC", "III"]
    samples = [Sample(input=q, target=g, id=g) for q, g in zip(%r, grades)]
    reducers = ["max", "median", "mode", "at_least_2", "pass_at_2", "pass_k_2", last()]
    return Task(samples, scorer=planned(), epochs=Epochs(3, reducers))
"""

CHECK_FILE = """
def get_assert(output, context):
    return {"fine": True}["broken" if "BROKEN" in output else "fine"]
"""
THROWS = "if (output.includes('BROKEN')) { throw new Error('It broke.'); }\nreturn true;"
# Every one of these passes, but for new's last answer, on which it cannot be run.
ERRING = [
    {"type": "python", "value": "1 / ('BROKEN' not in output)", "metric": "inline python"},
    {"type": "python", "value": "file://check.py", "metric": "python file"},
    {"type": "javascript", "value": THROWS},
    {"type": "factuality", "value": "{{right}}"},
    {"type": "similar", "value": "{{right}}", "provider": "openai:embedding:embedder"},
    {"type": "not-llm-rubric", "value": "ALWAYS FAILS"},
]
WEIGHTED = [
    {"type": "contains", "value": "{{right}}", "weight": 3},
    {"type": "llm-rubric", "value": "ALWAYS FAILS"},
    {"type": "javascript", "value": "output.length * 20", "metric": "size", "weight": 0},
    {"type": "assert-set", "weight": 0, "assert": [{"type": "not-contains", "value": "WRONG"}]},
    {"type": "assert-set", "metric": "form", "weight": 2, "assert": [{"type": "regex", "value": "."}]},
]
MARKED = [{"type": "javascript", "value": "output.includes('WRONG') ? 0.49 : 0.51", "threshold": 0.5}]


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = json.dumps(body.get("messages") or body["input"], ensure_ascii=False)
        if body["model"] == "absent":
            self.send(400, {"error": {"message": "No such model.", "type": "invalid_request_error"}})
        elif body["model"] in ANSWERS:
            self.reply(
                next(answer for question, answer in ANSWERS[body["model"]].items() if question in text)
            )
        elif "BROKEN" in text:
            self.send(400, {"error": {"message": "The judge broke.", "type": "invalid_request_error"}})
        elif body["model"] == "embedder":
            self.send(200, {"data": [{"embedding": [1, 0]}], "usage": {"total_tokens": 1}})
        elif "ALWAYS FAILS" in text:
            self.reply(json.dumps({"reason": "API error: the answer names none.", "pass": False, "score": 0}))
        elif '"category' in text.replace("\\", ""):
            self.reply(json.dumps({"category": "C", "reason": "Checked."}))
        elif "GRADE" in text:
            self.reply("Checked.\nGRADE: " + ("I" if "WRONG" in text else "C"))
        else:
            score = (2 if "WRONG" in text else 9) / (10 if "rubric" in text and "pass" in text else 1)
            self.reply(json.dumps({"reason": "Checked.", "pass": "WRONG" not in text, "score": score}))

    def reply(self, content):
        choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        self.send(
            200,
            {
                "id": "1",
                "object": "chat.completion",
                "created": 0,
                "model": "fake",
                "choices": [choice],
                "usage": usage,
            },
        )

    def send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def deepeval(run, folder):
    for system, answers in ANSWERS.items():
        rows = [(question, answers[question], right) for question, right in QUESTIONS.items()]
        run(sys.executable, "-c", DEEPEVAL, json.dumps(rows), DEEPEVAL_RESULTS_FOLDER=system)
        keep(next((folder / system).glob("test_run*")), f"deepeval/{system}.json", folder)
    keep(folder / ".deepeval/.latest_test_run.json", "deepeval/latest_test_run.json", folder)


def deepeval_components(run, folder):
    for system, answers in ANSWERS.items():
        rows = json.dumps([(question, answers[question], right) for question, right in QUESTIONS.items()])
        run(sys.executable, "-c", DEEPEVAL_COMPONENTS, rows, DEEPEVAL_RESULTS_FOLDER=system)
        keep(next((folder / system).glob("test_run*")), f"deepeval/components_{system}.json.gz", folder)


def promptfoo_eval(run, folder, output, assertions, systems=("old", "new"), **more):
    config = {
        "prompts": ["{{question}}"],
        "providers": [{"id": f"openai:chat:{system}", "label": system} for system in systems],
        "defaultTest": {"options": {"provider": "openai:chat:judge"}, "assert": assertions},
        "tests": [{"vars": {"question": question, "right": right}} for question, right in QUESTIONS.items()],
    }
    (folder / "config.json").write_text(json.dumps(config | more), encoding="utf-8")
    run("promptfoo", "eval", "-c", "config.json", "--no-cache", "--no-write", "-o", output)
    keep(folder / output, f"promptfoo/{output}.gz", folder)


def promptfoo(run, folder):
    assertions = [
        {"type": "llm-rubric", "value": "Is right.", "metric": "correctness"},
        {"type": "contains", "value": "{{right}}"},
    ]
    promptfoo_eval(run, folder, "both.json", assertions)
    promptfoo_eval(run, folder, "provider_error.jsonl", assertions, ["old", "absent"])


def promptfoo_meanings(run, folder):
    (folder / "check.py").write_text(CHECK_FILE, encoding="utf-8")
    promptfoo_eval(run, folder, "assertion_errors.json", ERRING)
    promptfoo_eval(run, folder, "weights.json", WEIGHTED)
    promptfoo_eval(run, folder, "pass_mark.jsonl", MARKED)


def promptfoo_same_vars(run, folder):
    """Four tests ask one question, twice each. Two have a description, and only the first passes."""
    tests = [
        {"vars": {"question": "Capital of Japan?"}, "assert": [{"type": "contains", "value": word}]}
        for word in ("Tokyo", "Japan", "capital", "city")
    ]
    tests[:2] = [
        test | {"description": f"names the {n}"} for test, n in zip(tests, ("city", "land"), strict=False)
    ]
    promptfoo_eval(run, folder, "same_vars.json", [], ["old"], tests=tests, evaluateOptions={"repeat": 2})


def inspect(run, folder):
    (folder / "quiz.py").write_text(INSPECT % QUESTIONS, encoding="utf-8")
    for system, suffix, name in (("old", "eval", "old.eval"), ("new", "json", "new.json.gz")):
        options = ("--log-format", suffix, "--log-dir", system, "--no-fail-on-error", "--display", "none")
        run("inspect", "eval", "quiz.py", "--model", f"openai-api/local/{system}", *options)
        keep(next((folder / system).glob(f"*.{suffix}")), f"inspect/{name}", folder)


def inspect_reducers(run, folder):
    (folder / "quiz.py").write_text(INSPECT_REDUCERS % list(QUESTIONS), encoding="utf-8")
    run("inspect", "eval", "quiz.py", "--model", "openai-api/local/old", "--display", "none")
    keep(next((folder / "logs").glob("*.eval")), "inspect/reducers.eval", folder)


def lm_eval(run, folder):
    """Its dummy model always says "lol", which is right for two questions once a filter has taken the "l"."""
    rows = [{"question": question, "right": "lx"[n % 2]} for n, question in enumerate(QUESTIONS)]
    (folder / "quiz.json").write_text(json.dumps(rows), encoding="utf-8")
    filters = [
        {
            "name": name,
            "filter": [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}],
        }
        for name, pattern in (("whole", "(.+)"), ("first-letter", "(.)"))
    ]
    task = {"task": "quiz", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "quiz.json"}}}
    task |= {
        "test_split": "test",
        "doc_to_text": "question",
        "doc_to_target": "right",
        "filter_list": filters,
    }
    task |= {"output_type": "generate_until", "metric_list": [{"metric": "exact_match"}, {"metric": "bleu"}]}
    (folder / "quiz.yaml").write_text(json.dumps(task), encoding="utf-8")
    options = ("--model", "dummy", "--tasks", "quiz.yaml", "--log_samples", "--output_path", "out")
    run(sys.executable, "-m", "lm_eval", "run", *options, HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    keep(next(folder.glob("out/*/samples_*")), "lm_eval/samples.jsonl.gz", folder)


def keep(written, name, folder):
    """Copy a file, without this machine's paths in its tracebacks."""
    kept = HERE / name
    kept.parent.mkdir(exist_ok=True)
    if kept.suffix == ".eval":
        shutil.copy(written, kept)
        return
    text = written.read_text(encoding="utf-8")
    for path in (
        folder,
        sys.prefix,
        sys.base_prefix,
        Path(shutil.which("promptfoo")).parents[2],
        tempfile.gettempdir(),
    ):
        text = text.replace(str(path), ".")
    kept.write_bytes(gzip.compress(text.encode(), mtime=0) if kept.suffix == ".gz" else text.encode())


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Server)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    urls = {"OPENAI_BASE_URL": url, "LOCAL_BASE_URL": url, "LOCAL_API_KEY": "unused"}
    of_promptfoo = (promptfoo, promptfoo_meanings, promptfoo_same_vars)
    tools = {
        each.__name__: each
        for each in (deepeval, deepeval_components, *of_promptfoo, inspect, inspect_reducers, lm_eval)
    }
    for tool in map(tools.get, sys.argv[1:] or tools):
        with tempfile.TemporaryDirectory() as folder:

            def run(*command, folder=folder, **more):
                environment = {"PATH": os.environ["PATH"], "HOME": folder, **QUIET, **urls, **more}
                subprocess.run(command, cwd=folder, env=environment, check=False)

            tool(run, Path(folder))


if __name__ == "__main__":
    main()
