"""Edits of what a classifier's file holds beside its photos."""

from dataclasses import dataclass, replace

from fewsight.classifier.draft import Draft
from fewsight.classifier.fitting import with_choices


@dataclass(frozen=True)
class KeepThumbnails:
    """Keep a thumbnail of each photo that is added from now on, or drop all that there are."""

    keep: bool

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        if self.keep == draft.choices.thumbnails:
            return draft, ""
        return with_choices(draft, thumbnails=self.keep), "keep thumbnails" if self.keep else "drop the thumbnails"


@dataclass(frozen=True)
class EmbedBackbone:
    """Put the backbones from the hub into the file, which then opens with no network."""

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        sources = tuple(source.with_files() for source in draft.sources)
        if all(new is old for new, old in zip(sources, draft.sources, strict=True)):
            return draft, ""
        return replace(draft, sources=sources), "embed the backbone"
