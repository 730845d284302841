"""A record as one C99 file and its header."""

import re
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.formats.export.c_features import feature_lines
from densekit.formats.export.c_int8 import float_lines, grid_macros, integer_lines
from densekit.formats.export.c_network import NetworkCode
from densekit.formats.export.c_source import (
    FLASH,
    VECTORS,
    CFile,
    block,
    c_type,
    literals,
    loop,
    table,
    text,
)
from densekit.formats.export.common import Conversion, Spellings, final_map, n_results, result_dtype
from densekit.formats.export.int8 import IntegerNetwork
from densekit.formulas import losses
from densekit.formulas.expression import trace
from densekit.formulas.functions import derivative
from densekit.spec.details import NetworkDetails, SurrogateDetails
from densekit.spec.record import Classes, Record

_BANNER = "/* A model exported by densekit: C99, with no heap and no state. */"

_PORTABILITY = f"""\
#if defined _MSC_VER && !defined restrict
#define restrict __restrict
#endif

#if defined __FLASH && !defined __STRICT_ANSI__
#define {FLASH} __flash
#elif defined __AVR__
#error "Compile as GNU C, such as with -std=gnu99, which keeps the weights in flash."
#else
#define {FLASH}
#endif

#ifndef {VECTORS}
#if defined __SSE2__ || defined __ARM_NEON || defined __ARM_FEATURE_MVE || defined __ALTIVEC__ \\
    || defined __riscv_vector || defined __wasm_simd128__ || defined _M_X64 || defined _M_ARM64
#define {VECTORS} 1
#else
#define {VECTORS} 0
#endif
#endif"""

# This stops a compiler whose double is too short, as an AVR's is by default.
_DOUBLE_CHECK = """\
#include <float.h>
#if DBL_MANT_DIG < 53 && !defined {override}
#error "This model needs a 64-bit double. Export a float32 one, or define {override}."
#endif"""

_TABLE_COMMENT = """\
   The arguments follow the lists of columns above; one whose list is absent may be NULL.
   A missing number is NAN, and a date is seconds since 1970.
   Categories and free text are UTF-8 in Unicode's normal form NFKC, as most typed text is.
   This code does not normalise them. A missing one is "" or NULL."""

_INTEGER_COMMENT = """\
Predicts for one row in integers. Define {P}_INTEGER_ONLY to compile no other function.
   x[i] is (input - {P}_INPUT_OFFSETS[i]) / {P}_INPUT_SCALES[i], rounded, and clipped
   to [-128, 127]. {P}_OUTPUT_OFFSETS[j] + {P}_OUTPUT_SCALES[j] * y[j] is {meaning}."""
_MEANINGS = {
    losses.IDENTITY_LINK: "the prediction",
    losses.EXP_LINK: "the prediction's logarithm",
    losses.LOGISTIC_LINK: "the log-odds",
    losses.SOFTMAX_LINK: "a logit, before the softmax",
    losses.LOG_SOFTMAX_LINK: "a logit, before the log-softmax",
}


def c_files(
    record: Record,
    path: Path,
    prefix: str | None,
    spellings: Spellings,
    conversion: Conversion | None,
) -> dict[Path, bytes]:
    header = path.with_suffix(".h")
    if re.search(r"""["'\\?\x00-\x1f]""", header.name):
        raise InputError(f"C cannot include a file named {header.name!r}. Choose a plainer name.")
    if prefix is None:
        prefix = re.sub(r"^(?![A-Za-z])", "model_", re.sub(r"[^A-Za-z0-9]", "_", path.stem))
    if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix)):
        raise InputError(f"prefix={prefix!r} must be a letter, then letters, digits or _.")
    model = _Model(conversion.record if conversion else record, prefix, spellings, conversion)
    source = [_BANNER, f'#include "{header.name}"', _PORTABILITY]
    if model.result == "double":
        source.append(_DOUBLE_CHECK.format(override=f"{prefix.upper()}_ALLOW_SHORT_DOUBLE"))
    source += model.source.definitions
    guard = f"DENSEKIT_{prefix}_H"
    declarations = [
        _BANNER,
        f"#ifndef {guard}\n#define {guard}",
        *["#include <stdint.h>"] * bool(model.integers),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *_domain_comments(record),
        *([_comment(textwrap.wrap(conversion.summary, 94))] if conversion else []),
        *model.declarations,
        "#ifdef __cplusplus\n}\n#endif",
        "#endif",
    ]
    return {
        file: ("\n\n".join(parts) + "\n").encode(errors="surrogateescape")
        for file, parts in ((path, source), (header, declarations))
    }


