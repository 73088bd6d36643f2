import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils import estimator_checks

import fewsight
from fewsight import FewShotClassifier, FewsightError
from fewsight.classifier.multiclass import cross_validation, members
from fewsight.classifier.multiclass import head as head_member
from fewsight.classifier.training_data import MAX_CLASSES
from fewsight.models.network import Encoder
from tests.helpers.images import pattern, samples
from tests.helpers.runs import QUICK

KNOWN, NEW = samples(range(20, 24), range(5)), samples(range(20, 24), range(5, 9))


@pytest.fixture
def fitted(backbone):
    return FewShotClassifier(backbone).fit(*KNOWN)


@pytest.fixture
def embedded(monkeypatch):
    """The sizes of the batches that go through a backbone."""
    sizes, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, images: sizes.append(len(images)) or forward(self, images))
    return sizes


@pytest.mark.parametrize("head", ["auto", "probe", "protonet", "dn4", "mlcn"])
@pytest.mark.parametrize("counts", [(1, 1), (1, 3, 8), (2, 2), (5, 5, 5, 5)])
def test_fits_any_counts_and_survives_saving(backbone, tmp_path, head, counts):
    images = [pattern(20 + n, copy, noise=15) for n, count in enumerate(counts) for copy in range(count)]
    classifier = FewShotClassifier(backbone, head=head).fit(images, np.repeat(range(20, 20 + len(counts)), counts))
    queries, truth = samples(range(20, 20 + len(counts)), range(10, 14), noise=15)
    probabilities = classifier.predict_proba(queries)
    assert probabilities.shape == (len(queries), len(counts)) and np.allclose(probabilities.sum(1), 1)
    # DN4's sum over neighbours favours the classes that have more photos.
    assert classifier.score(queries, truth) >= (0.6 if head == "dn4" and len(set(counts)) > 1 else 0.9)
    assert classifier.calibrated_ == (max(counts) > 1) == (classifier.findings_.accuracy is not None)
    classifier.save(tmp_path / "a.fewsight")
    assert np.allclose(FewShotClassifier.load(tmp_path / "a.fewsight").predict_proba(queries), probabilities, atol=1e-6)


def test_a_head_with_weights_needs_a_model_trained_with_it(backbone, data, tmp_path):
    with pytest.raises(FewsightError, match="'qpn' needs trained weights"):
        FewShotClassifier(backbone, head="qpn").fit(*KNOWN)
    fewsight.train("qpn-conv4-cpu", data, tmp_path / "run", overrides=QUICK)
    FewShotClassifier(tmp_path / "run", head="qpn").fit(*KNOWN).save(tmp_path / "a.fewsight")
    assert FewShotClassifier.load(tmp_path / "a.fewsight").score(*NEW) > 0.7


def test_the_probe_is_scikit_learns(backbone):
    def vectors(images):
        pooled = fewsight.load_model(backbone).encoder(torch.from_numpy(np.stack(images))).pooled
        return torch.nn.functional.normalize(pooled).detach().numpy()

    hard, queries = samples(range(20, 26), range(5), noise=120), samples(range(20, 26), range(5, 15), noise=120)[0]
    ours = FewShotClassifier(backbone, head="probe", framing="whole", precision="float32").fit(*hard).predict(queries)
    assert (ours == LogisticRegression(C=100).fit(vectors(hard[0]), hard[1]).predict(vectors(queries))).mean() > 0.95


@pytest.mark.parametrize(
    "names",
    [
        [1, 2, 3],
        [0, 2, 5],
        ["007", "NA", "größe"],
        ["2", "10", "nan"],
        [0.5, 1.5, 2.0],
        [1, "1", ("a", 2)],
        [True, False],
    ],
    ids=str,
)
def test_labels_come_back_as_given(backbone, tmp_path, names):
    images, numbers = samples(range(len(names)), range(2), noise=10)
    labels = [names[number] for number in numbers]
    classifier = FewShotClassifier(backbone).fit(images, labels)
    classifier.save(tmp_path / "a.fewsight")
    for model in (classifier, FewShotClassifier.load(tmp_path / "a.fewsight")):
        assert [(type(label), label) for label in model.predict(images).tolist()] == [(type(x), x) for x in labels]
        assert [answer.label for answer in model.classify(images)] == labels


