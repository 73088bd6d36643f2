"""The ``.fewsight`` file. docs/classifier-file.md describes it."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from fewsight.classifier.gallery import Gallery, packed, unpacked
from fewsight.classifier.header import (
    CLASSIFIER_FORMAT,
    DRAFT_FORMAT,
    AnyHeader,
    DraftHeader,
    Header,
    StoredBackbone,
    require_well_formed,
)
from fewsight.classifier.labels import to_json
from fewsight.classifier.legacy import ADAPTER_FILE, with_adapter
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.ensemble import ensemble_members
from fewsight.classifier.multiclass.members import of_backbone
from fewsight.classifier.photos import SupportPhoto
from fewsight.classifier.training_data import TrainingData
from fewsight.core.device import Runtime
from fewsight.core.errors import FewsightError, NotSaved
from fewsight.core.files import require_writable
from fewsight.core.formats import FileFormat, grouped, layout_of, ungrouped
from fewsight.core.progress import log
from fewsight.core.version import __version__
from fewsight.methods import HEADS
from fewsight.models.hub import Unreachable
from fewsight.models.loading import LoadedBackbone, reload_backbone

Groups = dict[str, dict[str, Tensor]]


def header_of(fitted: FittedModel) -> Header:
    threshold = fitted.threshold(fitted.choices.rejection_rate)
    return Header(
        **dict(_draft_header(fitted)),
        framing=fitted.framing,
        weights=fitted.weights,
        findings=fitted.findings,
        untrained=fitted.untrained,
        threshold=threshold if math.isfinite(threshold) else None,
    )


def check_destination(path: Path) -> None:
    """A classifier may replace a classifier, but no other file."""
    if path.is_dir():
        raise FewsightError(f"{path}: this is a folder. Name the file to write, such as {path / 'my.fewsight'}.")
    if path.exists() and path.suffix != ".fewsight" and path.stat().st_size:
        try:
            _format_of(path).read_header(path)
        except FewsightError:
            raise FewsightError(f"{path}: the file exists and is not a classifier, so it is left alone.") from None
    require_writable(path)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other thread or process is changing the file, and keep them waiting. Readers need no lock."""
    target = path.resolve()  # two links to one file share its lock
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info(f"Waiting for another program to finish changing {path}.")
            lock.acquire()
    except OSError as error:
        raise NotSaved(f"{path}: cannot be written: {error.strerror or error}.") from error
    try:
        yield
    finally:
        lock.release()


def fingerprint(path: Path) -> str | None:
    """Tells one content of the file from another, which its time of change may not. None if there is no file."""
    try:
        with path.open("rb") as file:
            # A safetensors file starts with the length of its header, and ours holds a checksum of the rest.
            length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
            return hashlib.sha256(file.read(length)).hexdigest()
    except OSError:
        return None


def write_classifier(path: Path, draft: TrainingData) -> None:
    """A classifier if the draft is fitted, and else a draft."""
    check_destination(path)
    groups = gallery_groups(draft.gallery) | {"unlabelled": draft.unlabelled.tensors}
    groups["negatives"] = draft.negatives.tensors
    for number, source in enumerate(draft.sources):
        groups[of_backbone("backbone", number)] = {
            name: torch.from_numpy(np.frombuffer(content, np.uint8).copy()) for name, content in source.files.items()
        }
    if draft.text_vectors:
        groups["text"] = {"vectors": torch.stack(list(draft.text_vectors.values()))}
    if isinstance(draft, FittedModel):
        groups["unknown"] = {"familiarities": draft.familiarities, **draft.unknown}
        groups["copies"] = {} if draft.copy_links is None else {"links": draft.copy_links}
        groups |= {f"expert.{name}": state for name, state in draft.states.items()}
        CLASSIFIER_FORMAT.write(path, header_of(draft), ungrouped(groups))
    else:
        DRAFT_FORMAT.write(path, _draft_header(draft), ungrouped(groups))


def read_classifier(path: Path, runtime: Runtime, opened: Sequence[LoadedBackbone] = ()) -> FittedModel:
    """A backbone that is already ``opened`` is used if it is the file's."""
    header, groups = _read(CLASSIFIER_FORMAT, path)
    draft = _draft(path, header, groups, runtime, opened)
    fitted = FittedModel(
        **vars(draft),
        experts=[e for e in ensemble_members(header.choices.head, draft.sources) if e.name in header.weights],
        states={name: groups[f"expert.{name}"] for name in header.weights},
        weights=header.weights,
        framing=header.framing,
        familiarities=groups["unknown"]["familiarities"],
        copy_links=groups.get("copies", {}).get("links"),
        findings=header.findings,
        unknown={name: value for name, value in groups["unknown"].items() if name != "familiarities"},
    )
    fitted.warn_if_untrained()
    return fitted


