"""OpenAI's and Anthropic's batch APIs, as a WireServer's answer."""

import email
import json

from tests.support import wire_replies as replies


def scored(body):
    """A reply whose text is the request's case, so that a mix-up would show."""
    reply = replies.anthropic if "system" in body else replies.openai
    return 200, reply(text=body["messages"][-1]["content"])


def form_fields(received):
    head = f"Content-Type: {received.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + received.content).get_payload()
    return {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True) for part in parts
    }


class BatchApis:
    """`judge` gives (status, body) for a request's body, or None to let it expire."""

    def __init__(self, judge=scored):
        self.judge = judge
        self.files = []
        self.batches = []  # each is request bodies by custom id
        self.running = False
        self.queue_limit = None

    def __call__(self, received):
        match received.method, received.path.split("/")[2:]:
            case "POST", ["chat", "completions"] | ["messages"] | ["responses"]:
                return self.judge(received.body)
            case "POST", ["files"]:
                self.files.append([json.loads(line) for line in form_fields(received)["file"].splitlines()])
                return {"id": str(len(self.files) - 1)}
            case "POST", ["batches"]:
                lines = self.files[int(received.body["input_file_id"])]
                return self.create({line["custom_id"]: line["body"] for line in lines})
            case "POST", ["messages", "batches"]:
                return self.create({each["custom_id"]: each["params"] for each in received.body["requests"]})
            case "GET", ["batches", number]:
                return self.openai_status(number)
            case "GET", ["messages", "batches", number]:
                return {"id": number, "processing_status": "in_progress" if self.running else "ended"}
            case "GET", ["files", name, "content"]:
                return self.lines(name[:-1], lambda *item: openai_line(*item, errors=name.endswith("e")))
            case "GET", ["messages", "batches", number, "results"]:
                return self.lines(number, anthropic_line)

    def create(self, bodies):
        self.batches.append(bodies)
        return {"id": str(len(self.batches) - 1)}

    def openai_status(self, number):
        if self.queue_limit and len(self.batches[int(number)]) > self.queue_limit:
            return {
                "status": "failed",
                "errors": {"data": [{"code": "token_limit_exceeded", "message": "Full."}]},
            }
        status = "in_progress" if self.running else "expired"
        return {"id": number, "status": status, "output_file_id": f"{number}o", "error_file_id": f"{number}e"}

    def lines(self, number, line):
        items = [line(name, self.judge(body)) for name, body in reversed(self.batches[int(number)].items())]
        return "\n".join(json.dumps(item) for item in items if item).encode()


def openai_line(custom_id, answer, errors):
    if errors == bool(answer and answer[0] == 200):
        return None
    if answer is None:
        return {
            "custom_id": custom_id,
            "response": None,
            "error": {"code": "batch_expired", "message": "Late."},
        }
    return {"custom_id": custom_id, "response": {"status_code": answer[0], "body": answer[1]}, "error": None}


def anthropic_line(custom_id, answer):
    if answer is None:
        result = {"type": "expired"}
    elif answer[0] == 200:
        result = {"type": "succeeded", "message": answer[1]}
    else:
        kind = {400: "invalid_request_error", 500: "api_error"}[answer[0]]
        result = {
            "type": "errored",
            "error": {"type": "error", "error": {"type": kind, **answer[1]["error"]}},
        }
    return {"custom_id": custom_id, "result": result}
