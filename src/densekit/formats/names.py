"""Every class that a model file may hold, by the name that the file calls it.

These names and each class's field names are the format, and a test pins them. Any change needs a
new version and a line in `migration`.
"""

from dataclasses import is_dataclass
from enum import EnumType
from typing import Any

from densekit.formulas.activations import ACTIVATIONS, CustomActivation
from densekit.formulas.expression import Formula, Step
from densekit.formulas.losses import Link
from densekit.spec import architecture, details, features, record, schema

VERSION = 3

_PLAIN_DATA: list[Any] = [
    cls
    for module in (architecture, details, features, record, schema)
    for cls in vars(module).values()
    if (is_dataclass(cls) or isinstance(cls, EnumType)) and cls.__module__ == module.__name__
]
_FORMULAS = [Formula, Step, Link, CustomActivation, *map(type, ACTIVATIONS.values())]
CLASSES: dict[str, type] = {cls.__name__: cls for cls in (*_PLAIN_DATA, *_FORMULAS)}
NAMES = {cls: name for name, cls in CLASSES.items()}
