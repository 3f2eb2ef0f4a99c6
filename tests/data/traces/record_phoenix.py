"""Writes phoenix.* by sending the OpenInference recording to a real Phoenix server, and exporting it again.

README.md has the command. Phoenix's telemetry is off, and loopback is the only network.
"""

import base64
import gzip
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from phoenix.client import Client

HERE = Path(__file__).parent
QUIET = {"PHOENIX_TELEMETRY_ENABLED": "false", "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(is_ready):
    for _ in range(180):
        with suppress(httpx.HTTPError):
            if is_ready():
                return
        time.sleep(1)
    raise TimeoutError("Phoenix did not answer.")


def as_protobuf(line):
    ids = r'("(?:traceId|spanId|parentSpanId)": ")([^"]+)'
    line = re.sub(ids, lambda id: id[1] + base64.b64encode(bytes.fromhex(id[2])).decode(), line)
    return Parse(line, ExportTraceServiceRequest()).SerializeToString()


def export(url):
    wait_until(lambda: httpx.get(f"{url}/healthz").is_success)
    lines = gzip.decompress((HERE / "openinference.jsonl.gz").read_bytes()).decode().splitlines()
    headers = {"Content-Type": "application/x-protobuf"}
    for line in lines:
        httpx.post(f"{url}/v1/traces", content=as_protobuf(line), headers=headers).raise_for_status()
    spans = Client(base_url=url).spans
    wait_until(lambda: len(spans.get_spans(project_identifier="default")) == len(lines))
    frame = spans.get_spans_dataframe(project_identifier="default")
    texts = {
        "phoenix-api.json.gz": json.dumps(spans.get_spans(project_identifier="default")),
        "phoenix.jsonl.gz": frame.to_json(orient="records", lines=True, date_format="iso"),
        "phoenix.csv.gz": frame.to_csv(index=False),
    }
    for name, text in texts.items():
        (HERE / name).write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        place = {
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
            "PHOENIX_GRPC_PORT": str(free_port()),
        }
        command = [sys.executable, "-m", "phoenix.server.main", "serve"]
        with subprocess.Popen(command, env={"HOME": folder, **QUIET, **place}) as server:
            try:
                export(f"http://127.0.0.1:{port}")
            finally:
                server.terminate()
