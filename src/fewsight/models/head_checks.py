"""A head on a tiny network, with random episodes.

The promises. Each takes a new trial, and raises if it is broken. Its name is what the user reads.

What every head promises, as checks that anyone can run on their own.
"""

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

E, N, K, Q = 2, 4, 3, 6
_SIDE = 16
_BACKBONE = Part(name="conv4", widths=[6, 8], pool_after=[1, 2], unpadded=[2], leak=0.3)  # type: ignore[call-arg]


class Trial:
    """The map is 8 × 3 × 3. All is in float64, so that what differs by more than rounding is a fault."""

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


Promise = Callable[[Trial], None]
PROMISES: list[Promise] = []
_TOLERANCE = 1e-7


def _promise(check: Promise) -> Promise:
    PROMISES.append(check)
    return check


def _close(a: Tensor, b: Tensor) -> None:
    assert_close(a, b, rtol=_TOLERANCE, atol=_TOLERANCE)


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return load(save({name: value.detach().contiguous().clone() for name, value in tensors.items()}))


@_promise
def any_ways_and_shots_give_finite_scores(trial: Trial) -> None:
    for ways, shots, queries in ((2, 1, 1), (trial.head.traits.most_ways or 20, 1, Q), (3, 7, Q)):
        mask = torch.ones(1, ways, shots, dtype=torch.bool)
        support, texts = trial.embed(trial.pixels(1, ways, shots)), trial.new_texts(1, ways)
        scores = trial.run(support, mask, trial.embed(trial.pixels(1, queries)), texts)
        _require(scores.shape == (1, queries, ways), f"the scores are {list(scores.shape)}, not {[1, queries, ways]}")
        _require(scores.isfinite().all(), f"a score is NaN or infinite with {ways} ways and {shots} shots")


@_promise
def scores_follow_the_shots_and_the_query(trial: Trial) -> None:
    """A head that needs names must follow those, and may ignore the shots."""
    support, mask, queries = trial.episode
    changed = {"query": trial.run(support, mask, queries.flip(0))}
    if trial.head.traits.needs_names:
        changed["names"] = trial.run(support, mask, queries, trial.new_texts(E, N))
    else:
        changed["shots"] = trial.run(support.flip(0), mask, queries)
    for name, scores in changed.items():
        _require(not torch.equal(scores, trial.scores), f"the scores ignore the {name}")


@_promise
def batched_episodes_equal_single_ones(trial: Trial) -> None:
    support, mask, queries = trial.episode
    singles = [trial.run(support[[e]], mask[[e]], queries[[e]], trial.texts.of([e])) for e in range(E)]
    _close(trial.scores, torch.cat(singles))


@_promise
def junk_in_masked_slots_changes_nothing(trial: Trial) -> None:
    support, mask, queries = trial.episode
    for junk in (1e6, torch.nan):
        _close(trial.run(support.index_put((~mask,), support.new_tensor(junk)), mask, queries), trial.scores)


@_promise
def a_masked_slot_equals_no_slot(trial: Trial) -> None:
    support, _, queries = trial.episode
    for shots in (1, 2):
        mask = (torch.arange(K) < shots).expand(E, N, K)
        _close(trial.run(support, mask, queries), trial.run(support[:, :, :shots], mask[:, :, :shots], queries))


@_promise
def only_a_transductive_head_looks_at_other_queries(trial: Trial) -> None:
    support, mask, queries = trial.episode
    parted = torch.cat([trial.run(support, mask, part) for part in queries.split([1, Q - 1], dim=1)], 1)
    same = torch.allclose(parted, trial.scores, rtol=_TOLERANCE, atol=_TOLERANCE)
    _require(same or trial.head.traits.transductive, "other queries change a score; declare Traits(transductive=True)")
    _require(not (same and trial.head.traits.transductive), "it is declared transductive, but is not")


@_promise
def chunks_of_queries_change_nothing(trial: Trial) -> None:
    support, mask, queries = trial.episode
    _close(score_in_chunks(trial.head, trial.fit(support, mask), queries, 2), trial.scores)


@_promise
def the_order_of_queries_changes_nothing(trial: Trial) -> None:
    support, mask, queries = trial.episode
    _close(trial.run(support, mask, queries.flip(1)).flip(1), trial.scores)


@_promise
def the_order_of_classes_and_shots_matters_only_to_an_ordered_head(trial: Trial) -> None:
    (support, mask, queries), order = trial.episode, torch.tensor([2, 0, 3, 1])
    if not trial.head.traits.ordered:
        texts = trial.texts.of((slice(None), order))
        _close(trial.run(support[:, order].flip(2), mask[:, order].flip(2), queries, texts), trial.scores[..., order])


@_promise
def a_classwise_head_ignores_other_classes(trial: Trial) -> None:
    support, mask, queries = trial.episode
    if trial.head.traits.classwise:
        texts = trial.texts.of((slice(None), slice(1, 3)))
        _close(trial.run(support[:, 1:3], mask[:, 1:3], queries, texts), trial.scores[..., 1:3])


