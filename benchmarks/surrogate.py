"""SurrogateRegressor beside Gaussian processes, on one core: test error, time and coverage.

Usage: python benchmarks/surrogate.py [standard] [varied] [unseen] [--seed 0] [--runs N] [--kriging]

Each function is sampled by Latin hypercubes of 10 runs per input, of 200, and of 200 with noise of
3% of its standard deviation; or of --runs alone. Errors are RMSE against the true function on 2,000
random points, and coverage is that of mean ± 1.96 std, against noisy values if the runs were noisy.
The peer is the best, by test error, of four scikit-learn Gaussian processes: RBF and Matérn 5/2
with a length per input, started at 1 and at 3 on standardised inputs, plus white noise. Its time is
that of all four. --kriging adds SMT's KRG.
"""

import time
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    exact: np.ndarray
    observed: np.ndarray

    def rmse(self, predicted):
        return np.sqrt(np.mean((predicted - self.exact) ** 2)) / self.exact.std()


def problem_of(f, domain, n_runs, noise, seed):
    rng, (low, high) = np.random.default_rng(seed), np.transpose(domain)
    X = qmc.scale(qmc.LatinHypercube(len(low), seed=rng).random(n_runs), low, high)
    X_test = rng.uniform(low, high, (2000, len(low)))
    exact = f(X_test)
    spread = noise * exact.std()
    return Problem(X, rng.normal(f(X), spread), X_test, exact, rng.normal(exact, spread))


def gaussian_processes(problem):
    X, centre, scale = problem.X, problem.X.mean(axis=0), problem.X.std(axis=0)
    errors, seconds = [], 0
    for start in (1.0, 3.0):
        lengths = np.full(X.shape[1], start)
        for shape in (RBF(lengths), Matern(lengths, nu=2.5)):
            kernel = ConstantKernel() * shape + WhiteKernel(1e-3, (1e-10, 1))
            model, began = GaussianProcessRegressor(kernel, normalize_y=True), time.perf_counter()
            model.fit((X - centre) / scale, problem.y)
            seconds += time.perf_counter() - began
            errors.append(problem.rmse(model.predict((problem.X_test - centre) / scale)))
    return min(errors), seconds