def _domain_comments(record: Record) -> list[str]:
    """Return a comment on where the model holds and how well, if it has a domain."""
    details = record.details
    if isinstance(details, NetworkDetails) and (accuracy := details.accuracy):
        lines = ["The domain, outside which the network is not meant to be used:"]
        for i, (low, high) in enumerate(zip(accuracy.low, accuracy.high, strict=True)):
            lines.append(f"  {_range(i, low, high)}")
        points = f"{accuracy.n_checked:d} fresh points"
        lines.append(f"The largest error measured in {record.dtype}, on {points}:")
        relative = [f", and {error:.3g} of the value" for error in accuracy.relative_errors]
        for i, error in enumerate(accuracy.errors):
            lines.append(f"  y[{i}]: {error:.3g}{relative[i] if i < len(relative) else ''}")
    elif isinstance(details, SurrogateDetails):
        lines = [f"Fitted to {details.n_runs} runs, and not meant for use outside their ranges:"]
        for column, places in zip(
            details.inputs.columns, details.inputs.one_hot_places, strict=True
        ):
            name = f" ({text(column.name)})" if details.inputs.named else ""
            for i, level in zip(places, column.levels, strict=False):
                lines.append(f"  x[{i}] is 1 for {text(level)}, and otherwise 0{name}")
            if not column.levels:
                lines.append(f"  {_range(places[0], column.low, column.high)}{name}")
        for i, validation in enumerate(details.validations):
            lines.append(f"The held-out RMSE of y[{i}] is {validation.score:.3g}.")
    else:
        return []
    return [_comment(lines)]


def _comment(lines: list[str]) -> str:
    return "/* " + "\n   ".join(lines) + " */"


def _range(position: int, low: float, high: float) -> str:
    return f"{float(low)!r} <= x[{position}] <= {float(high)!r}"


def _deciding_lines(target: Classes, dtype: np.dtype[Any]) -> list[str]:
    if len(target.labels) == 2:
        positive, [threshold] = target.positive, literals(np.array(target.threshold, dtype))
        return [f"return y[{positive}] > {threshold} ? {positive} : {1 - positive};"]
    return _argmax_lines(len(target.labels))


def _argmax_lines(count: int) -> list[str]:
    choose = loop("j", count, "if (y[j] > y[best]) best = (int)j;")
    return ["int best = 0;", choose, "return best;"]


