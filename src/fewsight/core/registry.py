"""Registries of methods and backbones, and loading of the plugins that add to them.

Recipes and saved models refer to code only by its registered name. Only the user can name a file or module to load.
"""

import hashlib
import inspect
import logging
import sys
import traceback
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Generic, TypeVar

from fewsight.core.errors import FewsightError, UsageError, suggest

ENTRY_POINTS = "fewsight.plugins"
_PLUGIN_PREFIX = "fewsight_plugin_"  # prefix of the module name given to a plugin file
_LIBRARIES = {"fewsight", "torch", "builtins", "abc", "typing"}
Registered = TypeVar("Registered", bound=type)


class Registry(dict[str, Registered], Generic[Registered]):
    """The classes of one ``kind``, such as "method", by name."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self._definitions: dict[str, type] = {}
        self._digests: dict[str, dict[str, str]] = {}

    def __missing__(self, name: str) -> Registered:
        if name in self.complete():
            return self[name]
        raise UsageError(
            f"There is no {self.kind} '{name}'. {suggest(name, self)} If it is your own, load it with --plugin."
        )

    def complete(self) -> "Registry[Registered]":
        """Load the plugins of installed packages, which is put off until it is needed, and return this registry."""
        load_installed_plugins()
        return self

    def register(self, name: str) -> Callable[[Registered], Registered]:
        """A class decorator that registers the class under ``name``."""

        def decorate(registered: Registered) -> Registered:
            self.add(name, registered, defined_as=registered)
            return registered

        return decorate

    def add(self, name: str, registered: Registered, *, defined_as: type) -> None:
        """Register a class. ``defined_as`` is the class as its author wrote it; ``registered`` may be a wrapper of it.

        A plugin's name can be registered again, as happens whenever a notebook cell is rerun.
        """
        if name in self:
            earlier = self._definitions.get(name, self[name])
            if is_built_in(earlier):
                raise UsageError(f"The {self.kind} name '{name}' is taken by a built-in {self.kind}. Choose another.")
            if earlier.__module__ != defined_as.__module__:
                logging.getLogger("fewsight").warning(
                    f"The {self.kind} '{name}' is now {defined_as.__name__}, in place of another plugin's "
                    f"{earlier.__name__}."
                )
        self[name] = registered
        # Digests are taken now, since a file may be edited while the code that was loaded from it still runs.
        self._definitions[name], self._digests[name] = defined_as, plugin_digests(defined_as)

    def plugins_of(self, name: str) -> dict[str, str]:
        """The plugins that define ``name``, each with its SHA-256 digest. Empty for a built-in class."""
        return dict(self._digests.get(name, {}))


def load_plugin(name: str) -> None:
    """Import a plugin, given the path of a Python file or the name of a module."""
    if not name.endswith(".py"):
        _load_or_explain(name, lambda: import_module(name))
    elif Path(name).is_file():
        _load_file(Path(name).resolve())
    else:
        raise UsageError(f"--plugin {name}: there is no such file.")


@cache
def load_installed_plugins() -> None:
    from importlib.metadata import entry_points  # slow to import

    for entry in entry_points(group=ENTRY_POINTS):
        _load_or_explain(entry.value, entry.load)


def is_built_in(defined: type) -> bool:
    return defined.__module__.partition(".")[0] == "fewsight"


def plugin_digests(defined: type) -> dict[str, str]:
    """The SHA-256 digest of each user file that defines a class or one of its bases.

    The key is the file name for a script or a plugin file, and otherwise the module name. A class from a notebook has
    no file, so its key is the class name and its digest covers its methods.
    """
    digests = {}
    for cls in defined.__mro__:
        if cls.__module__.partition(".")[0] in _LIBRARIES:
            continue
        file = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")
        if file.is_file():
            name = file.name if cls.__module__.startswith((_PLUGIN_PREFIX, "__main__")) else cls.__module__
            digests[name] = hashlib.sha256(file.read_bytes()).hexdigest()
        else:
            methods = [inspect.unwrap(member) for member in vars(cls).values() if inspect.isfunction(member)]
            digests[cls.__name__] = hashlib.sha256(
                repr([_code_contents(m.__code__) for m in methods]).encode()
            ).hexdigest()
    return digests


def _code_contents(code: CodeType) -> list[object]:
    """A function's bytecode, names and constants. File name and line numbers change whenever a cell is rerun."""
    constants = [_code_contents(value) if isinstance(value, CodeType) else value for value in code.co_consts]
    return [code.co_code, code.co_names, [sorted(c, key=repr) if isinstance(c, frozenset) else c for c in constants]]


@cache
def _load_file(path: Path) -> None:
    spec = spec_from_file_location(f"{_PLUGIN_PREFIX}{len(sys.modules)}", path)
    assert spec and spec.loader
    loader, sys.modules[spec.name] = spec.loader, module_from_spec(spec)
    sys.path.append(str(path.parent))  # for the modules beside it
    _load_or_explain(str(path), lambda: loader.exec_module(sys.modules[spec.name]))


def _load_or_explain(name: str, load: Callable[[], object]) -> None:
    try:
        load()
    except Exception as error:  # the user's code may fail in any way
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        place = f"{name}, line {lines[-1]}" if lines else name
        raise FewsightError(f"{place}: the plugin cannot be loaded: {type(error).__name__}: {error}") from error
