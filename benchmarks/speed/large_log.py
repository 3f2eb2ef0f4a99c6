"""The time and peak memory of `sample: 500` on a large log of conversations, which it makes up itself.

Run it as `python -m benchmarks.speed.large_log`. A dry run calls no model.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORDS = [
    "order",
    "refund",
    "parcel",
    "account",
    "invoice",
    "address",
    "delivery",
    "payment",
    "the",
    "a",
    "is",
    "was",
    "not",
    "when",
    "how",
]
SUITE = "data: log.jsonl\nsample: 500\njudge: openai:fake\ncriteria: [helpfulness]\n"


def write_log(path: Path, megabytes: int) -> int:
    chance = random.Random(0)
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(10, 150))) for _ in range(1000)]
    rows = 0
    with path.open("w", encoding="utf-8") as file:
        while rows % 1000 or file.tell() < megabytes * 10**6:
            roles = ["system", *["user", "assistant"] * chance.randint(1, 2)]
            messages = [{"role": role, "content": f"{rows} {chance.choice(texts)}"} for role in roles]
            file.write(json.dumps({"created": 1_700_000_000 + rows, "model": "app", "messages": messages}))
            file.write("\n")
            rows += 1
    return rows


def measure(folder: str, *arguments: str) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "shinpan", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"shinpan {arguments[0]} failed.")
    seconds, processor = time.perf_counter() - start, used.ru_utime + used.ru_stime
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 10**9
    return f"shinpan {' '.join(arguments)}: {seconds:.1f} s ({processor:.1f} s of processor), {peak:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.large_log", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as folder:
        print(f"{write_log(Path(folder, 'log.jsonl'), megabytes):,} conversations in {megabytes} MB")
        Path(folder, "sample.yaml").write_text(SUITE, encoding="utf-8")
        print(measure(folder, "run", "sample.yaml", "--dry-run"))
        print(measure(folder, "init", "log.jsonl", "--judge", "openai:fake"))


if __name__ == "__main__":
    main()
