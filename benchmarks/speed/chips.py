"""Flash, instructions and accuracy of C exports on Cortex-M processors, beside emlearn's.

It needs arm-none-eabi-gcc. The code runs under the Unicorn emulator, so the counts depend on
neither this machine nor its load. Each task is a StandardScaler and an MLPClassifier, fitted in
float64. emlearn gets the same weights with the scaler folded in, and its default settings.
Accuracy is that of the emulated code, over five folds of cross-validation.
"""

import re
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import densekit as dk
from benchmarks.options import TableFolder
from benchmarks.table_folder import read, read_index

HIDDEN = {
    "digits": (32,),
    "breast_cancer": (10, 10),
    "satellite": (32, 16),
    "letter": (64,),
    "mammography": (16,),
}
BUNDLED = {"digits": load_digits, "breast_cancer": load_breast_cancer}
CHIPS = {
    "M0": ["-mcpu=cortex-m0"],
    "M4F": ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"],
}
BUILD = ["-mthumb", "-Os", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
LINK = ["--specs=nano.specs", "-nostartfiles", "-Wl,--entry=run", "-lm"]
N_FOLDS, N_CALIBRATION, N_COUNTED = 5, 1000, 20
CODE, ROW, STACK, END = 0x8000, 0x200000, 0x300000, 0x100  # The first is the linker's default.


class Firmware:
    """A C file whose `int run(const void *row)` is all that is linked."""

    def __init__(self, source, chip):
        import unicorn

        elf, image = source.with_suffix(".elf"), source.with_suffix(".bin")
        include = Path(find_spec("emlearn").origin).parent
        tool("gcc", *CHIPS[chip], *BUILD, f"-I{include}", source, *LINK, "-o", elf)
        tool("objcopy", "-O", "binary", elf, image)
        self.flash = sum(map(int, tool("size", elf).splitlines()[1].split()[:2]))
        self.entry = int(re.search(r"(\w+) T run$", tool("nm", elf), re.MULTILINE)[1], 16)
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.cpu.mem_map(0, STACK)
        self.cpu.mem_write(CODE, image.read_bytes())

    def label(self, row):
        from unicorn import arm_const as arm

        self.cpu.mem_write(ROW, row.tobytes())
        self.cpu.reg_write(arm.UC_ARM_REG_R0, ROW)
        self.cpu.reg_write(arm.UC_ARM_REG_SP, STACK)
        self.cpu.reg_write(arm.UC_ARM_REG_LR, END | 1)
        self.cpu.emu_start(self.entry | 1, END)
        return self.cpu.reg_read(arm.UC_ARM_REG_R0)

    def instructions(self, rows):
        """Return the mean for a row. Those that an IT block skips count too."""
        import unicorn

        visits = {}

        def visit(cpu, address, size, _):
            visits[address, size] = visits.get((address, size), 0) + 1

        self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, visit)
        for row in rows:
            self.label(row)
        total = sum(n * thumb_length(self.cpu.mem_read(*block)) for block, n in visits.items())
        return total / len(rows)


def tool(name, *arguments):
    return subprocess.check_output([f"arm-none-eabi-{name}", *arguments], text=True)


def thumb_length(code):
    """An instruction has four bytes if its first halfword is 0xE800 or more, and otherwise two."""
    count = position = 0
    while position < len(code):
        count, position = count + 1, position + (4 if code[position + 1] >= 0xE8 else 2)
    return count


def our_program(model, dtype, calibration, X, folder):
    """Return a source file, and the rows as it takes them."""
    _, header = dk.export(model, folder / f"{dtype or 'float64'}.c", dtype, calibration, prefix="p")
    result, call = {"int8": "int32_t", "float32": "float", None: "double"}[dtype], "p_predict"
    if dtype == "int8":
        grid = re.findall(r"P_INPUT_\w+ \{(.*?)\}", header.read_text(), re.DOTALL)
        scales, offsets = (np.array(re.findall(r"([-+.\de]+)f", text), float) for text in grid)
        X, call = np.round((X - offsets) / scales).clip(-128, 127), "p_predict_int8"
    source = folder / f"run_{header.stem}.c"
    source.write_text(
        f'#include "{header.stem}.c"\n'
        f"int run(const void *x) {{ {result} y[P_N_OUTPUTS]; return {call}(x, y); }}\n"
    )
    return source, X.astype(dtype or float)


