"""One module for each method. Importing a module registers its head."""

import pkgutil
from importlib import import_module

from fewsight.methods.base import HEADS, ClassTexts, Head, Lesson, State, Traits, register_head

__all__ = ["HEADS", "ClassTexts", "Head", "Lesson", "State", "Traits", "register_head"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
