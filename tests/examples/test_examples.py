"""Each example's commands, as its README gives them."""

import csv
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from shinpan.suite.load import load_suite
from tests.support.command import shinpan_command
from tests.support.judge_server import fitting
from tests.support.suites import read_cases

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    def run(name, judge=None, options=(), init=(), swap=None):
        monkeypatch.chdir(
            shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns(".*"))
        )
        if judge:
            suite = Path("suite.yaml")
            text = re.sub(
                r"^judge:.*(\n  .*)*", lambda _: f"judge: {json.dumps(judge)}", suite.read_text(), flags=re.M
            )
            suite.write_text(text)
        if name in ("rag-gate", "from-documents"):  # as in a clone
            git = "git -c user.name=test -c user.email=test@example.com"
            subprocess.run(["bash", "-c", f"git init -q && git add . && {git} commit -qm Bot"], check=True)
        [block] = re.findall(r"```sh\n(.*?)```", Path("README.md").read_text(), re.DOTALL)
        for written, used in (swap or {}).items():
            block = block.replace(written, str(used))
            for suite in Path().glob("suite.yaml"):
                suite.write_text(suite.read_text().replace(written, str(used)))
        lines = block.replace("\\\n", "").replace("\n\n", "\n").splitlines()
        assert len(lines) <= 5
        results = []
        for line in lines:
            if line.startswith("shinpan init"):
                assert shinpan_command(*shlex.split(line)[1:], *init).code == 0
            elif line.startswith("shinpan "):
                ran = shinpan_command(*shlex.split(line)[1:], *options, "--json")
                assert ran.out, ran.err
                results.append(json.loads(ran.out))
            else:
                subprocess.run(["bash", "-c", line], check=True)
        return results

    return run


def test_the_call_centre_with_a_small_real_model(follow, small_model):
    judge = {"model": f"local:{small_model}", "max_tokens": 40}
    result, audit = follow("call-centre", judge, ["--limit", "2"])
    assert result["usage"]["calls"] == 4 and result["cases"]["judged"] == audit["judges"][0]["cases"] == 2
    assert 'lang="ja"' in Path("report/report.html").read_text() and Path("audit/audit.html").exists()


def test_the_call_centres_planted_errors_are_found_by_a_judge_that_knows_them(follow, judge_server):
    cases = {case.id: case for case in read_cases(load_suite(EXAMPLES / "call-centre/suite.yaml"))}
    labels = map(json.loads, (EXAMPLES / "call-centre/labels.jsonl").read_text().splitlines())
    known = {cases[each["id"]].outputs[each["system"]].text: each["details"]["errors"] for each in labels}
    judge_server.answer = lambda body: {
        "errors": known[re.search(r"<output>\n(.*)\n</output>", body["messages"][-1]["content"])[1]]
    }
    result, audit = follow("call-centre", judge_server.judge())
    assert result["decision"] == "fail" and audit["usage"]["calls"] == 0
    assert audit["judges"][0]["agreement"][-1]["errors"] == {
        "same": 20,
        "partial": 0,
        "missed": 0,
        "extra": 0,
    }


def test_two_prompts_with_a_small_real_model(follow, small_model, judge_server):
    judge_server.answer = lambda body: fitting(body, score=4)
    init = ["--judge", "openai:any", "--base-url", judge_server.judge()["base_url"]]
    swap = {"HuggingFaceTB/SmolLM2-360M-Instruct": small_model}
    (result,) = follow("two-prompts", options=["--limit", "2"], init=init, swap=swap)
    assert (result["usage"]["system_calls"], result["comparisons"][0]["n"], result["failures"]) == (4, 2, [])
    assert "playful" in Path("report/report.html").read_text()


@pytest.mark.parametrize(("name", "figures"), [("classifier", "classes"), ("extraction", "fields")])
def test_a_classifier_and_an_extraction_with_a_small_real_model(follow, small_model, name, figures):
    swap = {"HuggingFaceTB/SmolLM2-360M-Instruct": small_model}
    (result,) = follow(name, options=["--limit", "2"], swap=swap)
    assert (result["usage"]["system_calls"], result["usage"]["calls"], result["failures"]) == (4, 0, [])
    assert {each["system"] for each in result[figures]} == {"short", result["baseline"]}


