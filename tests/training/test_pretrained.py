"""Training on a pretrained backbone, with tiny networks of random weights in its place."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import fewsight
from fewsight import FewShotClassifier, FewsightError
from fewsight.models import loading as encoders
from fewsight.models.backbones.vit import Network
from fewsight.models.card import MODEL_FORMAT
from fewsight.training import frozen_features
from tests.helpers.images import samples
from tests.helpers.pretrained import save_network
from tests.helpers.runs import crash, history, interrupt_at, same_run

SHORT = {"train.steps": 4, "train.ways": 3, "train.shots": 1, "train.queries": 2, "data.image_size": 32}
SHORT |= {"train.validate_every": 2, "train.validation_episodes": 4, "train.checkpoint_every": 2}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dinov2")
    save_network(folder)
    return folder


@pytest.fixture
def train(data, network, tmp_path):
    def run(out, recipe="qpn-dinov2-frozen", resume=False, **changes):
        overrides = SHORT | {"backbone.name": str(network)} | {k.replace("__", "."): v for k, v in changes.items()}
        return fewsight.train(
            recipe, data, tmp_path / out, overrides=overrides, resume=resume, precision="float32"
        ).folder

    return run


@pytest.fixture
def hub(network, tmp_path, monkeypatch):
    """The name of a model on a hub, which is the test's network at the commit "abc"."""
    folder = shutil.copytree(network, tmp_path / "abc")
    monkeypatch.setattr("fewsight.models.hub.hub_folder", lambda *_: folder)
    return "hf:someone/tiny"


def learned(run):
    return {
        name.removeprefix("encoder.backbone."): value
        for name, value in load_file(run / "model.safetensors").items()
        if name.startswith("encoder.")
    }


@pytest.mark.parametrize("recipe", ["mlcn-dinov2-frozen", "simpleshot-conv4-cpu"])
def test_cached_features_train_as_the_network_does_and_serve_the_next_run(train, monkeypatch, recipe):
    changes = {"backbone__adapter_width": 4, "backbone__pool": 2, "backbone__pooled_weight": 0.5}
    cached = train("cached", recipe, **changes)
    with monkeypatch.context() as patch:
        patch.setattr(frozen_features, "_why_pixels_are_needed", lambda *_: "the test says so")
        direct = train("direct", recipe, **changes)
    for ours, theirs in zip(history(cached)["history"], history(direct)["history"], strict=True):
        assert ours["losses"] == pytest.approx(theirs["losses"], rel=2e-3)
    batches, forward = [], Network.forward
    monkeypatch.setattr(Network, "forward", lambda self, pixels: batches.append(len(pixels)) or forward(self, pixels))
    assert same_run(train("again", recipe, **changes), cached)
    assert max(batches) <= 2  # probes of its shapes and its memory


@pytest.mark.parametrize("blocks", [0, 1])
def test_resuming_gives_the_unbroken_weights(train, monkeypatch, blocks):
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        interrupt_at(patch, 3, crash)
        train("broken", backbone__tuned_blocks=blocks)
    assert same_run(
        train("broken", resume=True, backbone__tuned_blocks=blocks), train("whole", backbone__tuned_blocks=blocks)
    )


@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
def test_only_the_last_blocks_learn(train, tmp_path, kind):
    save_network(tmp_path / kind, kind)
    run = train("run", "protonet-dinov2-finetune", backbone__name=str(tmp_path / kind), backbone__tuned_blocks=1)
    before = encoders.load_backbone(tmp_path / kind).encoder.backbone.state_dict()
    after = fewsight.load_model(run).encoder.backbone.network.state_dict()
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    last = ("network.blocks.3.", "network.norm.") if kind == "dinov2" else ("network.encoder.stages.1.",)
    assert changed and all(name.startswith(last) and "running" not in name for name in changed)


def test_a_run_opens_without_the_folder_that_it_came_from(train, network, data, tmp_path):
    run = train("run", backbone__name=str(shutil.copytree(network, tmp_path / "copy")), backbone__adapter_width=4)
    shutil.rmtree(tmp_path / "copy")
    result = fewsight.evaluate(run, data, episodes=2)
    assert result.pretrained and not result.untrained and "pretrained" in str(result)
    classifier = FewShotClassifier(run, head="qpn").fit(*samples(range(3), range(2)))
    assert classifier.explain(samples([0], [5])[0])[0].maps
    classifier.export(tmp_path / "a.onnx")  # which compares the file's answers with the classifier's


def test_a_run_on_a_hub_model_keeps_its_revision_and_not_its_weights(train, hub, monkeypatch):
    run = train("run", "protonet-conv4-cpu", backbone__name=hub, backbone__adapter_width=4)
    recipe = MODEL_FORMAT.read_header(run / "model.safetensors").run.recipe
    assert (recipe.backbone.revision, recipe.data.std, recipe.augment.flip) == ("abc", (0.25,) * 3, False)
    assert all("adapter" in name for name in load_file(run / "model.safetensors"))
    images, labels = samples(range(3), [0])
    classifier = FewShotClassifier(run, head="protonet").fit(images, labels)
    classifier.save(run / "a.fewsight", embed_backbone=True)
    monkeypatch.setattr("fewsight.models.hub.hub_folder", lambda *_: pytest.fail("asked the hub"))
    assert (FewShotClassifier.load(run / "a.fewsight").transform(images) == classifier.transform(images)).all()


def test_a_size_in_the_name_is_not_overruled_in_silence(train, hub):
    with pytest.raises(FewsightError, match="it is 32, but hf:someone/tiny:48px names another size"):
        train("run", backbone__name=f"{hub}:48px")


def test_a_run_starts_from_one_that_trained_less_of_the_same_network(train, hub):
    first = train("first", backbone__name=hub, backbone__adapter_width=4)
    start = {"train__start_from": str(first), "train__steps": 0, "backbone__adapter_width": 4}
    second = learned(train("second", backbone__name=hub, backbone__tuned_blocks=1, **start))
    assert all(torch.equal(second[name], value) for name, value in learned(first).items())
    with pytest.raises(FewsightError, match=r"do not fit.*backbone\.revision"):
        train("third", **start)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backbone__tuned_blocks": 5}, "has 4 blocks, not 5"),
        ({"backbone__name": "someone/tiny"}, "write hf:someone/tiny"),
        ({"backbone__width": 8}, r"backbone\.width: there is no such key"),
        ({"backbone__revision": "sha256:0"}, "no longer holds the model"),
        ({"data__image_size": 4}, "cannot take 4 px"),
        ({"head__name": "protonet", "backbone__adapter_width": 0}, r"Nothing can learn.*backbone\.adapter_width"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(train, tmp_path, changes, message):
    with pytest.raises(FewsightError, match=message):
        train("run", **changes)
    assert not (tmp_path / "run").exists()
