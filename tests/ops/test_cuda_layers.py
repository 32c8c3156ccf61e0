"""The CUDA kernels of layers in bf16, with the host in place of the device."""

import pytest
import torch

from flashcaps.check import layers

pytestmark = pytest.mark.usefixtures("cuda_on_host")


@pytest.mark.parametrize("case", list(layers.cases()), ids=lambda case: case.name)
def test_a_layer_and_its_gradients_are_pytorchs(case):
    with torch.profiler.profile() as profile:
        assert layers.error_of(case, "cpu") < layers.TOLERANCE
    assert {"flashcaps::launch", "aten::unfold"} & {event.name for event in profile.events()}


@pytest.mark.parametrize("width", [64, 192, 1024])
def test_a_frozen_transformer_gives_the_features_of_fp32(width):
    assert 0 < layers.transformer_error("cpu", width) < layers.TOLERANCE


def test_a_transformer_too_wide_for_the_kernel_stays_in_fp32():
    assert layers.random_dinov2("cpu", width=1088, blocks=1, image_size=14).features_in_bf16() is None


@pytest.mark.parametrize("ours", [layers.max_pool, layers.norm_gelu])
def test_a_nan_is_not_lost(ours):
    x = torch.randn(2, 4, 4, 4).contiguous(memory_format=torch.channels_last)
    x[1, 2, 3, 3] = torch.nan
    given = {"keep_edge": False} if ours is layers.max_pool else {"weight": torch.ones(4), "bias": torch.ones(4)}
    assert torch.equal(ours(x, ours=True, **given)[0].isnan(), ours(x, ours=False, **given)[0].isnan())
