"""The C export on an 8-bit AVR, run in a simulator, and as Microsoft's compiler reads it."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from exported import STRICT, relative_error

import densekit as dk
from densekit.formulas.activations import ACTIVATIONS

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
    net_jacobian(x, y + 2);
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


@needs("avr-gcc", "simavr")
def test_every_activation_runs_on_an_avr_with_more_weights_than_it_has_ram(tmp_path):
    sizes = [3, 40, 20, *[5] * (len(ACTIVATIONS) - 2), 2]
    net = dk.MLP(sizes, list(ACTIVATIONS), output_activation="softmax", random_state=0)
    assert 4 * net.n_parameters > 2 * 2048
    dk.export(net, tmp_path / "net.c")
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run([*AVR, "main.c", "net.c", "-lm", "-o", "net.elf"], cwd=tmp_path, check=True)
    command = ["simavr", "-m", "atmega328p", "-f", "16000000", tmp_path / "net.elf"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    words = re.findall(r"<(\w{8})", run.stdout + run.stderr)
    found = np.frombuffer(bytes.fromhex("".join(words)), ">f4")
    assert relative_error(found[:2], net(ROW)) < 1e-5
    assert relative_error(found[2:], net.jacobian(ROW).ravel()) < 1e-4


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
