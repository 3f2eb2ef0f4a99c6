"""The CPU's layers against plain float32."""

import copy

import pytest
import torch
from torch import nn

from shinpan.providers.local import loading
from shinpan.providers.local.loading import compute_in_float32, compute_in_int8, has_int8

needs_int8 = pytest.mark.skipif(not has_int8(), reason="this CPU has no AVX2")


def network(width=256):
    """With an embedding that is tied to the last layer, as small models have."""
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Embedding(3000, width), nn.Linear(width, width), nn.Linear(width, 3000, bias=False)
    )
    layers[2].weight = layers[0].weight
    return layers.bfloat16().requires_grad_(False)


def error_of(convert, original, given):
    expected, changed = copy.deepcopy(original).float()(given), copy.deepcopy(original)
    convert(changed)
    return float(((changed(given) - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


def test_widening_changes_nothing_and_copies_no_weights():
    layers = network()
    assert error_of(compute_in_float32, layers, torch.arange(12).view(2, 6)) < 1e-5
    compute_in_float32(layers)
    assert [name for name, _ in layers.named_parameters()] == ["0.weight", "1.bias"]


@needs_int8
@pytest.mark.parametrize(("width", "most"), [(256, 0.04), (100, 1e-5)])
def test_eight_bits_stay_close_where_they_can_be_used(width, most):
    assert error_of(compute_in_int8, network(width), torch.arange(12).view(2, 6)) < most


@needs_int8
def test_a_huge_input_does_not_drown_the_rest_or_other_tokens():
    layers, given = network()[1:2], torch.randn(8, 256)
    given[:, 7] *= 200
    layers[0].weight[:, 7] /= 200
    given[0] *= 1000
    assert error_of(compute_in_int8, layers, given) < 0.04
    compute_in_int8(layers)
    torch.testing.assert_close(layers(given)[3:4], layers(given[3:4]), atol=0.01, rtol=0)
    assert layers(torch.zeros(1, 256)).isfinite().all()


@needs_int8
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tokens", [1, 130])
def test_both_kernels_give_the_same_bits_and_no_warning(monkeypatch, tokens):
    given, outputs = torch.arange(2 * tokens).view(2, tokens), []
    for only_avx2 in (True, False):
        monkeypatch.setattr(loading, "_has_only_avx2", lambda only_avx2=only_avx2: only_avx2)
        compute_in_int8(layers := network())
        outputs.append(layers(given))
    assert torch.equal(*outputs)
