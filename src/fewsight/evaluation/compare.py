"""Comparing models on the same episodes. All that can be refused is refused before any image is decoded."""

from collections.abc import Mapping, Sequence
from itertools import combinations, islice
from pathlib import Path
from typing import Any

from torch import nn

from fewsight.core import ranks
from fewsight.core.device import Runtime
from fewsight.core.errors import UsageError
from fewsight.core.progress import log
from fewsight.data.labelled import DataLike, LabelledData, open_data
from fewsight.data.splits import evaluation_classes
from fewsight.evaluation.comparison import Comparison
from fewsight.evaluation.evaluate import one_count
from fewsight.evaluation.evaluated_model import EvaluatedModel, Model
from fewsight.evaluation.fairness import cautions, require_same_episodes, require_unseen, seed_groups
from fewsight.evaluation.paired import SeedGroup, paired_difference
from fewsight.evaluation.plan import EpisodeRequest
from fewsight.evaluation.result import Evaluation

Compared = Model | Evaluation
Models = Sequence[Compared] | Mapping[str, Compared | Sequence[Compared]]


def compare(
    models: Models,
    data: DataLike | None = None,
    *,
    head: str | None = None,
    against_first: bool = False,
    protocol: str = "episodes",
    split: str = "test",
    ways: int | None = None,
    shots: int | None = None,
    queries: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    imbalance: float | None = None,
    save_episodes: str | Path | None = None,
    replay: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    label_column: str | None = None,
    path_column: str | None = None,
) -> Comparison:
    """Test models on the same episodes, and give each pair's difference with its paired 95% interval.

    Runs that differ only in their seed become one row. A test class that any model was trained on is refused, and
    every other difference in how the models were trained is listed in the result's ``cautions``. The options that
    are not described here are those of ``evaluate``.

    Args:
        models: Two or more models, as for ``evaluate``; ``"MODEL::METHOD"`` puts another head on one. They may
            instead all be finished evaluations of the same episodes, and then nothing is tested again and only
            ``against_first`` applies. A mapping names the rows, and a list in it holds the seeds of one row.
        data: The images to test on. Finished evaluations need none.
        head: The method for the backbones that have none.
        against_first: Compare each model with the first only. Fewer comparisons give narrower intervals.

    Returns:
        The rows, their differences and the cautions, with methods that format them as tables.

    Example:
        ```python
        print(fewsight.compare(["mlcn-conv4-cifar-fs", "protonet-conv4-cifar-fs"], "data/cifar_fs", shots=5))

        ours, theirs = (fewsight.evaluate(run, "data/cifar_fs") for run in ("runs/ours", "runs/theirs"))
        print(fewsight.compare({"Ours": ours, "Theirs": theirs}).latex())
        ```
    """
    request = EpisodeRequest(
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
    return compare_at_shots(models, data, request, head, against_first, device, precision, label_column, path_column)[0]


def compare_at_shots(
    models: Models,
    data: DataLike | None,
    request: EpisodeRequest,
    head: str | None,
    against_first: bool,
    device: str,
    precision: str,
    label_column: str | None,
    path_column: str | None,
) -> list[Comparison]:
    """``compare`` at each of the ``request``'s numbers of shots."""
    rows = {name: _as_list(row) for name, row in models.items()} if isinstance(models, Mapping) else None
    listed = _as_list(models) if rows is None else [model for row in rows.values() for model in row]
    if len(listed) < 2 or not all((rows or {}).values()):
        raise UsageError("Name at least two models to compare, and at least one for each row.")
    results = [model for model in listed if isinstance(model, Evaluation)]
    if len(results) == len(listed):
        require_same_episodes(results)
        for result in results:
            require_unseen(result.data, result.model, result.seen_classes)
        return [_comparison(results, rows, against_first)]
    if results or data is None:
        raise UsageError("Give either models and the data to test them on, or finished evaluations only.")
    ranks.init_process_group()
    runtime = Runtime.choose(device, precision)
    subjects = ranks.on_every_rank(lambda: [_evaluated_model(model, head) for model in listed])
    source = ranks.on_every_rank(lambda: open_data(data, label_column, path_column))
    by_model = _test_all(subjects, source, request, runtime)
    return [_comparison(list(results), rows, against_first) for results in zip(*by_model, strict=True)]


def _comparison(results: list[Evaluation], rows: dict[str, list[Any]] | None, against_first: bool) -> Comparison:
    if rows is None:
        groups = _grouped_by_seed(results)
    else:
        in_order = iter(results)
        groups = [_group(name, list(islice(in_order, len(row)))) for name, row in rows.items()]
    pairs = list(combinations(sorted(groups, key=lambda group: -group.accuracy), 2))
    if against_first:
        pairs = [(group, groups[0]) for group in groups[1:]]
    return Comparison(groups, [paired_difference(*pair, len(pairs)) for pair in pairs], cautions(groups))


def _as_list(models: Any) -> list[Any]:
    return [models] if isinstance(models, Compared) else list(models)


def _evaluated_model(model: Any, head: str | None) -> EvaluatedModel:
    name = str(model)
    stem, separator, method = name.rpartition("::")
    if isinstance(model, nn.Module) or not separator or Path(name).exists():
        return EvaluatedModel(model, None, spare_head=head)
    subject = EvaluatedModel(stem, method)
    subject.name = name
    return subject


def _test_all(
    subjects: list[EvaluatedModel], source: LabelledData, request: EpisodeRequest, runtime: Runtime
) -> list[list[Evaluation]]:
    """For each subject, its result at each number of shots."""
    # Of a plain folder, a model that was trained on it may be tested on a part only.
    choices = ranks.on_every_rank(lambda: [evaluation_classes(source, request.split, s.recorded) for s in subjects])
    classes = min(choices, key=lambda choice: len(choice.files))
    plan = ranks.on_every_rank(lambda: request.plan(source, classes))
    for subject in subjects:
        require_unseen(plan.classes.place, subject.name, subject.seen(plan.classes))
        subject.predictor.require_ways(plan.ways)
    plan.save(request.save_episodes)
    results = []
    for subject in subjects:
        results.append(subject.test(plan, runtime))
        for result in results[-1]:
            log.info(f"{subject.name}: {result}")
    return results


def _grouped_by_seed(results: list[Evaluation]) -> list[SeedGroup]:
    groups: list[SeedGroup] = []
    for first, *others in seed_groups(results):
        name = results[first].model
        if others:
            name += f" and {len(others)} more"
        if any(group.name == name for group in groups):
            name += f" (again, as number {first + 1})"
        groups.append(_group(name, [results[position] for position in (first, *others)]))
    return groups


def _group(name: str, runs: list[Evaluation]) -> SeedGroup:
    return SeedGroup(name, runs, [run.profile.card.run.seed for run in runs if run.profile and run.profile.card])
