"""The time and peak memory of drawing 500 traces from a large file of OTLP JSON, which it makes up itself.

Run it as `python -m benchmarks.speed.large_traces`.
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from shinpan.data.traces.rows import trace_rows

WORDS = ["where", "is", "my", "order", "and", "when", "will", "the", "refund", "reach", "that", "account"]


def request_line(number: int, texts: list[str], call: int = 0) -> str:
    """The request's span of a trace, and one of the model's calls inside it."""
    roles = ["system", "user", "assistant", "user", "assistant"]
    said = [
        {"role": role, "parts": [{"type": "text", "content": text}]}
        for role, text in zip(roles, texts, strict=True)
    ]
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": str(len(texts[0])),
        "gen_ai.usage.output_tokens": str(len(texts[-1])),
        "gen_ai.input.messages": json.dumps(said[:-1]),
        "gen_ai.output.messages": json.dumps(said[-1:]),
    }
    start = (1_700_000_000 + number) * 10**9
    times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 10**9)}
    root = {"traceId": f"{number + 1:032x}", "spanId": f"{1:016x}", "name": "POST /chat", **times}
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]
    span = root | {"spanId": f"{call + 2:016x}", "parentSpanId": root["spanId"], "attributes": attributes}
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span, root]}]}]}) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.large_traces", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    size, chance = parser.parse_args().megabytes * 10**6, random.Random(0)
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(10, 200))) for _ in range(1000)]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "traces.jsonl").open("w+b") as file:
        count = 0
        while file.tell() < size:
            file.write(request_line(count, chance.choices(texts, k=5)).encode())
            count += 1
        file.seek(0)
        start, processor = time.perf_counter(), time.process_time()
        read = trace_rows(enumerate(map(msgspec.json.decode, file), 1), "traces.jsonl", sample=500)
        seconds, processor = time.perf_counter() - start, time.process_time() - processor
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{len(read.rows)} of {count:,} traces: "
        f"{seconds:.1f} s ({processor:.1f} s of processor), {peak / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
