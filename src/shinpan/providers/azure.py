"""Azure OpenAI: OpenAI's bodies, sent to a deployment of your own resource."""

import dataclasses
import os

from shinpan.errors import InputError
from shinpan.providers import openai
from shinpan.providers.endpoint import BEARER, Endpoint, find_endpoint, path_part
from shinpan.providers.wire import Wire
from shinpan.suite.models import Judge

API_VERSION = "2025-04-01-preview"

_KEYS = {"AZURE_OPENAI_API_KEY": ("api-key", ""), "AZURE_OPENAI_AD_TOKEN": BEARER}


def endpoint(judge: Judge) -> Endpoint:
    if judge.base_url is None:
        raise InputError(
            f"The judge {judge.model} needs its resource's address. Set AZURE_OPENAI_ENDPOINT or the "
            "judge's `base_url`, as in https://my-resource.openai.azure.com."
        )
    found = find_endpoint(judge, judge.base_url, _KEYS)
    if found.base.path.rstrip("/").endswith("/openai/v1"):  # this API has no versions or deployment paths
        return found
    version = found.base.query.get("api-version") or os.environ.get("OPENAI_API_VERSION") or API_VERSION
    deployment = found.url(f"/openai/deployments/{path_part(judge.model_name)}")
    return dataclasses.replace(found, base=deployment.update_query({"api-version": version}))


WIRE = Wire(endpoint, openai.WIRE.path, openai.body, openai.read, "AZURE_OPENAI_ENDPOINT")
