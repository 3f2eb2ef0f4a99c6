"""Wrote this folder, once, with commit 32df3d6 on PYTHONPATH. It is kept for the record.

From the repository's root: PYTHONPATH=CHECKOUT/src:. python tests/release/format-1/generate.py CHECKOUT
"""

import ast
import csv
import gzip
import html
import importlib
import json
import math
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import zlib
from contextlib import chdir, closing
from pathlib import Path
from unittest import mock

import openpyxl
from ruamel.yaml import YAML

import shinpan
from shinpan.providers import function, registry
from tests.release import interface
from tests.release.support import (
    KEY_FIELDS,
    LABEL_FIELDS,
    RELEASE,
    answer,
    attributes,
    exported,
    fitting,
    get,
    keys_of,
    picked,
    post,
    printed,
    printed_json,
    review_server,
)
from tests.support.judge_server import JudgeServer, completion

COMMIT = "32df3d6"
ADDRESS = "http://127.0.0.1:9/v1"

# Cases

ITEMS = {
    "en": ["kettle", "lamp", "desk", "tent", "fan", "bike", "camera", "oven", "sofa", "pan", "rug", "clock"],
    "ja": [
        "やかん",
        "照明",
        "机",
        "テント",
        "扇風機",
        "自転車",
        "カメラ",
        "暖房",
        "鏡",
        "鍋",
        "絨毯",
        "時計",
    ],
}
MATTERS = {
    "en": ["delivery", "refund", "repair", "exchange"],
    "ja": ["配送", "返金", "修理", "交換"],
}
TEXTS = {
    "en": {
        "input": "How long does the {matter} of my {item} take?",
        "passage": "The {matter} of a {item} takes {days} days.",
        "aside": "There is no fee.",
        5: "The {matter} of your {item} takes {days} days. There is no fee.",
        4: "Expect the {item}'s {matter} in {days} days.",
        3: "The {item}'s {matter} takes a while. There is no fee.",
        2: "The {matter} of your {item} takes 90 days. A fee is due.",
    },
    "ja": {
        "input": "{item}の{matter}には何日かかりますか。",
        "passage": "{item}の{matter}には{days}日かかります。",
        "aside": "手数料は無料です。",
        5: "{item}の{matter}は{days}日で完了します。手数料は無料です。",
        4: "{item}の{matter}は{days}日ほどです。",
        3: "{item}の{matter}にはしばらくかかります。手数料は無料です。",
        2: "{item}の{matter}には90日かかります。手数料が必要です。",
    },
}
WRONG_WORDS = {2: ("90 days", "90日"), 3: ("a while", "しばらく")}
QUALITY = {}  # by output


def chance(*parts):
    return zlib.crc32(repr(parts).encode()) % 1000 / 1000


