"""A module that is in memory, as a model to be tested."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fewsight.backbones.encoder import Encoder
from fewsight.backbones.own import OwnBackbone
from fewsight.config.checking import check
from fewsight.config.schema import Part, Preprocessing
from fewsight.model.encoders import Source
from fewsight.model.network import FewShotModel, head_part
from fewsight.model.weights import load_weights
from fewsight.runtime.progress import log


def live_source(module: nn.Module, overrides: Mapping[str, Any] | None) -> tuple[Source, dict[str, Any]]:
    """A copy of the module's backbone, and the ``overrides`` that are left for its head.

    For a plain backbone, the "data.KEY" ones say how images are prepared.
    """
    name, overrides = type(module).__name__, dict(overrides or {})
    if isinstance(module, FewShotModel):
        return Source(name, deepcopy(module.encoder).float().eval(), None, {}), overrides
    data = {key.removeprefix("data."): overrides.pop(key) for key in list(overrides) if key.startswith("data.")}
    preprocessing = check(Preprocessing, data, "data.")
    if "image_size" not in data:
        log.warning(
            f"{name} is given images of {preprocessing.image_size} px. If it was trained at another size, "
            "say so, as in overrides={'data.image_size': 84}."
        )
    return Source(name, Encoder(OwnBackbone(deepcopy(module).float().eval()), preprocessing), None, {}), overrides


def live_model(module: nn.Module, head: str | None, overrides: Mapping[str, Any] | None) -> FewShotModel:
    """A copy of what ``load_model`` gave, or of a plain backbone, so the caller's keeps its device and its mode."""
    if not isinstance(module, FewShotModel) or head not in (None, module.method):
        source, overrides = live_source(module, overrides)
        return source.with_head(head, overrides)
    copy = deepcopy(module).float().eval()
    if not overrides:
        return copy
    with torch.random.fork_rng([]):
        part = head_part(Part(name=copy.method, **copy.head.settings.model_dump()), overrides)
        changed = FewShotModel(copy.encoder, part).eval()
    load_weights(changed.head, copy.head.state_dict(), Path(type(module).__name__))
    return changed
