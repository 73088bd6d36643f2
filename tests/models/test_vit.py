"""Our own vision transformer against the transformers library's."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from fewsight.models.backbones.hugging_face import HuggingFaceBackbone, UnpooledBackbone
from fewsight.models.backbones.processors import RECOMMENDED_PROCESSORS, measure_processor, read_processor
from fewsight.models.backbones.vit import VisionTransformer, open_vit
from fewsight.models.loading import load_backbone
from tests.helpers.pretrained import save_family, save_network


def saved(folder, kind):
    """The config of a network in which no two norms, biases or scales are alike, as they are in a new one."""
    save_network(folder) if kind == "dinov2" else save_family(folder, kind)
    weights = load_file(folder / "model.safetensors")
    shaken = {name: value + 0.3 * torch.randn_like(value) for name, value in weights.items()}
    save_file(shaken, folder / "model.safetensors", {"format": "pt"})
    return json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize(
    ("kind", "theirs", "sizes"),
    [
        ("dinov2", HuggingFaceBackbone, (32, 16, 59)),
        ("dinov2", UnpooledBackbone, (48,)),
        ("siglip", HuggingFaceBackbone, (32,)),
    ],
)
def test_it_gives_the_librarys_features(tmp_path, kind, theirs, sizes):
    config = saved(tmp_path, kind)
    ours, library = open_vit(tmp_path / "model.safetensors", config), theirs(tmp_path, config)
    assert ours.text_scale == library.text_scale
    for size in sizes:
        pixels = torch.randn(3, 3, size, size)
        found, expected = ours(pixels), library(pixels)
        for part in ("pooled", "grid", "earlier"):
            assert_close(getattr(found, part), getattr(expected, part), atol=1e-4, rtol=1e-4)
        assert ours.output_shape(size) == library.output_shape(size)


@pytest.mark.parametrize(
    ("changes", "own"), [({}, True), ({"hidden_act": "relu"}, False), ({"qkv_bias": False}, False)]
)
def test_any_variant_is_left_to_the_library(tmp_path, changes, own):
    (tmp_path / "config.json").write_text(json.dumps(saved(tmp_path, "dinov2") | changes))
    assert isinstance(load_backbone(tmp_path).encoder.backbone, VisionTransformer) == own


@pytest.mark.parametrize("kind", RECOMMENDED_PROCESSORS)
def test_reading_a_recommended_processor_gives_what_measuring_it_does(tmp_path, kind):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(RECOMMENDED_PROCESSORS[kind]))
    read, measured = read_processor(RECOMMENDED_PROCESSORS[kind], kind), measure_processor(tmp_path)
    assert read.bgr == measured.bgr
    for key, value in measured.preprocessing:
        assert getattr(read.preprocessing, key) == (value if isinstance(value, str) else pytest.approx(value, abs=1e-6))
