"""A record as an ONNX model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.formats.export import common
from densekit.formats.export.int8 import HALF, SHIFT, IntegerNetwork
from densekit.formats.export.onnx_graph import Graph, Tensor, join
from densekit.formulas.losses import LOGISTIC_LINK, SOFTMAX_LINK, Link
from densekit.messages import listed
from densekit.spec.architecture import Block, Copy, Cosine, Lookup, Network, Ramps
from densekit.spec.arrays import Array
from densekit.spec.features import (
    Cross,
    Missing,
    Pair,
    PerLevel,
    Scaled,
    columns_read,
    projection_groups,
    slopes_of,
)
from densekit.spec.operations import WAVE, Pointwise, Product, operations_of, unknown_operation
from densekit.spec.record import Classes, Quantities, Record
from densekit.spec.schema import UNSEEN_CODE

OUTPUTS = ("prediction", "probabilities")
MAX_WEIGHT_BYTES = 2 * 10**9  # One ONNX file holds less than 2 GiB.
Dtype = np.dtype[Any]


def onnx_bytes(
    record: Record, spellings: common.Spellings, conversion: common.Conversion | None
) -> bytes:
    record, integers = (conversion.record, conversion.integers) if conversion else (record, None)
    dtype = common.result_dtype(record, conversion)
    size = record.n_parameters * (1 if integers else record.dtype.itemsize)
    if size > MAX_WEIGHT_BYTES:
        raise InputError(
            f"The model has {size:,} bytes of weights and the limit for ONNX is "
            f"{MAX_WEIGHT_BYTES:,}. Use densekit.save, or a smaller network."
        )
    if texts := projection_groups(record.features):
        named = listed([record.columns[column].name for column, _ in texts])
        raise InputError(
            f"ONNX has no way to hash text, and the model learns from that in {named}. Export it "
            "as C, or fit it again with such columns in ignore= or categorical= (--ignore or "
            "--categorical)."
        )
    taken = {column.name for column in record.columns}
    names = {i: c.name for i, c in enumerate(record.columns) if c.is_measure or c.has_codes}
    for position, name in names.items():
        while name in ("", *OUTPUTS) and names[position] in taken:  # ONNX cannot take it as it is.
            names[position] += "_"
    graph = Graph(reserved=names.values())
    if conversion:
        graph.model.doc_string = conversion.summary
    if record.schema:
        x = _table_inputs(graph, record, names, spellings, dtype).cast(record.dtype)
    else:
        x = graph.input("X", dtype if conversion else record.dtype, ["rows", record.n_inputs])
    shares = []
    for member in record.members:
        z = _integer_network(x, integers) if integers else _network(x, member.network)
        linked = _link(z, member.link).cast(dtype)
        shares.append(linked if member.weight == 1 else linked * member.weight)
    _outputs(sum(shares[1:], shares[0]), record)
    return graph.serialised()


def _table_inputs(
    graph: Graph, record: Record, names: dict[int, str], spellings: common.Spellings, dtype: Dtype
) -> Tensor:
    """Declare an input for each column in `names`, and return the features in `dtype`.

    Features of one kind are computed together, so the graph's size grows little with the columns.
    """
    columns = {i: _column(graph, n, spellings.get(i), dtype).expand(1) for i, n in names.items()}
    groups, parts = common.feature_groups(record), []
    for group in groups:
        operands = zip(*map(columns_read, features := list(group.values())), strict=True)
        joined = (join([columns[c] for c in each]) for each in operands)
        parts.append(_features(features, dtype, *joined))
    return join(parts).pick(np.argsort([position for group in groups for position in group]), 1)


def _column(graph: Graph, name: str, codes: dict[str, int] | None, dtype: Dtype) -> Tensor:
    """Return numbers, or a category's codes, with shape (rows,)."""
    if codes is None:
        return graph.input(name, dtype, ["rows"])
    return graph.input(name, object, ["rows"]).then(
        "LabelEncoder",
        gives=np.int64,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=UNSEEN_CODE,
    )