def read_classifier_or_draft(path: Path, runtime: Runtime, opened: Sequence[LoadedBackbone] = ()) -> TrainingData:
    if _format_of(path) is CLASSIFIER_FORMAT:
        return read_classifier(path, runtime, opened)
    header, groups = _read(DRAFT_FORMAT, path)
    return _draft(path, header, groups, runtime, opened)


def read_findings(path: Path) -> tuple[Header, Gallery]:
    """What a report needs, without opening the backbone."""
    header, groups = _read(CLASSIFIER_FORMAT, path)
    return header, gallery_from(header.photos, groups)


def _read(file_format: FileFormat[AnyHeader], path: Path) -> tuple[AnyHeader, Groups]:
    header, tensors = file_format.read(path)
    built_in = header.choices.head in HEADS and not HEADS.plugins_of(header.choices.head)
    require_well_formed(path, header, layout_of(tensors), own_head=not built_in)
    return header, grouped(tensors)


def _format_of(path: Path) -> FileFormat[Any]:
    try:
        DRAFT_FORMAT.read_header(path)
    except FewsightError:
        return CLASSIFIER_FORMAT
    return DRAFT_FORMAT


def _draft_header(draft: TrainingData) -> DraftHeader:
    return DraftHeader(
        written_by=f"fewsight {__version__}",
        backbone=draft.source.name,
        revision=draft.source.revision,
        embedding=draft.source.embedding,
        pixel_rule=draft.pixel_rule,
        choices=draft.choices,
        photos=[(name, to_json(label), digest) for name, label, digest in draft.gallery.entries],
        empty_classes=tuple(map(to_json, draft.empty_classes)),
        other_backbones=tuple(
            StoredBackbone(name=source.name, revision=source.revision, embedding=source.embedding)
            for source in draft.sources[1:]
        ),
        descriptions=tuple((to_json(label), text) for label, text in draft.descriptions.items()),
        prompts=tuple(draft.text_vectors),
        unlabelled=draft.unlabelled.names_and_ids,
        negatives=draft.negatives.names_and_ids,
    )


def _draft(
    path: Path, header: DraftHeader, groups: Groups, runtime: Runtime, opened: Sequence[LoadedBackbone]
) -> TrainingData:
    sources: list[LoadedBackbone] = []
    for number, stored in enumerate(header.backbones):
        sources.append(_source(path, stored, groups.get(of_backbone("backbone", number), {}), runtime, opened, sources))
    return TrainingData(
        sources=tuple(sources),
        choices=header.choices,
        gallery=gallery_from(header.photos, groups),
        empty_classes=header.empty_classes,
        pixel_rule=header.pixel_rule,
        descriptions=dict(header.descriptions),
        text_vectors=dict(zip(header.prompts, groups.get("text", {}).get("vectors", []), strict=True)),
        unlabelled=without_labels(header.unlabelled, groups.get("unlabelled", {})),
        negatives=without_labels(header.negatives, groups.get("negatives", {})),
    )


def _source(
    path: Path,
    stored: StoredBackbone,
    contents: dict[str, Tensor],
    runtime: Runtime,
    opened: Sequence[LoadedBackbone],
    earlier: Sequence[LoadedBackbone],
) -> LoadedBackbone:
    files = {name: content.numpy().tobytes() for name, content in contents.items()}
    wanted = (stored.name, stored.revision, files, stored.embedding)
    for source in opened:
        if (source.name, source.revision, source.files, source.embedding) == wanted:
            return source
    try:
        adapted = earlier and ADAPTER_FILE in files
        source = with_adapter(earlier[0], files[ADAPTER_FILE]) if adapted else reload_backbone(*wanted)
    except Unreachable as error:
        raise FewsightError(
            f"{path}: its backbone is not on this machine. {error} To do without a network, run `fewsight update "
            f"{path.name} --embed-backbone` on a machine that has one, and bring that file here."
        ) from error
    except FewsightError as error:
        raise FewsightError(f"{path}: its backbone cannot be opened. {error}") from error
    source.run_classifier_on(runtime)
    return source


def gallery_groups(gallery: Gallery) -> Groups:
    """The tensors that hold a gallery in a file."""
    ids = [entry.id for entry in gallery.entries]
    return {"photos": gallery.tensors, "thumbnails": packed(gallery.thumbnails, ids)}


def without_labels(photos: Sequence[tuple[str, str]], tensors: dict[str, Tensor]) -> Gallery:
    return Gallery([SupportPhoto(name, None, digest) for name, digest in photos], tensors)


def gallery_from(photos: list[tuple[str, Any, str]], groups: Groups) -> Gallery:
    entries = [SupportPhoto(*photo) for photo in photos]
    thumbnails = unpacked(groups.get("thumbnails", {}), [entry.id for entry in entries])
    return Gallery(entries, groups.get("photos", {}), thumbnails)
