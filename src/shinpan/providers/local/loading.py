"""Downloading a model and loading it once for each process, with linear layers that suit a CPU."""

import ctypes
import functools
import mmap
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import scipy.linalg
import torch
from huggingface_hub import constants, get_token, hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars, tqdm
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, TokenizersBackend
from transformers.utils.logging import set_tqdm_hook
from yarl import URL

from shinpan.providers.http import proxy_in_environment
from shinpan.providers.local.model import LocalModel

# No code and no pickles. Some repositories hold further copies of the weights, in other layouts.
_WANTED_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors"]
_SECONDS_BETWEEN_LINES = 5

_BLOCK_WEIGHTS = 2**19  # widened at a time: 2 MB, which stays in the CPU's cache
_ROTATED = 64  # inputs that are mixed with each other before rounding
_SAMPLED_ROWS = 256  # of weights, to tell how large those of each input are
# Inputs get 7 bits, since without VNNI the sum of two 8-bit products can overflow.
_INPUT_STEPS, _INPUT_ZERO, _WEIGHT_STEPS = 63, 64, 127
_AS_FLOATS = (1.0, 0, torch.float32, "none", (), "")  # a product is not rounded again, and nothing follows it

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
    """Choose bfloat16 only where the hardware computes in it. Emulated, it is several times slower."""
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        return torch.bfloat16 if native else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.bfloat16


class _ProgressLines(tqdm):
    """Prints whole lines, which read well in a log and above the run's own progress bar."""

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


class _WideningLinear(nn.Linear):
    """Computes in float32 from the file's own 16-bit weights, of which it makes no second copy."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        self.register_parameter("bias", layer.bias)
        self._blocks = _blocks_of(layer.weight.data)  # no parameter, so `float()` leaves them alone
        del self.weight

    def forward(self, input: Tensor) -> Tensor:
        output = torch.cat([input @ block.float().T for block in self._blocks], dim=-1)
        return output if self.bias is None else output + self.bias


class _Int8Linear(nn.Linear):
    """Multiplies 8-bit integers, with a scale for each token and for each row of weights.

    A few inputs of a language model are far larger than the rest, and would leave those no bits. Two steps
    even them out, and leave the product as it is. Each input is scaled by the size of the weights that it
    meets, since a large input mostly meets small ones. Then inputs and weights are both turned by a Hadamard
    matrix (Ashkboos et al., QuaRot). A token's result does not depend on the others in its batch.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        self.register_parameter("bias", layer.bias)
        del self.weight
        self._rotation = torch.tensor(scipy.linalg.hadamard(_ROTATED) / _ROTATED**0.5, dtype=torch.float32)
        sampled = layer.weight.data[:: max(1, self.out_features // _SAMPLED_ROWS)].float()
        sizes = sampled.square().mean(dim=0).sqrt()
        self._input_scales = sizes.clamp(min=float(sizes.mean()) / 100 or 1.0)
        integers = torch.empty(layer.weight.shape, dtype=torch.int8)
        scales = torch.empty(self.out_features)
        start = 0
        for block in _blocks_of(layer.weight.data):
            rows = slice(start, start := start + len(block))
            steps, scale = self._in_steps(block / self._input_scales, _WEIGHT_STEPS)
            integers[rows], scales[rows] = steps.round_(), scale.flatten()
        self._multiply = (_convolving if _has_only_avx2() else _multiplying)(integers, scales)

    def forward(self, input: Tensor) -> Tensor:
        steps, scale = self._in_steps(input.reshape(-1, self.in_features) * self._input_scales, _INPUT_STEPS)
        product = self._multiply(steps.add_(_INPUT_ZERO).round_().to(torch.uint8))
        output = product.mul_(scale).view(*input.shape[:-1], self.out_features)
        return output if self.bias is None else output + self.bias

    def _in_steps(self, rows: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Return the turned rows, each scaled to at most so many steps from zero, and their scales."""
        turned = (rows.reshape(-1, _ROTATED) @ self._rotation).view(rows.shape)
        # `abs()` would copy the rows.
        largest = torch.maximum(turned.amax(dim=1, keepdim=True), -turned.amin(dim=1, keepdim=True))
        scale = (largest / steps).clamp_(min=torch.finfo().tiny)
        return turned.div_(scale), scale


def _multiplying(weights: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """Pack the weights once, and return the function that multiplies rows of integers by them."""
    packed = torch.ops.onednn.qlinear_prepack(weights, None)
    zeros = torch.zeros(len(scales), dtype=torch.long)
    return lambda rows: torch.ops.onednn.qlinear_pointwise(
        rows, 1.0, _INPUT_ZERO, packed, scales, zeros, None, *_AS_FLOATS
    )


def _convolving(weights: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """Do the same as a 1×1 convolution. With only AVX2, oneDNN's product packs its weights on every call."""
    window = ([1, 1], [0, 0], [1, 1], 1)  # stride, padding, dilation and groups
    one, zero = torch.ones(1), torch.zeros(1, dtype=torch.long)  # scaling afterwards is faster
    packed = torch.ops.onednn.qconv_prepack(weights[..., None, None], one, 1.0, _INPUT_ZERO, *window, None)

    def multiply(rows: Tensor) -> Tensor:
        image = rows[None, None].permute(0, 3, 1, 2)
        product: Tensor = torch.ops.onednn.qconv_pointwise(
            image, 1.0, _INPUT_ZERO, packed, one, zero, None, *window, *_AS_FLOATS
        )
        return product[0, :, 0].T.mul_(scales)

    return multiply


def _has_only_avx2() -> bool:
    return not any(map(torch.cpu.get_capabilities().get, ("avx512_bw", "avx_vnni")))


def has_int8() -> bool:
    """Say whether oneDNN's 8-bit kernels are fast here, which takes an x86 CPU with AVX2."""
    has_onednn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return bool(has_onednn and torch.cpu.get_capabilities().get("avx2"))


def compute_in_float32(network: nn.Module) -> None:
    _replace_linear_layers(network, _WideningLinear)


def compute_in_int8(network: nn.Module) -> None:
    shared = {id(each.weight) for each in network.modules() if isinstance(each, nn.Embedding)}

    def replacement(layer: nn.Linear) -> nn.Linear:
        if layer.in_features % _ROTATED:
            return _WideningLinear(layer)
        replaced = _Int8Linear(layer)
        if id(layer.weight) not in shared:
            _release_pages(layer.weight)
        _trim_heap()
        return replaced

    _replace_linear_layers(network, replacement)


def _replace_linear_layers(network: nn.Module, replacement: Callable[[nn.Linear], nn.Linear]) -> None:
    """Replace each plain linear layer, and make everything else float32."""
    for name in [name for name, each in network.named_modules() if type(each) is nn.Linear]:
        layer = network.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        network.set_submodule(name, replacement(layer))
    network.float()


def _blocks_of(weights: Tensor) -> tuple[Tensor, ...]:
    return torch.split(weights, max(1, _BLOCK_WEIGHTS // weights.shape[1]))


def _release_pages(weights: Tensor) -> None:
    """Free the weights' pages. The file stays mapped, so all of it would sit in memory beside its copy."""
    start = -(-weights.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    length = (weights.data_ptr() + weights.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and length > 0:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def _trim_heap() -> None:
    """Have glibc give back what rounding freed. It lies between the weights, and is over half their size."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)
