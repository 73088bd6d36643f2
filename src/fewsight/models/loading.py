"""Any backbone that a user can name, as an encoder.

From the classes' labels to the text vectors that a head reads.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor

from fewsight.core.device import Runtime
from fewsight.core.errors import FewsightError, UsageError
from fewsight.core.files import short_digest
from fewsight.core.progress import log
from fewsight.core.recipe import Part, Preprocessing
from fewsight.core.version import __version__
from fewsight.methods import ClassTexts, Head
from fewsight.methods.ops.vectors import unit
from fewsight.models.backbones import BACKBONES
from fewsight.models.backbones.base import Backbone
from fewsight.models.backbones.hugging_face import TEXT_TOWER, HuggingFaceBackbone, UnpooledBackbone, embed_texts
from fewsight.models.backbones.pretrained import Pretrained, TimmBackbone, timm_preprocessing, timm_repository
from fewsight.models.backbones.processors import measure_processor, needs_measuring, read_processor
from fewsight.models.backbones.vit import open_vit
from fewsight.models.encoder import Encoder
from fewsight.models.hub import CONFIG_FILE, Unreachable, hub_folder
from fewsight.models.network import FewShotModel, head_part, require_no_names
from fewsight.models.pretrained import adapted_settings, is_pretrained
from fewsight.models.weights import MODEL_FILE, ModelCard, load_weights, model_file, read_model, write_model

EMBEDDING = 2
"""The version of the way in which a transformers model embeds. Version 1 ignored its pooling and its processor."""

_IMAGE_PROCESSOR_FILE, _PROCESSOR_FILE = "preprocessor_config.json", "processor_config.json"
_BACKBONE_FILES = (CONFIG_FILE, _IMAGE_PROCESSOR_FILE, _PROCESSOR_FILE, MODEL_FILE)
_TOKENIZER_SETTINGS_FILE, _TOKENIZER_FILE = "tokenizer_config.json", "tokenizer.json"
_TEXT_FOLDER = "text-folder"  # among a local model's files: the path at which its text tower was left
_SIZE_SUFFIX = re.compile(r":(\d+)px$")
_IMAGE_SIZES = range(16, 1025)


@dataclass(frozen=True)
class LoadedBackbone:
    """An opened backbone. It comes back from its ``files`` if it has them, and else from the hub at ``revision``.

    A model that fewsight trained also has its ``card``, and its head in ``trained``.
    """

    name: str
    encoder: Encoder
    revision: str | None
    files: dict[str, bytes]
    card: ModelCard | None = None
    trained: FewShotModel | None = None
    embedding: int = EMBEDDING

    @property
    def identity(self) -> str:
        """A digest of all that its features depend on beside the input, for the embedding cache."""
        encoder, runtime = self.encoder, self.encoder.runtime
        plugins = BACKBONES.plugins_of(self.card.run.recipe.backbone.name) if self.card else {}
        settings = [self.embedding, encoder.preprocessing.model_dump_json(), runtime.device.type, runtime.precision]
        return short_digest([__version__, self.name, self.revision or self._digests, plugins, settings])

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(content).hexdigest() for name, content in sorted(self.files.items())}

    @property
    def text_scale(self) -> float | None:
        """What the model multiplies the cosine of an image and a text by; None if it cannot read text."""
        backbone = self.encoder.backbone
        has_text_tower = self.revision is not None or _TEXT_FOLDER in self.files
        return backbone.text_scale if has_text_tower and isinstance(backbone, Pretrained) else None

    @property
    def text_folder(self) -> Path | None:
        """Where a local model's text tower lies."""
        return Path(os.fsdecode(self.files[_TEXT_FOLDER])) if _TEXT_FOLDER in self.files else None

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors [T, C] to compare with pooled ones, from the text tower on the hub or in the model's folder."""
        tokenizer = [_TOKENIZER_SETTINGS_FILE], [_TOKENIZER_FILE]
        folder = self.text_folder or hub_folder(_repository(self.name), self.revision, *tokenizer)
        with _explaining(f"{self.name}: cannot read text"):
            if self.revision is None and not _image_files(folder).items() <= self.files.items():
                raise ValueError(f"{folder} holds another model now")
            return embed_texts(folder, _read_json(folder / CONFIG_FILE), texts)

    def with_files(self) -> "LoadedBackbone":
        """The same backbone with its files at hand, so that it can be reopened with no network."""
        card, model = self.card, self.trained
        if card and model and is_pretrained(part := card.run.recipe.backbone) and not model.backbone_files:
            files = _image_files(_hub_folder(part.name, adapted_settings(part).revision))
            with TemporaryDirectory() as folder:
                write_model(file := Path(folder, MODEL_FILE), card, model.state_dict(), {}, files)
                return replace(self, files={MODEL_FILE: file.read_bytes()})
        return self if self.files else replace(self, files=_image_files(_hub_folder(self.name, self.revision)))

    @property
    def network_files(self) -> dict[str, bytes]:
        """Its ``files``, less the note of where its text tower lies."""
        return {name: content for name, content in self.files.items() if name != _TEXT_FOLDER}

    def run_classifier_on(self, runtime: Runtime) -> None:
        """Our own networks are small, so bfloat16 would save little, and it moves QPN's probabilities by up to 0.07."""
        self.encoder.run_on(Runtime(runtime.device, "float32") if self.card and runtime.automatic else runtime)

    def with_head(self, method: str | None, overrides: Mapping[str, Any] | None = None) -> FewShotModel:
        """The model's own head if it has the one that is named, and else a head that needs no training."""
        if self.trained is not None and self.card is not None and method in (None, self.trained.method):
            if not overrides:
                return self.trained
            with torch.random.fork_rng([]):
                model = FewShotModel(self.encoder, head_part(self.card.run.recipe.head, overrides)).eval()
            load_weights(model.head, self.trained.head.state_dict(), Path(self.name))
            return model
        if method is None:
            raise UsageError(f"{self.name} is a backbone without a head. Name one, such as --head protonet.")
        with torch.random.fork_rng([]):
            model = FewShotModel(self.encoder, head_part(Part(name=method), overrides)).eval()
        if self.text_scale is None:
            require_no_names(model.head, method, self.name)
        if model.head.traits.needs_training:
            raise FewsightError(
                f"The head '{method}' needs trained weights, and {self.name} has none for it. "
                f"Use a model trained with it, such as one from `fewsight train {method}-conv4-cpu`."
            )
        if model.head.traits.trained_into_the_backbone:
            log.warning(f"{self.name} was not trained as '{method}' is, so this is only that method's last layer.")
        if model.head.traits.observes_base != "never":
            log.warning(f"{self.name} was not trained with '{method}', so the mean of its base classes is taken as 0.")
        return model


