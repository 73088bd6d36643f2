"""Torch function modes that choose the images from which BatchNorm takes its statistics, in any network.

The two classes intercept ``F.batch_norm`` while they are entered, as ``torch.autocast`` intercepts other operations.
The layers are still called, so their hooks fire.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fewsight.core import ranks
from fewsight.core.device import BATCH_NORMS
from fewsight.models.backbones.base import drop_block

_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, drop_block)


def without_running_statistics(network: nn.Module) -> dict[str, Any]:
    """Buffers for ``torch.func.functional_call``, with which BatchNorm uses each batch's statistics and keeps none."""
    return {
        f"{prefix}.{name}": None
        for prefix, layer in network.named_modules()
        if isinstance(layer, BATCH_NORMS)
        for name in ("running_mean", "running_var", "num_batches_tracked")
    }


class _Statistics(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self.replacement(function)(*args, **kwargs or {})

    def replacement(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self._batch_norm if function is F.batch_norm else function

    def moments(self, maps: Tensor) -> tuple[Tensor, Tensor, int]:
        """Each channel's mean and biased variance [C] for ``maps`` [B, C, ...], and the number of values behind it."""
        raise NotImplementedError

    def _batch_norm(
        self,
        maps: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if not training:
            return F.batch_norm(maps, running_mean, running_var, weight, bias, eps=eps)
        mean, variance, values = self.moments(maps)
        if running_mean is not None and running_var is not None:
            # Through .data: torch's own layer may have run on them in this step, and autograd would reject the change.
            running_mean.data.lerp_(mean.detach(), momentum)
            running_var.data.lerp_(variance.detach() * (values / max(1, values - 1)), momentum)
        scale = (variance + eps).rsqrt() if weight is None else weight * (variance + eps).rsqrt()
        shift = -mean * scale if bias is None else bias - mean * scale
        by_channel = (-1, *[1] * (maps.dim() - 2))
        return torch.addcmul(shift.view(by_channel), maps, scale.view(by_channel)).to(maps.dtype)


class StatisticsOfRows(_Statistics):
    """A batch is normalised by the statistics of some of its images, such as an episode's shots."""

    def __init__(self, rows: slice) -> None:
        super().__init__()
        self.rows = rows

    def moments(self, maps: Tensor) -> tuple[Tensor, Tensor, int]:
        return _moments(maps[self.rows])


class SharedBatch(_Statistics):
    """Each process runs its shard of ``images`` images, with the statistics and the dropout of the whole batch."""

    def __init__(self, images: int) -> None:
        super().__init__()
        self.images, self.rows = images, ranks.shard(images)

    def replacement(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if function in _DROPOUTS:
            return lambda maps, *args, **kwargs: self._drop(lambda whole: function(whole, *args, **kwargs), maps)
        return super().replacement(function)

    def moments(self, maps: Tensor) -> tuple[Tensor, Tensor, int]:
        mean, variance, values = _moments(maps)
        own = self.rows.stop - self.rows.start
        part = torch.stack([mean, variance, torch.full_like(mean, own / self.images)])
        means, variances, shares = ranks.all_gather(part[None], ranks.world_size()).unbind(1)  # [processes, C] each
        mean = (shares * means).sum(0)
        # The variance within the shards plus that between them. Unlike a mean of squares, it needs no float64.
        variance = (shares * (variances + (means - mean).square())).sum(0)
        return mean, variance, values * self.images // own

    def _drop(self, dropout: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
        """Zeros stand for the other processes' images, so that each image gets the numbers that it would get alone."""
        if len(maps) != self.rows.stop - self.rows.start:  # the first axis is not the images'
            return dropout(maps)
        padding = [0, 0] * (maps.dim() - 1) + [self.rows.start, self.images - self.rows.stop]
        return dropout(F.pad(maps, padding))[self.rows]


def _moments(maps: Tensor) -> tuple[Tensor, Tensor, int]:
    exact = maps.to(torch.promote_types(maps.dtype, torch.float32))
    variance, mean = torch.var_mean(exact, (0, *range(2, maps.dim())), correction=0)
    return mean, variance, maps[:, 0].numel()
