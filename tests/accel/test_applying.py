"""Kernels are applied from outside: they can be turned off, and other tools see an ordinary network."""

import copy
import ctypes
import io
import platform
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fewsight
from fewsight import accel
from fewsight.accel import threads
from fewsight.models.backbones.own import OwnBackbone
from tests.helpers.networks import TINY, Maps, built_in, kernels_behind, on_x86, timm_resnet, with_random_norms
from tests.helpers.runs import QUICK, crash, interrupt_at, same_run

SHIPPED = "protonet-conv4-cifar-fs"
ALL_KERNELS = {"_Pooled", "Winograd", "NormPoolActivate"}


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)


@pytest.fixture
def model():
    return fewsight.load_model(SHIPPED)


@pytest.fixture
def images():
    return torch.randint(256, (6, 32, 32, 3), generator=torch.Generator().manual_seed(0))


@on_x86
def test_the_switch_turns_every_kernel_off_and_keeps_the_answer(model, images, monkeypatch):
    fast = model.train().embed(images)
    with accel.without("winograd"):
        assert kernels_behind(model.embed(images)) == ALL_KERNELS - {"Winograd"}
    monkeypatch.setenv("FEWSIGHT_ACCEL", "0")
    plain = model.embed(images)
    assert kernels_behind(fast) == ALL_KERNELS and not kernels_behind(plain)
    assert_close(fast, plain, rtol=0, atol=1e-4)
    assert model.eval().folded() is model and accel.fused_search(torch.zeros(1, 1, 1, 1)) is None


@pytest.mark.parametrize("switch", ["0", "1"])
@pytest.mark.parametrize("training", [False, True])
def test_no_hook_is_skipped(model, images, switch, training, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_ACCEL", switch)
    layers = list(model.train(training).encoder.backbone.blocks.modules())[1:]
    for watched in layers[:10]:
        called = []
        hook = watched.register_forward_hook(lambda layer, *_, called=called: called.append(layer))
        with hook, torch.set_grad_enabled(training):
            model.folded().embed(images)
        assert called == [watched]
    called = []
    with nn.modules.module.register_module_forward_pre_hook(lambda layer, _: called.append(layer)):
        model.folded().embed(images)
    assert called[1:] == layers


def test_a_backward_hook_fires(model, images):
    called = []
    model.encoder.backbone.blocks[1].norm.register_full_backward_hook(lambda *_: called.append(True))
    model.train().embed(images).sum().backward()
    assert called == [True]


@pytest.mark.parametrize("training", [False, True])
def test_a_used_model_can_be_copied_pickled_and_compiled(model, images, training):
    expected, file = model.train(training).embed(images), io.BytesIO()
    torch.save(model, file)
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert torch.equal(twin.embed(images), expected)
    compiled = torch.compile(model.encoder, backend="eager", fullgraph=True)
    assert_close(model.head.embed(compiled(images)), expected, rtol=0, atol=1e-4)
    model.encoder.backbone = torch.compile(model.encoder.backbone, backend="eager", fullgraph=True)
    assert_close(model.embed(images), expected, rtol=0, atol=1e-4)


def test_threads_do_not_see_each_others_statistics(model, images):
    pixels = model.encoder.normalise(images)

    @torch.no_grad()
    def run(statistics):
        return model.encoder.run(pixels, statistics=statistics).grid

    calls = [None, slice(None), slice(3)]
    expected = [run(statistics) for statistics in calls]
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(run, calls * 6)), expected * 6)


@pytest.mark.parametrize("name", [*TINY, Maps, timm_resnet])
@torch.no_grad()
def test_folding_changes_nothing(name):
    torch.manual_seed(0)
    network = with_random_norms(built_in(name) if name in TINY else OwnBackbone(name())).eval()
    pixels, weights = torch.randn(2, 3, 35, 35), copy.deepcopy(network.state_dict())
    folded = accel.fold_batch_norm(network, lambda each: each(pixels[:1]).grid)
    left = sum(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    assert left == (4 if name == "wrn28-10" else 0)  # there, one is skipped around and three follow a sum
    expected = network(pixels).grid
    assert (folded(pixels).grid - expected).abs().max() < 1e-5 * expected.abs().max()
    assert_close(network.state_dict(), weights, rtol=0, atol=0)


def test_a_convolution_with_a_second_reader_is_not_folded():
    class Forked(Maps):
        def forward(self, pixels):
            maps = self.conv(self.stem(pixels))
            return self.norm(maps) + maps

    network, pixels = with_random_norms(Forked()).eval(), torch.randn(1, 3, 8, 8)
    folded = accel.fold_batch_norm(network, lambda each: each(pixels))
    assert (type(folded.stem[1]), type(folded.norm)) == (nn.Identity, nn.BatchNorm2d)


def test_an_activation_whose_input_is_read_again_does_not_work_in_place():
    class Reread(Maps):
        def forward(self, pixels):
            maps = self.stem[1](self.stem[0](pixels))
            return self.stem[2](maps) + maps

    network, pixels = with_random_norms(Reread()).eval(), torch.randn(2, 3, 8, 8)
    folded = accel.fold_batch_norm(network, lambda each: each(pixels[:1]))
    assert type(folded.stem[1]) is nn.Identity and not folded.stem[2].inplace
    assert_close(folded(pixels), network(pixels))


@on_x86
def test_a_run_that_uses_the_kernels_resumes_exactly(data, tmp_path, monkeypatch):
    settings = QUICK | {"backbone.width": 32, "backbone.dropout": 0.1, "train.steps": 5, "train.validate_every": 0}
    seen = set()

    def train(name, **options):
        fewsight.train("mlcn-conv4-cpu", data, tmp_path / name, overrides=settings, precision="float32", **options)

    with monkeypatch.context() as patch:
        interrupt_at(patch, 3, lambda losses: seen.update(kernels_behind(sum(losses.values()))))
        train("whole")
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        interrupt_at(patch, 3, crash)
        train("broken")
    train("broken", resume=True)
    assert seen >= ALL_KERNELS and same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is managed")
def test_memory_is_reused_only_within_the_block():
    libc, size = ctypes.CDLL(None), 2**26
    libc.malloc.restype = ctypes.c_void_p

    def faults_of_a_second_block():
        for _ in range(2):
            start, block = resource.getrusage(resource.RUSAGE_SELF).ru_minflt, ctypes.c_void_p(libc.malloc(size))
            ctypes.memset(block, 1, size)
            libc.free(block)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start

    class Statistics(ctypes.Structure):
        _fields_ = [("values", ctypes.c_size_t * 10)]

    libc.mallinfo2.restype = Statistics
    with accel.reusing_memory():
        assert faults_of_a_second_block() < 16
    mapped, block = libc.mallinfo2().values[3], ctypes.c_void_p(libc.malloc(2**32 + 2**28))
    if not block:
        pytest.skip("this machine does not let a process reserve over 4 GiB")
    assert libc.mallinfo2().values[3] == mapped + 1  # a large block has a mapping of its own again
    libc.free(block)


def test_kernels_compile_where_nothing_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])  # as if no folder were writable
    assert threads.compiled(lambda value: value + 1)(1) == 2
