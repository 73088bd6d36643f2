"""Validation during training: the accuracy on fixed episodes of the validation classes."""

from fewsight.core.errors import UsageError
from fewsight.core.recipe import Train
from fewsight.data.decoded import ImageSet
from fewsight.data.episodes import Stream, draw_episodes
from fewsight.evaluation.protocol import MAX_IMAGE_DRAWS
from fewsight.evaluation.runner import predict_episodes, score_episodes
from fewsight.models.network import FewShotModel
from fewsight.training.frozen_features import FrozenFeatures

_SEED = 0  # not the run's seed, so that all runs are validated on the same episodes


def require_bounded_validation(train: Train) -> None:
    if (
        train.validate_every
        and train.validation_episodes * train.ways * (train.shots + train.queries) > MAX_IMAGE_DRAWS
    ):
        raise UsageError(
            f"train.validation_episodes × ways × (shots + queries) is over the limit of {MAX_IMAGE_DRAWS:,}."
        )


def validation_ways(train: Train, classes: int) -> int:
    """The training ways, or fewer if there are not that many validation classes."""
    return max(2, min(train.ways, classes))


class Validation:
    def __init__(self, images: ImageSet, train: Train, frozen: FrozenFeatures | None = None) -> None:
        self.images, self.frozen = images, frozen
        ways = validation_ways(train, len(images.classes))
        self.episodes = draw_episodes(
            images.counts,
            range(train.validation_episodes),
            ways,
            train.shots,
            train.queries,
            _SEED,
            Stream.EVALUATION,
        )

    def __call__(self, model: FewShotModel) -> float:
        """The accuracy in percent of a model that is being trained."""
        if self.frozen is None:
            predictions = predict_episodes(model.eval(), self.images, self.episodes, visible=False)
        else:
            used = self.episodes.images.unique()
            embeddings, episodes = self.frozen.embed(model.eval(), used), self.episodes.renumbered(used)
            labels = self.images.labels[used]
            predictions = score_episodes(model.head, embeddings, labels, episodes, model.device, visible=False)
        return 100 * (predictions == self.episodes.targets).double().mean().item()
