"""A model's accuracy on labelled images."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fewsight.core.errors import UsageError, counted, some
from fewsight.data.labelled import DataLike, open_data
from fewsight.data.splits import evaluation_classes
from fewsight.evaluation.plan import Request
from fewsight.evaluation.result import Evaluation
from fewsight.evaluation.subject import Model, Subject
from fewsight.runtime import ranks
from fewsight.runtime.device import Runtime
from fewsight.runtime.progress import log


def evaluate(
    model: Model,
    data: DataLike,
    *,
    head: str | None = None,
    protocol: str = "episodes",
    split: str = "test",
    ways: int | None = None,
    shots: int | None = None,
    queries: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    imbalance: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    save_episodes: str | Path | None = None,
    replay: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    label_column: str | None = None,
    path_column: str | None = None,
) -> Evaluation:
    """Measure a model's mean accuracy over episodes, with its 95% interval.

    Under ``torchrun``, every process makes this same call.

    Args:
        model: A run folder, a model file, a shipped model's name, a pretrained backbone such as ``"hf:ID"``, the
            classifier's ``"preset:NAME"``, or a torch module. A module is one from ``load_model``, or any that turns
            pixels ``[B, 3, S, S]`` into maps or vectors. It is copied, and left as it was.
        data: The labelled images: a folder, an archive, a label file, or a torch or Hugging Face data set.
        head: A method to use in place of the model's own, or the classifier's ``"auto"`` or ``"probe"``. A backbone
            without a head needs one.
        protocol: ``"episodes"`` draws episodes of one size from the split. ``"all-way"`` draws shots of every class
            from ``train``, and tests on the whole split. ``"variable"`` varies ways and shots as Meta-Dataset does.
        split: ``"train"``, ``"val"`` or ``"test"``.
        ways: The classes in an episode; 5 by default. Only ``"episodes"`` takes this, ``queries`` and ``imbalance``.
        shots: The labelled images of each class; 1 by default. For several numbers, use ``accuracy_curve``.
        queries: The images to classify of each class; 15 by default.
        episodes: How many episodes to average. By default 2,000, or 600 variable ones, or 5 all-way draws.
        seed: One seed gives every model the same episodes.
        imbalance: Spread the queries over the classes by a Dirichlet distribution with this concentration.
        overrides: Settings of the head, such as ``{"head.neighbours": 1}``. For a plain module they also say
            how its images are prepared, as in ``{"data.image_size": 84, "data.mean": [0.5, 0.5, 0.5]}``.
        save_episodes: A file to write the list of episodes to.
        replay: Such a file, whose episodes are used in place of new ones.
        device: ``"auto"``, ``"cpu"``, ``"mps"``, ``"cuda"`` or ``"cuda:N"``.
        precision: ``"auto"``, ``"float32"`` or ``"bfloat16"``.
        label_column: The column that holds the labels, if that is not plain.
        path_column: The column that holds the images, if that is not plain.

    Returns:
        The accuracy, its interval, and all that must be said beside it.

    Example:
        ```python
        result = fewsight.evaluate("mlcn-conv4-cifar-fs", "data/cifar_fs", shots=5)
        print(result.accuracy, result.ci95, result.marks)
        ```
    """
    request = Request(
        protocol=protocol,
        split=split,
        ways=ways,
        shots=one_count(shots, protocol),
        queries=queries,
        episodes=episodes,
        seed=seed,
        imbalance=imbalance,
        save_episodes=save_episodes,
        replay=replay,
    )
    return evaluate_at_shots(model, data, request, head, overrides, device, precision, label_column, path_column)[0]


def one_count(shots: int | None, protocol: str) -> list[int] | None:
    """The ``shots`` of a request that must give one result, and no curve."""
    if isinstance(shots, Iterable):
        raise UsageError("shots must be one number here. For several, use fewsight.accuracy_curve.")
    if shots is None:
        return None if protocol == "variable" else [1]
    return [shots]


def evaluate_at_shots(
    model: Model,
    data: DataLike,
    request: Request,
    head: str | None,
    overrides: Mapping[str, Any] | None,
    device: str,
    precision: str,
    label_column: str | None,
    path_column: str | None,
) -> list[Evaluation]:
    """``evaluate`` at each of the ``request``'s numbers of shots."""
    ranks.init_process_group()
    runtime = Runtime.choose(device, precision)
    subject = ranks.on_every_rank(lambda: Subject(model, head, overrides))
    source = ranks.on_every_rank(lambda: open_data(data, label_column, path_column))
    classes = ranks.on_every_rank(lambda: evaluation_classes(source, request.split, subject.recorded))
    plan = ranks.on_every_rank(lambda: request.plan(source, classes))
    subject.learner.require_ways(plan.ways)
    plan.save(request.save_episodes)
    if seen := subject.seen(plan.classes):
        log.warning(
            f"{plan.classes.place}: the model was trained on {counted(len(seen), 'class')} of the same name "
            f"({some(seen)}), so this is not a test on unseen classes."
        )
    return subject.test(plan, runtime)
