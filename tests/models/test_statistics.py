"""MAML's options and shared batches, on networks that know nothing of them."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fewsight.core import ranks
from fewsight.core.recipe import Preprocessing
from fewsight.models.backbones.base import DropBlock
from fewsight.models.backbones.own import OwnBackbone
from fewsight.models.batch_norm import SharedBatch
from fewsight.models.encoder import Encoder
from tests.helpers.networks import Maps, Vectors, built_in, timm_resnet, with_random_norms

NETWORKS = {
    "conv4": lambda: built_in("conv4"),
    "maps": lambda: OwnBackbone(Maps()),
    "vectors": lambda: OwnBackbone(Vectors()),
    "timm": lambda: OwnBackbone(timm_resnet()),
}


@pytest.fixture(params=NETWORKS)
def encoder(request):
    torch.manual_seed(0)
    return Encoder(with_random_norms(NETWORKS[request.param]()), Preprocessing(image_size=16)).double()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("second_order", [False, True])
def test_own_statistics_are_those_of_the_named_images_and_leave_no_trace(encoder, training, second_order):
    pixels, stored = torch.randn(7, 3, 16, 16, dtype=torch.float64), copy.deepcopy(encoder.state_dict())
    expected = copy.deepcopy(encoder.backbone).train()(pixels[:4]).grid
    encoder.train(training)
    assert_close(encoder.run(pixels[:4], None, slice(None), second_order).grid, expected)
    with_copies = encoder.run(torch.cat([pixels, pixels[:4]]), encoder.weights(), slice(4), second_order).grid
    assert_close((with_copies[:4], with_copies[7:]), (expected, expected))
    assert_close(encoder.state_dict(), stored, rtol=0, atol=0)


def test_hooks_fire_under_other_statistics(encoder):
    norms, called = [layer for layer in encoder.modules() if isinstance(layer, nn.BatchNorm2d)], set()
    for norm in norms:
        norm.register_forward_hook(lambda layer, *_: called.add(layer))
    encoder.run(torch.randn(4, 3, 16, 16, dtype=torch.float64), statistics=slice(2))
    assert called == set(norms)


@pytest.mark.parametrize("layer", [DropBlock(0.3), DropBlock(0.3, 2), nn.Dropout(0.3), nn.Dropout2d(0.3)], ids=str)
def test_a_shard_gets_the_dropout_of_the_whole_batch(layer, monkeypatch):
    maps = torch.randn(7, 4, 5, 5).contiguous(memory_format=torch.channels_last)
    monkeypatch.setattr(ranks, "shard", lambda images: slice(3, images))
    torch.manual_seed(0)
    whole = layer(maps)
    torch.manual_seed(0)
    with SharedBatch(7):
        assert torch.equal(layer(maps[3:]), whole[3:])


@pytest.mark.parametrize("block_size", [1, 3])
def test_dropblock_drops_its_share_and_keeps_the_mean(block_size):
    torch.manual_seed(0)
    layer, maps = DropBlock(0.2, block_size), torch.ones(50, 8, 12, 12)
    assert (layer(maps) == 0).float().mean() == pytest.approx(0.2, abs=0.025)
    assert layer(maps).mean() == pytest.approx(1, abs=0.01)
    assert layer.eval()(maps) is maps
