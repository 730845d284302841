"""DeepXDE on the problems of `equation_problems`, by Adam and then L-BFGS.

It has three layers of 20 tanh units, 1,000 points inside and 80 on each face. Its own examples take
more points and more of Adam, which on Poisson's equation took ten times as long for a like error.
It runs on PyTorch in float64, which L-BFGS needs. It also gets the help that a practised user would
give: scaled inputs and outputs, a weight that brings the equation's residual to about 1, and sine
units where the solution oscillates.
"""

import contextlib
import inspect
import io
import os
import time
from types import SimpleNamespace

import numpy as np

from benchmarks.approximation.equation_problems import PROBLEMS

SIZES = {"poisson": 20, "five_dimensions": 2.5, "wave": 40, "oscillator": 1600, "diffusivity": 10}
SIZES |= {"disc": 8, "heat": 4, "helmholtz": 320, "lorenz": 10}  # Of the equation's terms.
FREQUENCIES = {"oscillator": 10, "helmholtz": 4, "wave": 2}  # Multiply the inputs of sine units.
OUTPUT_SIZES = {"lorenz": 10}
INSIDE, ON_FACE, ON_LINE = 1000, 80, 400
ADAM_SHARE = 0.25  # Of the steps of L-BFGS.


def solve(name, steps):
    """Return the processor seconds, the relative L2 error and the constants."""
    os.environ["DDE_BACKEND"] = "pytorch"
    with contextlib.redirect_stdout(io.StringIO()):
        import deepxde as dde
        import torch

        torch.set_num_threads(1)
        dde.config.set_default_float("float64")
        dde.config.set_random_seed(0)
        dde.optimizers.set_LBFGS_options(maxiter=steps)
        dde.optimizers.LBFGS_options["iter_per_step"] = min(steps, 1000)
        problem = PROBLEMS[name]
        constants = {k: dde.Variable(v) for k, v in problem.options.get("constants", {}).items()}
        model = model_of(name, constants, dde, torch)
        options = {"external_trainable_variables": list(constants.values())}
        began = time.process_time()
        model.compile("adam", lr=1e-3, **options)
        model.train(iterations=int(ADAM_SHARE * steps), display_every=steps)
        model.compile("L-BFGS", **options)
        model.train(display_every=steps)
        seconds = time.process_time() - began
    error = problem.error(model.predict)
    torch.set_default_dtype(torch.float32)  # DeepXDE changed it for the whole process.
    return seconds, error, {k: v.item() for k, v in constants.items()}


def model_of(name, constants, dde, torch):
    problem, now = PROBLEMS[name], SimpleNamespace()
    coordinates, outputs = list(problem.domain), problem.options.get("outputs", ["u"])
    low, high = np.transpose(list(problem.domain.values())).astype(float)

    def d(output, *variables):
        k, *axes = (now.positions[id(each)] for each in (output, *variables))
        if len(axes) == 1:
            return dde.grad.jacobian(now.Y, now.X, i=k, j=axes[0])
        return dde.grad.hessian(now.Y, now.X, component=k, i=axes[0], j=axes[1])

    def residuals(formula, X, Y, size=1):
        xs, ys = X.split(1, dim=1), Y.split(1, dim=1)
        now.X, now.Y = X, Y
        now.positions = {id(each): k for part in (xs, ys) for k, each in enumerate(part)}
        values = dict(zip(coordinates + outputs, xs + ys, strict=True)) | constants
        found = formula(
            **{k: values[k] for k in inspect.signature(formula).parameters if k in values}
        )
        return [each / size for each in (found if isinstance(found, tuple | list) else [found])]

    def condition(where, formula):
        if isinstance(where, dict):
            count = ON_FACE if len(where) < len(low) else 1
            fixed = np.array([where.get(each, np.nan) for each in coordinates])
            where = np.where(np.isnan(fixed), box.random_points(count, "Hammersley"), fixed)
            if len(low) == 2:
                where = np.where(np.isnan(fixed), np.linspace(low, high, count), fixed)

        def norm(X, Y, _):
            return torch.linalg.vector_norm(torch.hstack(residuals(formula, X, Y)), dim=1)[:, None]

        return dde.icbc.PointSetOperatorBC(where, 0.0, norm)

    box = dde.geometry.Hypercube(low, high)
    maths = SimpleNamespace(d=d, sin=torch.sin, cos=torch.cos, exp=torch.exp)
    equation, pairs = problem.statement(maths)
    conditions = [condition(*pair) for pair in pairs]
    if problem.n_measured:
        X, Y = problem.data(0)
        conditions += [dde.icbc.PointSetBC(X, Y[:, [k]], k) for k in range(len(outputs))]
    points = box.random_points(INSIDE if len(low) > 1 else ON_LINE, "Hammersley")
    points = points[problem.options["inside"](*points.T)] if "inside" in problem.options else points
    size = SIZES.get(name, 1)
    data = dde.data.PDE(
        box, lambda X, Y: residuals(equation, X, Y, size), conditions, anchors=points
    )
    activation = "sin" if name in FREQUENCIES else "tanh"
    network = dde.nn.FNN([len(low), 20, 20, 20, len(outputs)], activation, "Glorot normal")
    centre, gain = torch.tensor((low + high) / 2), torch.tensor(2 / (high - low))
    network.apply_feature_transform(lambda X: (X - centre) * gain * FREQUENCIES.get(name, 1))
    network.apply_output_transform(lambda _, Y: Y * OUTPUT_SIZES.get(name, 1))
    return dde.Model(data, network)
