"""Finds, downloads and loads a model, once per process."""

import functools
import sys
import threading
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from shinpan.providers.local.model import LocalModel

# No code and no pickles. Some repositories hold further copies of the weights, in other layouts.
_WANTED_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors"]
_loading = threading.Lock()


def load_model(name: str) -> LocalModel:
    with _loading:
        return _load_once(name)


@functools.cache
def _load_once(name: str) -> LocalModel:
    try:
        return _load_from_disk(name)
    except OSError:
        if Path(name).is_dir():
            raise
    download(name)
    return _load_from_disk(name)


def _load_from_disk(name: str) -> LocalModel:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    network = AutoModelForCausalLM.from_pretrained(
        name, dtype=fastest_dtype(device), local_files_only=True, trust_remote_code=False
    )
    tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=True, trust_remote_code=False)
    return LocalModel(network.to(device), tokenizer)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is several times slower than float32."""
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        return torch.bfloat16 if native else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.bfloat16


def download(name: str) -> None:
    """Fetch one file at a time: the hub's own thread pool would keep the process alive after Ctrl-C."""
    files = snapshot_download(name, allow_patterns=_WANTED_FILES, ignore_patterns="*/*", dry_run=True)
    needed = [file for file in files if file.will_download]
    gigabytes = sum(file.file_size for file in needed) / 1e9
    print(f"Downloading {name} ({gigabytes:.1f} GB). It is kept for later runs.", file=sys.stderr)
    for file in needed:
        hf_hub_download(name, file.filename)
