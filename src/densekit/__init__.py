"""Fully connected neural networks: dense layers, perceptrons and function approximation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from densekit import dask as dask
    from densekit import formulas as formulas
    from densekit import plots as plots
    from densekit.approximation import approximate as approximate
    from densekit.approximation import interpolate as interpolate
    from densekit.approximation.equations.api import solve as solve
    from densekit.approximation.surrogate.estimator import SurrogateRegressor as SurrogateRegressor
    from densekit.dropin.estimators import MLPClassifier as MLPClassifier
    from densekit.dropin.estimators import MLPRegressor as MLPRegressor
    from densekit.errors import DensekitError as DensekitError
    from densekit.errors import DensekitWarning as DensekitWarning
    from densekit.network import MLP as MLP
    from densekit.network import Dense as Dense
    from densekit.storage import export as export
    from densekit.storage import load as load
    from densekit.storage import save as save
    from densekit.tables import read_table as read_table
    from densekit.tabular.estimators import TabularClassifier as TabularClassifier
    from densekit.tabular.estimators import TabularRegressor as TabularRegressor

__version__ = "0.2.0"

# Each name is imported on first use, which keeps `import densekit` instant.
_EXPORTS = {
    "approximation": ("approximate", "interpolate"),
    "approximation.equations.api": ("solve",),
    "approximation.surrogate.estimator": ("SurrogateRegressor",),
    "dropin.estimators": ("MLPClassifier", "MLPRegressor"),
    "errors": ("DensekitError", "DensekitWarning"),
    "network": ("Dense", "MLP"),
    "storage": ("export", "load", "save"),
    "tables": ("read_table",),
    "tabular.estimators": ("TabularClassifier", "TabularRegressor"),
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names}
_MODULES = ("formulas", "plots")
__all__ = [*_HOMES, *_MODULES]  # Without "dask", which needs an extra.


def __getattr__(name: str) -> Any:
    if name in (*_MODULES, "dask"):
        return import_module(f"densekit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'densekit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"densekit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