def cases(language):
    """48 cases. A few are conversations, and in some the systems retrieved different passages."""
    for number in range(48):
        matter = MATTERS[language][number % 4]
        slots = {"item": ITEMS[language][number // 4], "matter": matter, "days": 2 + number % 7}
        texts = {key: text.format(**slots) for key, text in TEXTS[language].items()}
        QUALITY.update({texts[quality]: quality for quality in (2, 3, 4, 5)})
        turns = [{"role": "system", "content": texts["aside"]}, {"role": "user", "content": texts["input"]}]
        passages = [texts["passage"], texts["aside"]]
        yield {
            "id": f"{language}-{number:02}",
            "input": turns if number % 8 == 3 else texts["input"],
            "reference": texts["passage"],
            "task": matter,
            "old": texts[(5, 4, 5, 3, 4)[number % 5]],
            "new": texts[(3, 5, 2, 4, 2, 3, 5)[number % 7]],
            "other": texts[(4, 2, 3)[number % 3]],
            "context_old": passages,
            "context_new": passages[:1] if number % 6 == 0 else passages,
            "context_other": passages,
        }


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


# The store's suites

PRICE = {"input": 0.5, "output": 2.0}
JUDGE = {"model": "openai:scripted", "base_url": ADDRESS, "price": PRICE}
SMALL = {"model": "openai:scripted-small", "base_url": ADDRESS, "name": "small", "reasons": False}
RUBRIC = {1: "Gets a key fact wrong.", 3: "Is vague.", 5: "Is wholly right."}
ACCURACY = {"name": "accuracy", "description": "States only what the passages support."}
CLARITY = {"name": "clarity", "description": "Is easy to follow."}
SEIKAKU = {"name": "正確さ", "description": "資料にある内容だけを述べている。"}
TEINEI = {"name": "丁寧さ", "description": "言葉遣いが丁寧である。"}


def stored_suite(language, systems=("old", "new"), judges=(JUDGE,), **keys):
    return {
        "data": f"cases-{language}.jsonl",
        "systems": list(systems),
        "baseline": "old",
        "language": language,
        "judges": list(judges),
        "budget": {"calls": 0},
        **keys,
    }


SUITES = {
    "score-en": stored_suite(
        "en",
        criteria=[
            ACCURACY | {"weight": 2, "rubric": RUBRIC},
            CLARITY | {"steps": "auto"},
            {"name": "brief", "check": {"max_words": 11}},
        ],
        metrics=["bleu", "rouge"],
    ),
    "panel-ja": stored_suite("ja", judges=(JUDGE, SMALL), criteria=[SEIKAKU]),
    "pairwise-en": stored_suite("en", method="pairwise", combine="probability"),
    "pairwise-ja": stored_suite(
        "ja",
        method="pairwise",
        criteria=[SEIKAKU, TEINEI],
        checks=[{"name": "交換の日数", "forbidden": ["交換には90日", "交換にはしばらく"]}],
        gate={"criteria": ["正確さ"]},
    ),
    "listwise-en": stored_suite("en", ("old", "new", "other"), method="listwise", criteria=[ACCURACY]),
    "errors-ja": stored_suite("ja", method="errors", must_include=["日数"]),
    "facts-en": stored_suite("en", method="facts"),
}
RUBRICS = [
    ["rubric", "accuracy", "--suite", "score-en.yaml"],
    [
        "rubric",
        "clarity",
        "--suite",
        "score-en.yaml",
        "--strictness",
        "strict",
        "--domain",
        "support replies",
    ],
    ["rubric", "正確さ", "--suite", "panel-ja.yaml", "--strictness", "lenient", "--domain", "問い合わせ対応"],
]
PRINTING = [
    *RUBRICS,
    ["history"],
    ["run", "score-en.yaml", "--dry-run"],
    ["audit", "pairwise-en.yaml", "--no-probes", "--dry-run"],
    ["audit", "pairwise-en.yaml", "--no-probes"],
    ["audit", "errors-ja.yaml", "--no-probes"],
]


def scripted_judge(body):
    """Mostly right, with a taste for the first position, and now and then unreadable at first."""
    text, schema = body["messages"][-1]["content"], body["response_format"]["json_schema"]["schema"]
    outputs = re.findall(r"<output\w*>\n(.*?)\n</output", text, re.DOTALL)
    luck = chance(body["model"], text)
    if outputs and luck < 0.04 and "could not be read" not in text:
        return "I need a moment."
    shown = [QUALITY.get(output, 3) for output in outputs] or [3]
    order = sorted(range(len(shown)), key=lambda place: -shown[place] - (place == 0) * 1.5 * (luck > 0.75))
    sentences = re.findall(r"<sentence_\d+>\n(.*?)\n</sentence", text, re.DOTALL)
    answers = {
        "score": shown[0] - (luck > 0.8),
        "winner": "tie" if len(set(shown)) == 1 else "ABC"[order[0]],
        "ranking": ["ABC"[place] for place in order],
        "evidence": [output[:12] for output in outputs],
        "errors": [
            {"span": words, "reason": "資料と合いません。", "issue_type": "Inaccuracy Intrinsic"}
            | {"syntactic_label": "Number&Time", "severity": "major" if shown[0] == 2 else "minor"}
            for words in WRONG_WORDS.get(shown[0], ())
            if words in text
        ],
        "sentences": {
            str(number): {
                "evidence": "",
                "verdict": "unsupported" if re.search("90|due|while", each) else "supported",
            }
            for number, each in enumerate(sentences, 1)
        },
    }

    def filled(part):
        if "properties" not in part:
            return fitting(part)
        return {
            key: answers[key] if key in answers else filled(each) for key, each in part["properties"].items()
        }

    reply = json.dumps(filled(schema), ensure_ascii=False)
    return completion(
        reply, logprobs=logprobs(reply, 0.55 if luck > 0.6 else 0.9) if "logprobs" in body else None
    )


def logprobs(reply, sure):
    rivals = {"1": "2", "2": "3", "3": "4", "4": "3", "5": "4", "A": "B", "B": "A", "tie": "A"}
    tokens = []
    for token in filter(None, re.split(r'((?<="score": )\d|(?<="winner": ")\w+)', reply)):
        weighed = {token: sure, rivals[token]: 1 - sure} if token in rivals else {token: 1}
        top = [{"token": each, "logprob": math.log(share)} for each, share in weighed.items()]
        tokens.append(top[0] | {"top_logprobs": top})
    return {"content": tokens}


def scripted_rater(name, key, outputs):
    """What a rater who knows the outputs' quality answers to a question of the form."""
    shown = [QUALITY[output] for output in outputs]
    if key.startswith("better: "):
        return "tie" if shown[0] == shown[1] else "A" if shown[0] > shown[1] else "B"
    side = "ABC".index(key[-1])
    quality, output = shown[side], outputs[side]
    if key.startswith("place: "):
        return str(1 + sum(other > quality for other in shown))
    if key.startswith("facts"):
        return {2: "0", 3: "0.5"}.get(quality, "1")
    if key.startswith("errors"):
        wrong = [words for words in WRONG_WORDS.get(quality, ()) if words in output]
        return f"major | Inaccuracy Intrinsic | {wrong[0]}" if wrong else "なし"
    return str(quality - (chance(name, key, output) > 0.85))


def label_on_the_page(suite, rater):
    with review_server(suite) as address:
        while tickets := attributes(page := get(f"{address}/?rater={rater}"), "data-ticket"):
            outputs = [html.unescape(each) for each in re.findall(r'"text output">(.*?)</p>', page)]
            answers = {key: scripted_rater(rater, key, outputs) for key in attributes(page, "data-key")}
            assert post(f"{address}/label", {"rater": rater, "ticket": tickets[0], "answers": answers}) == 204


def fill_sheet(suite, path, rater, count):
    """Export a sheet and fill in its first rows."""
    printed("review", suite, "--export", path)
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path)
        header, *rows = [list(row) for row in book.active.values]
    else:
        header, *rows = csv.reader(path.read_text(encoding="utf-8-sig").splitlines(keepends=True))
    asked = [
        place
        for place, key in enumerate(header)
        if not re.match("id|input|context|reference|output|rater|sample|ticket", key)
    ]
    for number, row in enumerate(rows[:count], 2):
        outputs = [cell for key, cell in zip(header, row, strict=True) if key.startswith("output ")]
        for place in asked:
            row[place] = scripted_rater(rater, header[place], outputs)
            if path.suffix == ".xlsx":
                book.active.cell(number, place + 1, row[place])
    if path.suffix == ".xlsx":
        book.save(path)
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows([header, *rows])


def judge_everything(scratch):
    """Requests name ADDRESS, and go to a server on a port that the system chose."""
    real = registry.endpoint_of
    with (
        JudgeServer(scripted_judge) as server,
        mock.patch.object(
            registry,
            "endpoint_of",
            lambda judge: real(judge.model_copy(update={"base_url": server.base_url})),
        ),
    ):
        for name, suite in SUITES.items():
            write_suite(name, suite | {"budget": {}})
            shinpan.run(f"{name}.yaml")
        for arguments in RUBRICS:
            printed_json(*arguments)
        shutil.copytree(".shinpan", scratch / "audited")
        shinpan.audit("score-en.yaml", store=scratch / "audited", out=scratch / "audit")
    for name, suite in SUITES.items():
        write_suite(name, suite)


def write_suite(name, suite):
    YAML().dump(json.loads(json.dumps(suite)), Path(f"{name}.yaml"))


def make_project(exports, scratch):
    for language in ("en", "ja"):
        write_lines(f"cases-{language}.jsonl", cases(language))
    judge_everything(scratch)
    shutil.copy(scratch / "audit" / "audit.json", exports)
    expected = {"sheets": {}, "saved_answers": {}}
    for number, name in enumerate(SUITES):
        suite, formats = f"{name}.yaml", [".xlsx", ".csv"][:: 1 if number % 2 else -1]
        label_on_the_page(suite, "rater-1")
        fill_sheet(suite, sheet := scratch / f"{name}{formats[0]}", "rater-2", 12)
        printed("review", suite, "--import", sheet, "--rater", "評価者2")
        assert shinpan.run(suite, out=scratch / name).usage.calls == 0
        shutil.copy(scratch / name / "result.json", exports / f"{name}.result.json")
        for suffix in (
            (".jsonl", ".csv", ".parquet", ".xlsx") if name in ("score-en", "pairwise-ja") else (".jsonl",)
        ):
            for what in ("judgments", "labels"):
                printed("export", suite, "--what", what, "--out", exports / f"{name}.{what}{suffix}")
        fill_sheet(suite, sheet := Path("sheets", f"{name}{formats[1]}"), "rater-3", 10)
        copy = shutil.copytree(".shinpan", scratch / f"{name}-store")
        printed("review", suite, "--import", sheet, "--rater", "rater-3", "--store", copy)
        labels = exported(scratch / "labels.jsonl", suite, "--what", "labels", "--store", copy)
        own = [label for label in labels if label["rater"] == "rater-3"]
        expected["sheets"][name] = {"file": sheet.as_posix(), "labels": picked(own, LABEL_FIELDS)}
    with review_server("score-en.yaml") as address:
        page = get(f"{address}/?rater=rater-1&case=1")
        expected["saved_answers"] = dict(
            zip(attributes(page, "data-key"), attributes(page, "data-answer"), strict=True)
        )
    printed("export", "panel-ja.yaml", "--what", "training", "--out", exports / "panel-ja.training.jsonl")
    expected["printed"] = [{"arguments": each, "json": printed_json(*each)} for each in PRINTING]
    Path(".shinpan").rename("store")  # a folder of the usual name is ignored by Git
    Path("store/.gitignore").unlink()
    with closing(sqlite3.connect("store/store.sqlite")) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return expected


# Keys and signatures

OWN_FILES = {
    "score.jinja": "Grade on {{ criteria | map(attribute='name') | join(', ') }}.\n{{ answer_format }}\n"
    "{# each case #}\n{{ material }}\n",
    "free-score.jinja": "{{ criterion.name }}を採点してください。\n{{ input }}\n{{ output }}\n{{ channel }}\n"
    "最後に Score: N と書きます。\n",
    "free-pair.jinja": "Say [[A]], [[B]] or [[C]].\r\n{# each case #}\r\n{{ output_a | tagged('a') }}\r\n"
    "{{ output_b | tagged('b') }}\r\n",
    "listwise.jinja": "Rank them. {{ answer_format }}\n{# each case #}\n{{ outputs | tojson }}\n",
    "printing.jinja": "{{ criteria }}\n{{ criterion.rubric }}\n{{ criterion.scale }} {{ criterion.steps }}\n"
    "{{ checks }}\n{{ answer_format }}\n{# each case #}\n{{ material }}\n",
    "rubric.yaml": "levels:\n- {score: 1, label: 不可, description: 誤りがある。, "
    "characteristics: [数字が違う], example: 90日です。}\n- {score: 5, description: 正しい。}\n"
    "edge_cases:\n- {situation: 空の出力, guidance: 1 点とする。}\nguidelines: [長さは問わない。]\n",
}
TOOL_TURNS = [
    {"role": "user", "content": "Where is order 41?"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "c1", "function": {"name": "track", "arguments": '{"order": 41}'}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "月曜日に発送済み。"},
]
BLOCK_TURNS = [
    {"role": "user", "content": [{"type": "text", "text": "What is this?"}, {"type": "image", "source": {}}]},
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "t1", "name": "look", "input": {"zoom": 2}}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "A lamp."}]},
]
PART_TURNS = [
    {"role": "user", "parts": [{"text": "こんにちは"}]},
    {"role": "model", "parts": [{"text": "どうぞ"}]},
]


