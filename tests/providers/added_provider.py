"""A provider that shinpan does not have, with a protocol of its own. This file is all that it takes."""

import json

from shinpan.calls import Reply, Tokens
from shinpan.providers.http import BEARER, find_endpoint
from shinpan.providers.wire import WireSpec, model_name


def endpoint(model, base_url):
    return find_endpoint(model, base_url, "http://127.0.0.1", {"ACME_API_KEY": BEARER})


def body(request, steps):
    return {"engine": model_name(request), "prompt": request.case_text, "shape": json.loads(request.schema)}


def read(content):
    answer = json.loads(content)
    return Reply(text=answer["said"], tokens=Tokens(*answer["billed"]))


SPEC = WireSpec(
    endpoint,
    lambda model: "/ask",
    body,
    read,
    url_variable="ACME_URL",
    priced_as="openai",
    default_model="gpt-4o",
    reasons_by_default=False,
)
