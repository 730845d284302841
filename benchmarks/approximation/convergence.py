"""Is `converged` true? Runs `approximate` on small budgets and tests each claim.

Runs go through the budgets in turn. Each draws a function, and a tolerance between 0.1% and 50% of
its range. A third are curves, with ReLU or tanh. The true error is the largest on 50,000 points,
which include corners, edges and faces, after climbing from the worst of them.
"""

from collections import Counter

import numpy as np

import densekit as dk
from benchmarks.approximation.functions import STANDARD, VARIED, classic

BUDGETS = (64, 100, 150, 250, 500, 1000, 2000)
CURVES = {
    "classic": (classic, (-2 * np.pi, 2 * np.pi)),
    "root": (np.sqrt, (0, 1)),
    "runge": (lambda x: 1 / (1 + 25 * x**2), (-1, 1)),
    "kink": (lambda x: abs(x - 0.3) + x**2, (-1, 1)),
    "cusp": (lambda x: abs(x - 0.37) ** 0.7, (0, 1)),
    "chirp": (lambda x: np.sin(x**2), (0, 5)),
    "layer": (lambda x: x - np.exp(40 * (x - 1)), (0, 1)),
}
SURFACES = STANDARD | VARIED


def true_error(f, network, domain, rng):
    low, high = np.reshape(domain, (-1, 2)).T

    def errors(X):
        return abs(network(X)[:, 0] - np.ravel(f(X)))

    shares = rng.random((50_000, len(low)))
    outer = rng.random(shares.shape) < np.linspace(-1, 1, len(shares))[:, None]
    X = low + (high - low) * np.where(outer, shares.round(), shares)
    X = X[np.argsort(errors(X))[-200:]]
    for step in np.geomspace(0.1, 1e-4, 40):
        moves = rng.normal(0, step, X.shape) * (rng.random(X.shape) < max(0.4, 1 / len(low)))
        moved = np.clip(X + moves * (high - low), low, high)
        X = np.where((errors(moved) > errors(X))[:, None], moved, X)
    return errors(X).max()


def trial(number, rng):
    """Return whether the run claimed convergence, and its true error over the tolerance."""
    family = CURVES if number % 3 == 0 else SURFACES
    name, budget = rng.choice(list(family)), BUDGETS[number % len(BUDGETS)]
    f, domain = family[name]
    low, high = np.reshape(domain, (-1, 2)).T
    tol = np.ptp(f(rng.uniform(low, high, (10_000, len(low))))) * 1e-3 * 500 ** rng.random()
    activation = "tanh" if number % 6 == 0 else None
    options = {"max_evaluations": budget, "time_limit": None, "random_state": number, "n_jobs": 1}
    found = dk.approximate(f, domain, tol, activation=activation, **options)
    error = true_error(f, found.network, domain, rng)
    print(
        f"{name:13} {len(low):6} {found.activation:>6} {budget:6} {found.n_evaluations:5} "
        f"{found.n_checked:7} {found.converged!s:>9} {found.max_error / tol:9.3g} "
        f"{error / tol:9.3g}",
        flush=True,
    )
    return found.converged, error / tol


def main(*, runs: int = 210, seed: int = 0):
    print("function      inputs   kind budget  used checked converged  reported      true (/ tol)")
    results = [trial(i, np.random.default_rng([seed, i])) for i in range(runs)]
    claims = np.array([ratio for converged, ratio in results if converged])
    counts = Counter((converged, ratio <= 1) for converged, ratio in results)
    worst = claims.max(initial=0)
    print(
        f"{len(claims)} of {len(results)} runs claimed convergence. Of those, {(claims > 1).sum()} "
        f"exceed tol and {(claims > 2).sum()} twice tol; the worst is {worst:.2f} tol.\n"
        f"{counts[False, True]} met tol without claiming it."
    )
