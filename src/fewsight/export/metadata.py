"""What an exported file says of itself."""

from fewsight.classifier.labels import StoredLabel
from fewsight.core.settings import Settings
from fewsight.data.pixel_rule import FIRST_RULE, PixelRule


class Metadata(Settings):
    """Each field is one key of the file's metadata, as JSON. The defaults are for files of the first release.

    ``image_size`` is the side of the largest backbone's input, from which a JPEG's scale of decoding follows.
    ``threshold`` is the novelty above which a photo is unknown; None if no photo ever is.
    """

    classes: list[StoredLabel]
    backbone: str
    other_backbones: tuple[str, ...] = ()
    rejection_rate: float
    calibrated: bool
    pixel_rule: PixelRule = FIRST_RULE
    image_size: int = 224
    one_class: bool = False
    threshold: float | None = None
    precision: str = "float32"
