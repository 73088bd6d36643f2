"""The contract suite for backbones. Each check gets a new fixture and raises if it fails. Users see its name."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from fewsight.core.device import Runtime
from fewsight.core.errors import FewsightError, UsageError
from fewsight.core.recipe import Data, Part
from fewsight.core.settings import SettingError, check
from fewsight.models.encoder import Encoder
from fewsight.models.network import build_backbone

_IMAGES = 4
_ROUNDING = 1e-3  # as a fraction of the largest feature


def check_backbone(name: str, overrides: Mapping[str, Any] | None = None) -> None:
    """Run the contract suite on a registered backbone.

    The backbone is given random images. The suite checks what training and evaluation rely on: for example, that an
    image's features do not depend on its batch, and that the state dict holds all of the backbone's state.

    Args:
        name: The backbone's registered name.
        overrides: Its settings, such as `{"backbone.width": 16}`, and `"data.image_size"` if that is not 32.

    Raises:
        FewsightError: If the backbone fails any check. The message names each one.

    Example:
        ```python
        fewsight.check_backbone("conv4", {"backbone.width": 16, "data.image_size": 28})
        ```
    """
    part, data = _settings(name, overrides or {})
    failed = []
    for test in BACKBONE_CHECKS:
        with torch.random.fork_rng([]):
            fixture = _Fixture(part, data)
            try:
                test(fixture)
            except Exception as error:  # a user's network may fail in any way
                cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                failed.append(f"\n  {test.__name__.strip('_').replace('_', ' ')}: {cause}")
    if failed:
        count = f"{len(failed)} of {len(BACKBONE_CHECKS)}"
        raise FewsightError(f"The backbone '{name}' fails {count} checks:{''.join(failed)}")


def _settings(name: str, overrides: Mapping[str, Any]) -> tuple[Part, Data]:
    tables: dict[str, dict[str, Any]] = {"backbone": {}, "data": {}}
    for key, value in overrides.items():
        table, _, setting = key.partition(".")
        if table not in tables or setting == "name":
            raise UsageError(f"--set {key}: only the backbone's settings and data.image_size can change here.")
        tables[table][setting] = value
    try:
        part, data = Part(name=name, **tables["backbone"]), check(Data, tables["data"], "data.")
        with torch.random.fork_rng([]):
            build_backbone(part)
    except SettingError as error:
        raise UsageError(str(error).removeprefix("backbone.name: ")) from None
    return part, data


class _Fixture:
    """The backbone as training builds it, in evaluation mode, and a batch of ``pixels``."""

    def __init__(self, part: Part, data: Data, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self.part, self.data = part, data
        self.encoder = Encoder(build_backbone(part), data.preprocessing).eval()
        self.encoder.run_on(self.encoder.runtime)
        pixels = torch.randn(_IMAGES, 3, data.image_size, data.image_size) + torch.randn(_IMAGES, 3, 1, 1)
        self.pixels = pixels.contiguous(memory_format=self.encoder.memory_format)

    def grid(self, encoder: Encoder | None = None, **options: Any) -> Tensor:
        return (encoder or self.encoder).run(self.pixels.clone(), **options).grid

    def training_grid(self, encoder: Encoder) -> Tensor:
        torch.manual_seed(0)
        return self.grid(encoder.train())

    def trainable(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.encoder.weights().items() if weight.requires_grad}


def _differ(first: Tensor, second: Tensor) -> bool:
    return not (first - second).abs().max() <= _ROUNDING * second.abs().max()


def _any_batch_gives_finite_features_of_one_shape(fixture: _Fixture) -> None:
    for training, count in ((False, 1), (False, 3), (True, _IMAGES)):
        grid = fixture.encoder.train(training).run(fixture.pixels[:count]).grid
        if grid.shape != (expected := (count, *fixture.encoder.shape)):
            raise AssertionError(f"{count} images give {list(grid.shape)}, not {list(expected)}")
        if not grid.isfinite().all():
            raise AssertionError("a feature is NaN or infinite")


def _features_follow_the_image(fixture: _Fixture) -> None:
    grid = fixture.grid(statistics=slice(None))  # untrained running statistics may shrink all differences away
    if not _differ(grid, grid.roll(1, 0)):
        raise AssertionError("different images get the same features")


def _evaluation_looks_at_each_image_alone(fixture: _Fixture) -> None:
    if _differ(fixture.grid(), fixture.grid()):
        raise AssertionError("two calls give different features, so something random is still on in evaluation mode")
    if _differ(fixture.encoder.run(fixture.pixels[2:]).grid, fixture.grid()[2:]):
        raise AssertionError("an image's features depend on its batch, which would let queries see each other")


def _the_pixels_are_left_unchanged(fixture: _Fixture) -> None:
    pixels = fixture.pixels.clone()
    fixture.encoder.run(pixels)
    if not torch.equal(pixels, fixture.pixels):
        raise AssertionError("forward changes its input in place")


def _the_state_dict_holds_everything(fixture: _Fixture) -> None:
    fixture.training_grid(fixture.encoder)
    reopened = _Fixture(fixture.part, fixture.data, seed=1).encoder
    reopened.load_state_dict(fixture.encoder.state_dict())
    if _differ(fixture.grid(reopened), fixture.grid(fixture.encoder.eval())):
        raise AssertionError("a reopened model gives other features; make every tensor a parameter or a buffer")
    if _differ(fixture.training_grid(reopened), fixture.training_grid(fixture.encoder)):
        raise AssertionError("a resumed run would differ; keep counters in buffers, and draw random numbers from torch")


def _it_can_be_copied(fixture: _Fixture) -> None:
    fixture.training_grid(fixture.encoder)
    twin = deepcopy(fixture.encoder.eval())
    if _differ(fixture.grid(twin), fixture.grid()):
        raise AssertionError("a copy gives other features")


def _training_gives_finite_gradients(fixture: _Fixture) -> None:
    if weights := fixture.trainable():
        loss = fixture.training_grid(fixture.encoder).pow(3).mean()
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        if not all(each.isfinite().all() for each in gradients) or not any(each.any() for each in gradients):
            raise AssertionError("the gradients are NaN, infinite, or all zero")


def _an_inner_loop_can_adapt_its_weights(fixture: _Fixture) -> None:
    if weights := fixture.trainable():
        grid = fixture.grid(weights=weights, statistics=slice(None), second_order=True)
        slopes = torch.autograd.grad(grid.pow(3).mean(), [*weights.values()], create_graph=True, materialize_grads=True)
        torch.stack([slope.square().sum() for slope in slopes]).sum().backward()
        moved = {name: weight + torch.randn_like(weight) for name, weight in weights.items()}
        if not _differ(fixture.grid(weights=moved, statistics=slice(None)), grid):
            raise AssertionError("other weights give the same features, so forward does not read its parameters")


def _it_runs_in_bfloat16(fixture: _Fixture) -> None:
    fixture.encoder.run_on(Runtime(torch.device("cpu"), "bfloat16"))
    if not fixture.grid().isfinite().all():
        raise AssertionError("a feature is NaN or infinite under autocast")


def _its_pretrained_weights_load(fixture: _Fixture) -> None:
    fixture.encoder.backbone.load_pretrained()
    if not fixture.grid().isfinite().all():
        raise AssertionError("a feature is NaN or infinite with the pretrained weights")


BACKBONE_CHECKS: list[Callable[[_Fixture], None]] = [
    _any_batch_gives_finite_features_of_one_shape,
    _features_follow_the_image,
    _evaluation_looks_at_each_image_alone,
    _the_pixels_are_left_unchanged,
    _the_state_dict_holds_everything,
    _it_can_be_copied,
    _training_gives_finite_gradients,
    _an_inner_loop_can_adapt_its_weights,
    _it_runs_in_bfloat16,
    _its_pretrained_weights_load,
]