def load_backbone(name: str | Path) -> LoadedBackbone:
    """``hf:ID``, ``timm:NAME``, a folder in either of those formats, a run folder, or a shipped model.

    A suffix such as ``:448px`` gives a pretrained model another input size.
    """
    unsized = _SIZE_SUFFIX.sub("", str(name))
    suffix = str(name).removeprefix(unsized)
    library, colon, rest = unsized.partition(":")
    prefixed = bool(colon) and library in ("hf", "timm")
    if prefixed and not Path(rest).is_dir():
        try:
            return _from_hub(str(name), None, EMBEDDING)
        except Unreachable as error:
            raise FewsightError(
                f"{error} With no network, use a local copy: run `hf download {_repository(str(name))} --local-dir "
                "FOLDER` on a connected machine, bring the folder here, and name it as the backbone (--backbone "
                "FOLDER). A classifier fitted that way needs no download."
            ) from error
    path = Path(rest if prefixed else unsized)
    if not (path / CONFIG_FILE).is_file():
        file = model_file(unsized)
        if suffix:
            raise UsageError(f"{name}: a model that fewsight trained keeps the input size that it was trained at.")
        return _from_model_file(path.resolve().name, file)
    if not (path / MODEL_FILE).is_file():
        raise FewsightError(f"{path}: the folder has no {MODEL_FILE}. Pickled weights are never opened.")
    encoder = _pretrained(path, f"{path}{suffix}", EMBEDDING)
    if not isinstance(encoder.backbone, TimmBackbone) and not _processor_settings(path):
        log.warning(
            f"{path}: the folder has no {_IMAGE_PROCESSOR_FILE}, so images are prepared as for ImageNet, at 224 px. "
            "If the model expects otherwise, save its image processor there."
        )
    files = _image_files(path)
    if (path / _TOKENIZER_SETTINGS_FILE).is_file():
        files[_TEXT_FOLDER] = os.fsencode(path.resolve())
    return LoadedBackbone(path.resolve().name + suffix, encoder, None, files)


def reload_backbone(
    name: str, revision: str | None, files: dict[str, bytes], embedding: int = EMBEDDING
) -> LoadedBackbone:
    """The backbone that a ``LoadedBackbone`` with these fields held. Raises ``Unreachable`` if it needs the network."""
    if not files:
        return _from_hub(name, revision, embedding)
    with TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        for file in files.keys() & _BACKBONE_FILES:
            (folder / file).write_bytes(files[file])
        if CONFIG_FILE not in files:
            return _from_model_file(name, folder / MODEL_FILE)
        return LoadedBackbone(name, _pretrained(folder, name, embedding), revision, files, embedding=embedding)


