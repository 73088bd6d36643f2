"""A pretrained backbone's features on disk, by image and by text, for any head, seed or protocol to use again."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fewsight.core.errors import FewsightError
from fewsight.core.features import Features
from fewsight.core.files import cache_folder, short_digest, write_bytes
from fewsight.core.memory import drop_the_oldest
from fewsight.core.version import __version__
from fewsight.methods import Head
from fewsight.models.encoder import Encoder
from fewsight.models.loading import LoadedBackbone

_MAX_BYTES = 2**33
_MAX_BYTES_OF_MAPS = 2**31  # for one test; past it, only the pooled vectors are kept

Parts = dict[str, Tensor]


class CachingEncoder(Encoder):
    """Runs the backbone only on pixels that it has never met. ``identity`` stands for its weights and settings."""

    def __init__(self, encoder: Encoder, identity: str) -> None:
        super().__init__(encoder.backbone, encoder.preprocessing)
        self.identity = identity
        self.needs_maps, self._maps_to_keep = True, 1
        self._folded: tuple[Encoder] | None = None  # in a tuple, so that its weights are not listed twice

    def expect(self, images: int, needs_maps: bool = True) -> None:
        """Prepare for a test on so many ``images``. Unless it ``needs_maps``, they are given as NaN."""
        self.needs_maps, size = needs_maps, 2 * 4 * images * prod(self.shape)
        # Counted, because a head may embed several altered copies of each image.
        self._maps_to_keep = images if size <= _MAX_BYTES_OF_MAPS else 0
        drop_the_oldest((cache_folder() / "features").glob("*/*"), _MAX_BYTES - size * bool(self._maps_to_keep))

    def folded(self) -> Encoder:
        folded = super().folded()
        self._folded = None if folded is self else (folded,)
        return self

    def run(
        self,
        pixels: Tensor,
        weights: dict[str, Tensor] | None = None,
        statistics: slice | None = None,
        second_order: bool = False,
    ) -> Features:
        if weights or statistics is not None or torch.is_grad_enabled():
            return super().run(pixels, weights, statistics, second_order)
        run = self._folded[0].run if self._folded else super().run
        if pixels.is_cuda:  # it embeds an image sooner than a disk gives one back
            return run(pixels)
        identity = f"{self.identity} {self.runtime.precision}"
        files = [_file(identity, image.numpy().data) for image in pixels.permute(0, 2, 3, 1).contiguous().cpu()]
        images = [_recall(file, self.needs_maps) for file in files]
        needed = "grid" if self.needs_maps else "pooled"
        if missing := [row for row, parts in enumerate(images) if needed not in parts]:
            features = run(pixels[missing])
            for place, row in enumerate(missing):
                images[row] = _parts_of(features, place)
                _keep(files[row], images[row] if self._maps_to_keep > 0 else {"pooled": images[row]["pooled"]})
                self._maps_to_keep -= 1

        def stacked(name: str) -> Tensor:
            return torch.stack([parts[name] for parts in images]).to(pixels.device)

        if not self.needs_maps:
            unread = pixels.new_tensor(torch.nan).expand(len(pixels), *self.shape)
            return Features(stacked("pooled"), unread, unread, pixels)
        maps = {name: stacked(name).permute(0, 3, 1, 2) for name in images[0].keys() - {"pooled"}}
        return Features(stacked("pooled"), maps["grid"], maps.get("earlier"), pixels)


@dataclass(frozen=True, kw_only=True)
class _CachingBackbone(LoadedBackbone):
    """Loads the text tower only for a text that it has never met."""

    text_identity: str

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        files = {text: _file(self.text_identity, os.fsencode(text)) for text in texts}
        found = {text: _recall(file) for text, file in files.items()}
        if new := [text for text, parts in found.items() if not parts]:
            for text, vector in zip(new, super().embed_texts(new), strict=True):
                found[text] = {"pooled": vector.clone()}
                _keep(files[text], found[text])
        return torch.stack([found[text]["pooled"] for text in texts])


def with_cached_features(source: LoadedBackbone) -> LoadedBackbone:
    """The networks that fewsight trains are quick enough without, and come back as they are."""
    if source.card:
        return source
    files = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(source.files.items())}
    identity = short_digest([__version__, source.embedding, source.revision, files])
    # A local model's ``files`` leave its text tower out.
    changed = [file.stat().st_mtime_ns for file in sorted(source.text_folder.iterdir())] if source.text_folder else []
    parts: dict[str, Any] = vars(source) | {"encoder": CachingEncoder(source.encoder, identity).eval()}
    return _CachingBackbone(**parts, text_identity=short_digest([identity, changed]))


def reads_maps(head: Head, features: Features) -> bool:
    """Whether the ``head``'s embedding of these ``features`` depends on more than the pooled vector."""
    earlier = None if features.earlier is None else torch.zeros_like(features.earlier)
    blank = replace(features, grid=torch.zeros_like(features.grid), earlier=earlier)
    return head.traits.reads_pixels or not torch.equal(head.embed(features), head.embed(blank))


def _file(identity: str, content: bytes | memoryview) -> Path:
    digest = hashlib.sha256(identity.encode())
    digest.update(content)
    return cache_folder() / "features" / digest.hexdigest()[:2] / digest.hexdigest()[2:32]


def _parts_of(features: Features, row: int) -> Parts:
    """Maps are [H, W, C], as backbones lay them out."""
    maps = {"grid": features.grid, "earlier": features.earlier}
    parts = {name: values[row].permute(1, 2, 0) for name, values in maps.items() if values is not None}
    parts["pooled"] = features.pooled[row]
    return {name: values.cpu().clone(memory_format=torch.contiguous_format) for name, values in parts.items()}


def _recall(file: Path, with_maps: bool = False) -> Parts:
    """Empty if the file is missing or damaged."""
    try:
        with safe_open(file, "pt") as stored:
            names = stored.keys() if with_maps else ["pooled"]
            parts = {name: stored.get_tensor(name).clone() for name in names}  # copies leave no file mapped
    except (OSError, SafetensorError):
        return {}
    with suppress(OSError):  # another user's file
        file.touch()
    return parts


def _keep(file: Path, parts: Parts) -> None:
    with suppress(FewsightError):  # a cache that cannot be written costs only time
        write_bytes(file, save(parts))
