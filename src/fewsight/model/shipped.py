"""The trained models that come with fewsight."""

from pathlib import Path

_SHIPPED = Path(__file__).parent.parent / "models"


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.safetensors"))}
