"""Noticing the training that a model lacks."""

from fewsight.heads import Head
from fewsight.model.card import ModelCard, Untrained
from fewsight.model.network import FewShotModel
from fewsight.runtime.progress import log


def untrained_part(card: ModelCard | None, model: FewShotModel | None) -> Untrained | None:
    """What was never trained of the weights that ``card`` describes, as ``model`` uses them, if anything."""
    if card is None:
        return None
    if not card.backbone_trained:
        return "model"
    return "head" if model and model.head.traits.needs_training and not card.head_trained else None


def warn_of_borrowed_head(name: str, method: str, head: Head) -> None:
    """For a ``head`` that needs no training, on features that were trained without it."""
    if head.traits.trained_into_the_backbone:
        log.warning(f"{name} was not trained as '{method}' is, so this is only that method's last layer.")
    if head.traits.observes_base != "never":
        log.warning(f"{name} was not trained with '{method}', so the mean of its base classes is taken as 0.")


def warn_if_untrained(name: str, card: ModelCard | None, model: FewShotModel | None) -> Untrained | None:
    """Without a ``model``, only the backbone is used."""
    part = untrained_part(card, model)
    if part == "model":
        log.warning(f"{name} was never trained: its weights are random, so this is no result of its method.")
    elif part == "head" and model:
        log.warning(
            f"{name}: the '{model.method}' head was never trained on episodes, so its weights are random. "
            "Train it in a stage with episodes = true, or use a head that needs no training."
        )
    return part
