"""The losses of the base batch: classification over all base classes, rotation, mixup and distillation."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.device import to_device
from fewsight.core.features import Features
from fewsight.core.recipe import Stage
from fewsight.models.backbones.base import MIXUP_PLACES
from fewsight.models.network import FewShotModel
from fewsight.training.distributed import shared_features


class Teacher(nn.Module):
    """A frozen copy of a model and its base classifier."""

    def __init__(self, model: FewShotModel, classifier: nn.Module) -> None:
        super().__init__()
        self.model, self.classifier = deepcopy(model), deepcopy(classifier)
        self.requires_grad_(False)

    def copy_from(self, model: FewShotModel, classifier: nn.Module) -> None:
        self.model.load_state_dict(model.state_dict())
        self.classifier.load_state_dict(classifier.state_dict())

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classifier(self.model.head.base_input(shared_features(self.model.encoder, pixels)))


def class_losses(
    model: FewShotModel,
    classifier: nn.Module,
    features: Features,
    labels: Tensor,
    stage: Stage,
    teacher_logits: Tensor | None,
) -> dict[str, Tensor]:
    """The classification loss, and distillation from ``teacher_logits`` [B, outputs] if the stage has a teacher."""
    inputs = model.head.base_input(features)
    own = model.head.base_loss(classifier, inputs, labels, stage, teacher_logits)
    if teacher_logits is None or stage.teacher != "distil":
        return {"base_batch": own}
    student = (classifier(inputs) / stage.distil_temperature).log_softmax(-1)
    teacher = (teacher_logits / stage.distil_temperature).log_softmax(-1)
    distance = F.kl_div(student, teacher, reduction="batchmean", log_target=True) * stage.distil_temperature**2
    return {"base_batch": (1 - stage.distil_weight) * own, "distillation": stage.distil_weight * distance}


def rotation_losses(
    model: FewShotModel,
    classifier: nn.Module,
    rotation_classifier: nn.Module,
    pixels: Tensor,
    labels: Tensor,
    stage: Stage,
) -> dict[str, Tensor]:
    """Class and rotation losses on a share of the batch, which is in random order, at all four rotations."""
    count = max(1, round(stage.rotated * len(pixels)))
    features = shared_features(model.encoder, all_rotations(pixels[:count]))
    rotations = torch.arange(4 * count, device=labels.device) // count
    classes = model.head.base_loss(classifier, model.head.base_input(features), labels[:count].repeat(4), stage, None)
    return {
        "rotated_classes": classes / 2,
        "rotation": F.cross_entropy(rotation_classifier(features.pooled), rotations) / 2,
    }


def all_rotations(pixels: Tensor) -> Tensor:
    """[B, 3, S, S] -> [4·B, 3, S, S]: all upright, then all rotated by 90 degrees, and so on."""
    return torch.cat([pixels.rot90(rotation, (2, 3)) for rotation in range(4)]).contiguous(
        memory_format=torch.channels_last
    )


def batch_rotations(size: int, share: float) -> Tensor:
    """Each image's rotation [size] in units of 90 degrees: 0, and for the batch's last ``share`` 1, 2, 3, 1, …"""
    count = round(share * size)
    return F.pad(1 + torch.arange(count) % 3, (size - count, 0))


def rotate_each(pixels: Tensor, rotations: Tensor) -> Tensor:
    """The images [B, 3, S, S], each rotated by its own multiple [B] of 90 degrees."""
    rotated = pixels.clone()
    for rotation in (1, 2, 3):
        rows = to_device((rotations == rotation).nonzero()[:, 0], pixels.device)
        rotated[rows] = pixels[rows].rot90(rotation, (2, 3))
    return rotated


def mixup_loss(model: FewShotModel, classifier: nn.Module, pixels: Tensor, labels: Tensor, stage: Stage) -> Tensor:
    """Manifold mixup (Verma et al., 2019). Partners cross processes' shares, so each process runs the whole batch."""
    weight = float(torch.distributions.Beta(stage.mixup, stage.mixup).sample())
    partners, place = to_device(torch.randperm(len(pixels)), labels.device), int(torch.randint(MIXUP_PLACES, ()))
    inputs = model.head.base_input(mixed_features(model, pixels, partners, weight, place))
    own, other = (model.head.base_loss(classifier, inputs, side, stage, None) for side in (labels, labels[partners]))
    return weight * own + (1 - weight) * other


def mixed_features(model: FewShotModel, pixels: Tensor, partners: Tensor, weight: float, place: int) -> Features:
    """The features, with each image's map blended with its partner's at the backbone's ``place``, from 0."""

    def blend(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return weight * inputs[0] + (1 - weight) * inputs[0][partners], *inputs[1:]

    places = model.encoder.backbone.mixup_places(pixels.shape[-1])
    with places[min(place, len(places) - 1)].register_forward_pre_hook(blend):
        return model.encoder.run(pixels)