def test_paths_pillow_images_and_arrays_are_one_input(fitted, tmp_path):
    array = pattern(21, 7)
    Image.fromarray(array).save(tmp_path / "a.png")
    forms = [str(tmp_path / "a.png"), tmp_path / "a.png", Image.open(tmp_path / "a.png"), array, array / 255]
    forms += [array.astype(np.uint16) * 257, array.astype(int), torch.from_numpy(array).permute(2, 0, 1)]
    assert np.ptp(fitted.predict_proba(forms), axis=0).max() < 1e-3
    assert fitted.predict(np.stack(NEW[0])).tolist() == NEW[1]
    assert fitted.predict([]).shape == (0,) and fitted.predict_proba([]).shape == (0, 4)


def test_an_answer_does_not_depend_on_the_other_photos(backbone, data, tmp_path):
    fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK | {"head.centring": "episode"})
    for classifier in (FewShotClassifier(backbone), FewShotClassifier(tmp_path, head="mlcn")):
        together = classifier.set_params(precision="float32").fit(*KNOWN).predict_proba(NEW[0])
        assert np.allclose(together, [classifier.predict_proba([image])[0] for image in NEW[0]], atol=2e-3)


def test_scikit_learn_conventions(backbone, fitted):
    twin = clone(fitted)
    assert twin.get_params() == fitted.get_params() and not hasattr(twin, "classes_")
    with pytest.raises(NotFittedError):
        twin.predict(NEW[0])
    assert cross_val_score(twin, *KNOWN, cv=2).min() > 0.8
    assert (
        GridSearchCV(twin, {"head": ["probe", "protonet"]}, cv=2, scoring="neg_log_loss").fit(*KNOWN).score(*NEW) > -1
    )
    assert pickle.loads(pickle.dumps(fitted)).score(*NEW) == fitted.score(*NEW)


def test_the_order_of_the_photos_changes_nothing(backbone, fitted):
    backwards = FewShotClassifier(backbone).fit(KNOWN[0][::-1], KNOWN[1][::-1])
    assert np.allclose(backwards.predict_proba(NEW[0]), fitted.predict_proba(NEW[0]), atol=1e-3)


def test_update_embeds_only_new_photos_and_equals_a_fresh_fit(backbone, fitted, embedded):
    more = samples([22, 30], range(10, 13))
    fitted.update(more[0] + KNOWN[0][5:6], more[1] + KNOWN[1][5:6], remove=["image 6"], remove_classes=[20])
    assert sum(embedded) == 2 * 6  # two framings; the photo that it already had is skipped
    kept = [5, *range(7, 20)]
    fresh = FewShotClassifier(backbone).fit(
        [KNOWN[0][i] for i in kept] + more[0], [KNOWN[1][i] for i in kept] + more[1]
    )
    assert fitted.classes_.tolist() == [21, 22, 23, 30] and fitted.findings_.accuracy == fresh.findings_.accuracy
    assert np.allclose(fitted.predict_proba(NEW[0]), fresh.predict_proba(NEW[0]), atol=1e-3)
    assert len({photo.name for photo in fitted.update(*samples([30], [20, 21])).photos_}) == 22


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"remove": ["nothing.jpg"]}, "no such photo"),
        ({"remove_classes": [99]}, "no class 99"),
        ({"remove_classes": [20, 21, 22]}, "at least 2 classes"),
        ({"images": ["gone.jpg"], "labels": [20], "remove_classes": [21]}, r"gone\.jpg"),
    ],
)
def test_a_failed_update_changes_nothing(fitted, change, message):
    before = fitted.photos_
    with pytest.raises(FewsightError, match=message):
        fitted.update(**change)
    assert fitted.photos_ == before


def test_many_classes_embed_their_photos_once(backbone, embedded, monkeypatch):
    monkeypatch.setattr(members.Regions, "max_photos", 500)
    monkeypatch.setattr(cross_validation, "_MAX_SCORES", 10_000)
    classifier = FewShotClassifier(backbone, framing="whole").fit(*samples(range(1000), range(2), noise=15))
    answers = [classifier.predict([pattern(number, 9, noise=15)])[0] for number in range(0, 1000, 50)]
    assert sum(embedded) == 2000 + 20 and np.mean(np.equal(answers, range(0, 1000, 50))) > 0.8
    assert classifier.findings_.tested == 500 and "regions" not in classifier._classifier.model.ensemble.weights


