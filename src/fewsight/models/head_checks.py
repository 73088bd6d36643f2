"""The contract suite for heads. Each check gets a new fixture and raises if it fails. Users see its name."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor
from torch.testing import assert_close

from fewsight.core.errors import FewsightError
from fewsight.core.features import Features
from fewsight.core.recipe import Data, Part, Recipe, Stage
from fewsight.methods import ClassTexts, Lesson, State
from fewsight.methods.base import score_in_chunks
from fewsight.methods.ops.vectors import unit
from fewsight.models.network import FewShotModel, head_part

Check = Callable[["HeadFixture"], None]

HEAD_CHECKS: list[Check] = []
E, N, K, Q = 2, 4, 3, 6
_SIDE = 16
_BACKBONE = Part(name="conv4", widths=[6, 8], pool_after=[1, 2], unpadded=[2], leak=0.3)  # type: ignore[call-arg]
_TOLERANCE = 1e-7


def check_head(method: str, overrides: Mapping[str, Any] | None = None) -> None:
    """Run the contract suite on a registered head.

    The head is put on a tiny network and given random episodes. The suite checks, among other things, that masked
    slots change nothing, that the declared `Traits` are true, and that training gives finite gradients.

    Args:
        method: The head's registered name.
        overrides: Settings that differ from the defaults, such as `{"head.scale": 4}`.

    Raises:
        FewsightError: If the head fails any check. The message names each one.

    Example:
        ```python
        fewsight.check_head("protonet", {"head.temperature": 4})
        ```
    """
    if failed := failed_checks(method, overrides):
        lines = "".join(f"\n  {check}: {cause}" for check, cause in failed.items())
        raise FewsightError(f"The method '{method}' fails {len(failed)} of {len(HEAD_CHECKS)} checks:{lines}")


def failed_checks(method: str, overrides: Mapping[str, Any] | None = None) -> dict[str, str]:
    """The checks that a registered head fails, each with what went wrong."""
    part, failed = head_part(Part(name=method), overrides), {}
    for check in HEAD_CHECKS:
        try:
            with torch.random.fork_rng([]), torch.no_grad():
                check(HeadFixture(part))
        except Exception as error:  # a user's head may fail in any way
            cause = " ".join(str(error).split())[:300]
            failed[check.__name__.replace("_", " ")] = f"{type(error).__name__}: {cause}"
    return failed


class HeadFixture:
    """A head on a tiny network with an 8 × 3 × 3 map, and random episodes. Float64 keeps rounding errors small."""

    def __init__(self, head: Part, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self.part = head
        self.model = FewShotModel.from_recipe(Recipe(backbone=_BACKBONE, head=head, data=Data(image_size=_SIDE)))
        self.model.double().eval()
        self.head = self.model.head

    def pixels(self, *axes: int) -> Tensor:
        """[*axes, 3, S, S]. The images differ in colour and contrast too, which survive pooling."""
        noise, tint = (torch.randn(*axes, 3, side, side, dtype=torch.float64) for side in (_SIDE, 1))
        return 3 * (noise + tint)

    def features(self, pixels: Tensor) -> Features:
        return self.model.encoder.run(pixels.flatten(0, -4))

    def embed(self, pixels: Tensor) -> Tensor:
        """[*axes, 3, S, S] -> [*axes, *F]."""
        return self.head.embed(self.features(pixels)).unflatten(0, pixels.shape[:-3])

    @cached_property
    def episode(self) -> tuple[Tensor, Tensor, Tensor]:
        """Support, mask and queries. Some classes have fewer shots than others."""
        mask = torch.ones(E, N, K, dtype=torch.bool)
        mask[0, 1, 1:] = mask[1, 2, 0] = False
        return self.embed(self.pixels(E, N, K)), mask, self.embed(self.pixels(E, Q))

    def new_texts(self, episodes: int, ways: int) -> ClassTexts:
        return ClassTexts(unit(torch.randn(episodes, ways, self.head.shape.channels, dtype=torch.float64)), 10.0)

    @cached_property
    def texts(self) -> ClassTexts:
        return self.new_texts(E, N)

    def fit(self, support: Tensor, mask: Tensor, texts: ClassTexts | None = None) -> State:
        """A head that needs names gets ``texts``, which by default are those of ``episode``."""
        if self.head.traits.needs_names:
            return self.head.fit_with_names(support, mask, (texts or self.texts).to(support.dtype))
        return self.head.fit(support, mask)

    def run(self, support: Tensor, mask: Tensor, queries: Tensor, texts: ClassTexts | None = None) -> Tensor:
        """The head's scores, with ``texts`` as for ``fit``."""
        names = [(texts or self.texts).to(support.dtype)] if self.head.traits.needs_names else []
        return self.head(support, mask, queries, *names)

    @cached_property
    def scores(self) -> Tensor:
        return self.run(*self.episode)


