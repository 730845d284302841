"""The C export on an 8-bit AVR, run in a simulator, and as other compilers read it."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from exported import STRICT, Compiled, integer_reference, relative_error
from random_records import table_record

import densekit as dk
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.losses import LOGISTIC_LINK
from densekit.spec.record import Classes

ROW = np.array([0.5, -1.25, 2], np.float32)
AVR = ["avr-gcc", "-mmcu=atmega328p", "-Os", "-Wall", "-Wextra", "-Werror", "-Waddr-space-convert"]
# Prints each float's bits on the serial port. The simulator ends at a sleep that nothing can wake.
MAIN = r"""
#include <avr/io.h>
#include <avr/sleep.h>
#include <string.h>
#include "net.h"

static void put(char letter) { loop_until_bit_is_set(UCSR0A, UDRE0); UDR0 = letter; }

int main(void) {
    const float x[] = {0.5f, -1.25f, 2};
    float y[2 + 6];
    net_predict(x, y);
    /* The rest of y. */
    UCSR0B = _BV(TXEN0);
    for (int i = 0; i < 8; i++) {
        uint32_t bits;
        memcpy(&bits, y + i, 4);
        put('<');
        for (int shift = 28; shift >= 0; shift -= 4) put("0123456789abcdef"[bits >> shift & 15]);
        put('\n');
    }
    sleep_mode();
}
"""


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"Needs {programs}.")


def run_on_avr(folder, statement):
    """Return the bytes of y, big-endian. The statement fills its last six places."""
    (folder / "main.c").write_text(MAIN.replace("/* The rest of y. */", statement))
    subprocess.run([*AVR, "main.c", "net.c", "-lm", "-o", "net.elf"], cwd=folder, check=True)
    command = ["simavr", "-m", "atmega328p", "-f", "16000000", folder / "net.elf"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return bytes.fromhex("".join(re.findall(r"<(\w{8})", run.stdout + run.stderr)))


@needs("avr-gcc", "simavr")
def test_every_activation_runs_on_an_avr_with_more_weights_than_it_has_ram(tmp_path):
    sizes = [3, 40, 20, *[5] * (len(ACTIVATIONS) - 2), 2]
    net = dk.MLP(sizes, list(ACTIVATIONS), output_activation="softmax", random_state=0)
    assert 4 * net.n_parameters > 2 * 2048
    dk.export(net, tmp_path / "net.c")
    found = np.frombuffer(run_on_avr(tmp_path, "net_jacobian(x, y + 2);"), ">f4")
    assert relative_error(found[:2], net(ROW)) < 1e-5
    assert relative_error(found[2:], net.jacobian(ROW).ravel()) < 1e-4


def export_int8(folder):
    net = dk.MLP([3, 80, 40, 2], ["relu", "tanh"], random_state=0)
    X = 2 * np.random.default_rng(0).normal(size=(300, 3))
    return dk.export(net, folder / "net.c", "int8", X)[0]


@needs("gcc", "avr-gcc", "simavr")
def test_int8_gives_the_same_integers_where_an_int_has_16_bits(tmp_path):
    path, codes = export_int8(tmp_path), [[127, 127, 127], [-128, 127, -128], [3, -40, 9]]
    statement = f"""
        const int8_t codes[3][3] = {str(codes).replace("[", "{").replace("]", "}")};
        int32_t results[6];
        for (int i = 0; i < 3; i++) net_predict_int8(codes[i], results + 2 * i);
        memcpy(y + 2, results, sizeof results);
    """
    found = run_on_avr(tmp_path, statement)
    expected = integer_reference(path, codes)
    np.testing.assert_array_equal(np.frombuffer(found[8:], ">i4"), expected.ravel())
    [y], _ = Compiled(path).predict(ROW[None])
    np.testing.assert_allclose(np.frombuffer(found[:8], ">f4"), y, rtol=1e-6)


@needs("arm-none-eabi-gcc")
@pytest.mark.parametrize("option", ["-DNET_INTEGER_ONLY", "-Wl,--gc-sections"])
def test_the_integer_function_links_with_no_library_on_a_cortex_m0(option, tmp_path):
    build = ["arm-none-eabi-gcc", *STRICT, "-mcpu=cortex-m0", "-Os", "-ffunction-sections", option]
    link = ["-nostdlib", "-Wl,--entry=net_predict_int8", "-Wl,--fatal-warnings"]
    subprocess.run([*build, *link, export_int8(tmp_path)], cwd=tmp_path, check=True)


@needs("clang")
def test_clang_finds_no_promotion_to_double(tmp_path):
    record = table_record(1, LOGISTIC_LINK, Classes(np.arange(2)))
    [table, _] = dk.export(record, tmp_path / "table.c")
    subprocess.run(["clang", *STRICT, "-fsyntax-only", table, export_int8(tmp_path)], check=True)


@needs("avr-gcc")
@pytest.mark.parametrize(
    ("dtype", "flags", "message"),
    [
        ("float32", ["-std=c99"], "keeps the weights in flash"),
        ("float64", [], "needs a 64-bit double"),
        ("float64", ["-DNET_ALLOW_SHORT_DOUBLE"], None),
    ],
)
def test_an_avr_build_that_would_go_wrong_is_stopped(dtype, flags, message, tmp_path):
    dk.export(dk.MLP([3, 4, 4, 2], ["gelu", "softplus"], dtype=dtype), tmp_path / "net.c")
    run = subprocess.run(
        [*AVR, *flags, "-c", "net.c"], cwd=tmp_path, capture_output=True, text=True
    )
    assert bool(run.returncode) == bool(message)
    assert (message or "") in run.stderr


@needs("clang")
def test_microsofts_dialect_sees_no_restrict_keyword(tmp_path):
    dk.export(
        dk.MLP([3, 70, 4, 2], ["gelu", "relu"], output_activation="softmax"), tmp_path / "net.c"
    )
    # Windows's own headers are not at hand.
    (tmp_path / "math.h").write_text("float expf(float), logf(float), erff(float);\n")
    command = ["clang", "--target=x86_64-pc-windows-msvc", *STRICT, "-I.", "net.c"]
    subprocess.run([*command, "-c"], cwd=tmp_path, check=True)
    expanded = subprocess.check_output([*command, "-E", "-P"], cwd=tmp_path, text=True)
    assert "__restrict" in expanded
    assert not re.search(r"\brestrict\b", expanded)
