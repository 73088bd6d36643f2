"""Checks that a comparison is fair: how its models differ besides their methods, and which are seeds of one recipe."""

import json
from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

from fewsight.core.errors import FewsightError, counted, some
from fewsight.core.recipe import Stage
from fewsight.evaluation.evaluated_model import classes_among
from fewsight.evaluation.paired import SeedGroup
from fewsight.evaluation.result import Evaluation, ModelProfile
from fewsight.models.card import ModelCard
from fewsight.models.network import complete_recipe

# These keys do not change the weights, or have a caution of their own.
_IGNORED_TRAIN_KEYS = {"steps", "start_from", "schedule_start", "checkpoint_every"}


def require_unseen(place: object, model: str, seen: list[str]) -> None:
    if seen:
        raise FewsightError(
            f"{place}: {model} was trained on {counted(len(seen), 'class')} that would be tested "
            f"({some(seen)}). Compare on classes that no model has learned."
        )


def require_same_episodes(results: list[Evaluation]) -> None:
    """Raise an error unless all the results are of the same episodes, without which they cannot be paired."""
    for first, other in combinations(results, 2):
        same_images = None in (first.images_digest, other.images_digest) or first.images_digest == other.images_digest
        if first.episodes_digest is None or first.episodes_digest != other.episodes_digest or not same_images:
            first_text, other_text = (
                f"{each.model} had {each.setting}, {each.queries}-query, of the {each.split} split of {each.data}"
                for each in (first, other)
            )
            raise FewsightError(
                f"These evaluations are not of the same episodes of the same images: {first_text}; {other_text}."
            )


def are_seeds(first: Evaluation, second: Evaluation) -> bool:
    """Whether two runs agree in recipe, data, head and length, and differ in seed."""
    a, b = first.profile, second.profile
    if not (a and b and a.card and b.card) or a.card.run.seed == b.card.run.seed:
        return False
    same_head = (first.method, a.head_settings) == (second.method, b.head_settings)
    return same_head and _plans(a.card.chain) == _plans(b.card.chain)


def seed_groups(results: list[Evaluation]) -> list[list[int]]:
    """The positions in ``results``, grouped so that the seeds of one recipe stand together."""
    groups: list[list[int]] = []
    for position, result in enumerate(results):
        if home := next((group for group in groups if all(are_seeds(result, results[i]) for i in group)), None):
            home.append(position)
        else:
            groups.append([position])
    return groups


def cautions(groups: list[SeedGroup]) -> list[str]:
    """A sentence for each way in which the models were not treated alike, or cannot be known to have been."""
    results = {group.name: group.runs[0] for group in groups}
    profiles = {name: result.profile for name, result in results.items() if result.profile}
    cards = {name: profile.card for name, profile in profiles.items() if profile.card}
    trained = {name: card for name, card in cards.items() if card.run.made_by == "train"}
    found = [
        _differing("Transduction", results, lambda result: "transductive" if result.transductive else "inductive"),
        _differing("Pretraining", results, _pretraining),
        _differing("The use of class names", results, lambda result: "read" if result.reads_names else "not read"),
        _differing_keys("Preprocessing", profiles, lambda profile: dict(profile.preprocessing)),
        *_differing_data(trained),
        _differing("The backbone", profiles, lambda profile: profile.backbone),
        _differing("The length of training", trained, lambda card: counted(card.total_steps, "step")),
        *_differing_backbones(profiles),
        _differing("The starting point", trained, _starting_point, key=lambda card: _plans(card.chain[:-1])),
        _differing_keys("The training setup", trained, _training_setup),
        _differing_keys("The optimiser", trained, lambda card: dict(card.run.recipe.optimizer)),
        _differing_keys("Augmentation", trained, lambda card: dict(card.run.recipe.augment)),
        _differing("The plan of stages", trained, _stages),
        _differing("The precision of testing", results, lambda result: result.precision),
    ]
    if any(results[name].method != card.run.recipe.head.name for name, card in trained.items()):
        found.append(_differing("The head used in training", trained, lambda card: card.run.recipe.head.name))

    def note(sentence: str, names: list[str]) -> None:
        if names:
            found.append(sentence.format(some(names)))

    note(
        "How {} was trained is not recorded, so differences in its training cannot be listed.",
        [
            name
            for name, result in results.items()
            if name not in trained and (result.unknown_classes or not result.pretrained)
        ],
    )
    note(
        "The images behind {} are unknown, so only their labels and order could be checked against the others'.",
        [name for name, result in results.items() if result.images_digest is None],
    )
    note(
        "The runs of {} are not seeds of one recipe.",
        [group.name for group in groups if not all(are_seeds(*pair) for pair in combinations(group.runs, 2))],
    )
    note(
        "The tested classes include validation classes of {}.",
        [
            name
            for name, card in cards.items()
            if classes_among(results[name].class_accuracy, card.run.classes_in_chain("val"))
        ],
    )
    return [caution for caution in found if caution]


