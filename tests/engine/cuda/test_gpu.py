"""`device="cuda"` as users meet it, and what happens where it cannot work."""

import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from reference import architecture_of

import densekit as dk
from densekit.engine.cuda import gpu as module
from densekit.engine.cuda.gpu import OPTIONS, Gpu
from densekit.engine.cuda.jobs import JobBuilder
from densekit.engine.cuda.schedule import schedule
from densekit.engine.learner import Setup
from densekit.errors import InputError, UnavailableError
from densekit.formulas.losses import LOSSES
from densekit.formulas.optimizers import Adam


def rows(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 3)).astype(np.float32)
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def fitted(X, y, device, sizes=(3, 8, 1), **options):
    return dk.MLP(sizes, random_state=0).fit(X, y, random_state=0, device=device, **options)


def test_a_fit_follows_the_processors_and_gives_an_ordinary_model(gpu, tmp_path, monkeypatch):
    X, y = rows(40)
    net, expected = (fitted(X, y, d, epochs=3, batch_size=16) for d in ("cuda", "cpu"))
    assert net.loss_curve_ == pytest.approx(expected.loss_curve_, 2e-3)
    monkeypatch.setitem(sys.modules, "cupy", None)
    dk.save(net, tmp_path / "net.dk")
    assert np.array_equal(dk.load(tmp_path / "net.dk")(X), net(X))


def test_the_drop_in_estimator_follows_the_processors(gpu):
    X, y = rows(30)
    options = {"hidden_layer_sizes": 5, "random_state": 0, "batch_size": 16}
    model, expected = (dk.MLPRegressor(device=d, **options) for d in ("cuda", "cpu"))
    for _ in range(2):
        model.partial_fit(X, y)
        expected.partial_fit(X, y)
    assert model.loss_curve_ == pytest.approx(expected.loss_curve_, 2e-3)


def test_a_long_fit_learns_and_a_seed_gives_the_same_bits_each_time(real_gpu):
    X, y = rows(20_000)
    first, second = (fitted(X, y, "cuda", (3, 200, 200, 1), dropout=0.01) for _ in range(2))
    assert np.mean((first(X)[:, 0] - y) ** 2) < 0.01 * y.var()
    for one, other in zip(first.layers, second.layers, strict=True):
        assert np.array_equal(one.weights, other.weights)


def test_running_out_of_memory_is_a_clear_error_and_the_gpu_still_works(real_gpu):
    X, y = rows(2_000_000)
    with pytest.raises(UnavailableError, match=r"out of memory: [\d,.]+ GB are needed"):
        fitted(X, y, "cuda", (3, 50_000, 1), batch_size=len(X))
    assert np.isfinite(fitted(X[:50], y[:50], "cuda", epochs=1).loss_curve_).all()


def test_without_cupy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(UnavailableError, match=r"needs CuPy.*\[cuda\]"):
        fitted(*rows(5), "cuda")


def test_with_cupy_but_no_gpu_the_error_says_so(monkeypatch):
    pytest.importorskip("cupy")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = "import densekit as dk; dk.MLP([1, 1]).fit([[0.0]], [0.0], device='cuda')"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "UnavailableError: device='cuda' found no NVIDIA GPU" in ended.stderr


def test_a_gpu_without_the_needed_tensor_cores_is_refused():
    properties = {"name": b"Tesla T4", "multiProcessorCount": 40, "major": 7, "minor": 5}
    runtime = SimpleNamespace(getDeviceProperties=lambda _: properties)
    with pytest.raises(UnavailableError, match=r"Tesla T4 has 7\.5"):
        Gpu(SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)), 0)


def fake_cupy(blocks_per_processor=1, cooperative=1):
    cupy = MagicMock()
    cupy.cuda.runtime.getDevice.return_value = 0
    cupy.cuda.runtime.getDeviceProperties.return_value = {
        "name": b"A10",
        "multiProcessorCount": 72,
        "major": 8,
        "minor": 6,
        "cooperativeLaunch": cooperative,
    }
    cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor.return_value = blocks_per_processor
    return cupy


def test_a_gpu_without_cooperative_launches_is_refused():
    with pytest.raises(UnavailableError, match=r"cooperative launches.*A10"):
        Gpu(fake_cupy(cooperative=0), 0)


def test_no_more_blocks_are_launched_than_the_driver_says_can_be_resident():
    setup = Setup(LOSSES["huber"], Adam(), 8)
    program = JobBuilder(architecture_of([4, 2]), setup, np.dtype(np.float32)).program
    assert [Gpu(fake_cupy(n), 0).most_blocks(program) for n in (1, 2, 5)] == [72, 144, 144]
    with pytest.raises(UnavailableError, match="does not fit"):
        Gpu(fake_cupy(0), 0).most_blocks(program)
    cupy = fake_cupy(1)
    with pytest.raises(ValueError, match="73 thread blocks"):
        Gpu(cupy, 0).launch(program, 73, [])
    cupy.RawKernel.return_value.assert_not_called()


def test_a_child_forked_after_the_gpu_was_used_is_told_to_spawn(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy())
    monkeypatch.setattr(module, "_gpus", {})
    module.current_gpu().process += 1
    with pytest.raises(UnavailableError, match="spawn"):
        fitted(*rows(5), "cuda")


def test_an_unknown_device_is_refused():
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
        fitted(*rows(5), "cuda:1")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="There is no CUDA compiler.")
def test_the_source_compiles_for_the_oldest_supported_gpu(tmp_path):
    dtype = np.dtype(np.float32)
    jobs = JobBuilder(architecture_of([4, 2]), Setup(LOSSES["huber"], Adam(), 8), dtype)
    program = jobs.program.fixed_to(schedule(jobs.step(True), 1, dtype).tasks, 1)
    (tmp_path / "run.cu").write_text(program.source())
    subprocess.run(["nvcc", "-arch=sm_80", "-cubin", *OPTIONS, "run.cu"], cwd=tmp_path, check=True)
    assert (tmp_path / "run.cubin").stat().st_size
