"""int8 exports: their integers, and their results on the rows that sensors really give."""

import shutil

import numpy as np
import pytest
from exported import Compiled, integer_reference, onnx_session, run_onnx, run_sanitised
from random_records import array_record, reference
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import densekit as dk
from densekit.errors import DensekitWarning
from densekit.formulas import log1p, minimum, select
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.losses import EXP_LINK, LOGISTIC_LINK, SOFTMAX_LINK
from densekit.spec.record import Classes

pytestmark = [
    pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::densekit.errors.DensekitWarning"),
]
CENTRES, SPREADS = np.array([101325, 293, 0, 2048]), np.array([40, 5, 1e-4, 600])


def normal(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))


def extreme_codes(n_columns):
    rng = np.random.default_rng(0)
    ends = [[-128] * n_columns, [127] * n_columns, *rng.choice([-128, 127], (10, n_columns))]
    return np.vstack([ends, rng.integers(-128, 128, (20, n_columns))])


def error(found, expected):
    """The root mean square difference in the worst output, as a share of its spread."""
    return (np.sqrt(((found - expected) ** 2).mean(axis=0)) / expected.std(axis=0)).max()


@pytest.fixture
def run(tmp_path):
    """Export as C and as ONNX, and return a function of rows that holds them to each other."""

    def export(model, calibration):
        code = Compiled(dk.export(model, tmp_path / "net.c", "int8", calibration)[0])
        [graph] = dk.export(model, tmp_path / "net.onnx", "int8", calibration)

        def predict(X):
            y, outputs = code.predict(X)[0], run_onnx(graph, X.astype(np.float32))
            other = outputs.get("probabilities", outputs["prediction"]).reshape(y.shape)
            np.testing.assert_allclose(other, y, rtol=1e-5, atol=1e-6)
            return y

        return predict

    return export


@pytest.mark.slow
@pytest.mark.parametrize("activation", [*ACTIVATIONS, lambda z: select(z < 0, 0.2 * z, z)])
def test_every_activation_follows_the_model_and_the_integer_reference(run, activation, tmp_path):
    record = array_record([5, 13, 7, 3], activation)
    X, codes = normal(200, 5, seed=1), extreme_codes(5)
    assert error(run(record, normal(500, 5))(X), reference(record, X)) < 0.06
    found, _ = Compiled(tmp_path / "net.c").predict_int8(codes)
    np.testing.assert_array_equal(found, integer_reference(tmp_path / "net.c", codes))


@pytest.mark.parametrize(
    "options",
    [{"last": "logistic"}, {"last": "relu"}, {"link": EXP_LINK}, {"link": SOFTMAX_LINK}],
    ids=["logistic", "relu", "exp", "softmax"],
)
def test_every_kind_of_output(run, options):
    record, X = array_record([4, 9, 3], "tanh", bias=False, **options), normal(400, 4)
    assert error(run(record, X)(X), reference(record, X)) < 0.05


@pytest.mark.parametrize(("n_outputs", "link"), [(1, LOGISTIC_LINK), (4, SOFTMAX_LINK)])
def test_the_header_tells_how_to_call_the_integer_function(tmp_path, n_outputs, link):
    target = Classes(np.arange(max(n_outputs, 2)))
    record, X = array_record([4, 16, n_outputs], "tanh", link, target), normal(400, 4)
    code = Compiled(dk.export(record, tmp_path / "net.c", "int8", X)[0])
    codes = np.round((X - code.macro("INPUT_OFFSETS")) / code.macro("INPUT_SCALES"))
    y, labels = code.predict_int8(codes.clip(-128, 127))
    logits = code.macro("OUTPUT_OFFSETS") + code.macro("OUTPUT_SCALES") * y
    assert error(logits, reference(array_record([4, 16, n_outputs], "tanh"), X)) < 0.03
    assert labels == code.predict(X)[1] and len(set(labels)) > 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(clip=True)], ids=str)
def test_a_pipeline_of_raw_sensor_columns(run, scaler, dtype):
    Z = normal(900, 4)
    X, y = (CENTRES + SPREADS * Z).astype(dtype), np.c_[Z[:, 0] * Z[:, 1], Z[:, 2] - Z[:, 3]]
    model = make_pipeline(scaler, dk.MLPRegressor(hidden_layer_sizes=[24], random_state=0))
    model.fit(X[:600], y[:600])
    assert error(run(model, X[:600])(X[600:]), model.predict(X[600:])) < 0.06


def test_units_that_one_column_dominates_average_out_their_rounding(run):
    """Each unit carries x₀ + a little of the rest, and the output cancels x₀."""
    rng, X = np.random.default_rng(0), normal(1500, 3)
    first, last = rng.normal(size=(3, 60)) * [[12], [1], [1]], rng.normal(size=(60, 1))
    last -= np.outer(first[0], first[0] @ last) / (first[0] @ first[0])
    hidden = dk.Dense.from_weights(first, np.full(60, 200.0), "relu")
    net = dk.MLP.from_layers([hidden, dk.Dense.from_weights(last)])
    assert error(run(net, X[:1000])(X[1000:]), net(X[1000:])) < 0.04


def test_outputs_of_very_different_sizes_each_keep_their_detail(run):
    net, X = dk.MLP([3, 20, 3], dtype="float64", random_state=0), normal(400, 3)
    last = net.layers[-1]
    last.weights, last.bias = last.weights * [1e-6, 1, 1e3], [0, 1e4, -5e7]
    assert error(run(net, X)(X), net(X)) < 0.03