@_promise
def an_embedding_depends_on_its_image_alone(trial: Trial) -> None:
    pixels = trial.pixels(3)
    _close(trial.embed(pixels), torch.cat([trial.embed(image[None]) for image in pixels]))


@_promise
def scoring_leaves_no_trace(trial: Trial) -> None:
    weights, attributes = _copied(trial.model.state_dict()), set(vars(trial.head))
    support, mask, queries = trial.episode
    state = trial.fit(support, mask)
    first = trial.head.score(state, queries)
    trial.run(support.flip(1), mask.flip(1), queries.flip(0))
    _require(torch.equal(trial.head.score(state, queries), first), "scoring twice gives different answers")
    assert_close(dict(trial.model.state_dict()), weights, rtol=0, atol=0)
    _require(set(vars(trial.head)) == attributes, "the head keeps something of an episode on itself")


@_promise
def weights_and_state_survive_saving(trial: Trial) -> None:
    (support, mask, queries), twin = trial.episode, Trial(trial.part, seed=1)
    twin.model.load_state_dict(_copied(trial.model.state_dict()))
    _close(twin.head.score(_copied(trial.fit(support, mask)), queries), trial.scores)


@_promise
def training_gives_finite_gradients(trial: Trial) -> None:
    """Also for blank images, whose descriptors have no direction. A head may learn from the ordinary batch alone."""
    if trial.head.traits.needs_names:  # it is never trained
        return
    for blank in (False, True):
        pixels = trial.pixels(E, N * K + Q)
        if blank:
            pixels[:, [0, -1]] = 0
        trial.model.train().encoder.train(not blank)  # batch statistics would move a blank map away from zero
        with torch.enable_grad():
            _require_finite_training(trial, _training_losses(trial, pixels))


@_promise
def autocast_changes_nothing(trial: Trial) -> None:
    """The backbone may run in half precision. From the same features, the head must give the same scores."""
    support, mask, queries = trial.episode
    trial.model.float()
    support, queries, texts = support.bfloat16(), queries.bfloat16(), trial.texts.to(torch.bfloat16)
    expected = trial.run(support.float(), mask, queries.float(), texts)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(trial.head.score(trial.fit(support, mask, texts), queries), expected)
    if trial.head.traits.needs_names:
        return
    trial.model.train()
    with torch.enable_grad():
        with torch.autocast("cpu", torch.bfloat16):
            losses = _training_losses(trial, trial.pixels(E, N * K + Q).float())
        _require_finite_training(trial, losses)


def _training_losses(trial: Trial, pixels: Tensor) -> list[Tensor]:
    """The head's losses on the episodes in ``pixels`` [E, N·K + Q, 3, S, S], and on a batch of their images."""
    head, labels = trial.head, torch.arange(N).expand(E, N)
    classifier = head.base_classifier(N).to(pixels.dtype)
    support, queries = trial.embed(pixels).split([N * K, Q], dim=1)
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
    inputs = head.base_input(trial.features(pixels[:, :N]))
    return [*head.training_losses(lesson).values(), head.base_loss(classifier, inputs, labels.flatten(), Stage(), None)]


def _require_finite_training(trial: Trial, losses: list[Tensor]) -> None:
    torch.stack(losses).sum().backward()
    gradients = [weight.grad for weight in trial.model.parameters() if weight.grad is not None]
    _require(all(part.isfinite().all() for part in [*losses, *gradients]), "a loss or gradient is NaN or infinite")


def broken_promises(method: str, overrides: Mapping[str, Any] | None = None) -> dict[str, str]:
    """The promises that a registered head does not keep, each with what went wrong."""
    part, broken = head_part(Part(name=method), overrides), {}
    for promise in PROMISES:
        try:
            with torch.random.fork_rng([]), torch.no_grad():
                promise(Trial(part))
        except Exception as error:  # a user's head may fail in any way
            cause = " ".join(str(error).split())[:300]
            broken[promise.__name__.replace("_", " ")] = f"{type(error).__name__}: {cause}"
    return broken


def check_head(method: str, overrides: Mapping[str, Any] | None = None) -> None:
    """Run the contract suite on a registered head.

    The head is put on a tiny network and given random episodes. The suite checks, among other things, that masked
    slots change nothing, that the declared `Traits` are true, and that training gives finite gradients.

    Args:
        method: The head's registered name.
        overrides: Settings that differ from the defaults, such as `{"head.scale": 4}`.

    Raises:
        FewsightError: If the head breaks any promise. The message names each one.

    Example:
        ```python
        def test_my_head():
            fewsight.check_head("medoid", {"head.scale": 4})
        ```
    """
    if broken := broken_promises(method, overrides):
        lines = "".join(f"\n  {promise}: {cause}" for promise, cause in broken.items())
        raise FewsightError(f"The method '{method}' breaks {len(broken)} of {len(PROMISES)} promises:{lines}")
