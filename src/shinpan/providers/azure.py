"""Azure OpenAI: OpenAI's bodies, sent to a deployment of your own resource."""

import dataclasses
import os
import re
from functools import partial
from urllib.parse import unquote

from yarl import URL

from shinpan.errors import InputError
from shinpan.providers import openai, responses
from shinpan.providers.endpoint import BEARER, Endpoint, find_endpoint, path_part
from shinpan.providers.wire import ResponsesApi, WireSpec
from shinpan.suite.models import Model

API_VERSION = "2025-04-01-preview"

_KEYS = {"AZURE_OPENAI_API_KEY": ("api-key", ""), "AZURE_OPENAI_AD_TOKEN": BEARER}
_API_PATH = re.compile(r"/openai(/v1|/deployments/[^/]+)?$")


def endpoint(model: Model, base_url: str | None) -> Endpoint:
    if base_url is None:
        raise InputError(
            f"The {model.role} {model.model} needs its resource's address. Set AZURE_OPENAI_ENDPOINT or the "
            "judge's `base_url`, as in https://my-resource.openai.azure.com."
        )
    found = find_endpoint(model, base_url, base_url, _KEYS)
    path = found.base.raw_path.rstrip("/")
    root, api = (path[: given.start()], given[1]) if (given := _API_PATH.search(path)) else (path, None)
    base = found.base.with_path(f"{root}/openai", encoded=True, keep_query=True)
    found = dataclasses.replace(found, base=base)
    if api == "/v1":  # it has no versions or deployment paths
        return dataclasses.replace(found, base=found.url(api))
    version = base.query.get("api-version") or os.environ.get("OPENAI_API_VERSION") or API_VERSION
    # As in the SDK, a deployment in the address goes before the model's name.
    deployment = found.url(api or f"/deployments/{path_part(model.model_name)}")
    return dataclasses.replace(found, base=deployment.update_query({"api-version": version}))


def _deployment_in(base_url: str) -> str | None:
    found = re.search(r"/openai/deployments/([^/?]+)", base_url)
    return unquote(found[1]) if found else None


def _responses_url(endpoint: Endpoint) -> URL:
    """That API belongs to the resource, and finds the deployment by the body's `model`."""
    path = re.sub(r"/deployments/[^/]+$", "", endpoint.base.raw_path)
    return endpoint.base.with_path(f"{path}/responses", encoded=True, keep_query=True)


body = partial(openai.body, always_hosted=True)
SPEC = WireSpec(
    endpoint,
    openai.SPEC.path,
    body,
    openai.read,
    url_variable="AZURE_OPENAI_ENDPOINT",
    priced_as="azure",
    tier_multiples=openai.TIER_MULTIPLES,
    marks_cache=openai.bills_cache_writes,
    responses=ResponsesApi(_responses_url, responses.from_chat, responses.read, _deployment_in),
)
