"""The model file's table of names: every class that a file may hold, and what the file calls it.

The names on the left and each class's field names are the format, and a test pins them. A class
can be renamed or moved freely. Any other change needs a new version and a line in `migration`.
"""

from densekit.formulas import activations, expression, losses
from densekit.spec import architecture, details, features, record, schema

VERSION = 3

CLASSES: dict[str, type] = {
    "Record": record.Record,
    "Member": record.Member,
    "Classes": record.Classes,
    "Quantities": record.Quantities,
    "Network": architecture.Network,
    "Architecture": architecture.Architecture,
    "Layer": architecture.Layer,
    "Copy": architecture.Copy,
    "Cosine": architecture.Cosine,
    "Ramps": architecture.Ramps,
    "Lookup": architecture.Lookup,
    "Schema": schema.Schema,
    "Column": schema.Column,
    "Kind": schema.Kind,
    "Note": schema.Note,
    "Scaled": features.Scaled,
    "Missing": features.Missing,
    "Curve": features.Curve,
    "PerLevel": features.PerLevel,
    "Scaling": details.Scaling,
    "MeasuredAccuracy": details.MeasuredAccuracy,
    "SurrogateDetails": details.SurrogateDetails,
    "NetworkDetails": details.NetworkDetails,
    "DropInDetails": details.DropInDetails,
    "PipelineDetails": details.PipelineDetails,
    "PipelineStep": details.PipelineStep,
    "OptimizerState": details.OptimizerState,
    "TabularDetails": details.TabularDetails,
    "Validation": details.Validation,
    "Intervals": details.Intervals,
    "Remainder": details.Remainder,
    "Trend": details.Trend,
    "Term": details.Term,
    "ErrorProfile": details.ErrorProfile,
    "Marginal": details.Marginal,
    "MemberSummary": details.MemberSummary,
    "ResumePoint": details.ResumePoint,
    "TrainingState": details.TrainingState,
    "TrainerState": details.TrainerState,
    "Cross": features.Cross,
    "Pair": features.Pair,
    "Projection": features.Projection,
    "Projected": features.Projected,
    "Formula": expression.Formula,
    "Step": expression.Step,
    "Link": losses.Link,
    "Identity": activations.Identity,
    "Relu": activations.Relu,
    "LeakyRelu": activations.LeakyRelu,
    "Tanh": activations.Tanh,
    "Logistic": activations.Logistic,
    "Silu": activations.Silu,
    "Gelu": activations.Gelu,
    "Elu": activations.Elu,
    "Softplus": activations.Softplus,
    "Sine": activations.Sine,
    "CustomActivation": activations.CustomActivation,
}
NAMES = {cls: name for name, cls in CLASSES.items()}
