"""The embeddings of unlabelled photos, kept on disk so that a heap passes through the backbone once.

An entry is found by the bytes of its photo and by all that decides how those are embedded. The classes and the
labelled photos are no part of that, so an entry outlives an update.
"""

import hashlib
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import safetensors.torch

from fewsight.classifier.multiclass.ensemble import Embeddings
from fewsight.classifier.photos import Photo
from fewsight.core.files import cache_folder
from fewsight.core.progress import log
from fewsight.data.images import ImageError
from fewsight.models.loading import LoadedBackbone

MAX_BYTES = 2**32
_SHARE_OF_FREE_DISK = 0.1  # that one run may add, so that the sorted copies still have room
_LARGEST_PHOTO = 2**28  # a larger file is seldom an image, and decoding refuses it sooner than hashing ends
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, tensors BLOB);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
"""

Embed = Callable[[Sequence[Photo]], list[Embeddings | ImageError]]


def source_identity(source: LoadedBackbone) -> list[object]:
    """What two backbones share if they give a picture the same features."""
    encoder, files = source.encoder, sorted(source.files.items())
    weights = source.revision or [hashlib.sha256(content).hexdigest() for _, content in files]
    runtime = [encoder.runtime.device.type, encoder.runtime.precision]
    return [source.name, weights, source.embedding, encoder.preprocessing.model_dump_json(), *runtime]


@contextmanager
def cached(embed: Embed, identity: str) -> Iterator[Embed]:
    """Yield ``embed`` as a function that passes over the photos which it has met under this ``identity``."""
    with closing(_Cache(identity)) as cache:
        yield partial(cache.embed, embed)


def stored(photos: Sequence[Photo], identity: str) -> list[Embeddings] | None:
    """The photos' embeddings, if the cache has them all. No cache is made where there is none."""
    if not os.path.exists(_folder()):  # noqa: PTH110 (pathlib raises for a folder that is forbidden)
        return None
    with closing(_Cache(identity)) as cache:
        keys, found = cache.look_up(photos)
    return [found[key] for key in keys] if all(key in found for key in keys) else None


def _folder() -> Path:
    return cache_folder() / "heaps"


class _Cache:
    """A fault of the database, such as a full disk, costs only time: the run goes on without it."""

    def __init__(self, identity: str) -> None:
        self.identity, self.started, self.folder = identity.encode(), time.time(), _folder()
        self.database: sqlite3.Connection | None = None
        with self._tolerating_faults():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = sqlite3.connect(self.folder / "embeddings.sqlite", timeout=60)
            self.database.executescript(_SCHEMA)
            spare = _SHARE_OF_FREE_DISK * shutil.disk_usage(self.folder).free
            self.most_bytes = min(MAX_BYTES, _bytes_in_use(self.database) + spare)

    def look_up(self, photos: Sequence[Photo]) -> tuple[list[bytes | None], dict[bytes | None, Embeddings]]:
        """Each photo's key, and the entries that were found."""
        if not self.database:
            return [None] * len(photos), {}
        keys = [self._key(photo) for photo in photos]
        found: dict[bytes | None, Embeddings] = {}
        with self._tolerating_faults(), self.database as database:
            for key in filter(None, keys):
                for (tensors,) in database.execute("SELECT tensors FROM entries WHERE key = ?", [key]):
                    found[key] = safetensors.torch.load(tensors)
            database.executemany("UPDATE entries SET used = ? WHERE key = ?", [(time.time(), key) for key in found])
        return keys, found

    def embed(self, embed_anew: Embed, photos: Sequence[Photo]) -> list[Embeddings | ImageError]:
        keys, found = self.look_up(photos)
        fresh = iter(embed_anew([photo for photo, key in zip(photos, keys, strict=True) if key not in found]))
        outcomes = [found.get(key) or next(fresh) for key in keys]
        pairs = zip(keys, outcomes, strict=True)
        self._store({key: each for key, each in pairs if key and key not in found and not isinstance(each, ImageError)})
        return outcomes

    def close(self) -> None:
        if self.database:
            self.database.close()
            self.database = None

    def _key(self, photo: Photo) -> bytes | None:
        """None for an image that is no plain file. Decoding reports one that cannot be opened."""
        if isinstance(photo.image, str | os.PathLike):
            path = Path(photo.image)
            with suppress(OSError, ValueError):
                if path.is_file() and path.stat().st_size <= _LARGEST_PHOTO:
                    with path.open("rb") as file:
                        return hashlib.file_digest(file, lambda: hashlib.sha256(self.identity)).digest()
        return None

    def _store(self, entries: dict[bytes, Embeddings]) -> None:
        if not self.database:
            return
        with self._tolerating_faults(), self.database as database:
            for key, embeddings in entries.items():
                tensors = safetensors.torch.save({name: value.contiguous() for name, value in embeddings.items()})
                if self._make_room(database, len(tensors)):
                    database.execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", [key, time.time(), tensors])

    def _make_room(self, database: sqlite3.Connection, size: int) -> bool:
        """Drop what was unused the longest, but nothing of this run: a heap too large to keep would chase its tail."""
        oldest = "DELETE FROM entries WHERE rowid = (SELECT rowid FROM entries WHERE used < ? ORDER BY used LIMIT 1)"
        while _bytes_in_use(database) + size > self.most_bytes:
            if not database.execute(oldest, [self.started]).rowcount:
                return False
        return True

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, safetensors.SafetensorError) as error:
            log.warning(f"{self.folder}: going on without this cache ({error}). Delete it, or set FEWSIGHT_CACHE.")
            self.close()


def _bytes_in_use(database: sqlite3.Connection) -> int:
    query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
    return database.execute(query + "pragma_page_size").fetchone()[0]
