"""One row and many rows through `net(X)`, beside ONNX Runtime, on one thread in float32."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from scipy.stats import gmean

import densekit as dk
from benchmarks.options import RandomShapes
from benchmarks.processes import use_cores
from benchmarks.shapes import chosen_shapes
from benchmarks.speed.peak import peak_gflops
from benchmarks.timing import best_seconds


def session_for(net):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        dk.export(net, Path(folder) / "net.onnx")
        return onnxruntime.InferenceSession(Path(folder) / "net.onnx", options)


def measure(shape):
    """Return the seconds per row of each side: one row at a time, then in bulk."""
    net = dk.MLP(shape.sizes, random_state=0)
    session = session_for(net)
    X, _ = shape.data(min(round(2e9 / shape.n_weights), 200_000))
    np.testing.assert_allclose(net(X[:9]), session.run(None, {"X": X[:9]})[0], atol=1e-4)
    rows = [X[i : i + 1] for i in range(200)]
    blocks = np.array_split(X, max(1, len(X) // 1024))  # ONNX Runtime is quicker in cache.
    times = best_seconds(
        {
            "one": lambda: [net(row) for row in rows],
            "peer one": lambda: [session.run(None, {"X": row}) for row in rows],
            "bulk": lambda: net(X, n_jobs=1),
            "peer bulk": lambda: session.run(None, {"X": X}),
            "peer blocks": lambda: [session.run(None, {"X": block}) for block in blocks],
        }
    )
    peer_bulk = min(times["peer bulk"], times["peer blocks"])
    return (
        times["one"] / len(rows),
        times["peer one"] / len(rows),
        times["bulk"] / len(X),
        peer_bulk / len(X),
    )


def main(*, random: RandomShapes = 0, seed: int = 0):
    use_cores(1)
    peak = peak_gflops()
    print(f"{'':26}{'one row, µs':>20}{'':10}{'bulk, GFLOP/s':>20}")
    print(f"{'shape':26}" + "  densekit      ONNX  speed-up" * 2 + "  of peak")
    ratios = []
    for shape in chosen_shapes(random, seed):
        one, peer_one, bulk, peer_bulk = measure(shape)
        ratios.append((peer_one / one, peer_bulk / bulk))
        rate, peer_rate = (2 * shape.n_weights / seconds / 1e9 for seconds in (bulk, peer_bulk))
        print(
            f"{shape.name:26}{one * 1e6:10.1f}{peer_one * 1e6:10.1f}{ratios[-1][0]:9.2f}x"
            f"{rate:10.0f}{peer_rate:10.0f}{ratios[-1][1]:9.2f}x{rate / peak:9.0%}"
        )
    one, bulk = gmean(ratios)
    print(f"Geometric mean: one row {one:.2f}x, bulk {bulk:.2f}x")
