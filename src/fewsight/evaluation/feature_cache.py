"""A backbone's features through the embedding cache, so that another head, seed or protocol embeds nothing again."""

import hashlib
from functools import cached_property
from typing import Any

from torch import Tensor

from fewsight.core.features import Features
from fewsight.models.cache import MAX_BYTES, EmbeddingCache, Entry, cache_key, to_batch, to_entries
from fewsight.models.encoder import Encoder


class CachedEncoder:
    """Runs the ``encoder`` only on images whose features the cache lacks.

    The pooled vector and each map are separate entries, and each is loaded when a head first reads it. The grid is
    stored even if this head does not read it, for the next head's sake. A map is not stored if it would not fit in
    the cache for all ``count`` images.
    """

    def __init__(self, encoder: Encoder, identity: str, cache: EmbeddingCache, count: int) -> None:
        self.encoder, self.identity, self.cache, self.count = encoder, identity, cache, count

    def __call__(self, images: Tensor) -> Features:
        """uint8 [B, S, S, 3] -> their features."""
        digests = [hashlib.sha256(image.data).digest() for image in images.contiguous().numpy()]
        computed: dict[int, Entry] = {}

        def load(name: str) -> Tensor | None:
            if name == "pixels":
                return self.encoder.normalise(images)
            keys = [self._key(digest, name) for digest in digests]
            found = self.cache.get(keys)
            missing = [row for row, key in enumerate(keys) if key not in found]
            if new := [row for row in missing if row not in computed]:
                computed.update(zip(new, self._run(images[new]), strict=True))
                for other in {"pooled", "grid"} - {name}:
                    self._store(other, {self._key(digests[row], other): _part(computed[row], other) for row in new})
            entries = {keys[row]: _part(computed[row], name) for row in missing}
            self._store(name, entries)
            found |= entries
            values = to_batch([found[key] for key in keys]).get(name)
            return None if values is None else values.movedim(-1, 1)

        features = object.__new__(_LazyFeatures)
        vars(features)["load"] = load
        return features

    def _run(self, images: Tensor) -> list[Entry]:
        """The channels come last, which is how backbones lay their maps out."""
        parts = {name: values for name, values in vars(self.encoder(images)).items() if name != "pixels"}
        return to_entries({name: values.movedim(1, -1) for name, values in parts.items() if values is not None})

    def _store(self, name: str, entries: dict[bytes, Entry]) -> None:
        sample = next(iter(entries.values()), {})
        if name not in sample or self.count * sample[name].nbytes <= MAX_BYTES:
            self.cache.put(entries)

    def _key(self, digest: bytes, name: str) -> bytes:
        return cache_key(f"{self.identity} {name}", digest)


def _part(features: Entry, name: str) -> Entry:
    """Empty if the backbone has no such map."""
    return {name: features[name]} if name in features else {}


class _LazyFeatures(Features):
    """Features whose fields come from ``load`` when they are first read."""

    load: Any
    pooled: Any = cached_property(lambda self: self.load("pooled"))
    grid: Any = cached_property(lambda self: self.load("grid"))
    earlier: Any = cached_property(lambda self: self.load("earlier"))
    pixels: Any = cached_property(lambda self: self.load("pixels"))
