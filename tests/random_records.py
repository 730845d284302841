"""Random records of every structure, with a plain float64 reference for what they compute."""

from unittest.mock import patch

import numpy as np
import reference as plain
from scipy.special import logsumexp

from densekit.formulas import sqrt
from densekit.formulas.activations import ACTIVATIONS, as_activation
from densekit.formulas.arrays import compute
from densekit.formulas.expression import trace
from densekit.formulas.losses import IDENTITY_LINK
from densekit.spec.architecture import Architecture, Copy, Cosine, Layer, Lookup, Ramps
from densekit.spec.features import Cross, Curve, Missing, Pair, PerLevel, Scaled
from densekit.spec.record import Classes, Member, Quantities, Record
from densekit.spec.schema import Column, Kind, Schema

LEVELS = ("red", "Green", "=1+1", 'a"b\\', "*/ ??/\n", "été", "東京", "7")


def random_network(widths, activation="relu", dtype=np.float32, seed=0, front=(), **options):
    """`widths[0]` is the number of inputs, before any front."""
    sizes = [sum(block.width for block in front) or widths[0], *widths[1:]]
    activations = [activation] * (len(sizes) - 2) + [options.pop("last", "identity")]
    layers = tuple(
        Layer(n_inputs, n_outputs, as_activation(name), **options)
        for n_inputs, n_outputs, name in zip(sizes, sizes[1:], activations, strict=False)
    )
    return plain.random_network(Architecture(widths[0], layers, tuple(front)), dtype, seed)


def array_record(widths, activation="relu", link=IDENTITY_LINK, target=None, **options):
    return Record("MLP", (Member(random_network(widths, activation, **options), link),), target)


def quantities(n_outputs, flat=False):
    return Quantities(np.linspace(-50, 300, n_outputs), np.linspace(200, 90, n_outputs), flat)


def table_record(n_outputs=1, link=IDENTITY_LINK, target=None, dtype=np.float32, names=None):
    """An ensemble that uses every kind of column, feature and block."""
    rng = np.random.default_rng(1)
    kinds = [Kind.NUMBER, Kind.IGNORED, Kind.CATEGORY, Kind.DATE, Kind.NUMBER]
    columns = tuple(
        Column(name, kind, levels=LEVELS if kind is Kind.CATEGORY else ())
        for name, kind in zip(names or ["size", "id", "colour", "day", "big"], kinds, strict=True)
    )
    clip = trace(lambda z: z / sqrt(1 + (z / 3) ** 2))
    n_codes = columns[2].n_codes
    features = (
        Scaled(0, 0.5, 2.0, clip, fill=0.25),
        Scaled(4, 1e9, 1.0, clip),
        Scaled(3, 1.7e9, 1e7, trace(lambda z: z)),
        Curve(0, np.sort(rng.normal(size=37)), np.linspace(0, 1, 37), 0.5),
        Curve(4, 1e9 + np.array([-1.0, 0.0, 2.0]), np.array([-0.2, 0.3, 1.1]), 0.1),
        Curve(3, np.array([1.7e9]), np.array([0.4]), 0.9),
        PerLevel(2, np.arange(n_codes, dtype=np.float64) - 1),
        Missing(0),
        Cross((2, 2), (1, 10), rng.normal(size=120).astype(np.float32)),
        Cross((2, 2, 2), (996, 5, 618), rng.normal(size=997)),
        Pair((4, 3), trace(lambda a, b: a / b, 2), np.linspace(0.58, 0.59, 9), np.arange(9.0), 2),
        Pair((0, 0), trace(lambda a, b: a / (b - b), 2), np.zeros(1), np.ones(1), -0.5),
        Pair((0, 4), trace(lambda a, b: a - b, 2), np.array([-3, 2]) - 1e9, np.arange(2.0), 0.3),
        PerLevel(2, rng.normal(size=n_codes)),
    )
    fronts = [
        (Copy(0, 3), Cosine(0, 3, 5, 2), Lookup(6, n_codes - 3, 3), Copy(7, 7)),
        (Ramps(3, 3, 7, 2), Copy(1, 1), Lookup(6, n_codes, 1), Lookup(7, 2, 2)),
        (),
    ]
    networks = [
        random_network([14, 19, 8, n_outputs], "silu", dtype, seed, fronts[seed % 3], blended=True)
        for seed in range(4)
    ]
    shares = [0.4, 0.3, 0.2, 0.1]
    members = tuple(Member(n, link, share) for n, share in zip(networks, shares, strict=True))
    kind = "TabularClassifier" if isinstance(target, Classes) else "TabularRegressor"
    return Record(kind, members, target, Schema(columns), features)


def table_rows(record, n_rows=60):
    """Columns for `table_record`, with missing values, unseen categories and outliers."""
    rng = np.random.default_rng(2)
    size, day, big = rng.normal(size=(3, n_rows)) * [[2], [1e7], [1]] + [[0], [1.7e9], [1e9]]
    size[::7], day[::5], big[1::9] = np.nan, np.nan, np.nan
    colour = np.resize(np.array([*LEVELS, "", "mauve"], object), n_rows)
    names = [column.name for column in record.schema.columns if column.kind is not Kind.IGNORED]
    return dict(zip(names, [size, colour, day, big], strict=True))


def reference(record, X):
    """Return the outputs after the link and the target's scaling."""
    if record.schema:
        X = reference_inputs(record.features, [_values(each, X) for each in record.schema.columns])
    total = 0
    for member in record.members:
        z = _network(member.network, np.asarray(X, np.float64))
        if member.link.normalised:
            z = z - logsumexp(z, axis=1, keepdims=True)
        total = total + member.weight * compute(member.link.formula, z)[0]
    if isinstance(record.target, Quantities):
        total = record.target.centre + record.target.scale * total
        return total[:, 0] if record.target.flat else total
    return total


def _values(column, rows):
    if column.kind is not Kind.CATEGORY:
        return rows.get(column.name)
    codes = {"": 0} | {level: 2 + i for i, level in enumerate(column.levels)}
    return np.array([codes.get(cell, 1) for cell in rows[column.name]])


def reference_inputs(features, columns):
    """Return what the features make of each column's numbers or codes."""
    return np.column_stack([_feature(feature, columns) for feature in features])


def _feature(feature, columns):
    if isinstance(feature, Cross):
        keys = np.array(feature.multipliers) @ [columns[place] for place in feature.columns]
        return feature.values[keys % len(feature.values)]
    if isinstance(feature, Pair):
        [x] = compute(feature.formula, *(columns[place] for place in feature.columns))
        return np.where(np.isfinite(x), np.interp(x, feature.knots, feature.values), feature.fill)
    x = columns[feature.column]
    if isinstance(feature, PerLevel):
        return feature.values[x]
    if isinstance(feature, Missing):
        return np.isnan(x)
    if isinstance(feature, Curve):
        return np.where(np.isnan(x), feature.fill, np.interp(x, feature.knots, feature.values))
    [scaled] = compute(feature.formula, (x - feature.centre) / feature.scale)
    return np.where(np.isnan(x), feature.fill, scaled)


def _network(network, X):
    """Only a user's activation is computed from its formula."""
    own = {layer.activation for layer in network.architecture.layers} - {*ACTIVATIONS.values()}
    values = {a.name: lambda z, a=a: compute(trace(a.value), z)[0] for a in own}
    with patch.dict(plain.ACTIVATION_VALUES, values):
        return plain.forward(network.architecture, network.parameters, X)


class Holder:
    """Stands for a model whose record this is."""

    def __init__(self, record):
        self.record = record

    def _to_record(self):
        return self.record
