"""Pieces of C99 source: literals, tables, and formulas as functions."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from densekit.formulas import fallbacks
from densekit.formulas.expression import Formula, trace
from densekit.formulas.source import statements
from densekit.spec.arrays import Array

_LONGEST_STRING = 4095  # All that C99 promises to compile.

# Qualifies the weights, and pointers to them. An AVR copies all other constants to its RAM.
FLASH = "DENSEKIT_FLASH"
VECTORS = "DENSEKIT_VECTORS"  # Whether the processor works on several floats at once.
_FALLBACKS = {"erf": fallbacks.erf, "log1p": fallbacks.log1p}  # avr-libc has neither.


def c_type(dtype: np.dtype[Any]) -> str:
    return "float" if dtype == np.float32 else "double"


def text(value: str) -> str:
    """Return UTF-8 text as a literal, which can neither form a trigraph nor end a comment."""
    encoded = value.encode(errors="surrogatepass")
    if len(encoded) > _LONGEST_STRING:
        return "(const char[]){" + "".join(f"'\\{byte:03o}'," for byte in encoded) + "0}"
    escaped = re.sub(rb'[^ -~]|["\\?*]', lambda match: b"\\%03o" % match[0][0], encoded)
    return f'"{escaped.decode()}"'


def literals(values: Array) -> list[str]:
    """Return literals that read back as the same floats, in the same type."""
    literal = "{:#.9g}f".format if values.dtype == np.float32 else repr
    return list(map(literal, values.astype(float).ravel().tolist()))


def table(declaration: str, items: Sequence[str], per_line: int = 8) -> str:
    rows = (", ".join(items[i : i + per_line]) for i in range(0, len(items), per_line))
    return f"{declaration}[{len(items)}] = {{\n    " + ",\n    ".join(rows) + "\n};"


def block(head: str, body: Iterable[str]) -> str:
    return f"{head} {{\n" + textwrap.indent("\n".join(body), "    ") + "\n}"


def loop(index: str, count: int | str, *body: str) -> str:
    return block(f"for (long {index} = 0; {index} < {count}; {index}++)", body)


class CFile:
    """A file's definitions, in order. Every name starts with the prefix."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.definitions: list[str] = []
        self._names: dict[str, str] = {}

    def define(self, role: str, definition: str) -> str:
        """Add a definition in which @ first stands for its name, unless it is there already."""
        if definition not in self._names:
            name = self._names[definition] = f"{self.prefix}_{role}{len(self._names)}"
            self.definitions.append(definition.replace("@", name, 1))
        return self._names[definition]

    def function(self, role: str, signature: str, *body: str) -> str:
        return self.define(role, block(f"static {signature}", body))

    def array(self, role: str, values: Array, qualifier: str = "") -> str:
        kind = f"{qualifier} {c_type(values.dtype)}".lstrip()
        return self.define(role, table(f"static const {kind} @", literals(values)))

    def integers(self, role: str, values: Iterable[int], kind: str = "long") -> str:
        return self.define(role, table(f"static const {kind} @", list(map(str, values)), 24))

    def formula(self, role: str, formula: Formula, real: str) -> str:
        for operation in sorted(_FALLBACKS.keys() & {step.operation for step in formula.steps}):
            # On an AVR, the C library's name for the function stands for one written here.
            name = operation + "f" * (real == "float")
            own = f"{self.prefix}_{name}"
            code = self._formula(trace(_FALLBACKS[operation]), real).replace("@", own, 1)
            self.define(
                name, f"#ifdef __AVR__\n{code}\n#undef {name}\n#define {name} {own}\n#endif"
            )
        return self.define(role, self._formula(formula, real))

    def _formula(self, formula: Formula, real: str) -> str:
        inputs = [f"x{i}" for i in range(formula.n_inputs)]
        lines, [result, *_] = statements(formula, real, *inputs)
        uses = [f"(void){name};" for name in inputs]  # A formula may ignore an input.
        parameters = ", ".join(f"{real} {name}" for name in inputs)
        return block(f"static inline {real} @({parameters})", [*uses, *lines, f"return {result};"])
