"""Brings the objects of an older model file up to the present version, as they are read.

A class's defaults are always today's. What older files need in their place is listed here.
"""

from typing import Any

from densekit.formats.names import CLASSES
from densekit.spec.schema import Note

Fields = dict[str, Any]

# By version and class: the fields that files up to that version lack, and the values that make
# them predict as they did. A field that is not listed takes its class's default.
OLD_DEFAULTS: dict[int, dict[str, Fields]] = {
    1: {
        "Column": {"zone": "UTC", "first_year": 1969, "percent_as_fraction": True},
        "Classes": {"positive": 1, "threshold": 0.5},
    },
    2: {
        "Column": {"normalises": False},
        "Projection": {"normalises": False},
    },
}


def migrated(version: int, name: str, fields: Fields) -> Fields:
    """Return the fields that an object of this name and version would have today."""
    for last, classes in OLD_DEFAULTS.items():
        if version <= last:
            fields = classes.get(name, {}) | fields
    if version == 1 and name == "Record":
        fields["details"] = _typed_details(fields["kind"], dict(fields["details"]))
    if version <= 2 and name == "Kind":
        fields = {"name": fields["value"].upper()}
    if version <= 2 and name == "Column":  # The note was prose, followed by the unit and the like.
        words = fields["note"].partition(", ")[0]
        fields["note"] = next((note for note in Note if note == words), Note.NONE)
    if version == 2 and name == "SurrogateDetails":
        fields["posterior"] = [{"reach": 0.0} | output for output in fields["posterior"]]
    return fields


def _typed_details(kind: str, old: Fields) -> Any:
    """Version 1 kept a record's details in one dictionary with no types."""
    if kind == "MLP":
        return _built("NetworkDetails", **old)
    if kind in ("MLPClassifier", "MLPRegressor"):
        parameters, optimizer = old.pop("parameters"), old.pop("optimizer", None)
        state = None if optimizer is None else _built("OptimizerState", **optimizer)
        return _built("DropInDetails", parameters=parameters, attributes=old, optimizer=state)
    if kind in ("TabularClassifier", "TabularRegressor"):
        profiles = tuple(_built("ErrorProfile", **errors) for errors in old.get("errors", ()))
        return _built(
            "TabularDetails",
            validation=_built("Validation", **old["validation"]),
            intervals=_built("Intervals", profiles=profiles) if profiles else None,
            members=tuple(_built("MemberSummary", **each) for each in old["designs"]),
            notices=tuple(old.get("notices", ())),
            options=old.get("options", {}),
            resume=_resume_point(old["checkpoint"]) if "checkpoint" in old else None,
        )
    return None


def _resume_point(old: Fields) -> Any:
    states = [
        _built("TrainerState", parameters=slots[0], moments=slots[1:], step=step)
        for slots, step in old["progress"]["states"]
    ]
    state = _built("TrainingState", **old["progress"] | {"states": states})
    return _built("ResumePoint", state=state, fingerprint=old["fingerprint"], seed=old["seed"])


def _built(name: str, /, **fields: Any) -> Any:
    """Version 1 had lists where the classes have tuples."""
    fields = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
    return CLASSES[name](**migrated(1, name, fields))