class _Model:
    """The public names: their definitions in `source`, and their `declarations`."""

    def __init__(
        self, record: Record, prefix: str, spellings: Spellings, conversion: Conversion | None
    ) -> None:
        self.record = record
        self.prefix = prefix
        self.source = CFile(prefix)
        self.declarations: list[str] = []
        self.integers = conversion.integers if conversion else None
        self.dtype = result_dtype(record, conversion)
        self.real = "float" if conversion else c_type(record.dtype)
        self.result = c_type(self.dtype)
        self._describe()
        if self.integers:
            self._with_integers(self.integers)
            return
        self.source.definitions.append("#include <math.h>")
        networks = [NetworkCode(self.source, member.network) for member in record.members]
        runs = [[f"{network.forward()}({network.weights}, x, z);"] for network in networks]
        self._predict(runs, spellings)
        if len(networks) == 1 and not record.schema and networks[0].is_differentiable:
            self._jacobian(networks[0])

    def _with_integers(self, integers: IntegerNetwork) -> None:
        record, target, upper = self.record, self.record.target, self.prefix.upper()
        width, body, returned = record.n_outputs, integer_lines(self.source, integers), "void"
        meaning = _MEANINGS.get(record.members[0].link, "the argument of the model's link")
        comment = _INTEGER_COMMENT.format(P=upper, meaning=meaning)
        if isinstance(target, Classes) and not target.multilabel:
            returned, comment = "int", f"{comment}\n   Returns the predicted label's position."
            body += ["return y[0] > 0;"] if width == 1 else _argmax_lines(width)
        arrays = f"const int8_t x[{record.n_inputs}], int32_t y[{width}]"
        self.declarations += grid_macros(upper, integers)
        self._publish(comment, f"{returned} {self.prefix}_predict_int8({arrays})", body)
        self.source.definitions.append(f"#ifndef {upper}_INTEGER_ONLY\n#include <math.h>")
        self._predict([float_lines(self.prefix, integers)], {})
        self.source.definitions.append("#endif")

    def _describe(self) -> None:
        record, target = self.record, self.record.target
        if record.schema:
            numbers = [column.name for column in record.columns if column.is_measure]
            categories = [column.name for column in record.columns if column.has_codes]
            self._count("NUMBERS", len(numbers))
            self._names("number_columns", numbers)
            self._count("CATEGORIES", len(categories))
            self._names("category_columns", categories)
        else:
            self._count("INPUTS", record.n_inputs)
        self._count("OUTPUTS", n_results(record))
        if isinstance(target, Classes):
            self._names("labels", target.texts)
        elif target and len(target.quantiles) > 1:
            stems = target.names or ["quantile"]
            self._names("output_names", [f"{stem}_{q}" for stem in stems for q in target.quantiles])
        elif target:
            self._names("output_names", list(target.names))

    def _count(self, what: str, count: int) -> None:
        self.declarations.append(f"#define {self.prefix.upper()}_N_{what} {count}")

    def _names(self, role: str, names: list[str]) -> None:
        if names:
            declaration = f"const char *const {self.prefix}_{role}"
            texts = list(map(text, names))
            listing = _comment([f"{i}: {literal}" for i, literal in enumerate(texts)])
            self.declarations.append(f"{listing}\nextern {declaration}[{len(names)}];")
            self.source.definitions.append(table(declaration, texts, 1))

    def _publish(self, comment: str, signature: str, body: list[str]) -> None:
        self.declarations.append(f"/* {comment} */\n{signature};")
        self.source.definitions.append(block(signature, body))

    def _predict(self, runs: list[list[str]], spellings: Spellings) -> None:
        """`runs` has the statements with which each member fills z from x."""
        record, target = self.record, self.record.target
        inputs, body = f"const {self.real} x[{record.n_inputs}]", []
        if record.schema:
            inputs = f"const {self.result} *numbers, const char *const *categories"
            body = feature_lines(self.source, record, spellings, self.dtype)
        body += self._sum_lines(runs)
        if isinstance(target, Classes) and record.members[1:]:
            # The shares' sum may round to above 1.
            body.append(loop("j", record.n_outputs, "if (total[j] > 1) total[j] = 1;"))
        count, returned, comment = n_results(record), "void", "Writes one row's prediction to y."
        value, dtype = "total[j]", self.dtype
        if mapped := final_map(record):
            centre, scale = (self.source.array("final", each.astype(dtype)) for each in mapped)
            value = f"{centre}[j] + {scale}[j] * total[j % {record.n_outputs}]"
        body.append(loop("j", count, f"y[j] = {value};"))
        if isinstance(target, Classes):
            comment = "Writes the probability of each label to y, for one row."
            if not target.multilabel:
                returned = "int"
                comment += " Returns the predicted one's position."
                body += _deciding_lines(target, dtype)
            else:
                name, limits = f"{self.prefix.upper()}_THRESHOLDS", target.label_thresholds
                comment += f" A label applies above its value in {name}."
                items = ", ".join(literals(limits.astype(dtype)))
                self.declarations.append(f"#define {name} {{{items}}}")
        if record.schema:
            comment += f"\n{_TABLE_COMMENT}"
        signature = f"{returned} {self.prefix}_predict({inputs}, {self.result} y[{count}])"
        self._publish(comment, signature, body)

    def _sum_lines(self, runs: list[list[str]]) -> list[str]:
        """Leave the members' weighted sum in `total`."""
        members, width = self.record.members, self.record.n_outputs
        lines = [f"{self.real} z[{width}];", f"{self.result} total[{width}] = {{0}};"]
        for member, run in zip(members, runs, strict=True):
            link = self.source.formula("link", member.link.formula, self.real)
            share = f"({self.result}){float(member.weight)!r}"
            add = loop("j", width, f"total[j] += {share} * ({self.result}){link}(z[j]);")
            lines.append(block("", [*run, *self._normalising_lines(member.link), add]).lstrip())
        return lines

    def _normalising_lines(self, link: losses.Link) -> list[str]:
        if not link.normalised:
            return []
        width, suffix = self.record.n_outputs, "f" * (self.real == "float")
        return [
            f"{self.real} top = z[0], sum = 0;",
            loop("j", width, "top = z[j] > top ? z[j] : top;"),
            loop("j", width, f"sum += exp{suffix}(z[j] - top);"),
            f"sum = log{suffix}(sum);",
            loop("j", width, "z[j] = z[j] - top - sum;"),
        ]

    def _jacobian(self, network: NetworkCode) -> None:
        """One pass backwards for each result."""
        record, real = self.record, self.real
        [member] = record.members
        count, width, link = n_results(record), record.n_outputs, member.link
        _, scale = final_map(record) or (None, np.ones(count))
        factors = self.source.array("factors", (scale * member.weight).astype(member.network.dtype))
        slope = self.source.formula("slope", trace(lambda z: derivative(link.formula(z), z)), real)
        chosen = f"({real})(j == o % {width})"
        if link.normalised:
            chosen += f" - exp{'f' * (real == 'float')}(z[j])"
        backwards = [
            f"const {real} outer = {factors}[o] * {slope}(z[o % {width}]);",
            f"{real} gradient[{width}], *row = jacobian + o * {record.n_inputs};",
            loop("j", width, f"gradient[j] = outer * ({chosen});"),
            *network.backward_lines("gradient", "row"),
        ]
        body = [
            f"const {FLASH} {real} *w = {network.weights};",
            f"{real} z[{width}];",
            *network.forward_lines("z", slopes=True),
            *self._normalising_lines(link),
            loop("o", count, *backwards),
        ]
        self._publish(
            f"Writes the slope of y[o] along x[i] to jacobian[o * {record.n_inputs} + i].",
            f"void {self.prefix}_jacobian(const {real} x[{record.n_inputs}], "
            f"{real} jacobian[{count * record.n_inputs}])",
            body,
        )
