"""Fetching a backbone's files from the Hugging Face hub, once."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fewsight.core.errors import FewsightError
from fewsight.core.progress import log
from fewsight.models.weights import MODEL_FILE

CONFIG_FILE = "config.json"
_LARGE_DOWNLOAD_BYTES = 500e6


class Unreachable(FewsightError):
    """A model is not in the cache, and the hub does not answer. What to do about it depends on the caller."""


def hub_folder(repository: str, revision: str | None, *others: Sequence[str]) -> Path:
    """The cached folder, named after its commit, with a model's config and weights, and one of each ``others``.

    The network is used only if a file is absent.
    """
    with _explaining(repository):
        folder = _fetch(repository, revision, [CONFIG_FILE]).parent
        for names in (*others, [MODEL_FILE]):
            _fetch(repository, folder.name, names)
    return folder


def _fetch(repository: str, revision: str | None, names: Sequence[str]) -> Path:
    """The first of these files that the cache has, or else the first that the hub has."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    for name in names:
        if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
            return Path(cached)
    for name in names:
        with suppress(errors.RemoteEntryNotFoundError):
            if name == MODEL_FILE:
                size = hf_hub_download(repository, name, revision=revision, dry_run=True).file_size or 0
                level = logging.WARNING if size > _LARGE_DOWNLOAD_BYTES else logging.INFO
                log.log(level, f"Downloading {repository} ({size / 1e6:,.0f} MB). This happens once.")
            return Path(hf_hub_download(repository, name, revision=revision))
    raise FewsightError(
        f"{repository}: the hub has no {names[0]} for it. fewsight reads models with safetensors weights."
    )


@contextmanager
def _explaining(repository: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except FewsightError:
        raise
    except errors.HFValidationError:
        raise FewsightError(f"'{repository}' is not a hub name. Expected one like hf:facebook/dinov2-small.") from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise FewsightError(f"{repository}: the hub has no such model, or it needs a login.") from None
    except Exception as error:  # each version of the hub's client fails with its own HTTP library's errors
        raise Unreachable(f"{repository}: cannot be downloaded ({type(error).__name__}).") from error
