"""How often fewsight and EasyFSL 1.5 give different answers, for the ten methods that they share.

    python benchmarks/agreement.py data/cifar_fs

Both get the same features, episodes and weights, with EasyFSL's settings where ours can take them. Where the two differ
by design, the stated difference is then taken out of EasyFSL, to show that nothing else is left.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from easyfsl import methods as peer
from easyfsl.modules import MultiHeadAttention
from measuring import command_line, save_result
from torch import Tensor, nn
from torch.nn.functional import normalize

import fewsight
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes
from fewsight.evaluation.protocol import Protocol
from fewsight.methods import HEADS

WAYS, SHOTS, WIDTH = 5, 5, 256


class Pair(NamedTuple):
    ours: Any
    theirs: Any
    difference: str = ""
    undo: Callable[[Any, Any], object] | None = None


def head(name: str, shape: tuple[int, int, int] = (WIDTH, 1, 1), **settings: Any) -> Any:
    return HEADS[name](fewsight.FeatureShape(*shape), HEADS[name].Settings(**settings))


def matching() -> Pair:
    ours, theirs = (
        head("matchingnet", full_context=True, scale=10, clamp=False),
        peer.MatchingNetworks(feature_dimension=WIDTH),
    )
    theirs.query_features_encoding_cell, encode = ours.reader, theirs.encode_query_features
    both = {"_l0": ours.forwards, "_l0_reverse": ours.backwards}
    theirs.support_features_encoder.load_state_dict(
        {k + end: v for end, cell in both.items() for k, v in cell.state_dict().items()}
    )
    why = "Its query is not scaled to unit length; the paper uses the cosine."
    return Pair(
        ours, theirs, why, lambda _, t: setattr(t, "encode_query_features", lambda q: 10 * normalize(encode(q)))
    )


def feat() -> Pair:
    ours, attention = head("feat"), MultiHeadAttention(1, WIDTH, WIDTH, WIDTH)
    attention.w_qs, attention.w_ks, attention.w_vs, attention.fc = ours.query, ours.key, ours.value, ours.output
    return Pair(ours, peer.FEAT(attention_module=attention))


def relation() -> Pair:
    ours = head("relationnet", (64, 2, 2), shots="mean")
    return Pair(ours, peer.RelationNetworks(feature_dimension=64, relation_module=nn.Sequential(ours.first, ours.rest)))


def half_squared(_: Any, theirs: Any) -> None:
    theirs.cosine_distance_to_prototypes = lambda points: -torch.cdist(points, theirs.prototypes).square() / 2


def shifting(_: Any, theirs: Any) -> None:
    compute = theirs.compute_features
    theirs.register_forward_pre_hook(
        lambda _, q: compute(q[0]) - compute(q[0]).mean(0) + theirs.support_features.mean(0)
    )
    theirs.register_forward_pre_hook(lambda *_: setattr(theirs, "feature_normalization", None))
    theirs.register_forward_hook(lambda *_: setattr(theirs, "feature_normalization", 2))


def unrectified(ours: Any, theirs: Any) -> None:
    ours.settings, theirs.rectify_prototypes = ours.settings.model_copy(update={"rectify": False}), lambda **_: None


def rescaling(_: Any, theirs: Any) -> None:
    compute, theirs.feature_normalization = theirs.compute_features, None
    theirs.compute_features = lambda features: normalize(compute(features))


def pairs(centre: Tensor) -> Iterator[tuple[str, Pair]]:
    unit, centred = {"feature_normalization": 2}, {"feature_normalization": 2, "feature_centering": centre}
    yield "protonet", Pair(head("protonet"), peer.PrototypicalNetworks())
    yield "feat", feat()
    yield "relationnet", relation()
    why = "It scales to unit length before the power; the paper does so after it."
    yield "ptmap", Pair(head("ptmap", centre=False, rounds=10), peer.PTMAP(**unit), why, rescaling)
    yield "matchingnet", matching()
    why = "It takes the cosine to each mean; the paper takes the distance, and does not rescale the mean."
    yield "simpleshot", Pair(head("simpleshot"), peer.SimpleShot(**centred), why, half_squared)
    why = "Its logits are cosines; the paper's are squared distances."
    yield "tim", Pair(head("tim", steps=50, scale=10, shot_weight=1), peer.TIM(**unit), why, half_squared)
    why = "It scores the queries without their shift; the paper shifts them."
    yield "bdcspn", Pair(head("bdcspn", sharpness=1, gathered=75), peer.BDCSPN(**unit), why, shifting)
    why = "It rectifies as its BD-CSPN does; the authors weigh by a softmax over the classes. Taken out of both."
    yield "laplacianshot", Pair(head("laplacianshot"), peer.LaplacianShot(**centred), why, unrectified)
    why = "Its Finetune moves the prototypes with Adam; the paper fits a new layer with SGD."
    yield "baselinepp", Pair(head("baselinepp", scale=10), peer.Finetune(temperature=10), why)


def disagreements(pair: Pair, support: Tensor, queries: Tensor) -> int:
    """How many answers differ. ``support`` [E, N, K, *F] and ``queries`` [E, Q, *F] are backbone features."""

    def embedded(values: Tensor, axes: int) -> Tensor:
        flat = values.flatten(0, axes - 1)
        return pair.ours.embed(fewsight.Features(flat, flat)).unflatten(0, values.shape[:axes])

    mask, theirs = torch.ones(support.shape[:3], dtype=torch.bool), []
    ours = pair.ours.eval()(embedded(support, 3), mask, embedded(queries, 2)).argmax(-1)
    for shots, episode_queries in zip(support, queries, strict=True):
        pair.theirs.eval().process_support_set(shots.flatten(0, 1), torch.arange(WAYS).repeat_interleave(SHOTS))
        theirs.append(pair.theirs(episode_queries).argmax(-1))
    return int((ours != torch.stack(theirs)).sum())


@torch.no_grad()
def main(data: Path) -> None:
    torch.manual_seed(0)
    encoder, classes = fewsight.load_model("protonet-conv4-cifar-fs").encoder, list_classes(data / "val")
    images = decode_classes(classes, encoder.preprocessing)
    maps = torch.cat([encoder(images.take(batch)).grid for batch in torch.arange(len(images.pixels)).split(64)])
    episodes, rows = Protocol(WAYS, SHOTS, 15, 100, 0).draw(images.counts), []
    centre = maps.flatten(1).mean(0)
    for name, pair in pairs(centre):
        pair.ours.observe_base(centre[None])
        features = maps if name == "relationnet" else maps.flatten(1)
        episode = features[episodes.support], features[episodes.queries]
        row = {"Method": f"`{name}`", "Different answers": disagreements(pair, *episode)}
        row |= {"How EasyFSL differs": pair.difference, "Without that": None}
        if pair.undo:
            pair.undo(pair.ours, pair.theirs)
            row["Without that"] = disagreements(pair, *episode)
        rows.append(row)
    budget = f"100 {WAYS}-way {SHOTS}-shot episodes of validation classes, with {episodes.queries.numel():,} queries"
    save_result("agreement", rows, budget=budget, seeds=[0])


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
