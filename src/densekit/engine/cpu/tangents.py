"""Second derivatives as passes over the operations: for Hessians, and for training on slopes.

A backward pass from u gives each layer's g, the gradient by its result, and a tangent along v gives
m, the change of its sums z. A Hessian is the sum of g·φ″(z)·m·mᵀ over all the units.

Training differentiates u·J·v, where J is the Jacobian. That has the gradient g·φ″(z)·m by z, which
an ordinary backward pass carries on. By the weights it also has tangentsᵀ·deltas, so these lie in
planes below the values, and one product sums over them all.

The forward pass must be a repeated one, whose stages have φ″ as their `extra` unless it is zero.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from densekit.engine.cpu.kernel import KernelCall
from densekit.engine.cpu.kernels.outputs import ScoreSlopes, SeedJacobian
from densekit.engine.cpu.kernels.products import Extra, Hessian
from densekit.engine.cpu.memory import Matrix, round_up
from densekit.engine.cpu.passes import NetworkPass, Stage
from densekit.spec.operations import SobolevLoss


def slope_calls(forward: NetworkPass, loss: SobolevLoss) -> Iterator[KernelCall]:
    """Score the slopes, into the later planes of the losses, and carry back the whole gradient.

    Each plane finds one row of J by a backward pass, and then needs one tangent along that
    row's error. With fewer inputs than outputs, it finds a column, and the two change places.
    """
    shape = forward.stages[-1].result.n_columns, forward.inputs.n_columns
    by_rows, score = shape[0] <= shape[1], ScoreSlopes(loss.of_slopes(), False)
    places = np.arange(shape[0] * shape[1], dtype=np.int64).reshape(shape)
    losses = forward.buffers.get("losses", 1, row_major=True)
    for number, own in enumerate(places if by_rows else places.T.copy()):
        first, second = _sweeps(forward, number + 1, Extra.ADD if number else Extra.STORE)
        inputs, top = first[0].result, first[-1]
        lengths = np.take(loss.lengths, own % shape[1])
        given = {
            "losses": forward.buffers.plane(losses, number + 1),
            "settings": np.append(loss.setting, lengths).astype(forward.simd.dtype),
            "places": own,
            "size": places.size,
        }
        yield SeedJacobian()(deltas=top.deltas if by_rows else inputs, chosen=number)
        if by_rows:
            yield from forward.backward(inputs, first)
            yield score(outputs=inputs, deltas=inputs, **given)
            yield from _tangent(forward, second if top.extra else second[:-1])
        else:
            yield from _tangent(forward, first)
            yield score(outputs=top.result, deltas=top.deltas, **given)
            yield from forward.backward(None, second)
    yield from forward.backward(None, _joining(forward, second))


def hessian_calls(forward: NetworkPass) -> Iterator[KernelCall]:
    """Write out the Hessians, by one tangent for each input and a backward pass for each output."""
    stages, get, n_inputs = forward.stages, forward.buffers.get, forward.inputs.n_columns
    # A row holds the units of all the curved layers side by side, once for each input's m.
    widths = [round_up(s.extra.n_columns, forward.simd.lanes) if s.extra else 0 for s in stages]
    starts, n_units = list(accumulate(widths[:-1], initial=0)), sum(widths) or forward.simd.lanes
    changes = get("changes", n_inputs * n_units, row_major=True)
    bends, ones = get("bends", n_units, row_major=True), get("ones", max(widths) + 1)
    ones.slots.fill(1)
    stages = [replace(s, result=s.deltas) for s in stages]  # The values hold ReLU's slopes.

    def storing(out: Matrix, column: int, factor: Matrix | None) -> list[Stage]:
        return [
            replace(s, factor=factor or s.extra, extra=s.extra and out.block(0, column + start))
            for s, start in zip(stages, starts, strict=True)
        ]

    for number in range(n_inputs):
        yield SeedJacobian()(deltas=stages[0].result, chosen=number)
        curved = storing(changes, number * n_units, ones)
        yield from _tangent(forward, curved if stages[-1].extra else curved[:-1])
    reverse, top = forward.backward(None, storing(bends, 0, None)), stages[-1].deltas
    kernel = Hessian(min(n_inputs, 3 if forward.simd.target.tile_vectors < 4 else 4))
    for number in range(top.n_columns):
        yield SeedJacobian()(deltas=top, chosen=number)
        yield from reverse
        yield kernel(
            changes=changes, bends=bends, n_inputs=n_inputs, n_outputs=top.n_columns, chosen=number
        )


def _sweeps(forward: NetworkPass, plane: int, use: Extra) -> tuple[list[Stage], list[Stage]]:
    """Return a plane's stages for two passes: one multiplies φ″ by g, and the other by m."""
    first, second, buffers = [], [], forward.buffers
    for number, stage in enumerate(forward.stages):
        result, deltas = (buffers.plane(each, plane) for each in (stage.result, stage.deltas))
        half, whole = (
            stage.extra and buffers.get(f"{name}{number}", result.n_columns)
            for name in ("half term", "whole term")
        )
        own = replace(stage, result=result, deltas=deltas)
        first.append(replace(own, factor=stage.extra, extra=half))
        second.append(replace(own, factor=half, extra=whole, use=use))
    return first, second


def _joining(forward: NetworkPass, second: list[Stage]) -> list[Stage]:
    """Return the values' stages, which add g·φ″·m to their deltas."""
    pairs = zip(forward.stages, second, strict=True)
    return [replace(stage, extra=other.extra, use=Extra.JOIN) for stage, other in pairs]


def _tangent(forward: NetworkPass, stages: list[Stage]) -> Iterator[KernelCall]:
    for number, (below, above) in enumerate(pairwise(stages)):
        weights = forward.weights(number, transposed=False)
        method = forward.method(below, weights.n_rows, weights.n_columns, False)
        yield above.chain(method, below.result, weights, above.result)
