"""Standardisation: training in units that suit an optimiser, and folding them into the weights.

Every scale is a power of two. So data of the usual size is left alone, and scaling rounds nothing.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densekit.engine.cpu.memory import plain_copy
from densekit.engine.samples import Inputs, Samples, SparseRows
from densekit.errors import InputError
from densekit.formulas import losses
from densekit.formulas.arrays import compute
from densekit.formulas.expression import as_value, trace
from densekit.formulas.losses import AbsoluteError, Huber, Loss, Quantile, SquaredError
from densekit.messages import warn
from densekit.network.gradients import least_spreads
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array
from densekit.spec.details import Scaling
from densekit.spec.editing import by_name, layers_of, network_of
from densekit.spec.operations import loss_formula

# The power of the targets' scale that each loss grows with. These depend on z − y alone.
_DEGREES: dict[type[Loss], int] = {SquaredError: 2, Huber: 2, AbsoluteError: 1, Quantile: 1}
_MANY_ZEROS = 0.1  # The share of a column, from which it counts as sparse: pixels, counts, flags.
_INPUT_TAIL, _TARGET_TAIL = 0.01, 0.05
_OFF_CENTRE = 0.25  # Spreads. A smaller offset does not repay copying the rows.
_STEPS_PER_SPREAD = 256  # Of the weights' float type, below which folding would round too much.
_CONSTANT_SPREAD = 1e-3  # Of its value: what a constant target is taken to vary by.
_DWARFED = 8  # An output that is this many times smaller than another gets a scale of its own.


def input_scaling(sample: Inputs, centred: bool, dtype: np.dtype[Any]) -> Scaling:
    """Choose each column's centre and scale from a sample of the rows."""
    if isinstance(sample, SparseRows):
        n_columns, values = sample.shape[1], sample.values.astype(float)
        counts = np.bincount(sample.columns, values != 0, n_columns)
        squares = np.bincount(sample.columns, values**2, n_columns)
        return Scaling(np.zeros(n_columns), _power_of_two(_sparse_scales(squares, counts)))
    counts = (sample != 0).sum(axis=0, dtype=np.int32)
    sparse = counts < (1 - _MANY_ZEROS) * len(sample)
    x = _winsorised(sample, _INPUT_TAIL, ~sparse)
    centre = x.mean(axis=1, dtype=float) * (centred & ~sparse)
    deviations = x - centre[:, None]
    spread = np.sqrt(np.einsum("ij,ij->i", deviations, deviations) / len(sample))
    extent = deviations[:, -1] - deviations[:, 0]
    constant = extent < 4 * np.finfo(sample.dtype).eps * abs(centre)
    least = _STEPS_PER_SPREAD * np.finfo(dtype).eps * abs(centre)
    _check_resolution(centre, spread, ~constant & (spread < least), dtype)
    scale = np.where(constant, np.maximum(abs(centre), 1), np.maximum(spread, least))
    scale[sparse] = _sparse_scales(spread[sparse] ** 2 * len(sample), counts[sparse])
    return Scaling(centre * (abs(centre) > _OFF_CENTRE * scale), _power_of_two(scale))


def _winsorised(values: Array, tail: float, chosen: Array | slice = slice(None)) -> Array:
    """Return each column as a sorted row, with this share pulled in at each end of the chosen.

    So a few wild values set no scale.
    """
    ordered, cut = values.T.copy(), int(tail * len(values))
    ordered.sort()
    ordered[chosen, :cut] = ordered[chosen, cut, None]
    ordered[chosen, len(values) - cut :] = ordered[chosen, -1 - cut, None]
    return ordered


def _typical(targets: Array, loss: Loss) -> Array:
    """Return the targets in float64, without the outliers that this loss would pass over."""
    y = targets.astype(float)
    return y if isinstance(loss, SquaredError) else _winsorised(y, _TARGET_TAIL).T


def _sparse_scales(squares: Array, counts: Array) -> Array:
    """Return the usual size of each column's non-zero values.

    None is magnified beyond the largest, or a pixel that is seldom lit would swamp the others.
    """
    sizes = np.sqrt(squares / np.maximum(counts, 1))
    largest = sizes.max(initial=0) or 1.0
    return np.where(counts > 0, np.maximum(sizes, min(1.0, largest)), largest)


