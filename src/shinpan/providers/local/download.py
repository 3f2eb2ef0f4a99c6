"""Downloads a model from the Hugging Face Hub, with progress on standard error."""

import sys
from typing import Any

from huggingface_hub import constants, get_token, hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars, tqdm
from yarl import URL

from shinpan.providers.proxies import proxy_in_environment

# No code and no pickles. Some repositories hold further copies of the weights, in other layouts.
_WANTED_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors"]
_SECONDS_BETWEEN_LINES = 5


class _ProgressLines(tqdm):
    """Whole lines, which read well in a log and above the run's own progress bar."""

    def __init__(self, **options: Any) -> None:
        pace = {"disable": False, "delay": _SECONDS_BETWEEN_LINES, "mininterval": _SECONDS_BETWEEN_LINES}
        super().__init__(**options | pace)  # type: ignore[no-untyped-call]

    def display(self, *_: object, **__: object) -> None:
        name = self.desc.rpartition("/")[2]
        print(f"  {name}: {self.n / 1e6:,.0f} of {(self.total or 0) / 1e6:,.0f} MB", file=sys.stderr)


def download(name: str) -> None:
    """Fetch one file at a time: the hub's own thread pool would keep the process alive after Ctrl-C."""
    hub, token = URL(constants.ENDPOINT), None
    if hub.scheme == "http" and proxy_in_environment(hub) and get_token():
        token = False
        print(
            "HF_ENDPOINT is plain http behind a proxy, so your Hugging Face token is not sent. "
            f"For a gated model, use https or add {hub.host} to NO_PROXY.",
            file=sys.stderr,
        )
    with disable_progress_bars():
        files = snapshot_download(
            name, allow_patterns=_WANTED_FILES, ignore_patterns="*/*", dry_run=True, token=token
        )
    needed = [file for file in files if file.will_download]
    gigabytes = sum(file.file_size or 0 for file in needed) / 1e9
    print(f"Downloading {name} ({gigabytes:.1f} GB). It is kept for later runs.", file=sys.stderr)
    for file in needed:
        hf_hub_download(name, file.filename, tqdm_class=_ProgressLines, token=token)
