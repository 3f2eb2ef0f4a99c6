"""Linear layers for a CPU, which hold their weights in fewer bits than they compute with."""

import ctypes
import mmap
import sys
import warnings
from collections.abc import Callable

import scipy.linalg
import torch
from torch import Tensor, nn

_BLOCK_WEIGHTS = 2**19  # widened at a time: 2 MB, which stays in the CPU's cache
_ROTATED = 64  # inputs that are mixed with each other before rounding
_SAMPLED_ROWS = 256  # of weights, to tell how large those of each input are
# Inputs get 7 bits, since without VNNI the sum of two 8-bit products can overflow.
_INPUT_STEPS, _INPUT_ZERO, _WEIGHT_STEPS = 63, 64, 127


class WideningLinear(nn.Linear):
    """Computes in float32 from the file's own 16-bit weights, of which it makes no second copy."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        self.register_parameter("bias", layer.bias)
        self._blocks = _blocks_of(layer.weight.data)  # no parameter, so `float()` leaves them alone
        del self.weight

    def forward(self, input: Tensor) -> Tensor:
        output = torch.cat([input @ block.float().T for block in self._blocks], dim=-1)
        return output if self.bias is None else output + self.bias


class Int8Linear(nn.Linear):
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
        integers, scales = zip(*map(self._rounded, _blocks_of(layer.weight.data)), strict=True)
        with warnings.catch_warnings(
            action="ignore"
        ):  # `has_int8` looks out for the removal that it announces
            quantized = torch._make_per_channel_quantized_tensor(
                torch.cat(integers),
                torch.cat(scales).flatten().double(),
                torch.zeros(self.out_features, dtype=torch.long),
                0,
            )
        self._packed = torch.ops.quantized.linear_prepack(quantized, None)

    def forward(self, input: Tensor) -> Tensor:
        steps, scale = self._in_steps(input.reshape(-1, self.in_features) * self._input_scales, _INPUT_STEPS)
        product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(
            steps, 1.0, _INPUT_ZERO, self._packed
        )
        output: Tensor = product.mul_(scale).view(*input.shape[:-1], self.out_features)
        return output if self.bias is None else output + self.bias

    def _in_steps(self, rows: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """The turned rows, each scaled to at most so many steps from zero, and their scales."""
        turned = (rows.reshape(-1, _ROTATED) @ self._rotation).view(rows.shape)
        scale = (turned.abs().amax(dim=1, keepdim=True) / steps).clamp_(min=torch.finfo().tiny)
        return turned.div_(scale), scale

    def _rounded(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        steps, scale = self._in_steps(weights / self._input_scales, _WEIGHT_STEPS)
        return steps.round_().to(torch.int8), scale


def has_int8() -> bool:
    """Whether this build of torch has FBGEMM's kernels, which need an x86 CPU with AVX2."""
    return torch.backends.quantized.engine in ("x86", "fbgemm") and hasattr(
        torch, "_make_per_channel_quantized_tensor"
    )


def compute_in_float32(network: nn.Module) -> None:
    _replace_linear_layers(network, WideningLinear)


def compute_in_int8(network: nn.Module) -> None:
    shared = {id(each.weight) for each in network.modules() if isinstance(each, nn.Embedding)}

    def replacement(layer: nn.Linear) -> nn.Linear:
        if layer.in_features % _ROTATED:
            return WideningLinear(layer)
        replaced = Int8Linear(layer)
        if id(layer.weight) not in shared:
            _release_pages(layer.weight)
        return replaced

    _replace_linear_layers(network, replacement)


def _replace_linear_layers(network: nn.Module, replacement: Callable[[nn.Linear], nn.Linear]) -> None:
    """All that is not in a plain linear layer becomes float32."""
    for name in [name for name, each in network.named_modules() if type(each) is nn.Linear]:
        layer = network.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        network.set_submodule(name, replacement(layer))
    network.float()


def _blocks_of(weights: Tensor) -> tuple[Tensor, ...]:
    return torch.split(weights, max(1, _BLOCK_WEIGHTS // weights.shape[1]))


def _release_pages(weights: Tensor) -> None:
    """The file stays mapped until its last tensor goes, so all of it would sit in memory beside its copy."""
    start = -(-weights.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    length = (weights.data_ptr() + weights.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and length > 0:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
