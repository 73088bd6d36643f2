"""Saving and loading episodes. The file refers to images by name, so it works with any copy of the data."""

from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fewsight.core.errors import FewsightError, counted, some
from fewsight.core.formats import FileFormat
from fewsight.core.settings import Settings
from fewsight.data.episodes import EMPTY, Episodes, ProtocolName, index_padded, padded
from fewsight.data.folders import ClassFiles
from fewsight.data.names import text_key

Position = Annotated[int, Field(ge=0, lt=2**31)]


class EpisodeList(Settings):
    """Stored episodes. ``support`` [E][N][K] and ``queries`` [E][Q] index ``images``, whose items are "class/file"."""

    protocol: ProtocolName = "episodes"
    seed: int = 0
    imbalance: float | None = None
    images: list[str]
    support: list[list[list[Position]]]
    queries: list[list[Position]]


EPISODES_FORMAT = FileFormat("episodes", 2, EpisodeList)


def check_episodes_destination(path: Path) -> None:
    if path.exists():
        try:
            EPISODES_FORMAT.read_json(path)
        except FewsightError:
            raise FewsightError(f"{path}: this exists and is not a list of episodes, so it is left alone.") from None


def write_episodes(
    path: Path, episodes: Episodes, classes: ClassFiles, protocol: ProtocolName, seed: int, imbalance: float | None
) -> None:
    def filled(indices: Tensor) -> list[int]:
        return indices[indices != EMPTY].tolist()

    used, names = episodes.images, classes.names
    support, queries, _ = episodes.renumbered(used)
    listed = EpisodeList(
        protocol=protocol,
        seed=seed,
        imbalance=imbalance,
        images=[names[row] for row in used.tolist()],
        support=[[filled(shots) for shots in ways if shots[0] != EMPTY] for ways in support],
        queries=list(map(filled, queries)),
    )
    EPISODES_FORMAT.write_json(path, listed, indent=None)


def listed_episodes(path: Path, listed: EpisodeList, classes: ClassFiles) -> Episodes:
    """Validate the episodes that were read from ``path``, and index them by the images of ``classes``."""
    row_of = {text_key(name): row for row, name in enumerate(classes.names)}
    if missing := [name for name in listed.images if text_key(name) not in row_of]:
        raise FewsightError(
            f"{path}: {classes.place} lacks {counted(len(missing), 'image')} of these: {some(missing)}."
        )
    complete = all(len(ways) > 1 and all(ways) for ways in listed.support) and all(listed.queries)
    if not complete or len(listed.support) != len(listed.queries) or len(listed.support) < 2:
        raise FewsightError(f"{path}: expected two or more episodes, each with queries and two or more classes.")
    support = padded([padded(list(map(torch.tensor, ways))) for ways in listed.support])
    queries = padded(list(map(torch.tensor, listed.queries)))
    if listed.protocol != "variable" and min(support.min(), queries.min()) == EMPTY:
        raise FewsightError(f"{path}: episodes must all have one size, unless the protocol is 'variable'.")
    if max(support.max(), queries.max()) >= len(listed.images):
        raise FewsightError(f"{path}: episodes must refer to images that the file lists.")

    rows = torch.tensor([row_of[text_key(name)] for name in listed.images])
    support, queries = index_padded(rows, support), index_padded(rows, queries)
    labels = torch.arange(len(classes.files)).repeat_interleave(torch.tensor(classes.counts))
    ways, has_query = index_padded(labels, support[..., 0]), queries != EMPTY
    matches = index_padded(labels, queries)[..., None] == ways[:, None]  # [E, Q, N]
    mixed = (labels[support] != ways[..., None]) & (support != EMPTY)
    ordered = torch.cat([support.flatten(1), queries], 1).sort().values
    for invalid, problem in (
        (mixed.any((1, 2)), "has shots of different classes in one way"),
        (((matches.sum(-1) != 1) & has_query).any(1), "has a query whose class is not exactly one of its ways"),
        (((ordered.diff() == 0) & (ordered[:, 1:] != EMPTY)).any(1), "uses an image twice"),
    ):
        if invalid.any():
            raise FewsightError(f"{path}: episode {int(invalid.nonzero()[0])} {problem}.")
    return Episodes(support, queries, matches.byte().argmax(-1).where(has_query, EMPTY))
