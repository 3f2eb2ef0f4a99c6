"""Loads a model, once per process."""

import functools
import threading
from pathlib import Path
from typing import cast

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TokenizersBackend
from transformers.utils.logging import set_tqdm_hook

from shinpan.providers.local.cpu_layers import compute_in_float32, compute_in_int8, has_int8
from shinpan.providers.local.download import download
from shinpan.providers.local.model import LocalModel

_loading = threading.Lock()


def load_model(name: str, *, int8: bool = False) -> LocalModel:
    with _loading:
        # Loading takes seconds, and its bar would break up the run's own.
        earlier = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
        try:
            return _load_once(name, int8)
        finally:
            set_tqdm_hook(earlier)


@functools.cache
def _load_once(name: str, int8: bool) -> LocalModel:
    try:
        return _load_from_disk(name, int8)
    except OSError:
        if Path(name).is_dir():
            raise
    download(name)
    return _load_from_disk(name, int8)


def _load_from_disk(name: str, int8: bool) -> LocalModel:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    dtype = fastest_dtype(device)
    in_int8 = int8 and device.type == "cpu" and has_int8()
    as_stored = in_int8 or dtype == torch.float32
    network = AutoModelForCausalLM.from_pretrained(
        name, dtype="auto" if as_stored else dtype, local_files_only=True, trust_remote_code=False
    )
    if as_stored:
        (compute_in_int8 if in_int8 else compute_in_float32)(network)
    tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=True, trust_remote_code=False)
    return LocalModel(network.to(device), cast(TokenizersBackend, tokenizer))


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is several times slower than float32."""
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        return torch.bfloat16 if native else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.bfloat16
