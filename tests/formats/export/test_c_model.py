"""What is particular to the C export."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from exported import STRICT, Compiled, relative_error, run_sanitised
from random_records import Holder, array_record, quantities, reference, table_record, table_rows

import densekit as dk
from densekit.formats.atomic import WriteError
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.losses import EXP_LINK, IDENTITY_LINK, LOGISTIC_LINK, SOFTMAX_LINK
from densekit.spec.record import Classes, Quantities

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


def export(record, path, **options):
    return dk.export(Holder(record), path, **options)[0]


@pytest.mark.parametrize(
    ("activation", "n_outputs", "link", "target"),
    [
        *((name, 2, IDENTITY_LINK, None) for name in ACTIVATIONS),
        ("tanh", 3, EXP_LINK, quantities(3)),
        ("tanh", 3, SOFTMAX_LINK, Classes(np.arange(3))),
        ("tanh", 1, LOGISTIC_LINK, Classes(np.arange(2))),
    ],
)
def test_the_jacobian_matches_differences(tmp_path, activation, n_outputs, link, target):
    record = array_record([4, 19, 8, n_outputs], activation, link, target, dtype=np.float64)
    model = Compiled(export(record, tmp_path / "net.c"))
    X, steps = np.random.default_rng(0).normal(size=(5, 4)), 1e-6 * np.eye(4)
    slopes = [(model.predict(X + step)[0] - model.predict(X - step)[0]) / 2e-6 for step in steps]
    assert relative_error(model.jacobian(X), np.stack(slopes, axis=2)) < 1e-7


@pytest.mark.slow
def test_large_layers_that_skip_zeros_are_right_and_pass_nan_on(tmp_path):
    record = array_record([250, 300, 261, 2], "relu", IDENTITY_LINK, None)
    model = Compiled(export(record, tmp_path / "net.c"))
    X = np.random.default_rng(0).normal(size=(9, 250)).clip(0).astype(np.float32)
    assert relative_error(model.predict(X)[0], reference(record, X)) < 3e-6
    X[0, 7] = np.nan
    assert np.isnan(model.predict(X[:1])[0]).all()


@pytest.mark.parametrize("widths", [[5, 2], [3, 4, 9, 1], [17, 64, 7, 3]], ids=str)
def test_the_code_for_scalar_processors_is_right_and_has_no_padding(tmp_path, widths):
    record, flag = array_record(widths), "-DDENSEKIT_VECTORS=0"
    path, X = (
        export(record, tmp_path / "net.c"),
        np.random.default_rng(0).normal(size=(9, widths[0])),
    )
    assert relative_error(Compiled(path, [flag]).predict(X)[0], reference(record, X)) < 3e-6
    code = subprocess.check_output(["gcc", "-E", flag, path], text=True)
    assert "sums[j] += x[i]" in path.read_text() and "sums[j] += x[i]" not in code


def test_a_layer_that_only_shifts_its_inputs_stores_no_matrix(tmp_path):
    last = dk.Dense.from_weights(np.arange(40.0)[:, None], [1.0])
    net = dk.MLP.from_layers([dk.Dense.from_weights(np.eye(40), np.arange(40.0)), last])
    path, X = dk.export(net, tmp_path / "net.c")[0], np.random.default_rng(0).normal(size=(3, 40))
    assert int(re.search(r"weights\d+\[(\d+)\]", path.read_text())[1]) < 100
    assert relative_error(Compiled(path).predict(X)[0], net(X)) < 1e-12
    assert relative_error(Compiled(path).jacobian(X), net.jacobian(X)) < 1e-12


def test_several_quantiles_each_have_a_name(tmp_path):
    target = Quantities(np.zeros(2), np.ones(2), names=("price",), quantiles=(0.9, 0.1))
    model = Compiled(export(table_record(2, target=target), tmp_path / "net.c"))
    assert model.names("output_names") == ["price_0.9", "price_0.1"]


@pytest.mark.slow
def test_optimised_code_gives_several_threads_the_same_answers(tmp_path):
    record = table_record()
    model, X = Compiled(export(record, tmp_path / "net.c"), ["-O3"]), table_rows(record)
    with ThreadPoolExecutor(4) as pool:
        for found, _ in pool.map(model.predict, [X] * 8):
            assert relative_error(found, reference(record, X)) < 3e-6


@pytest.mark.skipif(not shutil.which("nm"), reason="needs nm")
def test_the_code_has_only_prefixed_constants_and_calls_only_libm(tmp_path):
    record = table_record(3, SOFTMAX_LINK, Classes(np.arange(3)))
    source = export(record, tmp_path / "net.c", prefix="pump")
    flags = ["-fno-pic", "-fno-stack-protector", "-c"]
    subprocess.run(["gcc", *STRICT, *flags, source], cwd=tmp_path, check=True)
    listing = subprocess.check_output(["nm", "net.o"], cwd=tmp_path, text=True)
    symbols = re.findall(r"(\w) _?([a-z]\w+)$", listing, re.MULTILINE)
    assert {name for kind, name in symbols if kind == "U"} <= {
        "cosf",
        "expf",
        "logf",
        "sqrt",
        "memset",
    }
    assert all(
        kind in "TtRrSs" and name.startswith("pump_") for kind, name in symbols if kind != "U"
    )


@pytest.mark.slow
def test_reads_stay_inside_the_arrays_whatever_the_input(tmp_path):
    export(table_record(3), tmp_path / "table.c")
    export(array_record([3, 67, 3], bias=False), tmp_path / "2 plain.c")
    (tmp_path / "main.c").write_text("""
        #include <math.h>
        #include "table.h"
        #include "2 plain.h"
        int main(void) {
            const double values[] = {NAN, INFINITY, -INFINITY, 1e300, 0, 1e9};
            const char *cells[] = {0, "", "red", "redder", "\\377", " "};
            float x[3] = {1, 2, 3}, slopes[9];
            for (int i = 0; i < 6; i++) {
                double numbers[] = {values[i], values[i], values[i]}, y[TABLE_N_OUTPUTS];
                table_predict(numbers, cells + i, y);
            }
            model_2_plain_jacobian(x, slopes);
            return 0;
        }
    """)
    run_sanitised(tmp_path, "main.c", "table.c", "2 plain.c")


def test_a_label_longer_than_c99_strings_stays_text(tmp_path):
    labels = ["é*/" * 2000, "short"]
    record = array_record([1, 2], target=Classes(np.array(labels)))
    assert Compiled(export(record, tmp_path / "net.c")).names("labels") == labels


def test_if_the_header_cannot_be_written_the_old_source_stays(tmp_path):
    (tmp_path / "net.c").write_text("old")
    (tmp_path / "net.h").mkdir()
    with pytest.raises(WriteError, match=r"net\.h"):
        export(array_record([1, 1]), tmp_path / "net.c")
    assert (tmp_path / "net.c").read_text() == "old"