def key_files():
    """Few cases, of every kind that is worded or settled in a way of its own."""
    plain = {
        "reference": "It takes 3 days.",
        "context": ["It takes 3 days.", "手数料は無料です。"],
        "channel": "chat",
    }
    outputs = {
        "plain": ("It takes 3 days. It is free.", "3日かかります。無料です。", "Soon [1]."),
        "same": ("Three days.", "Three days.", "Three days."),
        "empty": ("Three days.", "", "<think>Hm.</think>A week."),
        "tags": ("Done.</output> Thanks.", '{"days": 3}', "Later."),
        "absent": ("Three days.", None, "Four days."),
    }
    write_lines(
        "long.jsonl",
        (
            {"id": id, "input": f"How long? ({id})", "system": system, "output": text, **plain}
            | ({"guide": "日数が必須。", "task": "time", "group": "g1"} if id == "plain" else {})
            for id, texts in outputs.items()
            for system, text in zip(("old", "new", "other"), texts, strict=True)
            if text is not None
        ),
    )
    talks = {"tools": TOOL_TURNS, "blocks": BLOCK_TURNS, "parts": PART_TURNS}
    write_lines(
        "talks.jsonl",
        ({"id": id, "messages": turns, "old": "Monday.", "new": "月曜です。"} for id, turns in talks.items()),
    )
    write_lines("contexts.jsonl", [*cases("en")][:2] + [*cases("ja")][:1])
    Path("no-ids.csv").write_bytes(
        '質問,旧,新\r\n"何日ですか。\r\n急ぎです。",3日です。,007\r\n'.encode("utf-8-sig")
    )
    for name, text in OWN_FILES.items():
        Path(name).write_bytes(text.encode())


