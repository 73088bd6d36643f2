import shutil

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from fewsight import FewShotClassifier, FewsightError
from tests.helpers.images import samples


def test_transform_gives_unit_vectors_that_a_pipeline_can_learn_from(backbone, tmp_path):
    backbones = [backbone, shutil.copytree(backbone, tmp_path / "second")]
    (images, labels), (new, truth) = samples(range(3), range(2)), samples(range(3), [7])
    pipeline = make_pipeline(FewShotClassifier(backbones), KNeighborsClassifier(1)).fit(images, labels)
    assert pipeline.predict(new).tolist() == truth
    vectors, channels = (
        pipeline[0].transform(X=new),
        pipeline[0]._classifier.now.data.backbones[0].encoder.shape.channels,
    )
    assert vectors.shape == (3, 2 * channels) and vectors.dtype == np.float32
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    with pytest.raises(FewsightError, match="image 1"):
        pipeline[0].transform([new[0], b"no image"])