def _check(check: Check) -> Check:
    HEAD_CHECKS.append(check)
    return check


def _close(a: Tensor, b: Tensor) -> None:
    assert_close(a, b, rtol=_TOLERANCE, atol=_TOLERANCE)


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return load(save({name: value.detach().contiguous().clone() for name, value in tensors.items()}))


@_check
def any_ways_and_shots_give_finite_scores(fixture: HeadFixture) -> None:
    for ways, shots, queries in ((2, 1, 1), (fixture.head.traits.most_ways or 20, 1, Q), (3, 7, Q)):
        mask = torch.ones(1, ways, shots, dtype=torch.bool)
        support, texts = fixture.embed(fixture.pixels(1, ways, shots)), fixture.new_texts(1, ways)
        scores = fixture.run(support, mask, fixture.embed(fixture.pixels(1, queries)), texts)
        _require(scores.shape == (1, queries, ways), f"the scores are {list(scores.shape)}, not {[1, queries, ways]}")
        _require(scores.isfinite().all(), f"a score is NaN or infinite with {ways} ways and {shots} shots")


@_check
def scores_follow_the_shots_and_the_query(fixture: HeadFixture) -> None:
    """A head that needs names must follow those, and may ignore the shots."""
    support, mask, queries = fixture.episode
    changed = {"query": fixture.run(support, mask, queries.flip(0))}
    if fixture.head.traits.needs_names:
        changed["names"] = fixture.run(support, mask, queries, fixture.new_texts(E, N))
    else:
        changed["shots"] = fixture.run(support.flip(0), mask, queries)
    for name, scores in changed.items():
        _require(not torch.equal(scores, fixture.scores), f"the scores ignore the {name}")


@_check
def batched_episodes_equal_single_ones(fixture: HeadFixture) -> None:
    support, mask, queries = fixture.episode
    singles = [fixture.run(support[[e]], mask[[e]], queries[[e]], fixture.texts.of([e])) for e in range(E)]
    _close(fixture.scores, torch.cat(singles))


@_check
def junk_in_masked_slots_changes_nothing(fixture: HeadFixture) -> None:
    support, mask, queries = fixture.episode
    for junk in (1e6, torch.nan):
        _close(fixture.run(support.index_put((~mask,), support.new_tensor(junk)), mask, queries), fixture.scores)


@_check
def a_masked_slot_equals_no_slot(fixture: HeadFixture) -> None:
    support, _, queries = fixture.episode
    for shots in (1, 2):
        mask = (torch.arange(K) < shots).expand(E, N, K)
        _close(fixture.run(support, mask, queries), fixture.run(support[:, :, :shots], mask[:, :, :shots], queries))


@_check
def only_a_transductive_head_looks_at_other_queries(fixture: HeadFixture) -> None:
    support, mask, queries = fixture.episode
    parted = torch.cat([fixture.run(support, mask, part) for part in queries.split([1, Q - 1], dim=1)], 1)
    same = torch.allclose(parted, fixture.scores, rtol=_TOLERANCE, atol=_TOLERANCE)
    _require(
        same or fixture.head.traits.transductive, "other queries change a score; declare Traits(transductive=True)"
    )
    _require(not (same and fixture.head.traits.transductive), "it is declared transductive, but is not")


@_check
def chunks_of_queries_change_nothing(fixture: HeadFixture) -> None:
    support, mask, queries = fixture.episode
    _close(score_in_chunks(fixture.head, fixture.fit(support, mask), queries, 2), fixture.scores)


@_check
def the_order_of_queries_changes_nothing(fixture: HeadFixture) -> None:
    support, mask, queries = fixture.episode
    _close(fixture.run(support, mask, queries.flip(1)).flip(1), fixture.scores)


@_check
def the_order_of_classes_and_shots_matters_only_to_an_ordered_head(fixture: HeadFixture) -> None:
    (support, mask, queries), order = fixture.episode, torch.tensor([2, 0, 3, 1])
    if not fixture.head.traits.ordered:
        texts = fixture.texts.of((slice(None), order))
        _close(
            fixture.run(support[:, order].flip(2), mask[:, order].flip(2), queries, texts), fixture.scores[..., order]
        )