def _features(features: Sequence[Any], dtype: Dtype, x: Tensor, *others: Tensor) -> Tensor:
    """`x` holds each feature's first column, and `others` any further ones."""
    first = features[0]
    if isinstance(first, PerLevel | Cross):
        tables = [f.values for f in features]
        if isinstance(first, Cross):
            multipliers = zip(*(cross.multipliers for cross in features), strict=True)
            terms = [codes * own for codes, own in zip([x, *others], multipliers, strict=True)]
            x = sum(terms[1:], terms[0]).then("Mod", list(map(len, tables)))
        values = x.graph.constant(np.concatenate(tables), dtype)
        return values.pick(x + common.starts_of(tables))
    if isinstance(first, Pair):
        x = x.through(first.formula, *others)
    # Where a pair is infinite, x − x is NaN too.
    missing = (x - x if isinstance(first, Pair) else x).then("IsNaN", gives=bool)
    if isinstance(first, Missing):
        return missing.cast(dtype)
    if isinstance(first, Scaled):
        scaled = (x - [f.centre for f in features]) / [f.scale for f in features]
        present = scaled.through(first.formula)
    else:
        present = _curves(x.where(missing, 0), features)
    return present.where(missing, [f.fill for f in features])


def _curves(x: Tensor, curves: Sequence[Any]) -> Tensor:
    """Bisect for the last knot at or below x, in all the curves' knots laid end to end."""
    knots = x.like(np.concatenate([curve.knots for curve in curves]))
    values = x.like(np.concatenate([curve.values for curve in curves]))
    slopes = x.like(np.concatenate([slopes_of(curve) for curve in curves]))
    lengths = np.array([len(curve.knots) for curve in curves])
    found = x.graph.constant(common.starts_of([curve.knots for curve in curves]), np.int64)
    last = np.cumsum(lengths) - 1
    x = x.then("Max", [c.knots[0] for c in curves]).then("Min", [c.knots[-1] for c in curves])
    for power in reversed(range(int(lengths.max() - 1).bit_length())):
        ahead = (found + 2**power).then("Min", last)
        found = ahead.where(x < knots.pick(ahead), found)
    return (x - knots.pick(found)) * slopes.pick(found) + values.pick(found)


def _network(x: Tensor, network: Network) -> Tensor:
    operations, parameters = operations_of(network.architecture), network.parameters
    parts = [
        _block(x, embed.block, {own: parameters[name] for own, name in embed.parameters.items()})
        for embed in operations.front
    ]
    x = join(parts) if parts else x
    for step in operations.steps:
        if isinstance(step, Product):
            x = x.then("Gemm", *(parameters[name] for name in (step.weights, step.bias) if name))
        elif isinstance(step, Pointwise):
            x = x.through(step.formula, *(parameters[name] for name in [step.parameter] if name))
        else:
            raise unknown_operation(step, "The ONNX export")
    return x


def _integer_network(x: Tensor, network: IntegerNetwork) -> Tensor:
    """Codes and weights are unsigned here, since x86 processors may saturate sums of mixed ones."""
    graph, is_missing = x.graph, x.then("IsNaN", gives=bool)
    steps = (x.where(is_missing, 0) - network.inputs.offsets) / network.inputs.scales
    codes = (steps.then("Clip", -HALF, HALF - 1) + (HALF + 0.5)).then("Floor").cast(np.int32)
    zero = graph.constant(HALF, np.uint8)
    for layer in network.layers:
        weights = graph.constant(layer.weights.astype(int) + HALF, np.uint8)
        sums = codes.cast(np.uint8).then("MatMulInteger", weights, zero, zero, gives=np.int32)
        sums += layer.biases
        if layer.limits is None:
            codes = sums * layer.multipliers
            continue
        codes = sums.then("Max", 0).then("Min", layer.limits) * layer.multipliers / 2**SHIFT
        if layer.table is not None:
            table = graph.constant(layer.table.ravel().astype(int) + HALF, np.uint8)
            codes = table.pick(codes + common.starts_of(list(layer.table)))
    results = codes.cast(x.dtype) - (0 if layer.limits is None else HALF)
    # As in a network of floats, a NaN among a row's inputs makes all its outputs NaN.
    missing = x.like(0).where(is_missing, x).then("ReduceSum", graph.constant([1], np.int64))
    return results * network.outputs.scales + network.outputs.offsets + missing


