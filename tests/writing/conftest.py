import json

import pytest

from tests.support.case_writer import good_writer
from tests.support.command import shinpan_command


@pytest.fixture
def writer(judge_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = good_writer
    return judge_server


@pytest.fixture
def cases(writer):
    def command(*arguments):
        return shinpan_command("cases", *arguments, "--model", "openai:fake", "--base-url", writer.base_url)

    return command


@pytest.fixture
def rows(tmp_path):
    def read(name="cases.jsonl"):
        return [json.loads(line) for line in (tmp_path / name).read_text(encoding="utf-8").splitlines()]

    return read


@pytest.fixture
def save(tmp_path):
    def write(rows, name="cases.jsonl"):
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        (tmp_path / name).write_text("".join(lines), encoding="utf-8")
        return name

    return write
