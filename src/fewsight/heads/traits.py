"""The one object in which a head declares what it is."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What training, evaluation and the classifier may assume about a head.

    A head declares them as `traits`: a class attribute, or a property if they depend on its settings. The contract
    suite checks the traits that describe scores.

    Args:
        transductive: A query's scores depend on the other queries. Queries are then never scored in chunks, results
            are marked, and the head cannot be exported.
        classwise: A class's score depends on no other class, so classes can be scored a few at a time.
        ordered: Scores depend on the order of the classes or of their shots.
        most_ways: The head has weights for this many classes and refuses more. `None` sets no limit.
        needs_training: The head is of no use until its own weights are trained, so it cannot be put on a backbone
            that was trained without it.
        trained_into_the_backbone: The method is mostly a way to train the backbone, so users are warned when they
            put its head on another one.
        needs_names: The head learns from its classes' names, so it is fitted by `fit_with_names`, on a backbone that
            reads text. It has no recipe.
        reads_pixels: The head runs the backbone itself, through `Head.network`, so ready features are not enough.
        reads_features: `embed` uses the backbone's output. If it does not, the backbone is not run before `embed`,
            which gets only the pixels.
        uses_base_classifier: `training_losses` uses `Lesson.base_classifier`, so training builds one even if the
            recipe has no batch of base classes.
        observes_base: When training calls `observe_base` with the base classes' mean embeddings.
        divisible: Several processes may divide a step's episodes between them. Declare `False` if the losses draw
            random numbers for all episodes at once, or run the backbone on them.
        averages_over_queries: Each loss is a mean over the queries, so processes may divide those too. `None` means
            that this holds unless the head overrides `losses` or `training_losses`.
        support_passes: About how many times a training step runs the backbone on each support image. It serves only
            to estimate the cost of an experiment.

    Example:
        ```python
        class Propagation(fewsight.Head):
            traits = fewsight.Traits(transductive=True, classwise=False)
        ```
    """

    transductive: bool = False
    classwise: bool = True
    ordered: bool = False
    most_ways: int | None = None
    needs_training: bool = False
    trained_into_the_backbone: bool = False
    needs_names: bool = False
    reads_pixels: bool = False
    reads_features: bool = True
    uses_base_classifier: bool = False
    observes_base: Literal["never", "before_episodes", "after_training"] = "never"
    divisible: bool = True
    averages_over_queries: bool | None = None
    support_passes: int = 1