def emlearn_program(model, X, folder):
    with np.errstate():  # Importing emlearn makes NumPy raise on underflow.
        from emlearn.net import c_generate_net_loadable

    scaler, net = model[0], model[1]
    first = net.coefs_[0] / scaler.scale_[:, None]
    weights = [first, *net.coefs_[1:]]
    biases = [net.intercepts_[0] - scaler.mean_ @ first, *net.intercepts_[1:]]
    activations = [net.activation] * (len(weights) - 1) + [net.out_activation_]
    source = folder / "run_emlearn.c"
    source.write_text(
        f"{c_generate_net_loadable(activations, weights, biases, 'p')}\n"
        f"int run(const void *x) {{ return p_predict(x, {X.shape[1]}); }}\n"
    )
    return source, X.astype(np.float32)


def measure(name, X, y, folder):
    """Flash and instructions are those of the last fold's model."""
    labels = {dtype: np.empty_like(y) for dtype in ("float64", "float32", "int8")}
    rng = np.random.default_rng(0)
    for train, test in StratifiedKFold(N_FOLDS, shuffle=True, random_state=0).split(X, y):
        model = make_pipeline(StandardScaler(), dk.MLPClassifier(HIDDEN[name], random_state=0))
        model.fit(X[train], y[train])
        calibration, test = X[rng.permutation(train)[:N_CALIBRATION]], rng.permutation(test)
        ours = {
            dtype: our_program(model, dtype, calibration, X[test], folder)
            for dtype in ("float32", "int8")
        }
        labels["float64"][test] = model.predict(X[test])
        for dtype, chip in (("float32", "M4F"), ("int8", "M0")):
            source, rows = ours[dtype]
            labels[dtype][test] = model.classes_[list(map(Firmware(source, chip).label, rows))]
    widths = [X.shape[1], *HIDDEN[name], model[1].n_outputs_]
    print(f"{name}, {'-'.join(map(str, widths))}, {len(X):,} rows")
    for dtype, own in labels.items():
        n_changed = (own != labels["float64"]).sum()
        print(f"  {dtype:12}accuracy {(own == y).mean():.2%}, {n_changed} labels changed")
    ours["float64"] = our_program(model, None, None, X[test], folder)
    expected = labels["float64"][test[:N_COUNTED]]

    def cost(program, chip):
        source, rows = program
        firmware, rows = Firmware(source, chip), rows[:N_COUNTED]
        found = firmware.flash, firmware.instructions(rows)
        assert (model.classes_[list(map(firmware.label, rows))] == expected).mean() >= 0.9
        return found

    for chip in CHIPS:
        peer = cost(emlearn_program(model, X[test], folder), chip)
        costs = {"emlearn": peer} | {dtype: cost(each, chip) for dtype, each in ours.items()}
        for kind, (flash, count) in costs.items():
            print(
                f"  {chip:4}{kind:8}{flash:8,.0f} bytes{count:11,.0f} instructions; "
                f"emlearn's are {peer[0] / flash:.2f} and {peer[1] / count:.2f} times these",
                flush=True,
            )


def main(
    folder: TableFolder | None = None,
    *,
    tasks: Annotated[Sequence[str], "names; all but the first two need the folder"] = (),
):
    for name in tasks or (HIDDEN if folder else BUNDLED):
        if name in BUNDLED:
            X, y = BUNDLED[name](return_X_y=True)
        else:
            X, y, _ = read(folder, *read_index(folder, [name]))
        with tempfile.TemporaryDirectory() as temporary, warnings.catch_warnings(action="ignore"):
            measure(name, np.ascontiguousarray(X, float), y, Path(temporary))
