"""Finding a model by what the user called it."""

from pathlib import Path

from fewsight.core.errors import FewsightError, suggest
from fewsight.model.network import FewShotModel
from fewsight.model.shipped import shipped_models
from fewsight.model.weights import MODEL_FILE, read_model


def model_file(source: str | Path) -> Path:
    """The file of a run folder or a shipped model, or ``source`` itself. What is on disk comes first."""
    path = Path(source)
    if path.is_file():
        return path
    if (path / MODEL_FILE).exists():
        return path / MODEL_FILE
    if str(source) in shipped_models():
        return shipped_models()[str(source)]
    if path.is_dir():
        raise FewsightError(f"{path}: this is not a run folder, because it has no {MODEL_FILE}.")
    raise FewsightError(
        f"{source}: there is no such run folder or shipped model. {suggest(str(source), shipped_models())}"
    )


def load_model(source: str | Path) -> FewShotModel:
    """Open a trained model as a torch module, on the CPU and in evaluation mode.

    Args:
        source: A run folder, a model file or a shipped model's name.

    Returns:
        The model. Its ``embed`` takes images ``[B, S, S, 3]`` from 0 to 255 at the recipe's size, and gives the
        embeddings that its ``head`` scores. Its ``encoder`` takes the same images and gives ``Features``.

    Example:
        ```python
        model = fewsight.load_model("protonet-conv4-cifar-fs")
        vectors = model.embed(torch.randint(256, (8, 32, 32, 3)))
        ```
    """
    return read_model(model_file(source))[0]
