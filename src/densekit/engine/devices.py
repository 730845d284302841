"""Chooses the executor for a `device` argument."""

from densekit.engine.cpu.learner import CpuLearner
from densekit.engine.learner import Learner, Setup
from densekit.errors import InputError
from densekit.spec.architecture import Network


def create_learner(network: Network, setup: Setup, device: str, n_jobs: int | None) -> Learner:
    if device != "cpu":
        raise InputError(f"device={device!r} is not known. Use 'cpu'.")
    return CpuLearner(network, setup, n_jobs)
