"""What can be checked of the GPU paths without a GPU, and the same on one if it is there."""

import os
import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec

import pytest
import torch
from torch.overrides import TorchFunctionMode

from fewsight.core.device import Runtime
from fewsight.core.recipe_files import read_recipe
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes
from fewsight.models.network import FewShotModel, complete_recipe
from fewsight.training.objective import Objective
from tests.helpers.heads import TRAINABLE
from tests.helpers.runs import QUICK

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton comes with torch's Linux wheels only")

AGREES = """
import torch
from fewsight.methods.ops.neighbours import chunked_search, with_gradient
from fewsight.accel.neighbours_triton import triton_search

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
for queries, size, channels, k, ties in ((70, 150, 40, 5, False), (3, 9, 2, 4, True), (5, 70, 64, 1, False)):
    query, support = torch.randn(2, queries, channels), torch.randn(2, 2, size, channels)
    if ties:
        query, support = query.round(), support.round()
    mask = torch.rand(2, 2, size) < 0.8
    mask[0, 1, 2:] = False
    support[~mask] = torch.nan
    exact = [part.double().requires_grad_() for part in (query, support)]
    ours = [part.to(device).requires_grad_() for part in (query, support)]
    expected, _ = chunked_search(*exact, k, mask)
    similarity, index = with_gradient(triton_search, *ours, k, mask.to(device))
    for found in (similarity, triton_search(*ours, k, mask.to(device))[0]):
        torch.testing.assert_close(found.double().cpu(), expected, rtol=0, atol=1e-4)
    assert (index.where(similarity.isfinite(), -1 - torch.arange(k, device=device)).sort().values.diff() > 0).all()
    if not ties:
        gradients = [torch.autograd.grad(s[s.isfinite()].sum(), p) for s, p in ((similarity, ours), (expected, exact))]
        torch.testing.assert_close(*gradients, rtol=0, atol=1e-4, check_dtype=False, check_device=False)
assert triton_search(ours[0] * torch.nan, ours[1], 1, mask.to(device))[0][1].isnan().all()
"""
COMPILES = """
import triton
from triton.backends.compiler import GPUTarget
from fewsight.accel import neighbours_triton as ours

types = ["*fp32", "*fp32", "*i8", "*fp32", "*i64", "i32", "i32", "i32"] + ["constexpr"] * 6
names = ours.search.arg_names
constants = dict(zip(names[8:], (64, 5, 8, ours.QUERY_BLOCK, ours.TILE, ours.CHANNEL_BLOCK)))
source = triton.compiler.ASTSource(ours.search, dict(zip(names, types)), constants)
kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
assert "sm_90" in kernel.asm["ptx"] and "mma" in kernel.asm["ptx"] and kernel.asm["cubin"]
"""


def run(code, tmp_path, interpreted):
    environment = {"TRITON_INTERPRET": str(int(interpreted)), "TRITON_CACHE_DIR": str(tmp_path)}
    return subprocess.run([sys.executable, "-c", code], env=os.environ | environment).returncode


@needs_triton
def test_the_triton_search_agrees_with_float64(tmp_path):
    assert run(AGREES, tmp_path, interpreted=not torch.cuda.is_available()) == 0


@needs_triton
def test_the_triton_search_compiles_for_sm_90(tmp_path):
    assert run(COMPILES, tmp_path, interpreted=False) == 0


class NoWaitingCopies(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.Tensor.to and args[0].is_cpu and result.is_meta:
            assert (kwargs or {}).get("non_blocking"), "this copy would wait for the device"
        return result


WAITING = {"boil", "deepemd", "l2f", "maml"}  # as docs/methods.md says


@pytest.mark.parametrize("method", sorted(set(TRAINABLE) - WAITING))
def test_a_step_never_waits_for_the_device(method, data, monkeypatch):
    """Tensors on the meta device have no values, so reading one on the host is an error."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr("fewsight.data.decoded.memory_limit", lambda device: 2**30)
    recipe, meta = (
        read_recipe(f"{method}-conv4-cpu", QUICK | {"data.image_size": 24}, complete_recipe),
        torch.device("meta"),
    )
    images = decode_classes(list_classes(data / "train"), recipe.data.preprocessing).cached_on(meta)
    assert images.take(torch.tensor([0])).is_meta
    model = FewShotModel.from_recipe(recipe)
    model.run_on(Runtime(meta, "float32"))
    objective = Objective(model, images, recipe, 0).to(meta)
    with NoWaitingCopies():
        sum(loss for span in objective.spans for loss in objective(span.steps.start).values()).backward()
    assert all(parameter.grad.is_meta for parameter in objective.model.encoder.parameters())