def test_limits_are_checked_before_the_work(backbone, monkeypatch, embedded):
    with pytest.raises(FewsightError, match="10,001 classes, over the limit"):
        FewShotClassifier(backbone).fit(["never opened"] * 10_001, range(MAX_CLASSES + 1))
    monkeypatch.setattr(head_member, "_MAX_SUPPORT_FLOATS", 100)
    with pytest.raises(FewsightError, match="Use --head auto"):
        FewShotClassifier(backbone, head="dn4").fit(*samples(range(30), range(10)))
    assert len(embedded) == 1


@pytest.mark.parametrize(
    ("images", "labels", "settings", "message"),
    [
        (KNOWN[0], ["a"] * 20, {}, "only one, 'a'"),
        ([], [], {}, "at least 2 classes"),
        (KNOWN[0], [1, 2], {}, "20 images but 2 labels"),
        (KNOWN[0][:2], [1, float("nan")], {}, "Label 1 is nan"),
        (KNOWN[0][0], [1, 2], {}, r"write \[image\]"),
        ([3, np.zeros(5)], [1, 2], {}, r"(?s)2 images cannot be read.*not int.*not \[5\]"),
        (*KNOWN, {"head": "atuo"}, "Did you mean 'auto'"),
        (*KNOWN, {"rejection_rate": 5}, "rejection_rate"),
    ],
)
def test_bad_calls_are_explained(backbone, images, labels, settings, message):
    with pytest.raises(FewsightError, match=message):
        FewShotClassifier(backbone, **settings).fit(images, labels)


def test_identical_photos_under_two_labels_still_fit(backbone):
    blank = np.zeros((8, 8, 3), np.uint8)
    for head in ("auto", "protonet"):
        classifier = FewShotClassifier(backbone, head=head).fit([blank] * 4, ["a", "a", "b", "b"])
        assert np.allclose(classifier.predict_proba([blank, pattern(0, 0)]), 0.5, atol=0.01)


def test_our_own_backbones_take_bfloat16_only_when_asked(backbone, monkeypatch):
    monkeypatch.setattr("fewsight.core.device._has_bfloat16", lambda device: True)
    auto, full, half = (
        FewShotClassifier(backbone, head="protonet", precision=precision).fit(*KNOWN).predict_proba(NEW[0])
        for precision in ("auto", "float32", "bfloat16")
    )
    assert np.array_equal(auto, full) and not np.array_equal(half, full)


def test_scikit_learns_names_for_the_arguments_work(backbone, fitted):
    named = FewShotClassifier(backbone).fit(X=KNOWN[0], y=KNOWN[1])
    assert named.score(X=NEW[0], y=NEW[1]) == fitted.score(*NEW)
    assert named.predict(X=NEW[0]).tolist() == NEW[1]


# The other checks make up tables of numbers, whose rows are no images.
@pytest.mark.parametrize(
    "check",
    [
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_estimators_unfitted",
        "check_get_params_invariance",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_transformers_unfitted",
        "check_valid_tag_types",
    ],
)
def test_scikit_learns_own_checks(check):
    getattr(estimator_checks, check)("FewShotClassifier", FewShotClassifier())


def test_one_bad_image_need_not_cost_the_other_answers(fitted):
    good, bad = fitted.classify([NEW[0][0], b""], skip_unreadable=True)
    assert good.label == 20 and (bad.name, bad.cause) == ("image 1", "the file is empty")


def test_deep_images_are_read_by_the_stored_rule(backbone, tmp_path):
    def thermal(images):
        return [51_000 + 3 * image[..., 0].astype(np.uint16) for image in images]

    fitted = FewShotClassifier(backbone).fit(thermal(KNOWN[0]), KNOWN[1])
    fitted.save(tmp_path / "a.fewsight")
    images, labels = samples(range(20, 24), range(5, 55))
    loaded, queries = FewShotClassifier.load(tmp_path / "a.fewsight"), thermal(images)
    # One channel of these patterns is harder than all three, so the same channel in 8 bits sets the standard.
    plain = FewShotClassifier(backbone).fit([image[..., 0] for image in KNOWN[0]], KNOWN[1])
    standard = plain.score([image[..., 0] for image in images], labels)
    assert standard > 0.85 and loaded.score(queries, labels) >= standard - 0.01
    assert np.allclose(loaded.predict_proba(queries), fitted.predict_proba(queries))