def _differing(
    what: str, among: Mapping[str, Any], describe: Callable[[Any], str], key: Callable[[Any], str] | None = None
) -> str | None:
    """A caution if the models differ in ``key``, or by default in their description."""
    sides: dict[str, list[str]] = {}
    for name, model in among.items():
        sides.setdefault((key or describe)(model), []).append(name)
    parts = [f"{describe(among[names[0]])} ({some(names, 3)})" for names in sides.values()]
    return f"{what} differs: {'; '.join(parts)}." if len(parts) > 1 else None


def _differing_keys(what: str, among: Mapping[str, Any], table: Callable[[Any], dict[str, Any]]) -> str | None:
    """A caution if the models' ``table``s differ, which lists only the keys that differ."""
    tables = {name: table(model) for name, model in among.items()}

    def describe(own: dict[str, Any]) -> str:
        return _listed({key: own[key] for key in own if any(other.get(key) != own[key] for other in tables.values())})

    return _differing(what, tables, describe)


def _differing_data(cards: dict[str, ModelCard]) -> list[str | None]:
    def classes(card: ModelCard) -> str:
        names = card.run.classes_in_chain("train")
        return f"{counted(len(names), 'class')} such as {some(names[:2])}"

    if caution := _differing("Training data", cards, classes, lambda card: str(card.run.classes_in_chain("train"))):
        return [caution]
    # A fingerprint also covers the preprocessing, so it tells of the images only where that agrees.
    alike: dict[object, dict[str, ModelCard]] = {}
    for name, card in cards.items():
        alike.setdefault(card.run.recipe.data.preprocessing, {})[name] = card
    return [
        _differing("Training data", group, lambda card: f"images {card.run.fingerprints['train']}")
        for group in alike.values()
    ]


def _differing_backbones(profiles: dict[str, ModelProfile]) -> list[str | None]:
    """Cautions for settings, such as dropout, that differ within one kind of backbone."""
    kinds: dict[str, dict[str, dict[str, Any]]] = {}
    for name, profile in profiles.items():
        if profile.card:
            backbone = complete_recipe(profile.card.run.recipe).backbone
            kinds.setdefault(backbone.name, {})[name] = dict(backbone)
    return [_differing_keys(f"The setup of {kind}", parts, dict) for kind, parts in kinds.items()]


def _pretraining(result: Evaluation) -> str:
    if result.pretrained:
        return "pretrained on outside data"
    return "trained on unknown classes" if result.unknown_classes else "trained from scratch"


def _starting_point(card: ModelCard) -> str:
    return f"the weights of {card.run.origins[-1].source}" if card.run.origins else "new weights"


def _training_setup(card: ModelCard) -> dict[str, Any]:
    settings = {key: value for key, value in card.run.recipe.train if key not in _IGNORED_TRAIN_KEYS}
    return settings | {"precision": card.run.precision}


def _stages(card: ModelCard) -> str:
    stages = card.run.recipe.stages or (Stage(),)
    return " then ".join(f"a stage with {_listed(stage.model_dump(exclude_defaults=True))}" for stage in stages)


def _listed(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in settings.items()) or "the defaults"


def _plans(chain: list[ModelCard]) -> str:
    """A key for all that decided these runs' weights, except their seeds and the paths that they started from."""
    without: Any = {"description": True, "train": {"start_from"}}
    plans = [
        [card.run.recipe.model_dump(exclude=without), card.run.fingerprints, card.run.plugins, card.steps_done]
        for card in chain
    ]
    return json.dumps([plans, [card.run.command for card in chain if card.run.made_by != "train"]], sort_keys=True)
