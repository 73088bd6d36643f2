"""CUDA, MPS and Windows, with their behaviour simulated. None of this has run on the real thing."""

from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.overrides import TorchFunctionMode

from fewsight import FewsightError, accel
from fewsight.core import ranks
from fewsight.core.device import Runtime, full_float32
from fewsight.core.recipe import Preprocessing
from fewsight.models.batch_norm import SharedBatch
from fewsight.models.encoder import Encoder
from tests.helpers.networks import built_in

CUDA, MPS = torch.device("cuda", 0), torch.device("mps")


@pytest.fixture
def card(monkeypatch):
    """One card, whose capability a test may change, and a torch that is built for 7.5 and later."""
    card = SimpleNamespace(capability=(8, 6))
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "set_device": None}
    answers |= {"get_device_name": "GeForce", "get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"]}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card.capability)
    return card


@pytest.fixture
def two_processes(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setattr(ranks, "world_size", lambda: 2)
    monkeypatch.setattr(ranks, "rank", lambda: 0)


def test_a_card_older_than_torchs_kernels_is_passed_over(card, caplog):
    assert Runtime.choose().device == CUDA
    card.capability = (6, 1)
    assert Runtime.choose().device.type == "cpu"
    assert "GeForce: its compute capability is 6.1, and they need 7.5. Using the CPU." in caplog.text
    with pytest.raises(FewsightError, match=r"no kernels for the GeForce.*--device cpu"):
        Runtime.choose("cuda")


@pytest.mark.usefixtures("card", "two_processes")
def test_more_processes_than_cards_are_refused():
    with pytest.raises(FewsightError, match=r"2 processes on this machine and 1 GPU.*--nproc-per-node 1"):
        Runtime.choose()
    assert Runtime.choose("cpu").device.type == "cpu"


def test_float32_convolutions_are_not_tf32_and_the_hosts_setting_comes_back():
    convolutions = torch.backends.cudnn.conv
    earlier = convolutions.fp32_precision
    with full_float32(CUDA):
        assert convolutions.fp32_precision == "ieee" != earlier
    assert convolutions.fp32_precision == earlier


def test_asking_for_triton_without_it_is_explained(monkeypatch):
    monkeypatch.setenv("FEWSIGHT_TRITON", "1")
    monkeypatch.delenv("FEWSIGHT_ACCEL", raising=False)
    monkeypatch.setattr("fewsight.accel.dispatch.find_spec", lambda name: None)
    with pytest.raises(FewsightError, match="FEWSIGHT_TRITON=1 needs Triton"):
        accel.fused_search(SimpleNamespace(dtype=torch.float32, is_cuda=True))


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
@pytest.mark.usefixtures("card")
def test_gloo_stands_in_where_there_is_no_nccl(has_nccl, backend, monkeypatch):
    asked = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setattr(dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(dist, "init_process_group", asked.append)
    monkeypatch.setattr(ranks.atexit, "register", lambda _: None)
    ranks.init_process_group()
    assert asked == [backend]


@pytest.mark.usefixtures("two_processes")
def test_several_processes_leave_apples_gpu_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert Runtime.choose().device.type == "cpu"
    with pytest.raises(FewsightError, match="Several processes cannot share a job on Apple's GPU"):
        Runtime.choose("mps")


class LikeMPS(TorchFunctionMode):
    """It has no float64, and its BatchNorm is right only for a contiguous input."""

    norms = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is nn.functional.batch_norm:
            assert args[0].is_contiguous()
            self.norms += 1
        result = function(*args, **(kwargs or {}))
        assert getattr(result, "dtype", None) != torch.float64
        return result


def test_batch_norm_gets_contiguous_maps_on_mps(monkeypatch):
    encoder, of_a_head = Encoder(built_in("conv4"), Preprocessing()), nn.BatchNorm2d(3)
    runtime, pixels = Runtime(MPS, "float32"), torch.randn(2, 32, 32, 3).permute(0, 3, 1, 2)
    monkeypatch.setattr(nn.Module, "to", lambda self, *_, **__: self)  # the tensors stay on the CPU
    encoder.run_on(runtime)
    with LikeMPS() as device:
        assert encoder.run(pixels).pixels.is_contiguous()
        runtime.place(of_a_head)(pixels)
    assert device.norms == 5


@pytest.mark.usefixtures("two_processes")
def test_shared_statistics_need_no_float64(monkeypatch):
    """The other process is given the same images. Their large mean would spoil a mean of squares."""
    monkeypatch.setattr(ranks, "all_gather", lambda part, items: torch.cat([part, part]))
    maps, norm = 1000 + torch.randn(4, 3, 5, 5), nn.BatchNorm2d(3)
    with LikeMPS(), SharedBatch(8):
        shared = norm(maps)
    torch.testing.assert_close(shared, norm.double()(maps.double()).float(), rtol=0, atol=1e-3)
