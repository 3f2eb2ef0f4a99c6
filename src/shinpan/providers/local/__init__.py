"""The embedded model: a Hugging Face model run in this process, with no key and no server."""
