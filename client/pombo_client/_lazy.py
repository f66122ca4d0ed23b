"""Exports that load on first use: pytest imports this package in every run, for its plugin."""

from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_exports(package: str, names_by_module: Mapping[str, str]) -> Callable[[str], object]:
    """A module-level `__getattr__`. Each value lists a module's names, separated by spaces."""
    modules = {name: module for module, names in names_by_module.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], package), name)

    return load