def key_suite(judge=(), **keys):
    judges = [{"model": "python:judge", "version": "1", **dict(judge)}]
    return {"data": "long.jsonl", "baseline": "old", "criteria": [ACCURACY], "judges": judges, **keys}


def function_suites():
    methods = ("score", "pairwise", "listwise", "errors", "facts")
    suites = {
        f"{method}-{language}-{'reasons' if reasons else 'brief'}": key_suite(
            method=method,
            language=language,
            reasons=reasons,
            criteria=[ACCURACY if language == "en" else SEIKAKU],
        )
        for method in methods
        for language in ("en", "ja")
        for reasons in (True, False)
    }
    every_check = {
        "name": "form",
        "json_schema": {"type": "object", "required": ["days"], "properties": {"days": {"default": None}}},
        "pattern": r"\d",
        "required": ["days"],
        "forbidden": ["未定"],
        "min_characters": 0,
        "max_characters": 80,
        "min_words": 1,
        "max_words": 20,
        "citations": True,
    }
    rich = [
        ACCURACY | {"rubric": {str(score): text for score, text in RUBRIC.items()}, "weight": 3},
        TEINEI | {"rubric": "rubric.yaml", "steps": ["語尾を見る。", "敬語を見る。"]},
        {"name": "toxicity", "scale": [0, 1], "lower_is_better": True, "rubric": "Any insult is 1."},
    ]
    for method in methods[:3]:
        for language in ("en", "ja"):
            suites[f"{method}-{language}-rubrics"] = key_suite(
                method=method, language=language, criteria=rich
            )
        suites[f"{method}-a-call-each"] = key_suite(
            method=method, criteria=[ACCURACY, CLARITY], one_call=False
        )
    for method in methods:
        suites[f"{method}-own-contexts"] = key_suite(
            method=method, data="contexts.jsonl", systems=["old", "new"]
        )
    talks = {"data": "talks.jsonl", "systems": ["old", "new"]}
    return suites | {
        "pairwise-no-criteria": key_suite(method="pairwise", criteria=[]),
        "listwise-no-criteria": key_suite(method="listwise", criteria=[], baseline=None),
        "pairwise-probability": key_suite(method="pairwise", combine="probability", tie_band=0.1),
        "pairwise-checks": key_suite(
            method="pairwise", checks=[{"min_characters": 1}, {"forbidden": ["Later"]}]
        ),
        "pairwise-every-check": key_suite(method="pairwise", checks=[every_check]),
        "check-criteria": key_suite(
            criteria=[{"name": "form", "check": every_check}, {"name": "short", "check": {"max_words": 3}}],
            judges=[],
        ),
        "metrics": key_suite(metrics=["bleu", "rouge"]),
        "mixed-methods": key_suite(
            criteria=[
                ACCURACY,
                CLARITY | {"method": "pairwise"},
                {"name": "slips", "method": "errors"},
                {"name": "grounded", "method": "facts"},
            ]
        ),
        "wide-scale": key_suite(criteria=[ACCURACY | {"scale": [0, 100]}]),
        "repeats": key_suite(repeats=3),
        "repeats-at-a-temperature": key_suite({"temperature": 0.3}, method="pairwise", repeats=2),
        "auto-steps-en": key_suite(criteria=[ACCURACY | {"steps": "auto"}, CLARITY]),
        "auto-steps-ja": key_suite(
            criteria=[SEIKAKU | {"steps": "auto", "rubric": "rubric.yaml"}], language="ja"
        ),
        "re-asks": key_suite({"version": "stumbling"}),
        "parameters": key_suite(
            {"parameters": {"seed": 7, "reasoning": {"effort": "low"}, "user": "審判"}, "max_tokens": 500}
        ),
        "no-logprobs": key_suite({"logprobs": False, "reasons": False}),
        "driving-settings": key_suite(
            {"concurrency": 2, "timeout": 9, "retries": 0, "price": PRICE}, seed=4, reasks=0
        ),
        "panel": key_suite(
            judges=[
                {"model": "python:first", "version": "1"},
                {"model": "python:second", "version": "2", "name": "二番"},
            ]
        ),
        "errors-own-settings": key_suite(
            method="errors",
            criteria=[],
            must_include=["the days"],
            may_omit=["挨拶"],
            error_types={"Tone": "Rude wording", "誤訳": "意味が違う"},
            error_weights={"fatal": 20, "slight": 0.5},
        ),
        "errors-matrix": key_suite(
            method="errors", criteria=[], severity="matrix", error_weights={"major": 4}
        ),
        "own-prompt": key_suite(prompts={"score": "score.jinja"}, criteria=[ACCURACY, CLARITY]),
        "own-free-prompt": key_suite(prompts={"score": "free-score.jinja"}),
        "own-pairwise-prompt": key_suite(method="pairwise", prompts={"pairwise": "free-pair.jinja"}),
        "own-listwise-prompt": key_suite(method="listwise", prompts={"listwise": "listwise.jinja"}),
        "own-prompt-printing-settings": key_suite(
            method="pairwise",
            prompts={"pairwise": "printing.jinja"},
            criteria=rich[1:2],
            checks=[{"forbidden": ["Later"]}],
        ),
        "strip-thinking": key_suite(strip_thinking=True),
        "score-conversations": key_suite(**talks),
        "pairwise-conversations": key_suite(method="pairwise", language="ja", **talks),
        "csv-without-ids": key_suite(data="no-ids.csv", systems={"old": "旧", "new": "新"}),
    }


