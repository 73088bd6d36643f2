"""A short low-rank fine-tune of the first backbone on the labelled photos.

The tuned network joins the classifier as its last backbone, and the frozen one stays. The tuned one has seen every
label, so it could not be tested on these photos: see ``Member.stand_in``.
"""

import math
from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.classifier.legacy import pack_adapter, with_adapter
from fewsight.classifier.photos import Photo, rule_for
from fewsight.classifier.training_data import TrainingData
from fewsight.core.errors import UsageError, require_extra
from fewsight.core.progress import track
from fewsight.data.images import ImageError, all_readable
from fewsight.methods.ops.vectors import unit
from fewsight.models.backbones.pretrained import Pretrained
from fewsight.models.encoder import Encoder

STEPS = 20
_BATCH, _RANK, _LEARNING_RATE = 24, 8, 1e-3
_PHOTOS_AT_ONCE = 8  # a whole batch's activations would take gigabytes
_SCALE = 10  # of the cosines
_MIN_SIDE, _MAX_TURN = 0.75, math.radians(12)


def with_tuned_backbone(
    draft: TrainingData, photos: Sequence[Photo], labels: Sequence[Hashable], skip_unreadable: bool = False
) -> TrainingData:
    """The ``draft``, which has no photos yet, with a copy of its first backbone that is tuned on these."""
    source = draft.source
    if draft.choices.head != "auto" or draft.choices.one_class:
        raise UsageError("Only the head 'auto', with two or more classes, can use a fine-tuned backbone.")
    if not (isinstance(source.encoder.backbone, Pretrained) and _linear_layers(source.encoder.backbone)):
        raise UsageError(f"{source.name} cannot be fine-tuned here. That takes a pretrained transformer.")
    require_extra("fine-tune", "Fine-tuning", "peft")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        squares, numbers = _examples(draft, photos, labels, skip_unreadable)
        adapter = _train(source.encoder, squares, numbers)
    return replace(draft, sources=(*draft.sources, with_adapter(source, adapter)))


def _examples(
    draft: TrainingData, photos: Sequence[Photo], labels: Sequence[Hashable], skip_unreadable: bool
) -> tuple[Tensor, Tensor]:
    """Whole squares [n, S, S, 3] and class numbers [n], of no more photos than the steps can show."""
    draft, examples, errors = replace(draft, pixel_rule=rule_for(photos, draft.pixel_rule)), [], []
    for row in torch.randperm(len(photos), generator=torch.Generator().manual_seed(0))[: STEPS * _BATCH].tolist():
        try:
            examples.append((repr(labels[row]), draft.squares(draft.picture(photos[row]), ["whole"])[0][0]))
        except ImageError as error:
            errors.append(error)
    if not skip_unreadable:
        all_readable(errors)
    examples.sort(key=lambda example: (example[0], example[1].numpy().tobytes()))  # the photos' order has no effect
    classes = {label: number for number, label in enumerate(dict.fromkeys(label for label, _ in examples))}
    if len(classes) < 2:
        raise UsageError("Fine-tuning takes photos of at least 2 classes.")
    return torch.stack([square for _, square in examples]), torch.tensor([classes[label] for label, _ in examples])


@torch.enable_grad()
def _train(encoder: Encoder, squares: Tensor, labels: Tensor) -> bytes:
    """An adapter that brings crops of each photo nearer to a vector for its class, which starts at the class's mean."""
    from peft import LoraConfig, inject_adapter_in_model

    with torch.no_grad():
        vectors = unit(torch.cat([encoder(batch).pooled for batch in squares.split(encoder.batch_size)]))
    centre, labels = vectors.mean(0), labels.to(vectors.device)
    means = unit(F.one_hot(labels).T.float() @ (vectors - centre)).requires_grad_()
    layers = _linear_layers(encoder.backbone)
    config = LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules=layers)
    network = inject_adapter_in_model(config, deepcopy(encoder.backbone)).eval()
    optimiser = torch.optim.Adam([means, *(p for p in network.parameters() if p.requires_grad)], _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    with track("Fine-tuning", STEPS) as advance:
        for _ in range(STEPS):
            batch = torch.randperm(len(labels))[:_BATCH]
            for rows in batch.split(_PHOTOS_AT_ONCE):
                pixels = _random_crops(encoder.normalise(squares[rows]))
                with encoder.runtime.autocast():
                    pooled = network(pixels).pooled
                logits = _SCALE * unit(unit(pooled.float()) - centre) @ unit(means).T
                (F.cross_entropy(logits, labels[rows], reduction="sum") / len(batch)).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            advance(1)

    def factor(layer: str, name: str) -> Tensor:
        return network.get_parameter(f"{layer}.{name}.default.weight")

    return pack_adapter({layer: (factor(layer, "lora_B"), factor(layer, "lora_A")) for layer in layers})


def _linear_layers(backbone: nn.Module) -> list[str]:
    return [name for name, layer in backbone.named_modules() if type(layer) is nn.Linear]


def _random_crops(pixels: Tensor) -> Tensor:
    """[B, 3, S, S] -> the same, each zoomed, shifted and slightly turned, but never mirrored."""
    side = torch.empty(len(pixels)).uniform_(_MIN_SIDE, 1)
    turn, x, y = torch.empty(3, len(pixels)).uniform_(-1, 1)
    cos, sin = side * (_MAX_TURN * turn).cos(), side * (_MAX_TURN * turn).sin()
    warps = torch.stack([cos, -sin, (1 - side) * x, sin, cos, (1 - side) * y], dim=1).view(-1, 2, 3)
    grid = F.affine_grid(warps.to(pixels), list(pixels.shape), align_corners=False)
    return F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)
