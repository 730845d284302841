"""Text, as a C argument, turned into its `Projected` features. `spec.ngrams` has the rules."""

from collections.abc import Mapping
from itertools import chain
from unicodedata import is_normalized

import numpy as np

from densekit.formats.export.c_source import CFile, block, loop
from densekit.spec import ngrams
from densekit.spec.features import Projection, projection_groups
from densekit.spec.record import Record
from densekit.spec.schema import MISSING_CODE

_BAG = """\
struct @ {
    const float *gains;
    const signed char *weights;
    long n_buckets, width;
    unsigned char *seen; /* A bit for each bucket. */
    double *sums, squares;
    uint64_t word, previous, run;
};"""

_MULTIPLIER = f"UINT64_C({ngrams.MULTIPLIER:#x})"
_MIXED = f"key *= {_MULTIPLIER};\nreturn key ^ (key >> 32);"

_NGRAM = f"""\
const long bucket = ((long)((key * {_MULTIPLIER}) >> 40) & (bag->n_buckets - 2)) | parity;
const double gain = bag->gains[bucket];
if ((bag->seen[bucket >> 3] >> (bucket & 7)) & 1) return;
bag->seen[bucket >> 3] |= (unsigned char)(1 << (bucket & 7));
bag->squares += gain * gain;
for (long j = 0; j < bag->width; j++)
    bag->sums[j] += gain * bag->weights[bucket * bag->width + j];"""

_TOKEN = """\
{ngram}(bag, key, 0);
if (bag->previous) {ngram}(bag, {mixed}({mixed}(bag->previous) + key), 0);
bag->previous = key;"""

_NEXT_CHARACTER = """\
long point = *(*text)++;
int more = (point >= 0xC0) + (point >= 0xE0) + (point >= 0xF0);
if (more) point &= 0x3F >> more;
while (more-- && (**text & 0xC0) == 0x80) point = (point << 6) | (*(*text)++ & 0x3F);
return point;"""

_TAKE = f"""\
const long folded = {{fold}}(point);
if (folded > {ngrams.NOTHING}) {{{{
    if (!bag->run) bag->run = ' ';
    bag->word = {{mixed}}(bag->word + (uint64_t)folded);
    {{extend}}(bag, (uint64_t)folded);
}}}} else if (folded < {ngrams.NOTHING}) {{{{
    if (bag->run) {{{{
        {{extend}}(bag, ' ');
        {{token}}(bag, bag->word);
        bag->word = bag->run = 0;
    }}}}
    if (folded < 0) {{token}}(bag, {{mixed}}((uint64_t)-folded));
}}}}"""

_SCAN = """\
do {{
    const long point = {next}(&text);
    long i = 0, end = point < 0x80 ? 0 : {n_cases};
    while (i < end) {{ /* Find the first pair that starts with this character or a later one. */
        const long middle = (i + end) / 2;
        if ({cases}[2 * middle] < point) i = middle + 1;
        else end = middle;
    }}
    if ({cases}[2 * i] != point) {take}(bag, point);
    for (; {cases}[2 * i] == point; i++) {take}(bag, {cases}[2 * i + 1]);
}} while (text[-1]);"""

_LAST_CASED = 0x1FFFF


def text_lines(source: CFile, record: Record, slots: Mapping[int, int], real: str) -> list[str]:
    """Return statements that fill the text's inputs in x, from `categories` and `codes`."""
    lines = []
    for (column, projection), pairs in projection_groups(record.features).items():
        project, slot = _projector(source, projection), slots[column]
        cell = f'codes[{slot}] == {MISSING_CODE} ? "" : categories[{slot}]'
        body = [
            f"double sums[{len(projection.scales)}] = {{0}};",
            f"{project}({cell}, sums);",
            *(f"x[{position}] = ({real})sums[{component}];" for position, component in pairs),
        ]
        lines.append(block("", body).lstrip())
    return lines


def _projector(source: CFile, projection: Projection) -> str:
    """Return the name of a function that writes a text's components to zeroed sums."""
    bag, scan = _scanner(source, projection.normalises)
    n_buckets, width = projection.weights.shape
    gains = source.array("gains", projection.gains.astype(np.float32))
    weights = source.integers("table", projection.weights.ravel().tolist(), "signed char")
    scales, centres = (source.array("text", a) for a in (projection.scales, projection.centres))
    body = [
        f"unsigned char seen[{n_buckets // 8}] = {{0}};",
        f"{bag} bag = {{{gains}, {weights}, {n_buckets}, {width}, seen, sums, 0, 0, 0, 0}};",
        f"{scan}(&bag, (const unsigned char *)text);",
        "const double length = bag.squares > 0 ? sqrt(bag.squares) : 1;",
        loop("j", width, f"sums[j] = sums[j] / length * {scales}[j] - {centres}[j];"),
    ]
    return source.function("project", "void @(const char *text, double *sums)", *body)


def _scanner(source: CFile, normalises: bool) -> tuple[str, str]:
    """Return the type of a bag, and the name of a function that adds a text's n-grams to one."""
    source.define("include", "#include <stdint.h>")
    bag = f"struct {source.define('bag', _BAG)}"
    mixed = source.function("mixed", "uint64_t @(uint64_t key)", _MIXED)
    ngram = source.function("ngram", f"void @({bag} *bag, uint64_t key, long parity)", _NGRAM)
    bits = ngrams.LETTER_BITS
    runs = (
        f"if (bag->run >> {(length - 1) * bits}) "
        f"{ngram}(bag, {mixed}(bag->run & UINT64_C({2 ** (length * bits) - 1:#x})), 1);"
        for length in ngrams.RUN_LENGTHS
    )
    extend = f"bag->run = (bag->run << {bits}) | letter;", *runs
    token = _TOKEN.format(ngram=ngram, mixed=mixed)
    take = _TAKE.format(
        mixed=mixed,
        fold=_folder(source),
        extend=source.function("extend", f"void @({bag} *bag, uint64_t letter)", *extend),
        token=source.function("token", f"void @({bag} *bag, uint64_t key)", token),
    )
    cases = _case_pairs() if normalises else []
    scan = _SCAN.format(
        next=source.function("next", "long @(const unsigned char **text)", _NEXT_CHARACTER),
        take=source.function("take", f"void @({bag} *bag, long point)", take),
        cases=source.integers("cases", chain(*cases, (-1, -1)), "int32_t"),
        n_cases=len(cases),
    )
    return bag, source.function("scan", f"void @({bag} *bag, const unsigned char *text)", scan)


def _case_pairs() -> list[tuple[int, int]]:
    """Pair each character of NFKC with those that it is normalised to: ß with s, and s again."""
    usual = (c for c in map(chr, range(0x80, _LAST_CASED)) if is_normalized("NFKC", c))
    pairs = ((c, ngrams.normalised(c)) for c in usual)
    return [(ord(c), ord(own)) for c, folded in pairs if folded != c for own in folded]


def _folder(source: CFile) -> str:
    def within(span: range) -> str:
        return f"point >= {span.start:#x} && point < {span.stop:#x}"

    folding = source.integers("folding", ngrams.folding().tolist(), "short")
    return source.function(
        "fold",
        "long @(long point)",
        f"if ({within(ngrams.WIDE_ASCII)}) point -= {ngrams.WIDE_OFFSET:#x};",
        f"if (point < {ngrams.N_FOLDED:#x}) return {folding}[point];",
        *(f"if ({within(span)}) return {ngrams.NOTHING};" for span in ngrams.INVISIBLE),
        f"return point == {ngrams.WIDE_SPACE:#x} ? {ngrams.SPACE} : -point;",
    )