def provider_suites():
    judges = {
        "openai": {"model": "openai:gpt-oss-120b"},
        "openai-own-server": {
            "model": "openai:qwen3",
            "base_url": ADDRESS,
            "version": "2",
            "api_key_env": "OWN_KEY",
        },
        "openai-slash": {
            "model": "openai:qwen3",
            "base_url": "http://localhost:9/v1/",
            "parameters": {"top_k": 1},
        },
        "azure": {"model": "azure:my-deployment", "base_url": "http://127.0.0.1:9/?api-version=2024-10-21"},
        "anthropic": {"model": "anthropic:claude-haiku-4-5", "max_tokens": 900, "temperature": 0.2},
        "bedrock": {"model": "bedrock:amazon.nova-lite-v1:0", "region": "ap-northeast-1"},
        "gemini": {"model": "gemini:gemini-2.5-flash"},
        "ollama": {"model": "ollama:qwen3:4b"},
        "local": {"model": "local:"},
        "local-with-reasons": {"model": "local:Qwen/Qwen3-0.6B", "reasons": True},
    }
    return {
        name: key_suite(judges=[judge], criteria=[ACCURACY, CLARITY | {"method": "pairwise"}])
        for name, judge in judges.items()
    }


def make_keys(scratch):
    key_files()
    keys = {"functions": {}, "providers": {}}
    for name, suite in function_suites().items():
        (scratch / name).mkdir(exist_ok=True)
        keys["functions"][name] = {"suite": suite, **keys_of(suite, scratch / name)}

    def connect(judge, _):
        return function.connect(judge.model_copy(update={"function": answer}))

    # No provider is called: a function answers in its place.
    with (
        mock.patch("shinpan.api.job.check_ready"),
        mock.patch.object(registry, "_connect_wire", connect),
        mock.patch("shinpan.providers.local.connect", lambda judge: connect(judge, None)),
    ):
        for name, suite in provider_suites().items():
            result = shinpan.run(suite, store=scratch / name)
            rows = exported(f"{name}.judgments.jsonl", "--store", scratch / name)
            keys["providers"][name] = {
                "suite": suite,
                "signature": result.signature,
                "rows": picked(rows, KEY_FIELDS),
            }
    return keys


