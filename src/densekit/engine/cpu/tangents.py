"""Second derivatives as passes over the operations: for Hessians, and for training on slopes.

Both differentiate u·J·v, where J is the Jacobian. A backward pass from u gives each layer's g, the
gradient by its result, and a tangent along v gives m, the change of its sums z. Then u·J·v has the
gradient g·φ″(z)·m by z, which an ordinary backward pass carries on. By the weights it also has
tangentsᵀ·deltas, so these lie in planes below the values, and one product sums over them all.

The forward pass must be a repeated one, whose stages have φ″ as their `extra` unless it is zero.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from densekit.engine.cpu.kernel import KernelCall
from densekit.engine.cpu.kernels.outputs import ScoreSlopes, SeedJacobian
from densekit.engine.cpu.kernels.products import Extra
from densekit.engine.cpu.memory import Matrix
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


def hessian_rows(forward: NetworkPass, out: Matrix) -> Iterator[list[KernelCall]]:
    """For each output and input, yield the calls that leave that row of a Hessian in `out`."""
    first, second = _sweeps(forward, 1, Extra.STORE)
    seed, top, reverse = SeedJacobian(), first[-1].deltas, forward.backward(None, first)
    rest = [*_tangent(forward, second), seed(deltas=forward.stages[-1].deltas, chosen=-1)]
    rest += forward.backward(out, _joining(forward, second))
    for output in range(top.n_columns):
        start = [seed(deltas=top, chosen=output), *reverse]
        for column in range(out.n_columns):
            yield [*start, seed(deltas=first[0].result, chosen=column), *rest]
            start = []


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
