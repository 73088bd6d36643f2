"""A method's accuracy on features that were made elsewhere."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fewsight.config.schema import Part
from fewsight.core.errors import FewsightError, some
from fewsight.core.features import Features, FeatureShape
from fewsight.data.decoded import ClassSet
from fewsight.evaluation.protocol import Protocol
from fewsight.evaluation.result import Evaluation, summarise
from fewsight.evaluation.runner import score_episodes
from fewsight.model.network import build_head, head_part, require_no_names, require_ways
from fewsight.model.untrained import warn_of_borrowed_head
from fewsight.runtime.device import Runtime


@torch.no_grad()
def evaluate_features(
    features: Any,
    labels: Any,
    *,
    head: str = "protonet",
    ways: int = 5,
    shots: int = 1,
    queries: int = 15,
    episodes: int = 2000,
    seed: int = 0,
    imbalance: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Evaluation:
    """Measure a method's accuracy on features that were made elsewhere.

    The options that are not described here are those of ``evaluate``.

    Args:
        features: Vectors ``[n, C]`` or maps ``[n, C, H, W]``, as an array or a tensor.
        labels: The class of each of the n rows.
        head: A method that needs neither training nor the images themselves.

    Returns:
        The accuracy and its interval.

    Example:
        ```python
        result = fewsight.evaluate_features(np.load("vectors.npy"), np.load("labels.npy"), head="tim", shots=5)
        ```
    """
    protocol, target = Protocol(ways, shots, queries, episodes, seed, imbalance), Runtime.choose(device).device
    values, labels = torch.as_tensor(features).float().cpu(), np.asarray(labels)
    if values.dim() not in (2, 4) or labels.shape != values.shape[:1] or not values.numel():
        raise FewsightError(
            f"Expected features [n, C] or [n, C, H, W] and n labels, not {list(values.shape)} and {list(labels.shape)}."
        )
    classes, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(classes) < ways:
        raise FewsightError(f"{ways} ways need {ways} classes, but the labels give {len(classes)}.")
    if counts.min() < shots + queries:
        short = some(map(str, classes[counts < shots + queries]))
        raise FewsightError(f"Each class needs {shots + queries} rows, and these have fewer: {short}.")
    if (np.diff(numbers) < 0).any():
        values = values[np.argsort(numbers, kind="stable")]
    grid = (values if values.dim() == 4 else values[..., None, None]).to(target)
    with torch.random.fork_rng([]):
        method = build_head(head_part(Part(name=head), overrides), FeatureShape(*grid.shape[1:])).eval().to(target)
    if method.traits.needs_training or method.traits.reads_pixels:
        raise FewsightError(f"The head '{head}' needs trained weights or the images themselves. Use evaluate().")
    require_no_names(method, head, "a table of features")
    require_ways(method, head, ways)
    warn_of_borrowed_head("The network behind these features", head, method)
    rows = ClassSet(list(map(str, classes)), counts, f"{zlib.crc32(values.contiguous().numpy().data):08x}")
    drawn = protocol.draw(counts)
    embeddings = method.embed(Features(grid.mean((2, 3)) if values.dim() == 4 else grid[..., 0, 0], grid))
    answers = score_episodes(method, embeddings, rows.labels, drawn, target)
    return summarise(
        answers,
        drawn,
        protocol,
        rows,
        model="features",
        method=head,
        data="features",
        split="all",
        precision="float32",
        transductive=method.traits.transductive,
        pretrained=False,
        seen_classes=[],
        worst_episodes=[],
    )
