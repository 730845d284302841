"""Running exported models: ONNX files through ONNX Runtime, and C files through a compiler."""

import ctypes
import re
import subprocess

import numpy as np

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion"]


def onnx_session(model):
    """`model` is a path or bytes. It runs on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_onnx(path, X):
    """Return the outputs by name. X is an array, or a table's columns by name."""
    session = onnx_session(path)
    results = session.run(None, X if isinstance(X, dict) else {"X": X})
    return dict(zip([output.name for output in session.get_outputs()], results, strict=True))


class Compiled:
    """A C export, built under the strictest warnings and called as its header says."""

    def __init__(self, path, flags=("-O0",)):
        library = path.with_suffix(".so")
        command = ["gcc", *STRICT, *flags, "-shared", "-fPIC", path, "-o", library, "-lm"]
        subprocess.run(command, check=True)
        self.library = ctypes.CDLL(str(library))
        self.header = path.with_suffix(".h").read_text()
        self.prefix, first, result, count = re.search(
            r"^\w+ (\w+)_predict\(const (\w+) .*, (\w+) y\[(\d+)\]\);$", self.header, re.MULTILINE
        ).groups()
        dtypes = {"float": np.float32, "double": np.float64}
        self.input_dtype, self.result_dtype, self.count = dtypes[first], dtypes[result], int(count)

    def names(self, role):
        found = re.search(rf"^extern .* (\w+_{role})\[(\d+)\];$", self.header, re.MULTILINE)
        texts = (ctypes.c_char_p * int(found[2])).in_dll(self.library, found[1]) if found else []
        return [text.decode() for text in texts]

    def predict(self, X):
        """Return y and, for a classifier, what the function returned, for each row."""
        rows = list(self._table_rows(X) if isinstance(X, dict) else self._array_rows(X))
        y = np.full((len(rows), self.count), np.nan, self.result_dtype)
        function = self.library[f"{self.prefix}_predict"]
        return y, [function(*row, out.ctypes) for row, out in zip(rows, y, strict=True)]

    def macro(self, name):
        """Return a list of floats that the header defines, such as INPUT_SCALES."""
        items = re.search(rf"#define \w+_{name} \{{(.*?)\}}", self.header, re.DOTALL)[1]
        return np.array(re.findall(r"([-+.\de]+)f", items), np.float32)

    def predict_int8(self, codes):
        """Return y and what the function returned, for each row of codes."""
        y = np.zeros((len(codes), len(self.macro("OUTPUT_SCALES"))), np.int32)
        function, rows = self.library[f"{self.prefix}_predict_int8"], codes.astype(np.int8)
        return y, [function(row.ctypes, out.ctypes) for row, out in zip(rows, y, strict=True)]

    def jacobian(self, X):
        slopes = np.full((len(X), self.count, X.shape[1]), np.nan, self.input_dtype)
        for row, out in zip(self._array_rows(X), slopes, strict=True):
            self.library[f"{self.prefix}_jacobian"](*row, out.ctypes)
        return slopes

    def _array_rows(self, X):
        return [(row.ctypes,) for row in np.ascontiguousarray(X, self.input_dtype)]

    def _table_rows(self, X):
        numbers, categories = self.names("number_columns"), self.names("category_columns")
        for i in range(len(next(iter(X.values())))):
            cells = [None if X[name][i] is None else X[name][i].encode() for name in categories]
            values = np.array([X[name][i] for name in numbers], self.input_dtype)
            yield values.ctypes, (ctypes.c_char_p * len(cells))(*cells)


def run_sanitised(folder, *sources):
    """Build and run a program, which fails at any undefined behaviour or stray access."""
    import pytest

    checks = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    if subprocess.run(["gcc", *checks, "-xc", "-"], input=b"int main(){}", cwd=folder).returncode:
        pytest.skip("needs gcc's sanitizers")
    subprocess.run(["gcc", *STRICT, *checks, *sources, "-lm"], cwd=folder, check=True)
    subprocess.run(folder / "a.out", env={"ASAN_OPTIONS": "detect_leaks=0"}, check=True)


def integer_reference(path, codes):
    """Run an int8 C export in Python's unbounded integers, from the constants in its source."""
    source = path.read_text()
    tables = re.findall(r"int\d+_t (\w+)\[\d+\] = \{(.*?)\}", source, re.DOTALL)
    tables = {name: list(map(int, items.split(","))) for name, items in tables}
    function = source[source.index("_predict_int8(") : source.index("_INTEGER_ONLY")]
    rows = np.asarray(codes).tolist()
    for layer in function.split("const int32_t sum")[1:]:
        used = re.findall(r"\b(\w+_([a-z]+)\d+)\b", layer)
        own = {role: tables[name] for name, role in used if name in tables}
        rows = [[_unit(own, j, row) for j in range(len(own["biases"]))] for row in rows]
    return np.array(rows)


def _unit(layer, j, row):
    weights = layer["weights"][j * len(row) : (j + 1) * len(row)]
    total = layer["biases"][j] + sum(w * x for w, x in zip(weights, row, strict=True))
    largest = abs(layer["biases"][j]) + 128 * sum(map(abs, weights))
    if "limits" not in layer:
        assert largest * layer["multipliers"][j] < 2**31
        return total * layer["multipliers"][j]
    assert max(largest, layer["limits"][j] * layer["multipliers"][j]) < 2**31
    position = min(max(total, 0), layer["limits"][j]) * layer["multipliers"][j] // 2**23
    if "table" not in layer:
        return position - 128
    return layer["table"][(256 * j + position) % len(layer["table"])]  # One table, or one each.


def relative_error(found, expected):
    """The largest difference, as a share of the largest expected value."""
    assert found.shape == expected.shape
    return np.abs(found - expected).max() / np.abs(expected).max()
