"""Few-shot image classification.

The names in ``__all__``, here and in ``fewsight.ops``, are the public interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fewsight.core.errors import FewsightError
from fewsight.core.version import __version__

if TYPE_CHECKING:
    from fewsight.assessment.result import Assessment
    from fewsight.backbones.own import register_backbone
    from fewsight.classifier.prediction import Prediction
    from fewsight.comparing.compare import compare
    from fewsight.comparing.curve import Curve, accuracy_curve
    from fewsight.comparing.result import Comparison
    from fewsight.comparing.table import Table
    from fewsight.contract import check_head
    from fewsight.contract.backbones import check_backbone
    from fewsight.core.features import Features, FeatureShape
    from fewsight.core.settings import Settings
    from fewsight.data.images import ImageError
    from fewsight.data.sampler import EpisodeSampler
    from fewsight.estimator import FewShotClassifier
    from fewsight.evaluation.evaluate import evaluate
    from fewsight.evaluation.from_features import evaluate_features
    from fewsight.evaluation.result import Evaluation
    from fewsight.experiments.sweep import Sweep, sweep
    from fewsight.explain.explanation import Explanation
    from fewsight.export.comparison import Int8Report
    from fewsight.export.exported import ExportedClassifier
    from fewsight.heads import ClassTexts, Head, Lesson, Traits, register_head
    from fewsight.heap.sorting import Sorting
    from fewsight.heap.suggesting import Suggestion
    from fewsight.model.importing import import_weights
    from fewsight.model.one_episode import episode_losses, score_episode
    from fewsight.model.own_loop import make_head, save_model
    from fewsight.model.saving import save_half_precision
    from fewsight.model.sources import load_model
    from fewsight.preparing.prepare import prepare
    from fewsight.report.subjects import write_report
    from fewsight.training.train import train
    from fewsight.training.watching import TrainingStep

__all__ = [
    "Assessment",
    "ClassTexts",
    "Comparison",
    "Curve",
    "EpisodeSampler",
    "Evaluation",
    "Explanation",
    "ExportedClassifier",
    "FeatureShape",
    "Features",
    "FewShotClassifier",
    "FewsightError",
    "Head",
    "ImageError",
    "Int8Report",
    "Lesson",
    "Prediction",
    "Settings",
    "Sorting",
    "Suggestion",
    "Sweep",
    "Table",
    "TrainingStep",
    "Traits",
    "__version__",
    "accuracy_curve",
    "check_backbone",
    "check_head",
    "compare",
    "episode_losses",
    "evaluate",
    "evaluate_features",
    "import_weights",
    "load_model",
    "make_head",
    "prepare",
    "register_backbone",
    "register_head",
    "save_half_precision",
    "save_model",
    "score_episode",
    "sweep",
    "train",
    "write_report",
]

# Imported on first use: torch takes seconds to load, and `fewsight --help` does not need it.
_HOMES = {
    "Assessment": "assessment.result",
    "ClassTexts": "heads",
    "Comparison": "comparing.result",
    "Curve": "comparing.curve",
    "EpisodeSampler": "data.sampler",
    "Evaluation": "evaluation.result",
    "Explanation": "explain.explanation",
    "ExportedClassifier": "export.exported",
    "FeatureShape": "core.features",
    "Int8Report": "export.comparison",
    "Features": "core.features",
    "FewShotClassifier": "estimator",
    "Head": "heads",
    "ImageError": "data.images",
    "Lesson": "heads",
    "Prediction": "classifier.prediction",
    "Settings": "core.settings",
    "Sorting": "heap.sorting",
    "Suggestion": "heap.suggesting",
    "Sweep": "experiments.sweep",
    "Table": "comparing.table",
    "TrainingStep": "training.watching",
    "Traits": "heads",
    "accuracy_curve": "comparing.curve",
    "check_backbone": "contract.backbones",
    "check_head": "contract",
    "compare": "comparing.compare",
    "episode_losses": "model.one_episode",
    "evaluate": "evaluation.evaluate",
    "evaluate_features": "evaluation.from_features",
    "import_weights": "model.importing",
    "load_model": "model.sources",
    "make_head": "model.own_loop",
    "prepare": "preparing.prepare",
    "register_backbone": "backbones.own",
    "register_head": "heads",
    "save_half_precision": "model.saving",
    "save_model": "model.own_loop",
    "score_episode": "model.one_episode",
    "sweep": "experiments.sweep",
    "train": "training.train",
    "write_report": "report.subjects",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fewsight' has no attribute {name!r}")
    return getattr(import_module(f"fewsight.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
