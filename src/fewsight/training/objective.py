"""The losses of one training step: the head's on episodes, and those of the base batch."""

from collections.abc import Iterator
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.device import to_device
from fewsight.core.errors import FewsightError
from fewsight.core.features import Features
from fewsight.core.recipe import Recipe, Span, Stage, plan_stages, stage_augment, usable_stages
from fewsight.data.augment import augment, crop_files
from fewsight.data.decoded import ImageSet
from fewsight.data.episodes import Episodes, Stream, draw_batch, draw_episodes
from fewsight.evaluation.runner import class_means
from fewsight.methods import Lesson
from fewsight.models.network import FewShotModel
from fewsight.training.base_batch import (
    Teacher,
    batch_rotations,
    class_losses,
    mixup_loss,
    rotate_each,
    rotation_losses,
)
from fewsight.training.distributed import head_share, shared_features
from fewsight.training.frozen_features import FrozenFeatures


class Objective(nn.Module):
    """Computes a step's losses. It holds the model, and the layers and teacher that only training needs."""

    def __init__(
        self,
        model: FewShotModel,
        images: ImageSet,
        recipe: Recipe,
        seed: int,
        earlier_steps: int = 0,
        frozen: FrozenFeatures | None = None,
    ) -> None:
        """Random draws are numbered from ``earlier_steps``, so that a run does not repeat its source's batches.

        With ``frozen`` features, the images' pixels are never read.
        """
        super().__init__()
        self.earlier_steps, self.frozen = earlier_steps, frozen
        self.model, self.images, self.recipe, self.seed = model, images, recipe, seed
        self.spans, stages = plan_stages(recipe), usable_stages(recipe)
        self.base_classes = len(images.classes) * (4 if any(stage.turned_classes for stage in stages) else 1)
        self.base_classifier = model.head.base_classifier(self.base_classes)
        if not (recipe.train.base_batch or recipe.train.base_on_queries or model.head.traits.uses_base_classifier):
            self.base_classifier = nn.Identity()
        if any(stage.rotated for stage in stages):
            self.turn_classifier = nn.Linear(model.encoder.shape.channels, 4)
        self.teacher = Teacher(model, self.base_classifier) if any(s.teacher != "none" for s in stages) else None

    def span(self, step: int) -> Span:
        return next(span for span in self.spans if step in span.steps)

    def training_only_layers(self) -> Iterator[tuple[str, nn.Module]]:
        return ((name, layer) for name, layer in self.named_children() if layer is not self.model)

    def needs_at_start(self, layer: str) -> bool:
        """Whether the first step needs this one of ``training_only_layers`` to be trained already."""
        if not self.recipe.train.steps or (first := self.span(0)).stage.teacher == "none":
            return False
        return layer == ("teacher" if first.steps.start < 0 else "base_classifier")

    def begin(self, span: Span) -> None:
        """Set up a stage, before its first step."""
        if self.teacher is not None and span.stage.teacher != "none":
            self.teacher.copy_from(self.model, self.base_classifier)
        if span.stage.teacher == "distil":
            student = FewShotModel.from_recipe(self.recipe)
            student.encoder.backbone.load_pretrained()
            self.model.load_state_dict(student.state_dict())
            self.base_classifier.load_state_dict(student.head.base_classifier(self.base_classes).state_dict())
        if span is next((each for each in self.spans if each.stage.episodes), None):
            self.observe_base_classes("before_episodes")

    def observe_base_classes(self, moment: str) -> None:
        """Give the head the base classes' mean embeddings, if it asks for them at this ``moment``."""
        if self.model.head.traits.observes_base == moment:
            means_of = self.frozen.class_means if self.frozen else class_means
            self.model.head.observe_base(means_of(self.model.eval(), self.images))

    def set_modes(self, stage: Stage) -> None:
        self.train()
        self.model.encoder.train(stage.freeze == "nothing")
        if self.teacher is not None:
            self.teacher.eval()

    def forward(self, step: int) -> dict[str, Tensor]:
        """The weighted losses of a step, by name. Step 0 is the first."""
        train, span = self.recipe.train, self.span(step)
        stage, losses, batch_features = span.stage, {}, None
        draw = self.earlier_steps + step
        batch = draw_batch(len(self.images.labels), train.base_batch if stage.batch else 0, draw, self.seed)
        rotations = batch_rotations(len(batch), stage.turned_classes)
        if stage.episodes:
            numbers = range(draw * train.episodes_per_step, (draw + 1) * train.episodes_per_step)
            size = (train.ways, train.shots, train.queries)
            episodes = draw_episodes(self.images.counts, numbers, *size, self.seed, Stream.TRAINING)
            index = torch.cat([episodes.support.flatten(), episodes.queries.flatten()])
            query_rows = slice(episodes.support.numel(), len(index))
            if not self.model.head.traits.reads_features and not train.base_on_queries:
                features = self._pixels_as_features(self._pixels(index, stage), query_rows.start)
            elif train.base_pass == "shared" and stage.batch:
                features = self._features_at(torch.cat([index, batch]), stage, F.pad(rotations, (len(index), 0)))
                batch_features = features.rows(slice(len(index), None))
            else:  # an episode is normalised by the statistics of its few classes alone
                features = self._features_at(index, stage)
            losses = self._head_losses(features, episodes, (step - span.steps.start) / len(span.steps))
            if train.base_on_queries:
                logits = self.base_classifier(self.model.head.base_input(features.rows(query_rows)))
                losses["base_queries"] = train.base_weight * F.cross_entropy(logits, self._labels(index[query_rows]))
        if stage.batch:
            losses |= {
                name: train.base_weight * loss
                for name, loss in self._batch_losses(batch, rotations, batch_features, stage).items()
            }
        if not losses:
            raise FewsightError(
                "The recipe has no loss: the head has none with these settings, train.base_batch is 0 "
                "and train.base_on_queries is false."
            )
        return losses

    def _head_losses(self, features: Features, episodes: Episodes, progress: float) -> dict[str, Tensor]:
        """The head's losses on the episodes. ``features`` start with all support images, and then all queries."""
        head, device = self.model.head, self.model.device
        (count, ways, shots), queries = episodes.support.shape, episodes.queries.shape[1]
        share = head_share(head, count, queries)
        first, last, _ = share.episodes.indices(count)
        own, support_size, start = last - first, ways * shots, episodes.support.numel()
        parts = [
            slice(first * support_size, last * support_size),
            slice(start + first * queries, start + last * queries),
        ]
        features = features.rows(*(parts if own < count else [slice(parts[1].stop)]))
        support, embedded_queries = head.embed(features).split([own * support_size, own * queries])
        assert features.pixels is not None
        lesson = Lesson(
            support=support.unflatten(0, (own, ways, shots)),
            mask=torch.ones(own, ways, shots, dtype=torch.bool, device=device),
            queries=embedded_queries.unflatten(0, (own, queries))[:, share.queries],
            targets=to_device(episodes.targets[share.episodes, share.queries], device),
            support_pixels=features.pixels[: own * support_size].unflatten(0, (own, ways, shots)),
            classes=self._labels(episodes.support[share.episodes, :, 0]),
            base_classifier=self.base_classifier,
            progress=progress,
        )
        return {name: share.weight * loss for name, loss in head.training_losses(lesson).items()}

    def _batch_losses(
        self, batch: Tensor, rotations: Tensor, features: Features | None, stage: Stage
    ) -> dict[str, Tensor]:
        """The base batch's losses. ``features`` are given if it went through the backbone with the episodes."""
        model, classifier, losses = self.model, self.base_classifier, {}
        labels = to_device(self.images.labels[batch] + rotations * len(self.images.classes), model.device)
        if features is None and self.frozen:
            features = self._features_at(batch, stage)
        pixels = (
            self._pixels(batch, stage, rotations) if features is None or features.pixels is None else features.pixels
        )
        if stage.mixup:
            losses["mixup"] = mixup_loss(model, classifier, pixels, labels, stage)
        if (not stage.mixup and stage.rotated < 1) or stage.teacher != "none":
            teacher_logits = None if self.teacher is None or stage.teacher == "none" else self.teacher(pixels)
            losses |= class_losses(
                model, classifier, features or self._features(pixels, stage), labels, stage, teacher_logits
            )
        if stage.rotated:
            losses |= rotation_losses(model, classifier, self.turn_classifier, pixels, labels, stage)
        return losses

    def _pixels(self, index: Tensor, stage: Stage, rotations: Tensor | None = None) -> Tensor:
        settings = stage_augment(self.recipe, stage)
        if settings.crop == "resized_from_file":
            images = crop_files(self.images, index, self.recipe.data.preprocessing, settings.smallest_area)
        else:
            images = self.images.take(index)
        images = to_device(images, self.model.device)
        pixels = self.model.encoder.normalise(augment(images, self.recipe.data.image_size, settings))
        return pixels if rotations is None or not rotations.any() else rotate_each(pixels, rotations)

    def _features_at(self, index: Tensor, stage: Stage, rotations: Tensor | None = None) -> Features:
        if self.frozen is None:
            return self._features(self._pixels(index, stage, rotations), stage)
        with torch.no_grad() if stage.freeze == "backbone" else nullcontext():
            return self.frozen.take(self.model, index)

    def _features(self, pixels: Tensor, stage: Stage) -> Features:
        with torch.no_grad() if stage.freeze == "backbone" else nullcontext():
            return shared_features(self.model.encoder, pixels)

    @torch.no_grad()
    def _pixels_as_features(self, pixels: Tensor, shots: int) -> Features:
        if self.model.encoder.training:  # the head ignores running statistics, but `fit` and other heads need them
            shared_features(self.model.encoder, pixels[:shots])
        return Features.of_pixels(pixels)

    def _labels(self, index: Tensor) -> Tensor:
        return to_device(self.images.labels[index], self.model.device)
