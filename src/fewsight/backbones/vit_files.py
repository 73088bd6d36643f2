"""Reading DINOv2 and SigLIP from files in the transformers format."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from fewsight.backbones.vit import Architecture, Network, VisionTransformer

Read = Callable[[str], Tensor]
Weights = dict[str, Tensor]

# What the library takes for a key that a config leaves out.
_COMMON = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 224}
_DINOV2 = _COMMON | {"patch_size": 14, "mlp_ratio": 4, "hidden_act": "gelu", "layer_norm_eps": 1e-6}
_SIGLIP = _COMMON | {
    "patch_size": 16,
    "intermediate_size": 3072,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
_GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}


def open_vit(file: Path, config: dict[str, Any]) -> VisionTransformer | None:
    """None unless this is a plain DINOv2 or SigLIP with all its weights. The library then opens it, or says why not."""
    if config["model_type"] not in ("dinov2", "siglip"):
        return None
    dinov2 = config["model_type"] == "dinov2"
    settings = _DINOV2 | config if dinov2 else _SIGLIP | (config.get("vision_config") or {})
    square = all(isinstance(settings[key], int) for key in ("image_size", "patch_size"))
    usual = settings["hidden_act"] in _GELUS and settings.get("vision_use_head", True)
    if not (square and usual) or settings.get("use_swiglu_ffn") or not settings.get("qkv_bias", True):
        return None
    architecture = _architecture(settings, dinov2)
    with safe_open(file, "pt") as stored:
        names = set(stored.keys())

        def read(name: str) -> Tensor:
            if name not in names:
                raise KeyError(name)
            return stored.get_tensor(name).float()

        try:
            weights = (_dinov2_weights if dinov2 else _siglip_weights)(read, architecture.depth)
            text_scale = None if dinov2 else read("logit_scale").exp().item()
        except KeyError:
            return None
    with torch.device("meta"):
        network = Network(architecture)
    if any(weights[name].shape != expected.shape for name, expected in network.state_dict().items()):
        return None
    network.load_state_dict(weights, assign=True)
    return VisionTransformer(network, text_scale)


def _architecture(settings: dict[str, Any], dinov2: bool) -> Architecture:
    width = settings["hidden_size"]
    return Architecture(
        width=width,
        depth=settings["num_hidden_layers"],
        heads=settings["num_attention_heads"],
        mlp_width=int(width * settings["mlp_ratio"]) if dinov2 else settings["intermediate_size"],
        patch=settings["patch_size"],
        side=settings["image_size"] // settings["patch_size"],
        eps=settings["layer_norm_eps"],
        gelu=_GELUS[settings["hidden_act"]],
        class_token=dinov2,
    )


def _dinov2_weights(read: Read, depth: int) -> Weights:
    layers = {"patches": ["embeddings.patch_embeddings.projection"], "norm": ["layernorm"]}
    weights = {"positions": read("embeddings.position_embeddings"), "class_token": read("embeddings.cls_token")}
    for n in range(depth):
        theirs = f"encoder.layer.{n}"
        layers |= {
            f"blocks.{n}.norm1": [f"{theirs}.norm1"],
            f"blocks.{n}.attention.qkv": [f"{theirs}.attention.attention.{x}" for x in ("query", "key", "value")],
            f"blocks.{n}.attention.projection": [f"{theirs}.attention.output.dense"],
            f"blocks.{n}.norm2": [f"{theirs}.norm2"],
            f"blocks.{n}.mlp.0": [f"{theirs}.mlp.fc1"],
            f"blocks.{n}.mlp.2": [f"{theirs}.mlp.fc2"],
        }
        weights |= {f"blocks.{n}.scale{x}.weight": read(f"{theirs}.layer_scale{x}.lambda1") for x in (1, 2)}
    return _copied(read, weights, layers)


def _siglip_weights(read_any: Read, depth: int) -> Weights:
    def read(name: str) -> Tensor:
        return read_any(f"vision_model.{name}")

    layers = {
        "patches": ["embeddings.patch_embedding"],
        "norm": ["post_layernorm"],
        "pooling.projection": ["head.attention.out_proj"],
        "pooling.norm": ["head.layernorm"],
        "pooling.mlp.0": ["head.mlp.fc1"],
        "pooling.mlp.2": ["head.mlp.fc2"],
    }
    for n in range(depth):
        theirs = f"encoder.layers.{n}"
        layers |= {
            f"blocks.{n}.norm1": [f"{theirs}.layer_norm1"],
            f"blocks.{n}.attention.qkv": [f"{theirs}.self_attn.{x}_proj" for x in "qkv"],
            f"blocks.{n}.attention.projection": [f"{theirs}.self_attn.out_proj"],
            f"blocks.{n}.norm2": [f"{theirs}.layer_norm2"],
            f"blocks.{n}.mlp.0": [f"{theirs}.mlp.fc1"],
            f"blocks.{n}.mlp.2": [f"{theirs}.mlp.fc2"],
        }
    weights = {"positions": read("embeddings.position_embedding.weight")[None], "pooling.probe": read("head.probe")}
    for part in ("weight", "bias"):
        query, key, value = read(f"head.attention.in_proj_{part}").chunk(3)
        weights |= {f"pooling.query.{part}": query, f"pooling.kv.{part}": torch.cat([key, value])}
    return _copied(read, weights, layers)


def _copied(read: Read, weights: Weights, layers: dict[str, list[str]]) -> Weights:
    """Those ``weights``, and those of our ``layers`` from the layers that each joins. None keeps the file mapped."""
    return {name: tensor.clone() for name, tensor in weights.items()} | {
        f"{ours}.{part}": torch.cat([read(f"{name}.{part}") for name in theirs])
        for ours, theirs in layers.items()
        for part in ("weight", "bias")
    }