def test_glitches_among_the_calibration_rows_are_named_and_cost_a_classifier_little(run):
    record = array_record([4, 20, 3], "tanh", SOFTMAX_LINK, Classes(np.arange(3)))
    X = normal(2000, 4)
    dirty = X.copy()
    dirty[5, 2], dirty[500, 0] = 9999, -32768
    with pytest.warns(DensekitWarning, match=r'outliers in "x\[0\]", "x\[2\]", which'):
        predict = run(record, dirty)
    assert error(predict(X), reference(record, X)) < 0.06


def test_a_glitch_that_costs_the_other_rows_their_detail_is_named(run):
    with pytest.warns(DensekitWarning, match=r'outliers in "x\[0\]", which'):
        run(dk.MLP([2, 20, 1], random_state=0), np.vstack([normal(999, 2), [9999, 0]]))


@pytest.mark.parametrize("transform", [lambda z: minimum(z, 5000), log1p], ids=["clamp", "log"])
def test_a_transform_of_columns_of_very_different_sizes(run, transform, tmp_path):
    X = np.random.default_rng(0).uniform(1, 3, (500, 3)) * [0.1, 30, 2000]
    front = dk.Dense.from_weights(np.eye(3), np.zeros(3), transform)
    weights = normal(3, 2) / front(X).std(axis=0)[:, None]
    net = dk.MLP.from_layers([front, dk.Dense.from_weights(weights)])
    assert error(run(net, X)(X), net(X)) < 0.02
    found, _ = Compiled(tmp_path / "net.c").predict_int8(extreme_codes(3))
    np.testing.assert_array_equal(found, integer_reference(tmp_path / "net.c", extreme_codes(3)))


@pytest.mark.filterwarnings("ignore:.*outliers")
def test_rare_large_values_that_decide_the_label_are_kept(run):
    X = normal(1000, 2)
    X[:15, 0] += 40
    record = array_record([2, 1], link=LOGISTIC_LINK, target=Classes(np.arange(2)))
    record.members[0].network.parameters["layer0.weights"][:, 0] = [1, 0.1]
    record.members[0].network.parameters["layer0.bias"][:] = -30
    np.testing.assert_array_equal(run(record, X)(X)[:, 1] > 0.5, np.arange(1000) < 15)


def test_a_constant_column_is_named_and_held_at_its_value(run):
    net, X = dk.MLP([4, 20, 2], random_state=0), normal(500, 4)
    held = np.where([True, True, False, False], X, [0, 0, 0, 3.3])
    with pytest.warns(DensekitWarning, match=r'never vary in "x\[2\]", "x\[3\]", so int8 ignores'):
        predict = run(net, held)
    assert error(predict(X), net(held)) < 0.03


def test_dead_empty_and_decayed_units_do_no_harm(run, tmp_path):
    net, X = dk.MLP([4, 20, 10, 2], dtype="float64", random_state=0), normal(400, 4)
    first = net.layers[0]
    first.weights = first.weights * ([1, 0, 0, 1e-200, 1e-12] + [1] * 15)
    first.bias = [-1e6, 0, 2, 1e-210, 5] + [0] * 15
    assert error(run(net, X)(X), net(X)) < 0.03
    integer_reference(tmp_path / "net.c", extreme_codes(4))  # It checks that no sum can overflow.


def test_inputs_beyond_the_range_saturate_and_nan_passes_on(run):
    net = dk.MLP([2, 12, 2], random_state=0)
    predict = run(net, normal(400, 2))
    far = predict(np.array([[100, -100], [3e38, -3e38], [np.inf, -np.inf], [0, np.nan], [0, 0]]))
    np.testing.assert_array_equal(far[1:3], far[[0, 0]])
    assert np.isnan(far[3]).all() and np.isfinite(far[[0, 4]]).all()


@pytest.mark.slow
def test_no_sum_can_overflow_in_a_very_wide_layer(tmp_path):
    n_inputs = 140_000  # 127 · 128 for each would pass 2³¹.
    net, X = dk.Dense.from_weights(np.ones((n_inputs, 1))), normal(50, 1).repeat(n_inputs, axis=1)
    [path, _] = dk.export(net, tmp_path / "net.c", "int8", X)
    codes = np.full((2, n_inputs), [[127], [-128]])
    np.testing.assert_equal(Compiled(path).predict_int8(codes)[0], integer_reference(path, codes))


def test_onnx_runtime_multiplies_integers_and_the_file_is_small(tmp_path):
    onnx, net = pytest.importorskip("onnx"), dk.MLP([100, 100, 100, 5], random_state=0)
    [path] = dk.export(net, tmp_path / "net.onnx", "int8", normal(300, 100))
    onnx.checker.check_model(path, full_check=True)
    operators = [node.op_type for node in onnx.load(path).graph.node]
    assert operators.count("MatMulInteger") == 3 and not {"Gemm", "MatMul"} & set(operators)
    assert path.stat().st_size < 4 * net.n_parameters / 3
    assert "int8 changes the outputs" in onnx_session(path).get_modelmeta().description


@pytest.mark.slow
def test_extreme_inputs_are_clean_under_the_sanitisers(tmp_path):
    net = dk.MLP([8, 40, 9, 6, 3], ["relu", "tanh", "gelu"], random_state=0)
    dk.export(net, tmp_path / "net.c", "int8", 0.01 * normal(300, 8))
    (tmp_path / "main.c").write_text("""
        #include <float.h>
        #include <math.h>
        #include "net.h"
        int main(void) {
            const float values[] = {NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, FLT_MIN, 0};
            for (int corner = 0; corner < 256; corner++) {
                int8_t codes[8];
                int32_t results[3];
                float x[8], y[3];
                for (int i = 0; i < 8; i++) {
                    codes[i] = corner >> i & 1 ? 127 : -128;
                    x[i] = values[(corner >> i) % 7];
                }
                net_predict_int8(codes, results);
                net_predict(x, y);
            }
            return 0;
        }
    """)
    run_sanitised(tmp_path, "main.c", "net.c")
