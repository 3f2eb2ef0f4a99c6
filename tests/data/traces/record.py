"""Writes the trace files in this folder by running the tracing libraries for real.

README.md has the libraries' versions, and the command, which runs with loopback as the only network.

A loopback server plays the model, and receives the OTLP that each library exports. It writes each request
as a line of OTLP JSON, as the Collector's file exporter does. The programs traced are `traced_*.py`.
"""

import base64
import gzip
import json
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

HERE = Path(__file__).parent
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
HIDDEN = {"OPENINFERENCE_HIDE_INPUTS": "true", "OPENINFERENCE_HIDE_OUTPUTS": "true"}
RECORDINGS = {
    "otel-spans": ("otel", LATEST | {CAPTURE: "span_only"}),
    "otel-events": ("otel", LATEST | {CAPTURE: "event_only"}),
    "otel-logs": ("otel", {CAPTURE: "true"}),
    "otel-console": ("console", LATEST | {CAPTURE: "span_only"}),
    "otel-off": ("otel", {}),
    "openinference": ("openinference", {}),
    "openinference-off": ("openinference", HIDDEN),
    "openllmetry": ("openllmetry", {}),
    "langfuse": ("langfuse", {}),
    "langfuse-off": ("langfuse", {"CONTENT": "off"}),
    "agents-langfuse": ("langfuse", {}),
    "agents-openinference": ("openinference", {}),
}
ANSWERS = {
    "Capital of Japan?": "Tokyo.",
    "And of France?": "Paris.",
    "富士山の高さは？": "3776メートルです。",
    "Count to three.": "One, two, three.",
    "Shipped on Monday.": "It was shipped on Monday.",
    "Can I return it?": "Yes, within 30 days.",
}
CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"order": 41}'}}
USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
REPLY = {"id": "1", "created": 0, "model": "gpt-4o-mini"}


class Server(BaseHTTPRequestHandler):
    exported = []  # noqa: RUF012

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith(("/v1/traces", "/v1/logs")):
            self.receive(gzip.decompress(content) if self.headers["Content-Encoding"] else content)
        elif self.path.endswith("/embeddings"):
            vector = {"object": "embedding", "index": 0, "embedding": [0.5, 0.5]}
            usage = {"prompt_tokens": 4, "total_tokens": 4}
            self.send(200, json.dumps({"model": "text-embedding-3-small", "data": [vector], "usage": usage}))
        elif self.path.endswith("/responses"):
            self.respond(json.loads(content)["input"])
        else:
            self.chat(json.loads(content))

    def receive(self, content):
        request = ExportLogsServiceRequest if self.path.endswith("logs") else ExportTraceServiceRequest
        fields = MessageToDict(request.FromString(content), use_integers_for_enums=True)
        # OTLP JSON differs from protobuf's own in writing ids in hexadecimal.
        self.exported.append(
            re.sub(
                r'("(?:traceId|spanId|parentSpanId)": ")([^"]+)',
                lambda id: id[1] + base64.b64decode(id[2]).hex(),
                json.dumps(fields, ensure_ascii=False),
            )
        )
        self.send(200, "", "application/x-protobuf")

    def chat(self, body):
        said = body["messages"][-1]["content"]
        if said == "Break.":
            self.send(400, json.dumps({"error": {"message": "It broke.", "type": "invalid_request_error"}}))
        elif body.get("stream"):
            deltas = [{"role": "assistant"}, *({"content": each} for each in ANSWERS[said]), {}]
            choices = [
                {"index": 0, "delta": each, "finish_reason": None if each else "stop"} for each in deltas
            ]
            chunks = [*({"choices": [each]} for each in choices), {"choices": [], "usage": USAGE}]
            lines = [json.dumps(REPLY | {"object": "chat.completion.chunk"} | each) for each in chunks]
            self.send(200, "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]), "text/event-stream")
        else:
            calls = said == "Where is order 41?"
            content = (
                {"content": None, "tool_calls": [CALL]}
                if calls
                else {"content": ANSWERS.get(said, "Returns")}
            )
            reason = "tool_calls" if calls else "stop"
            choice = {"index": 0, "message": {"role": "assistant", **content}, "finish_reason": reason}
            self.send(
                200, json.dumps(REPLY | {"object": "chat.completion", "choices": [choice], "usage": USAGE})
            )

    def respond(self, items):
        """Answer as the Responses API does, with reasoning first."""
        said = items if isinstance(items, str) else items[-1].get("content") or items[-1]["output"]
        if said in ANSWERS:
            text = {"type": "output_text", "text": ANSWERS[said], "annotations": []}
            item = {"type": "message", "id": "m1", "role": "assistant", "content": [text]}
        else:
            item = {"type": "function_call", "id": "f1", "call_id": "c1", **CALL["function"]}
        thought = {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": "Hmm."}]}
        reply = {"object": "response", "created_at": 0, "status": "completed", "output": [thought, item]}
        self.send(200, json.dumps(REPLY | reply))

    def send(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Server)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name in sys.argv[1:] or RECORDINGS:
        library, settings = RECORDINGS[name]
        Server.exported.clear()
        with tempfile.TemporaryDirectory() as folder:
            command = [
                sys.executable,
                HERE / ("traced_agents.py" if name.startswith("agents") else "traced_app.py"),
                library,
                f"http://127.0.0.1:{server.server_port}",
            ]
            printed = subprocess.check_output(command, env={"HOME": folder, **settings}, encoding="utf-8")
        text = printed or "".join(f"{line}\n" for line in Server.exported)
        for path in (HERE.resolve(), sys.prefix, sys.base_prefix):  # in tracebacks
            text = text.replace(str(path), ".")
        (HERE / f"{name}.jsonl.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
