"""Models in the transformers format: vision models, and the text encoders of SigLIP and CLIP."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fewsight.accel import accelerated
from fewsight.core.features import Features
from fewsight.core.progress import track
from fewsight.methods.ops.vectors import unit
from fewsight.models.backbones.pretrained import EARLIER_DEPTH, Pretrained, tokens_to_grid

IMAGE_TOWER, TEXT_TOWER = "vision_model", "text_model"
# Through these keys a config can name code to fetch and run, or other files to load.
_UNSAFE_WORDS = ("auto_map", "implementation", "kernel_config", "quantization", "transformers_weights")
_TEXT_BATCH = 16


class HuggingFaceBackbone(Pretrained):
    """A vision model, or the image encoder of a model such as CLIP. The pooled vector is the model's own."""

    network: Any
    own_pooling = True

    def __init__(self, folder: Path, config: dict[str, Any], bgr: bool = False) -> None:
        unmasked = {"mask_ratio": 0.0} if config["model_type"] == "vit_mae" and self.own_pooling else {}
        super().__init__(load_network(folder, config | unmasked, without=TEXT_TOWER))
        self.bgr = bgr
        if self.tower.main_input_name != "pixel_values":
            raise ValueError("it does not take images")

    def __getstate__(self) -> dict[str, Any]:
        """transformers' hooks cannot be pickled, so the network travels as its config and its weights."""
        return vars(self) | {"_modules": {}, "network": (self.network.config, self.network.state_dict())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        settings, weights = state.pop("network")
        super().__setstate__(state)
        with torch.random.fork_rng([]):
            network = _network_class(settings, without=TEXT_TOWER)(settings)
        network.load_state_dict(weights, assign=True)
        self.network = network.to(next(iter(weights.values())).device).eval().requires_grad_(False)

    @property
    def tower(self) -> Any:
        return getattr(self.network, IMAGE_TOWER, self.network)

    @property
    def text_scale(self) -> float | None:
        paired = (
            self.own_pooling and hasattr(self.network, "get_text_features") and hasattr(self.network, "logit_scale")
        )
        return self.network.logit_scale.exp().item() if paired else None

    def forward(self, pixels: Tensor) -> Features:
        run = getattr(self.network, "get_image_features", self.network)  # the former adds CLIP's projection
        output = run(**self._inputs(pixels.flip(1) if self.bgr else pixels), output_hidden_states=True)
        features = self._from_layers(output, norms=("layernorm", "post_layernorm"))
        pooled = output.get("image_embeds", output.get("pooler_output"))
        # ViT's dense pooler is no part of its training, even where the file has weights for it.
        if pooled is None or hasattr(getattr(self.tower, "pooler", None), "dense"):
            return features
        return Features(pooled.flatten(1), features.grid, features.earlier)

    def _inputs(self, pixels: Tensor) -> dict[str, Tensor]:
        config, count = self.tower.config, pixels.shape[0]
        if config.model_type == "vit_mae":
            # It keeps the patches in the order of this noise, which is random unless it is given.
            order = torch.arange((pixels.shape[-1] // config.patch_size) ** 2, device=pixels.device)
            return {"pixel_values": pixels, "noise": order.expand(count, -1)}
        if config.model_type == "siglip2_vision_model":  # NaFlex takes a list of patches
            patch = config.patch_size
            side = pixels.shape[-1] // patch
            patches = pixels.reshape(count, 3, side, patch, side, patch).permute(0, 2, 4, 3, 5, 1)
            return {
                "pixel_values": patches.reshape(count, side * side, -1),
                "pixel_attention_mask": pixels.new_ones(count, side * side, dtype=torch.long),
                "spatial_shapes": pixels.new_full((count, 2), side, dtype=torch.long),
            }
        return {"pixel_values": pixels}

    def _from_layers(self, output: Any, norms: tuple[str, ...]) -> Features:
        """Features that pool by the class token, or else by the mean. ``norms`` name the final norm."""
        last, layers = output.last_hidden_state, output.hidden_states
        earlier = layers[int(EARLIER_DEPTH * (len(layers) - 1))]
        if last.dim() == 4:
            return Features(last.mean((2, 3)), last, earlier)
        for name in norms:
            if earlier.shape == last.shape and hasattr(self.tower, name):
                earlier = getattr(self.tower, name)(earlier)
        grid = tokens_to_grid(last)
        has_class_token = last.shape[1] > grid.shape[2] * grid.shape[3]
        pooled = last[:, 0] if has_class_token else last.mean(1)
        return Features(pooled, grid, earlier if earlier.dim() == 4 else tokens_to_grid(earlier))


class UnpooledBackbone(HuggingFaceBackbone):
    """Embedding version 1, which ignores the model's pooling. Classifier files of format 1 use it."""

    own_pooling = False

    def forward(self, pixels: Tensor) -> Features:
        return self._from_layers(self.tower(pixel_values=pixels, output_hidden_states=True), norms=("layernorm",))


def load_network(folder: Path, config: dict[str, Any], without: str) -> Any:
    """The transformers model in float32. Of two towers, the one named by ``without`` is neither built nor read."""
    from transformers import AutoConfig

    with quiet_library():
        settings = AutoConfig.for_model(**_without_code(config))
        network, report = _network_class(settings, without).from_pretrained(
            folder, config=settings, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
    if missing := [key for key in report["missing_keys"] if "pooler" not in key and "mask_token" not in key]:
        raise ValueError(f"the weights lack {len(missing)} tensors, such as {min(missing)}")
    return network


def _network_class(settings: Any, without: str) -> Any:
    import transformers

    if "CLIPVisionModelWithProjection" in (settings.architectures or []):
        return transformers.CLIPVisionModelWithProjection
    with torch.device("meta"):
        whole: Any = type(transformers.AutoModel.from_config(settings, trust_remote_code=False))
    if not hasattr(settings, "text_config"):
        return whole

    def build(self: Any, *args: Any, **kwargs: Any) -> None:
        whole.__init__(self, *args, **kwargs)
        delattr(self, without)

    # transformers finds a model's weight names and attention code through its class's name and module.
    return type(whole.__name__, (whole,), {"__init__": build, "__module__": whole.__module__})


@contextmanager
def quiet_library() -> Iterator[None]:
    """Silence transformers, whose loading report would list the layers that are left out on purpose."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and not any(word in key for word in _UNSAFE_WORDS)
    }


@torch.no_grad()
def embed_texts(folder: Path, config: dict[str, Any], texts: Sequence[str]) -> Tensor:
    """Unit vectors [T, C], in the space of the model's pooled image vector. The tower is loaded for this call alone."""
    from transformers import AutoTokenizer

    network = load_network(folder, config, without=IMAGE_TOWER).eval()
    with quiet_library():
        tokenizer = AutoTokenizer.from_pretrained(folder, config=network.config, trust_remote_code=False)
    # SigLIP reads its vector from the last position, and was trained on lower-case text with its padding unmasked.
    siglip = config["model_type"].startswith("siglip")
    vectors = []
    with track("Reading the class names", len(texts)) as advance, accelerated(network):
        for start in range(0, len(texts), _TEXT_BATCH):
            batch = [text.lower() for text in texts[start : start + _TEXT_BATCH]]
            tokens = tokenizer(
                batch,
                padding="max_length" if siglip else "longest",
                truncation=True,
                max_length=network.config.text_config.max_position_embeddings,
                return_attention_mask=not siglip,
                return_token_type_ids=False,
                return_tensors="pt",
            )
            vectors.append(network.get_text_features(**tokens).pooler_output)
            advance(len(batch))
    return unit(torch.cat(vectors))
