"""The embedded judge: a Hugging Face model run in this process, with no key and no server."""

from shinpan.providers.local.provider import check_ready, connect

__all__ = ["check_ready", "connect"]
