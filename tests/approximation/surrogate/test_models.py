import numpy as np
import pytest
import reference
from scipy.stats import multivariate_normal

from densekit.approximation.surrogate.bayesian import BayesianFit, random_start
from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.ensemble import merged
from densekit.approximation.surrogate.radial import first_settings, fit_radial
from densekit.approximation.surrogate.student import distilled
from densekit.engine.samples import Samples
from densekit.formulas.activations import Identity, Silu
from densekit.network import MLP
from densekit.spec.architecture import Architecture
from densekit.spec.editing import layers_of

FLOAT = np.dtype(float)


@pytest.fixture(scope="module")
def runs():
    rng = np.random.default_rng(0)
    X, precisions = rng.normal(size=(40, 2)), rng.uniform(0.5, 2, 40)
    return Samples.of(X, rng.normal(np.sin(X[:, 0]), 0.1 / precisions**0.5), precisions, FLOAT)


@pytest.fixture(scope="module")
def radial(runs):
    return fit_radial(runs, first_settings(2, 1), 100, Deadline())


def covariance(A, B, settings):
    distances = (((A[:, None] - B) * np.exp(settings[:2])) ** 2).sum(axis=2)
    narrow = np.exp(settings[2] - np.exp(settings[3]) * distances / 2)
    return 1 + np.exp(-distances / 2) + narrow


def with_noise(runs, settings):
    noise = np.diag(np.exp(settings[4]) / runs.weights)
    return covariance(runs.inputs, runs.inputs, settings) + noise


def test_the_radial_model_is_the_gaussian_process_of_its_settings(runs, radial):
    X = np.random.default_rng(1).normal(size=(9, 2))
    across = covariance(X, runs.inputs, radial.settings)
    gains = np.linalg.solve(with_noise(runs, radial.settings), across.T).T
    variances = np.diag(covariance(X, X, radial.settings) - gains @ across.T) * radial.height
    np.testing.assert_allclose(radial.mean(X), gains @ runs.targets[:, 0], atol=1e-8)
    np.testing.assert_allclose(radial.variance(X), variances, rtol=1e-6)


def test_left_out_errors_are_those_of_predicting_each_run_from_the_others(runs, radial):
    matrix, y = radial.height * with_noise(runs, radial.settings), runs.targets[:, 0]
    gains = np.linalg.solve(matrix[1:, 1:], matrix[1:, 0])
    expected = y[0] - gains @ y[1:], matrix[0, 0] - gains @ matrix[1:, 0]
    assert [each[0] for each in radial.left_out_errors()] == pytest.approx(expected)


def test_a_student_follows_its_teacher_unless_it_is_too_narrow(runs, radial):
    rng = np.random.default_rng(0)
    probes, X = rng.uniform(-2, 2, (300, 2)), rng.uniform(-2, 2, (100, 2))

    def student(*widths):
        architecture = Architecture.chain([2, *widths, 1], Silu())
        start = random_start(architecture, np.full(2, 0.5), 1e-3, rng)
        return distilled({radial: 1.0}, start, runs, probes, rng, Deadline())

    found, variance = student(8, 6), radial.variance(X).mean()
    assert np.mean((found.mean(X) - radial.mean(X)) ** 2) < 0.1 * variance
    assert found.variance(X).mean() == pytest.approx(variance, rel=0.5)
    assert student() is None


def test_no_nearby_settings_have_a_higher_likelihood(runs, radial):
    def likelihood(settings):
        normal = multivariate_normal(cov=radial.height * with_noise(runs, settings))
        return normal.logpdf(runs.targets[:, 0])

    moves = 0.2 * np.vstack([np.eye(5), -np.eye(5)])
    best_nearby = max(likelihood(radial.settings + move) for move in moves)
    assert best_nearby < likelihood(radial.settings) + 0.02


def test_for_a_linear_model_the_evidence_and_the_error_bars_are_exact(runs):
    rng = np.random.default_rng(0)
    fit = BayesianFit(
        random_start(Architecture.chain([2, 1], Identity()), np.full(2, 0.5), 0.1, rng),
        runs,
        np.inf,
        0,
    )
    for _ in range(10):
        fit.round(1)
    best, A, y = fit.best, np.column_stack([runs.inputs, np.ones(40)]), runs.targets[:, 0]
    prior = A * best.variances @ A.T + np.diag(best.noise / runs.weights)
    evidence = -(40 * np.log(y @ np.linalg.solve(prior, y) / 40) + np.linalg.slogdet(prior)[1]) / 2
    assert best.evidence == pytest.approx(evidence, abs=1e-4)
    posterior = np.linalg.inv(A.T * runs.weights @ A / best.noise + np.diag(1 / best.variances))
    variances = best.model(runs, rng).variance(runs.inputs)
    assert variances.mean() == pytest.approx(np.diag(A @ posterior @ A.T).mean(), rel=0.35)


def test_merged_networks_keep_their_outputs_and_their_order():
    X = np.random.default_rng(1).normal(0, 3, (30, 2))
    networks = [
        reference.random_network(reference.architecture_of(sizes, "silu"), FLOAT)
        for sizes in ([2, 4, 1], [2, 1], [2, 3, 5, 2, 1])
    ]
    expected = np.hstack([reference.forward(n.architecture, n.parameters, X) for n in networks])
    np.testing.assert_allclose(MLP._of(merged(list(map(layers_of, networks))), FLOAT)(X), expected)
