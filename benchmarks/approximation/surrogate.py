"""SurrogateRegressor beside Gaussian processes, on one core: test error, time and coverage.

Each function is sampled by Latin hypercubes of 10 runs per input, of 200, and of 200 with noise of
3% of its standard deviation; or of --runs alone. Errors are RMSE against the true function on 2,000
random points, and coverage is that of mean ± 1.96 std, against noisy values if the runs were noisy.
The peer is the best, by test error, of four scikit-learn Gaussian processes: RBF and Matérn 5/2
with a length per input, started at 1 and at 3 on standardised inputs, plus white noise. Its time is
that of all four. Past 400 runs their lengths are tuned on 400, since tuning on 2,000 takes minutes
for each, and they are then fitted to all. Kriging is SMT's KRG, which estimates the noise only
where there is some.
"""

import time
import warnings
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from scipy.stats import gmean, qmc
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

import densekit as dk
from benchmarks.approximation import functions

MOST_TUNED = 400


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    exact: np.ndarray
    observed: np.ndarray
    noisy: bool

    def rmse(self, predicted):
        return np.sqrt(np.mean((predicted - self.exact) ** 2)) / self.exact.std()


def problem_of(f, domain, n_runs, noise, seed):
    rng, (low, high) = np.random.default_rng(seed), np.transpose(domain)
    X = qmc.scale(qmc.LatinHypercube(len(low), seed=rng).random(n_runs), low, high)
    X_test = rng.uniform(low, high, (2000, len(low)))
    exact = f(X_test)
    spread = noise * exact.std()
    y, observed = rng.normal(f(X), spread), rng.normal(exact, spread)
    return Problem(X, y, X_test, exact, observed, noise > 0)


def gaussian_processes(problem):
    X, centre, scale = problem.X, problem.X.mean(axis=0), problem.X.std(axis=0)
    inputs, errors, seconds = (X - centre) / scale, [], 0
    for start in (1.0, 3.0):
        lengths = np.full(X.shape[1], start)
        for shape in (RBF(lengths), Matern(lengths, nu=2.5)):
            kernel = ConstantKernel() * shape + WhiteKernel(1e-3, (1e-10, 1))
            model, began = GaussianProcessRegressor(kernel, normalize_y=True), time.perf_counter()
            model.fit(inputs[:MOST_TUNED], problem.y[:MOST_TUNED])
            if len(X) > MOST_TUNED:
                model.set_params(kernel=model.kernel_, optimizer=None).fit(inputs, problem.y)
            seconds += time.perf_counter() - began
            errors.append(problem.rmse(model.predict((problem.X_test - centre) / scale)))
    return min(errors), seconds


def kriging(problem):
    from smt.surrogate_models import KRG

    model = KRG(theta0=[1e-2], eval_noise=problem.noisy, print_global=False)
    model.set_training_values(problem.X, problem.y)
    began = time.perf_counter()
    model.train()
    seconds = time.perf_counter() - began
    return problem.rmse(model.predict_values(problem.X_test)[:, 0]), seconds


def ours(problem):
    began = time.perf_counter()
    model = dk.SurrogateRegressor(n_jobs=1).fit(problem.X, problem.y)
    seconds = time.perf_counter() - began
    mean, std = model.predict(problem.X_test, return_std=True)
    return problem.rmse(mean), seconds, np.mean(abs(mean - problem.observed) <= 1.96 * std)


PEERS = {"processes": gaussian_processes, "kriging": kriging}
SETS = {"standard": functions.STANDARD, "varied": functions.VARIED, "unseen": functions.UNSEEN}


def compare(chosen, peers, n_runs, seed):
    heads = "".join(f" | {name:>9} ratio seconds" for name in peers)
    print(f"function      runs noise      RMSE seconds coverage{heads}")
    own, others = [], {name: [] for name in peers}
    for name, (f, domain) in chosen.items():
        sizes = [(n_runs, 0)] if n_runs else [(10 * len(domain), 0), (200, 0), (200, 0.03)]
        for count, noise in sizes:
            problem = problem_of(f, domain, count, noise, seed)
            error, seconds, coverage = ours(problem)
            own.append((error, seconds, coverage))
            line = f"{name:12} {count:5} {noise:5} {error:9.1e} {seconds:7.2f} {coverage:8.1%}"
            for peer, results in others.items():
                results.append(PEERS[peer](problem))
                theirs, their_seconds = results[-1]
                line += f" | {theirs:9.1e} {error / theirs:5.2f} {their_seconds:7.2f}"
            print(line, flush=True)
    errors, seconds, coverages = np.transpose(own)
    print(f"Coverage: {coverages.mean():.1%} on average, {coverages.min():.1%} at least.")
    for peer, results in others.items():
        theirs, their_seconds = np.transpose(results)
        ratios = errors / theirs
        print(
            f"Over {peer}: RMSE {gmean(ratios):.3f} in geometric mean, {np.median(ratios):.2f} at "
            f"the median and {ratios.max():.2f} at worst, with {(ratios < 1).sum()} wins of "
            f"{len(ratios)}; {seconds.sum():.1f} s against {their_seconds.sum():.1f} s, and "
            f"{gmean(seconds / their_seconds):.2f} of the time in geometric mean."
        )


def main(
    names: Annotated[Sequence[str], "sets or functions"] = ("standard",),
    *,
    seed: int = 0,
    runs: int | None = None,
    peers: Sequence[Literal[*PEERS]] = ("processes",),
):
    everything = functions.STANDARD | functions.VARIED | functions.UNSEEN
    names = [each for name in names for each in SETS.get(name, [name])]
    warnings.simplefilter("ignore")  # The peers warn of lengths that reach their bounds.
    ours(problem_of(*functions.STANDARD["borehole"], 20, 0, 0))  # Loads the kernels.
    compare({name: everything[name] for name in names}, peers, runs, seed)