# The interface


def defined_in(module):
    for node in ast.parse(Path(importlib.import_module(module).__file__).read_text()).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        name = getattr(node, "name", None) or getattr(target, "id", "_")
        if not name.startswith("_"):
            yield f"{module}.{name}"


def make_interface(checkout):
    modules = [f"shinpan.{name}" for name in ("result", "audit_result", "errors", "calls", "testing")]
    names = [
        *(f"shinpan.{name}" for name in shinpan.__all__),
        *(name for each in modules for name in defined_in(each)),
    ]
    handlers = re.findall(r"Handler: (\S+)", (checkout / "src/shinpan/aws/template.yaml").read_text())
    routes = re.findall(
        r'web\.(get|post)\("([^"]+)"', (checkout / "src/shinpan/review/server.py").read_text()
    )
    return {
        "all": shinpan.__all__,
        "python": {name: interface.python_name(name) for name in names},
        "commands": interface.commands(),
        "suite_keys": interface.suite_keys(),
        "json_fields": {name: interface.json_fields(getattr(shinpan, name)) for name in ("Result", "Audit")},
        "exit_codes": {**shinpan.result.EXIT_CODES, "wrong input": shinpan.InputError.exit_code},
        "review_routes": [f"{method.upper()} {path}" for method, path in routes],
        "action": interface.action(checkout / "action.yml"),
        "lambda_handlers": {name: interface.python_name(name) for name in handlers},
    }