@_check
def a_classwise_head_ignores_other_classes(fixture: HeadFixture) -> None:
    support, mask, queries = fixture.episode
    if fixture.head.traits.classwise:
        texts = fixture.texts.of((slice(None), slice(1, 3)))
        _close(fixture.run(support[:, 1:3], mask[:, 1:3], queries, texts), fixture.scores[..., 1:3])


@_check
def an_embedding_depends_on_its_image_alone(fixture: HeadFixture) -> None:
    pixels = fixture.pixels(3)
    _close(fixture.embed(pixels), torch.cat([fixture.embed(image[None]) for image in pixels]))


@_check
def scoring_leaves_no_trace(fixture: HeadFixture) -> None:
    weights, attributes = _copied(fixture.model.state_dict()), set(vars(fixture.head))
    support, mask, queries = fixture.episode
    state = fixture.fit(support, mask)
    first = fixture.head.score(state, queries)
    fixture.run(support.flip(1), mask.flip(1), queries.flip(0))
    _require(torch.equal(fixture.head.score(state, queries), first), "scoring twice gives different answers")
    assert_close(dict(fixture.model.state_dict()), weights, rtol=0, atol=0)
    _require(set(vars(fixture.head)) == attributes, "the head keeps something of an episode on itself")


@_check
def weights_and_state_survive_saving(fixture: HeadFixture) -> None:
    (support, mask, queries), twin = fixture.episode, HeadFixture(fixture.part, seed=1)
    twin.model.load_state_dict(_copied(fixture.model.state_dict()))
    _close(twin.head.score(_copied(fixture.fit(support, mask)), queries), fixture.scores)


@_check
def training_gives_finite_gradients(fixture: HeadFixture) -> None:
    """Also for blank images, whose descriptors have no direction. A head may learn from the base batch alone."""
    if fixture.head.traits.needs_names:  # it is never trained
        return
    for blank in (False, True):
        pixels = fixture.pixels(E, N * K + Q)
        if blank:
            pixels[:, [0, -1]] = 0
        fixture.model.train().encoder.train(not blank)  # batch statistics would move a blank map away from zero
        with torch.enable_grad():
            _require_finite_training(fixture, _training_losses(fixture, pixels))


@_check
def autocast_changes_nothing(fixture: HeadFixture) -> None:
    """The backbone may run in half precision. From the same features, the head must give the same scores."""
    support, mask, queries = fixture.episode
    fixture.model.float()
    support, queries, texts = support.bfloat16(), queries.bfloat16(), fixture.texts.to(torch.bfloat16)
    expected = fixture.run(support.float(), mask, queries.float(), texts)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(fixture.head.score(fixture.fit(support, mask, texts), queries), expected)
    if fixture.head.traits.needs_names:
        return
    fixture.model.train()
    with torch.enable_grad():
        with torch.autocast("cpu", torch.bfloat16):
            losses = _training_losses(fixture, fixture.pixels(E, N * K + Q).float())
        _require_finite_training(fixture, losses)


def _training_losses(fixture: HeadFixture, pixels: Tensor) -> list[Tensor]:
    """The head's losses on the episodes in ``pixels`` [E, N·K + Q, 3, S, S], and on a batch of their images."""
    head, labels = fixture.head, torch.arange(N).expand(E, N)
    classifier = head.base_classifier(N).to(pixels.dtype)
    support, queries = fixture.embed(pixels).split([N * K, Q], dim=1)
    lesson = Lesson(
        support=support.unflatten(1, (N, K)),
        mask=torch.ones(E, N, K, dtype=torch.bool),
        queries=queries,
        targets=torch.arange(Q).expand(E, Q) % N,
        support_pixels=pixels[:, : N * K].unflatten(1, (N, K)),
        classes=labels,
        base_classifier=classifier,
        progress=0.5,
    )
    inputs = head.base_input(fixture.features(pixels[:, :N]))
    return [*head.training_losses(lesson).values(), head.base_loss(classifier, inputs, labels.flatten(), Stage(), None)]


def _require_finite_training(fixture: HeadFixture, losses: list[Tensor]) -> None:
    torch.stack(losses).sum().backward()
    gradients = [weight.grad for weight in fixture.model.parameters() if weight.grad is not None]
    _require(all(part.isfinite().all() for part in [*losses, *gradients]), "a loss or gradient is NaN or infinite")
