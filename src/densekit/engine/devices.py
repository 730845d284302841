"""Chooses the executor for a `device` argument."""

from densekit.engine.cpu.training.learner import CpuLearner
from densekit.engine.learner import Learner, Setup
from densekit.errors import InputError
from densekit.spec.architecture import Network


def create_learner(network: Network, setup: Setup, device: str, n_jobs: int | None) -> Learner:
    if device == "cpu":
        return CpuLearner(network, setup, n_jobs)
    if device != "cuda":
        raise InputError(
            f"device={device!r} is not known. Use 'cpu', or 'cuda' for an NVIDIA GPU, which "
            "the variable CUDA_VISIBLE_DEVICES chooses if there are several."
        )
    from densekit.engine.cuda import gpu, learner  # Most fits never need these.

    return learner.CudaLearner(network, setup, gpu.current_gpu())