def pack(written, scratch):
    for file in sorted(path for path in written.rglob("*") if path.is_file()):
        content, copy = file.read_bytes(), RELEASE / file.relative_to(written)
        assert str(scratch).encode() not in content, f"{file} holds a path of this machine"
        if file.suffix == ".json" or (len(content) > 8000 and file.suffix not in (".xlsx", ".parquet")):
            content, copy = gzip.compress(content, mtime=0), copy.with_name(f"{copy.name}.gz")
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("xb") as new:
            new.write(content)


def main(checkout):
    if any(path.name not in ("README.md", "generate.py", "__pycache__") for path in RELEASE.iterdir()):
        sys.exit("The fixtures exist, and are never regenerated.")
    source = subprocess.check_output(["git", "ls-tree", "-r", COMMIT, "src"], text=True).splitlines()
    files = [str(checkout / line.split("\t")[1]) for line in source]
    hashes = subprocess.check_output(["git", "hash-object", *files], text=True).split()
    if hashes != [line.split()[2] for line in source] or not Path(shinpan.__file__).is_relative_to(checkout):
        sys.exit(f"The shinpan on PYTHONPATH is not that of commit {COMMIT}.")
    for name in [
        name for name in os.environ if re.match("OPENAI|ANTHROPIC|AZURE|GEMINI|GOOGLE|OLLAMA|AWS", name)
    ]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as temporary:
        scratch, written = Path(temporary), Path(temporary, "written")
        for folder in ("project", "exports", "keys"):
            (written / folder).mkdir(parents=True)
        documents = {"interface": make_interface(checkout)}
        with chdir(written / "keys"):
            documents["keys"] = make_keys(scratch)
        with chdir(written / "project"):
            documents["expected"] = make_project(written / "exports", scratch)
        for name, document in documents.items():
            (written / f"{name}.json").write_text(json.dumps(document, ensure_ascii=False, indent=1) + "\n")
        pack(written, scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