def _check_resolution(centre: Array, spread: Array, lost: Array, dtype: np.dtype[Any]) -> None:
    if not lost.any():
        return
    column = int(lost.argmax())
    cause = (
        f"X, column {column} varies by only {spread[column]:.3g} around {centre[column]:.3g}, "
        f"which {dtype} weights cannot resolve"
    )
    remedy = "Centre such inputs and scale them first, or use dtype='float64'."
    if lost.all():
        raise InputError(f"{cause}, so the fit would be no better than a constant guess. {remedy}")
    warn(f"{cause}, so it will count for little. {remedy}")


def _power_of_two(sizes: Array) -> Array:
    powers: Array = np.exp2(np.round(np.log2(np.where(sizes > 0, sizes, 1))))
    return powers


@dataclass(frozen=True, eq=False)
class Standardisation:
    """The scalings of a network's inputs and outputs, and the loss on the scaled outputs."""

    inputs: Scaling
    outputs: Scaling
    loss: Loss
    loss_units: Array  # What one unit of that loss is in the user's, for each output.

    @classmethod
    def none(cls, architecture: Architecture, loss: Loss) -> "Standardisation":
        ends = architecture.n_inputs, architecture.n_outputs
        inputs, outputs = (Scaling(np.zeros(size), np.ones(size)) for size in ends)
        return cls(inputs, outputs, loss, np.ones(architecture.n_outputs))

    @classmethod
    def of(
        cls, architecture: Architecture, loss: Loss, inputs: Scaling, sample: Samples
    ) -> "Standardisation":
        """Choose the outputs' scaling from a sample of the rows."""
        unscaled, targets = replace(cls.none(architecture, loss), inputs=inputs), sample.targets
        if not _predicts_targets(architecture, loss, targets):
            return unscaled
        y, last = _typical(targets, loss), architecture.layers[-1]
        centre = y.mean(axis=0) * last.bias
        spread = np.maximum(np.sqrt(np.mean((y - centre) ** 2, axis=0)), least_spreads(sample))
        # The rows that were pulled in may be a true peak, which the outputs must still reach.
        spread = np.maximum(spread, np.minimum(targets.std(axis=0, dtype=float), 1))
        common = float(_power_of_two(spread.max() or _CONSTANT_SPREAD * abs(centre).max()))
        scale, degree = np.full(len(centre), common), _DEGREES.get(type(loss))
        if degree is None or last.activation.name != "identity":
            centre = np.zeros_like(centre)
        if degree is None:
            if common == 1:
                return unscaled
            rescaled, unit = _rescaled(loss, common, y)
            return cls(inputs, Scaling(centre, scale), rescaled, np.full(len(scale), unit))
        # Behind a bottleneck, outputs compete for units, and their sizes must decide which win.
        roomy = all(layer.n_outputs >= len(scale) for layer in architecture.layers)
        if isinstance(loss, Huber):
            loss = Huber(loss.setting / common)
        elif roomy:
            scale = np.where((spread > 0) & (spread < common / _DWARFED), spread, common)
            scale = _power_of_two(scale)
        return cls(inputs, Scaling(centre, scale), loss, scale**degree)

    @property
    def loss_unit(self) -> float:
        return float(self.loss_units.max())

    @property
    def is_even(self) -> bool:
        """Whether `loss_unit` holds for every output."""
        return bool(np.all(self.loss_units == self.loss_unit))

    def samples(self, samples: Samples) -> Samples:
        """Return the rows in the scaled units, copying only what changes."""
        inputs, dtype = samples.inputs, samples.targets.dtype
        if isinstance(inputs, SparseRows):
            if self.inputs.centre.any():
                raise InputError("Make the training and validation rows both sparse or both dense.")
            values = inputs.values / self.inputs.scale[inputs.columns]
            inputs = inputs._replace(values=values.astype(dtype))
        else:
            inputs = _scaled(inputs, self.inputs, dtype)
        targets, slopes = _scaled(samples.targets, self.outputs, dtype), samples.gradients
        if slopes is not None:
            slopes = slopes * (self.inputs.scale / self.outputs.scale[:, None]).astype(dtype)
        return Samples(inputs, targets, samples.weights, gradients=slopes)

    def folded(self, network: Network) -> Network:
        """Return the network that computes in the user's units what this does in scaled ones."""
        return _composed(network, self.inputs, self.outputs)

    def unfolded(self, network: Network) -> Network:
        """The reverse of `folded`."""
        inputs, outputs = (
            Scaling(-each.centre / each.scale, 1 / each.scale)
            for each in (self.inputs, self.outputs)
        )
        return _composed(network, inputs, outputs)

    def penalties(self, architecture: Architecture) -> dict[str, Array]:
        """Return what each scaled weight's square counts for in the user's L2 penalty."""
        factors = [np.full((1, 1), 1 / self.loss_unit) for _ in architecture.layers]
        factors[-1] = (self.outputs.scale**2 / self.loss_units)[None]
        factors[0] = factors[0] / self.inputs.scale[:, None] ** 2
        return by_name({"weights": factor} for factor in factors)