def test_the_rag_gate_with_a_small_real_model(follow, llama_server):
    judge = {"model": "openai:small", "base_url": llama_server, "reasons": False, "concurrency": 2}
    first, second = follow("rag-gate", judge, ["--limit", "2"])
    assert (first["usage"]["calls"], first["usage"]["system_calls"], first["comparisons"][0]["n"]) == (
        4,
        4,
        2,
    )
    assert second["usage"]["system_cached"] == 2


def test_the_rag_gate_passes_the_harmless_change_and_fails_the_other(follow, judge_server):
    questions = (EXAMPLES / "rag-gate/questions.csv").read_text().splitlines()[1:]
    articles = (EXAMPLES / "rag-gate/help.txt").read_text().splitlines()
    right = [(row[1], article) for row, article in zip(csv.reader(questions), articles, strict=True)]

    def judge(body):
        shown = body["messages"][-1]["content"]
        return fitting(
            body, score=int(any(question in shown and article in shown for question, article in right))
        )

    judge_server.answer = judge
    harmless, harmful = follow("rag-gate", judge_server.judge())
    assert (harmless["decision"], harmful["decision"]) == ("pass", "fail")
    assert harmless["early_stop"]["stopped"] and harmful["usage"]["system_calls"] == 30


def questions_about(language):
    """Return cases as `shinpan cases` writes them. Each asks after the opening of one sentence."""
    opening = {"en": "Could you tell me about this: {}?", "ja": "次の点について教えてください。{}"}[language]
    sentences = [
        (path.name, number, sentence.strip())
        for path in sorted((EXAMPLES / "from-documents/docs" / language).glob("*.md"))
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines())
        for sentence in re.findall(r".+?(?:。|\.\s)", line)[:1]
    ]
    return [
        {"id": f"{name}-{number}", "input": opening.format(text[:-4]), "reference": text, "quote": text}
        | {"source": name, "task": "plain", "group": f"{name}-{number}", "origin": "model:documents"}
        for name, number, text in sentences
    ]


@pytest.mark.parametrize("language", ["en", "ja"])
def test_a_gate_from_documents_fails_broken_retrieval_and_passes_a_harmless_change(
    follow, judge_server, tmp_path, language
):
    cases, written = questions_about(language), tmp_path / "written.jsonl"
    written.write_text("".join(json.dumps(case) + "\n" for case in cases))

    def judge(body):
        shown = body["messages"][-1]["content"]
        assert ".md" not in shown
        reference, output = (
            re.search(f"<{tag}.*?>\n(.*?)\n</{tag}", shown, re.S)[1] for tag in ("reference", "output")
        )
        return fitting(body, score=5 if reference in output else 1)

    judge_server.answer = judge
    swap = {"shinpan cases docs/en --count 100 --model openai:MODEL --out": f"cp {written}"}
    alone, broken = follow("from-documents", init=["--base-url", judge_server.judge()["base_url"]], swap=swap)
    assert (alone["decision"], broken["decision"]) == (None, "fail")
    assert broken["cases"]["model_written"] == len(cases) and load_suite("suite.yaml").language == language
    Path("settings.json").write_text('{"searched_characters": 300, "passages": 2, "sentences": 4}')
    assert shinpan_command("run", "suite.yaml", "--against", "HEAD").code == 0


def test_choosing_a_judge(follow, public_data):
    audit, result = follow("choosing-a-judge", swap={"$LLMBAR": public_data / "llmbar"})
    [found] = result["comparisons"]
    assert audit["recommended"] == "GPT-4/Vanilla" and "cheapest" in json.dumps(audit["headline"])
    assert (found["judge_only"]["estimate"], found["estimate"]) == pytest.approx((0.575, 0.602), abs=0.001)


def test_the_agents_planted_fault_is_named(follow):
    (result,) = follow("agent")
    assert (result["decision"], result["usage"]["calls"]) == ("fail", 0)
    readme = Path("README.md").read_text()
    assert result["headline"] in readme and all(
        each["reason"] in readme for each in result["rules"][0]["examples"]
    )
    source = Path("agent.py")
    source.write_text(source.read_text().replace('order["price"])', 'order["price"] - order["discount"])'))
    assert shinpan_command("run", "suite.yaml").code == 0
