"""Few-shot image classification.

The public names are listed in ``__init__.pyi`` and in ``fewsight.ops``. Each is imported on first use, because torch
takes seconds to load and ``fewsight --help`` does not need it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
