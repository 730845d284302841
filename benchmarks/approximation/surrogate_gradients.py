"""Surrogates with and without gradients, beside SMT's gradient-enhanced kriging.

Each function of 6 to 10 inputs is sampled by a Latin hypercube, and its gradients come from central
differences. Errors are RMSE on 2,000 random points, over the function's standard deviation. The
peer is the best, by test error, of SMT's GEKPLS with 2 components and with one for each input, each
with as many extra points at a run as it has components.
"""

import time
import warnings
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from scipy.stats import gmean

import densekit as dk
from benchmarks.approximation import functions
from benchmarks.approximation.functions import STANDARD, UNSEEN, VARIED
from benchmarks.approximation.surrogate import problem_of

SETS = {
    "tuned": {name: each for name, each in STANDARD.items() if len(each[1]) >= 6}
    | {
        "robot_arm": VARIED["robot_arm"],
        "rosenbrock": (functions.rosenbrock, [(-2, 2)] * 6),
        "bumps": (functions.bumps, [(0, 1)] * 6),
        "random_field": (functions.random_field, [(-0.7, 0.7)] * 6),
        "many_inputs": (functions.many_inputs, [(-1, 1)] * 10),
    },
    # These took no part in choosing the settings for gradients.
    "unseen": {
        "curved": UNSEEN["curved"],
        "ackley": (functions.ackley, [(0.2, 1.2)] * 6),
        "styblinski": (functions.styblinski_tang, [(-4, 4)] * 7),
        "oscillatory": (functions.oscillatory, [(0, 1)] * 9),
        "product_peak": (functions.product_peak, [(0, 1)] * 8),
    },
}


def gradients_of(f, X, domain):
    steps = np.diag(1e-5 * np.ptp(domain, axis=1))
    return np.column_stack([(f(X + step) - f(X - step)) / (2 * step.sum()) for step in steps])


def kriging(problem, gradients, domain):
    from smt.surrogate_models import GEKPLS

    errors = []
    for count in 2, len(domain):
        options = {"n_comp": count, "extra_points": count, "xlimits": np.array(domain, float)}
        model = GEKPLS(theta0=[1e-2] * count, print_global=False, **options)
        model.set_training_values(problem.X, problem.y)
        for number, slopes in enumerate(gradients.T):
            model.set_training_derivatives(problem.X, slopes[:, None], number)
        model.train()
        errors.append(problem.rmse(model.predict_values(problem.X_test)[:, 0]))
    return np.nanmin(errors)


def main(
    names: Annotated[Sequence[str], "sets or functions"] = ("tuned",),
    *,
    runs: int = 80,
    seed: int = 0,
):
    warnings.simplefilter("ignore")  # The peer warns of ill-conditioned matrices.
    everything, results = SETS["tuned"] | SETS["unseen"], []
    print("function        values gradients   kriging coverage seconds")
    for name in [each for given in names for each in SETS.get(given, [given])]:
        f, domain = everything[name]
        problem = problem_of(f, domain, runs, 0, seed)
        gradients, model = gradients_of(f, problem.X, domain), dk.SurrogateRegressor(n_jobs=1)
        plain = problem.rmse(model.fit(problem.X, problem.y).predict(problem.X_test))
        began = time.perf_counter()
        model.fit(problem.X, problem.y, gradients=gradients)
        seconds = time.perf_counter() - began
        mean, std = model.predict(problem.X_test, return_std=True)
        results.append((plain, problem.rmse(mean), kriging(problem, gradients, domain)))
        errors = " ".join(f"{error:9.1e}" for error in results[-1])
        coverage = np.mean(abs(mean - problem.exact) <= 1.96 * std)
        print(f"{name:12} {errors} {coverage:8.1%} {seconds:7.1f}", flush=True)
    plain, ours, theirs = np.transpose(results)
    for name, ratios in ("values alone", ours / plain), ("kriging", ours / theirs):
        print(
            f"Over {name}: RMSE {gmean(ratios):.4f} in geometric mean and {ratios.max():.2f} at "
            f"worst, with {(ratios < 1).sum()} wins of {len(ratios)}."
        )
