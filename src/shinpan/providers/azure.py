"""Azure OpenAI: OpenAI's bodies, sent to a deployment of your own resource."""

import dataclasses
import os
from functools import partial

from shinpan.errors import InputError
from shinpan.providers import openai
from shinpan.providers.endpoint import BEARER, Endpoint, find_endpoint, path_part
from shinpan.providers.wire import WireSpec
from shinpan.suite.models import Model

API_VERSION = "2025-04-01-preview"

_KEYS = {"AZURE_OPENAI_API_KEY": ("api-key", ""), "AZURE_OPENAI_AD_TOKEN": BEARER}


def endpoint(model: Model, base_url: str | None) -> Endpoint:
    if base_url is None:
        raise InputError(
            f"The {model.role} {model.model} needs its resource's address. Set AZURE_OPENAI_ENDPOINT or the "
            "judge's `base_url`, as in https://my-resource.openai.azure.com."
        )
    found = find_endpoint(model, base_url, base_url, _KEYS)
    if found.base.path.rstrip("/").endswith("/openai/v1"):  # this API has no versions or deployment paths
        return found
    version = found.base.query.get("api-version") or os.environ.get("OPENAI_API_VERSION") or API_VERSION
    deployment = found.url(f"/openai/deployments/{path_part(model.model_name)}")
    return dataclasses.replace(found, base=deployment.update_query({"api-version": version}))


body = partial(openai.body, always_hosted=True)
SPEC = WireSpec(
    endpoint, openai.SPEC.path, body, openai.read, url_variable="AZURE_OPENAI_ENDPOINT", priced_as="azure"
)
