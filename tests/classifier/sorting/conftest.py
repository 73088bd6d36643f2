import pytest
from PIL import Image

from fewsight import FewShotClassifier
from tests.helpers.images import pattern


@pytest.fixture(scope="package")
def classifier(classifier_file):
    """Load another before changing it."""
    return FewShotClassifier.load(classifier_file)


@pytest.fixture
def heap(tmp_path):
    """Three new photos of each of the classifier's classes, named as 20-10.png."""
    (tmp_path / "heap").mkdir()
    for number in range(20, 24):
        for copy in range(10, 13):
            Image.fromarray(pattern(number, copy)).save(tmp_path / f"heap/{number}-{copy}.png")
    return tmp_path / "heap"