def _from_hub(name: str, revision: str | None, embedding: int) -> LoadedBackbone:
    folder = _hub_folder(name, revision)
    return LoadedBackbone(name, _pretrained(folder, name, embedding), folder.name, {}, embedding=embedding)


def _from_model_file(name: str, file: Path) -> LoadedBackbone:
    model, card = read_model(file)
    return LoadedBackbone(name, model.encoder, None, {MODEL_FILE: file.read_bytes()}, card, model)


def _repository(name: str) -> str:
    library, _, rest = _SIZE_SUFFIX.sub("", name).partition("@")[0].partition(":")
    return timm_repository(rest) if library == "timm" else rest


def _hub_folder(name: str, revision: str | None) -> Path:
    processor_files = [] if name.startswith("timm:") else [(_IMAGE_PROCESSOR_FILE, _PROCESSOR_FILE)]
    asked = _SIZE_SUFFIX.sub("", name).partition("@")[2]
    return hub_folder(_repository(name), revision or asked or None, *processor_files)


def _image_files(folder: Path) -> dict[str, bytes]:
    """All that embedding an image takes. A text tower, which can be most of the weights, is left out."""
    files = {file: (folder / file).read_bytes() for file in _BACKBONE_FILES[:-1] if (folder / file).is_file()}
    with safe_open(folder / MODEL_FILE, "pt") as stored:
        names = stored.keys()
        weights = {name: stored.get_tensor(name) for name in names if not name.startswith(f"{TEXT_TOWER}.")}
        return files | {MODEL_FILE: safetensors.torch.save(weights, {"format": "pt"})}


def _pretrained(folder: Path, name: str, embedding: int) -> Encoder:
    with _explaining(f"{name}: cannot be used as a backbone"), torch.random.fork_rng([]):
        backbone, preprocessing = _build(folder, _read_json(folder / CONFIG_FILE), embedding)
        if sized := _SIZE_SUFFIX.search(name):
            if int(sized[1]) not in _IMAGE_SIZES:
                raise UsageError(f"{name}: the input size must be from {_IMAGE_SIZES[0]} to {_IMAGE_SIZES[-1]} px.")
            preprocessing = preprocessing.model_copy(update={"image_size": int(sized[1])})
        encoder, generator_state = Encoder(backbone, preprocessing), torch.get_rng_state()
        _ = encoder.shape  # runs the network once, so that one which cannot work fails here
        if embedding == EMBEDDING and not torch.equal(generator_state, torch.get_rng_state()):
            raise ValueError("it draws random numbers, so it would give one photo different vectors")
    return encoder.eval()


def _build(folder: Path, config: dict[str, Any], embedding: int) -> tuple[Backbone, Preprocessing]:
    if "pretrained_cfg" in config:
        return TimmBackbone(folder, config), timm_preprocessing(config)
    kind = config["model_type"]
    if embedding == 1:
        expected = read_processor(_read_json(folder / _IMAGE_PROCESSOR_FILE), kind)
        own = open_vit(folder / MODEL_FILE, config) if kind == "dinov2" else None  # which has no pooling to ignore
        return own or UnpooledBackbone(folder, config), expected.preprocessing
    settings = _processor_settings(folder)
    expected = measure_processor(folder) if needs_measuring(settings, kind) else read_processor(settings, kind)
    own = None if expected.bgr else open_vit(folder / MODEL_FILE, config)
    return own or HuggingFaceBackbone(folder, config, expected.bgr), expected.preprocessing


@contextmanager
def _explaining(what_failed: str) -> Iterator[None]:
    try:
        yield
    except FewsightError:
        raise
    except Exception as error:  # each family of models fails in ways of its own
        cause = f"its config lacks {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0]
        raise FewsightError(f"{what_failed}: {cause[:200]}") from error


def _processor_settings(folder: Path) -> dict[str, Any]:
    return _read_json(folder / _PROCESSOR_FILE).get("image_processor") or _read_json(folder / _IMAGE_PROCESSOR_FILE)


def _read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    return json.loads(path.read_bytes()) if path.is_file() else {}


def plain_words(label: Any) -> str:
    """A label without its markup, as in "017.Cardinal", "hex_nut" and "HexNut"."""
    words = re.sub(r"^\d+[._]+(?=[^\W\d])", "", str(label))
    return re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", " ", words)


def class_texts(source: LoadedBackbone, head: Head, labels: Sequence[Any]) -> ClassTexts:
    """Vectors [N, C]: each is the mean over the head's templates. The ``source`` must read text."""
    assert source.text_scale is not None
    names = [plain_words(label).strip().rstrip(".") for label in labels]
    vectors = source.embed_texts([template.replace("{}", name) for name in names for template in head.templates])
    return ClassTexts(unit(vectors.unflatten(0, (len(names), -1)).mean(1)), source.text_scale)
