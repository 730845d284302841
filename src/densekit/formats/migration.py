"""Brings the objects of an older model file up to the present version, as they are read.

Version 1 kept a record's details in one dictionary with no types. A field that was added since
takes its default.
"""

from typing import Any

from densekit.spec.details import (
    Details,
    DropInDetails,
    ErrorProfile,
    Intervals,
    MemberSummary,
    NetworkDetails,
    OptimizerState,
    ResumePoint,
    TabularDetails,
    TrainerState,
    TrainingState,
    Validation,
)

Fields = dict[str, Any]


def migrated(version: int, name: str, fields: Fields) -> Fields:
    """Return the fields that an object of this name and version would have today."""
    if version == 1 and name == "Record":
        return fields | {"details": _typed_details(fields["kind"], dict(fields["details"]))}
    return fields


def _typed_details(kind: str, old: Fields) -> Details | None:
    if kind == "MLP":
        return NetworkDetails(**_with_tuples(old))
    if kind in ("MLPClassifier", "MLPRegressor"):
        parameters, optimizer = old.pop("parameters"), old.pop("optimizer", None)
        state = None if optimizer is None else OptimizerState(**_with_tuples(optimizer))
        return DropInDetails(parameters, old, state)
    if kind in ("TabularClassifier", "TabularRegressor"):
        profiles = tuple(ErrorProfile(**errors) for errors in old.get("errors", ()))
        return TabularDetails(
            Validation(**old["validation"]),
            Intervals(profiles) if profiles else None,
            tuple(MemberSummary(**_with_tuples(design)) for design in old["designs"]),
            tuple(old.get("notices", ())),
            old.get("options", {}),
            _resume_point(old["checkpoint"]) if "checkpoint" in old else None,
        )
    return None


def _resume_point(old: Fields) -> ResumePoint:
    progress = _with_tuples(old["progress"])
    progress["states"] = tuple(
        TrainerState(slots[0], slots[1:], step) for slots, step in progress["states"]
    )
    return ResumePoint(TrainingState(**progress), old["fingerprint"], old["seed"])


def _with_tuples(fields: Fields) -> Fields:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
