"""Choice of device and precision, and settings for reproducible results."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fewsight.core import ranks
from fewsight.core.errors import UsageError, counted, suggest
from fewsight.core.progress import log

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_PRECISIONS = ("auto", "float32", "bfloat16")


@dataclass(frozen=True)
class Runtime:
    """A device and the backbone's precision. Heads always compute in float32."""

    device: torch.device
    precision: str
    automatic: bool = False
    """Whether the precision was chosen automatically, not by the user."""

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Runtime":
        """Resolve "auto": CUDA, then MPS, then the CPU; and bfloat16 only where the hardware supports it."""
        if precision not in _PRECISIONS:
            raise UsageError(f"There is no precision '{precision}'. {suggest(precision, _PRECISIONS)}")
        chosen = _choose_device(device)
        if precision == "auto":
            return cls(chosen, "bfloat16" if _has_bfloat16(chosen) else "float32", automatic=True)
        return cls(chosen, precision)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16")

    def place(self, module: nn.Module) -> nn.Module:
        """Move a module to the device.

        On MPS, BatchNorm's backward pass crashes or is wrong for any but a contiguous input in torch 2.11 to 2.13
        (pytorch/pytorch#175189), so there each such layer is given one.
        """
        if self.device.type == "mps":
            for layer in module.modules():
                if isinstance(layer, BATCH_NORMS):
                    layer.register_forward_pre_hook(_contiguous)
        return module.to(self.device)

    def describe(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        if self.device.type == "cpu":
            return str(torch.cpu.get_capabilities().get("cpu_name", "CPU"))
        return "Apple GPU"


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device without waiting for the work that is queued there."""
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=device.type not in ("cpu", "mps"))


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Disable TF32 for convolutions within the block. By default CUDA rounds their float32 inputs to TF32."""
    if device.type != "cuda":
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    earlier, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = earlier


@contextmanager
def repeatable(device: torch.device, threads: int) -> Iterator[None]:
    """Make results bitwise reproducible within the block, then restore the caller's settings and random state."""
    threads_earlier = torch.get_num_threads()
    strict_earlier = torch.are_deterministic_algorithms_enabled()
    warn_earlier = torch.is_deterministic_algorithms_warn_only_enabled()
    cuda = device.type == "cuda"
    torch.set_num_threads(threads)
    if cuda:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.random.fork_rng([device] if cuda else []), full_float32(device):
            yield
    finally:
        torch.set_num_threads(threads_earlier)
        if cuda:
            torch.use_deterministic_algorithms(strict_earlier, warn_only=warn_earlier)


def seed_generators(device: torch.device, seed: int) -> None:
    """Seed torch. On the CPU, seed only its generator: seeding the unused devices takes a millisecond."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def _contiguous(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(maps.contiguous() for maps in inputs)


def _choose_device(name: str) -> torch.device:
    present = _device_names()
    if name != "auto" and name not in present:
        raise UsageError(f"This machine has no device '{name}'. Choose from: {', '.join(present)}.")
    device = torch.device(present[0] if name == "auto" else name)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())  # under torchrun, this process's own
    if reason := _why_unusable(device):
        if name != "auto":
            raise UsageError(f"{reason} Use --device cpu.")
        log.warning(f"{reason} Using the CPU.")
        return torch.device("cpu")
    if device.type == "cuda" and (processes := ranks.local_world_size()) > (gpus := torch.cuda.device_count()):
        raise UsageError(
            f"There are {processes} processes on this machine and {counted(gpus, 'GPU')}, and each needs its own. "
            f"Use --nproc-per-node {gpus}, or --device cpu."
        )
    return device


def _device_names() -> list[str]:
    """The available devices, best first."""
    names = []
    if torch.cuda.is_available():
        names += ["cuda", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        names.append("mps")
    return [*names, "cpu"]


def _why_unusable(device: torch.device) -> str | None:
    """The reason why an available device cannot run this job, if there is one."""
    if device.type == "mps" and ranks.world_size() > 1:
        return "Several processes cannot share a job on Apple's GPU."
    if device.type == "cuda":
        # Entries read like "sm_90a" or "compute_120". ROCm's have other names, and are not checked.
        built_for = [int(number) for number in re.findall(r"_(\d+)", " ".join(torch.cuda.get_arch_list()))]
        major, minor = torch.cuda.get_device_capability(device)
        if 10 * major + minor < min(built_for, default=0):
            return (
                f"This build of torch has no kernels for the {torch.cuda.get_device_name(device)}: its compute "
                f"capability is {major}.{minor}, and they need {min(built_for) / 10:.1f}."
            )
    return None


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
