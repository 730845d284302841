"""The table of names is the format. A change here needs a new version and a migration."""

import dataclasses
from enum import EnumType
from pathlib import Path

from densekit.formats.names import CLASSES, VERSION


def fields_of(cls):
    if isinstance(cls, EnumType):
        return [member.name for member in cls]
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if field.init]
    return list(cls._fields)


def listing():
    return "".join(
        " ".join([f"{name}:", *fields_of(CLASSES[name])]) + "\n" for name in sorted(CLASSES)
    )


def test_the_names_in_a_file_are_those_of_its_version():
    pinned = Path(__file__).parents[1] / "saved_models" / f"version-{VERSION}" / "names.txt"
    assert listing() == pinned.read_text()