def _block(inputs: Tensor, block: Block, parameters: Mapping[str, Array]) -> Tensor:
    ends = [block.start], [block.start + block.count], [1]  # The last is the axis.
    x = inputs.then("Slice", *(inputs.graph.constant(each, np.int64) for each in ends))
    if isinstance(block, Lookup):
        rows = x.then("Clip", 0, block.levels - 1).cast(np.int64)
        return x.like(parameters["table"]).pick(rows).then("Flatten")
    if isinstance(block, Ramps):
        return _ramps(x, block, parameters["increments"]).then("Flatten")
    if isinstance(block, Cosine):
        frequency, phase = (parameters[name].T[:, None] for name in ("frequency", "phase"))
        columns = x.then("Transpose").expand(2)
        waves = columns.through(WAVE, frequency, phase)  # (count, rows, waves)
        mixed = waves.then("MatMul", parameters["mix"].transpose(2, 0, 1))
        return mixed.then("Transpose", perm=[1, 2, 0]).then("Flatten")
    if isinstance(block, Copy):
        return x
    raise unknown_operation(block, "The ONNX export")


def _ramps(x: Tensor, block: Ramps, increments: Array) -> Tensor:
    """Return values with shape (rows, count, size)."""
    position = x.then("Clip", 0, 1) * block.pieces
    piece = position.then("Floor").then("Min", block.pieces - 1)
    rows = piece.cast(np.int64) * block.count + np.arange(block.count)
    start, rise = (
        x.like(table.reshape(-1, block.size)).pick(rows)
        for table in (common.ramp_starts(increments), increments)
    )
    return start + rise * (position - piece).expand(2)


def _link(z: Tensor, link: Link) -> Tensor:
    if link == SOFTMAX_LINK:
        return z.then("Softmax", axis=1)
    if link == LOGISTIC_LINK:  # ONNX Runtime's Sigmoid loses probabilities below 1e-7.
        return (z.then("Neg").then("Exp") + 1).then("Reciprocal")
    return (z.then("LogSoftmax", axis=1) if link.normalised else z).through(link.formula)


def _outputs(results: Tensor, record: Record) -> None:
    graph, target = results.graph, record.target
    if isinstance(target, Classes) and record.members[1:]:
        results = results.then("Min", 1)  # The shares' sum may round to above 1.
    if mapped := common.final_map(record):
        centre, scale = mapped
        results = results * scale + centre
    matrix: list[int | str] = ["rows", common.n_results(record)]
    if isinstance(target, Classes):
        if target.multilabel:
            applies = results.like(target.label_thresholds) < results
            graph.output("prediction", applies.cast(np.int64), matrix)
        else:
            best = _decision(results, target)
            graph.output("prediction", _labels(graph, target.labels).pick(best), ["rows"])
        graph.output("probabilities", results, matrix)
    elif isinstance(target, Quantities) and target.flat:
        graph.output("prediction", results.then("Squeeze", graph.constant([1], np.int64)), ["rows"])
    else:
        graph.output("prediction", results, matrix)


def _decision(probabilities: Tensor, target: Classes) -> Tensor:
    """Return the position of each row's predicted label."""
    if len(target.labels) != 2:
        return probabilities.then("ArgMax", gives=np.int64, axis=1, keepdims=0)
    own = probabilities.pick(target.positive, axis=1)
    is_positive = own.like(target.threshold) < own
    return (is_positive if target.positive else is_positive.then("Not")).cast(np.int64)


def _labels(graph: Graph, labels: Array) -> Tensor:
    """Numbers and booleans keep their type; anything else is text."""
    are_scalars = labels.dtype == object and all(map(np.isscalar, labels))
    narrowed = np.array(labels.tolist()) if are_scalars else labels
    if narrowed.dtype.kind in "biuf":
        return graph.constant(narrowed, narrowed.dtype)
    return graph.constant(Classes(labels).texts, object)
