"""Each kernel against torch's own layers. Every test also shows that the kernel ran."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from fewsight.accel import accelerated, without
from fewsight.accel.first_block import convolve_norm_pool
from fewsight.accel.winograd import Winograd
from fewsight.methods.deepemd import optimal_flow
from tests.helpers.networks import kernels_behind, on_x86, random_norm


def run(layers, maps, **options):
    with accelerated(layers, **options):
        return layers(maps.contiguous(memory_format=torch.channels_last))


def tail(pool=True, slope=0.0):
    pooling = [nn.MaxPool2d(2)] if pool else []
    return pooling if slope == 1 else [*pooling, nn.LeakyReLU(slope)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "pool", "slope"),
    [((5, 64, 8, 8), True, 0), ((3, 48, 7, 5), True, 0.2), ((2, 33, 2, 3), True, 1), ((4, 80, 3, 3), False, 0.1)],
)
@pytest.mark.parametrize("ties", [False, True])
def test_fused_training_equals_torchs_layers(dtype, shape, pool, slope, ties):
    torch.manual_seed(0)
    maps = (100 + torch.randint(3, shape) if ties else torch.randn(shape)).to(dtype).requires_grad_()
    norm = random_norm(shape[1])
    plain_maps, plain_norm = maps.detach().double().requires_grad_(), copy.deepcopy(norm).double()
    result = run(nn.Sequential(norm, *tail(pool, slope)), maps)
    assert "NormPoolActivate" in result.grad_fn.name()
    plain = F.leaky_relu(F.max_pool2d(plain_norm(plain_maps), 2 if pool else 1), slope)
    upstream = torch.randn(plain.shape).to(dtype)
    result.backward(upstream)
    plain.backward(upstream.double())
    pairs = [(result, plain), (maps.grad, plain_maps.grad)]
    pairs += [(ours.grad, theirs.grad) for ours, theirs in zip(norm.parameters(), plain_norm.parameters(), strict=True)]
    for ours, theirs in [*pairs, *zip(norm.buffers(), plain_norm.buffers(), strict=True)]:
        relative = 2**-8 if ours.dtype == torch.bfloat16 else 1e-4
        assert_close(ours.double(), theirs.double(), rtol=relative, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_nan_is_not_lost(dtype):
    maps = torch.randn(2, 32, 4, 4).to(dtype)
    maps[1, 5, 3, 3] = torch.nan
    result = run(nn.Sequential(random_norm(32), *tail()), maps)
    assert kernels_behind(result) == {"NormPoolActivate"}
    assert result.isnan().all((0, 2, 3)).nonzero().tolist() == [[5]]


def test_threads_do_not_change_the_bits():
    maps, results, before = torch.randn(48, 64, 64, 64), [], torch.get_num_threads()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(run(nn.Sequential(nn.BatchNorm2d(64), *tail()), maps))
    torch.set_num_threads(before)
    assert torch.equal(*results) and kernels_behind(results[0]) == {"NormPoolActivate"}


def assert_near(ours, theirs, tolerance):
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).abs().max() <= tolerance * other.abs().max()


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("shape", "out_channels"), [((40, 64, 16, 16), 64), ((7, 33, 9, 14), 80), ((1, 70, 1, 2), 32)])
@pytest.mark.usefixtures("threads")
def test_winograd_equals_the_direct_convolution(shape, out_channels):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True), torch.randn(out_channels, shape[1], 3, 3, requires_grad=True)]
    upstream = torch.randn(shape[0], out_channels, *shape[2:])
    ours, again, theirs = (
        (result, *torch.autograd.grad(result, inputs, upstream))
        for result in (Winograd.apply(*inputs), Winograd.apply(*inputs), F.conv2d(*inputs, padding=1))
    )
    assert_near(ours, theirs, 5e-5)
    assert all(map(torch.equal, ours, again))


@pytest.mark.parametrize(
    ("shape", "out_channels", "slope"), [((6, 3, 12, 12), 64, 0), ((3, 3, 7, 9), 40, 0.2), ((2, 3, 2, 2), 32, 1)]
)
@pytest.mark.parametrize("blank", [False, True])
def test_the_first_block_equals_torchs_layers_to_second_order(shape, out_channels, slope, blank):
    torch.manual_seed(0)
    pixels = torch.randn(shape) + 1
    if blank:  # as in a drawing, where every value of a window is the same
        pixels[0] = 2
    weights = [torch.randn(size, requires_grad=True) for size in ((out_channels, 3, 3, 3), out_channels, out_channels)]
    maps = F.conv2d(pixels.double(), weights[0].double(), padding=1)
    normalised = F.batch_norm(maps, None, None, weights[1].double(), weights[2].double(), training=True)
    result, mean, variance = convolve_norm_pool(pixels, *weights, 1e-5, slope)
    target = torch.randn(result.shape)

    def derivatives(result):
        first = torch.autograd.grad((result - target).square().sum(), weights, create_graph=True)
        return result, *first, *torch.autograd.grad(sum(each.square().sum() for each in first), weights)

    assert_near(derivatives(result), derivatives(F.leaky_relu(F.max_pool2d(normalised, 2), slope)), 1e-4)
    assert_near((variance, mean), torch.var_mean(maps, (0, 2, 3), correction=0), 1e-5)


@on_x86
@pytest.mark.parametrize(
    ("conv", "momentum", "kernels"),
    [
        ({"in_channels": 3, "bias": False}, 0.1, {"_Pooled"}),
        ({"in_channels": 3}, None, {"NormPoolActivate"}),
        ({"in_channels": 32}, 0.1, {"Winograd", "NormPoolActivate"}),
        ({"in_channels": 32, "groups": 2}, 0.1, {"NormPoolActivate"}),
        ({"in_channels": 32, "dilation": 2}, 0.1, {"NormPoolActivate"}),
        ({"in_channels": 32, "padding_mode": "reflect"}, 0.1, {"NormPoolActivate"}),
    ],
)
@pytest.mark.usefixtures("threads")
def test_a_block_in_training_equals_torchs_layers(conv, momentum, kernels):
    torch.manual_seed(0)
    block = nn.Sequential(nn.Conv2d(out_channels=32, kernel_size=3, padding=1, **conv), random_norm(32))
    block.extend([nn.LeakyReLU(0.1, inplace=True), nn.MaxPool2d(2)])[1].momentum = momentum
    plain, maps = copy.deepcopy(block), torch.randn(12, conv["in_channels"], 8, 8)
    ours, theirs = run(block, maps), plain(maps)
    assert kernels_behind(ours) == kernels and not kernels_behind(theirs)
    assert_near((ours, *block.buffers()), (theirs, *plain.buffers()), 5e-5)
    maps[3, 1, 4, 4] = torch.nan
    assert run(block, maps)[:, 0].isnan().all()


@on_x86
@pytest.mark.usefixtures("threads")
def test_a_network_may_change_a_kernels_result_in_place():
    layers = {"Winograd": nn.Conv2d(32, 32, 3, padding=1, bias=False), "NormPoolActivate": random_norm(32)}
    for kernel, layer in layers.items():
        maps = torch.randn(12, 32, 8, 8, requires_grad=True)
        results = run(layer, maps).add_(1), layer(maps).add_(1)
        assert kernels_behind(results[0]) == {kernel}
        assert_near(*(torch.autograd.grad(result.pow(3).sum(), maps) for result in results), 1e-4)


@on_x86
@pytest.mark.usefixtures("threads")
def test_second_derivatives_are_those_of_torchs_layers():
    torch.manual_seed(0)
    blocks = [[nn.Conv2d(width, 32, 3, padding=1, bias=False), random_norm(32), *tail()] for width in (3, 32)]
    network, pixels = nn.Sequential(*blocks[0], *blocks[1]), torch.randn(12, 3, 16, 16)

    def derivative(result):
        (first,) = torch.autograd.grad(result.square().sum(), network[0].weight, create_graph=True)
        return torch.autograd.grad(first.square().sum(), network[0].weight)

    ours = run(network, pixels, second_order=True)
    assert kernels_behind(ours) == {"_Pooled"}
    assert_near(derivative(ours), derivative(network(pixels)), 1e-3)
    with torch.autocast("cpu"):  # the first block stays in float32
        rounded = run(network[:4], pixels, second_order=True)
    assert_near(derivative(rounded), derivative(network[:4](pixels)), 1e-3)


def test_the_transport_kernel_finds_what_scipy_does():
    torch.manual_seed(0)
    cost, supply, demand = torch.rand(3, 6, 4), torch.randn(3, 6).softmax(1), torch.randn(3, 4).softmax(1)
    cost[2, 0, 0] = torch.nan
    with without("transport"):
        plain = optimal_flow(cost, supply, demand)
    assert_close(optimal_flow(cost, supply, demand), plain, equal_nan=True)
    assert_close(plain[:2].sum(2), supply[:2])