def output_start(architecture: Architecture, loss: Loss, targets: Array) -> Array:
    """Return the last layer's bias that gives the mean of these targets, if they are quantities."""
    if _predicts_targets(architecture, loss, targets):
        return np.asarray(_typical(targets, loss).mean(axis=0))
    if loss.link == losses.EXP_LINK and architecture.layers[-1].activation.name == "identity":
        means = targets.mean(axis=0, dtype=float)
        return np.asarray(np.log(np.where(means > 0, means, 1 / len(targets))))
    return np.zeros(architecture.n_outputs)


def _predicts_targets(architecture: Architecture, loss: Loss, targets: Array) -> bool:
    """Whether the outputs are in the targets' units, and grow with the last layer's weights."""
    if loss.link != losses.IDENTITY_LINK or not architecture.layers[-1].activation.rectifier:
        return False
    if not isinstance(loss, losses.CustomLoss):
        return type(loss) in _DEGREES
    # A user's loss may take its prediction for a logit or a logarithm. If not, it is least at y.
    y = targets.astype(float)
    shift = y.std(axis=0) / 2
    below, at, above = (_mean_loss(loss, y + side * shift, y) for side in (-1, 0, 1))
    return at < below and at < above


def _mean_loss(loss: Loss, z: Array, y: Array) -> float:
    with np.errstate(all="ignore"):
        return float(compute(loss_formula(loss), z, y, np.array(loss.setting))[0].mean())


def _rescaled(loss: Loss, scale: float, y: Array) -> tuple[Loss, float]:
    """Return a user's loss for scaled outputs and targets, brought to about 1, and its unit."""
    rise = _mean_loss(loss, y + scale / 2, y) - _mean_loss(loss, y, y)
    unit = float(_power_of_two(np.array(8 * rise if np.isfinite(rise) else 1)))
    formula = trace(lambda z, target: loss.value(scale * z, scale * target, as_value(0)) / unit, 2)
    return losses.CustomLoss(formula=formula), unit


def _scaled(values: Array, scaling: Scaling, dtype: np.dtype[Any]) -> Array:
    if not scaling.centre.any() and (scaling.scale == 1).all():
        return values
    with np.errstate(over="ignore"):  # The engine reports what is not finite.
        # Centre in float64: near 1e9, float32 steps are 64 apart.
        scaled: Array = np.subtract(values, scaling.centre, out=np.empty(values.shape, dtype))
        scaled *= (1 / scaling.scale).astype(dtype)
    return scaled


def _composed(network: Network, inputs: Scaling, outputs: Scaling) -> Network:
    """Return x → outputs.centre + outputs.scale · network((x − inputs.centre) / inputs.scale)."""
    layers = layers_of(network)
    layers[0] = layers[0].after_scaling(inputs.centre, inputs.scale)
    layers[-1] = layers[-1].rescaled(outputs.scale, outputs.centre)
    old, new = network.parameters, network_of(layers, network.dtype).parameters
    return Network(
        network.architecture, {k: v if v is old[k] else plain_copy(v) for k, v in new.items()}
    )
