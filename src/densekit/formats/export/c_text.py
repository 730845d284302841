"""Text, as a C argument, turned into its `Projected` features. `spec.ngrams` has the rules."""

from collections.abc import Mapping
from itertools import chain
from typing import Any
from unicodedata import is_normalized

import numpy as np

from densekit.formats.export.c_source import CFile, block, c_type, loop
from densekit.spec import ngrams
from densekit.spec.features import projection_groups
from densekit.spec.record import Record
from densekit.spec.schema import MISSING_CODE

_LAST_CASED = 0x1FFFF


def _within(*spans: range) -> str:
    return " || ".join(f"(point >= {span.start:#x} && point < {span.stop:#x})" for span in spans)


# $ stands for the prefix. `$_scan` adds a text's n-grams to a bag.
_SCANNER = f"""\
#include <stdint.h>

typedef struct {{
    const float *gains;
    const signed char *weights;
    const short *folding;
    const int32_t *cases; /* Pairs of characters, in order, and then -1. */
    long n_cases, n_buckets, width;
    unsigned char *seen; /* A bit for each bucket. */
    double *sums, squares;
    uint64_t word, previous, run;
}} $_bag;

static uint64_t $_mixed(uint64_t key) {{
    key *= UINT64_C({ngrams.MULTIPLIER:#x});
    return key ^ (key >> 32);
}}

static void $_ngram($_bag *bag, uint64_t key, long parity) {{
    const long bucket = ((long)($_mixed(key) >> 40) & (bag->n_buckets - 2)) | parity;
    const double gain = (double)bag->gains[bucket];
    if ((bag->seen[bucket >> 3] >> (bucket & 7)) & 1) return;
    bag->seen[bucket >> 3] |= (unsigned char)(1 << (bucket & 7));
    bag->squares += gain * gain;
    for (long j = 0; j < bag->width; j++)
        bag->sums[j] += gain * bag->weights[bucket * bag->width + j];
}}

static void $_extend($_bag *bag, uint64_t letter) {{
    const int bits = {ngrams.LETTER_BITS}, lengths[] = {{{str(ngrams.RUN_LENGTHS)[1:-1]}}};
    bag->run = (bag->run << bits) | letter;
    for (int i = 0; i < {len(ngrams.RUN_LENGTHS)}; i++)
        if (bag->run >> (lengths[i] - 1) * bits)
            $_ngram(bag, $_mixed(bag->run & (UINT64_MAX >> (64 - lengths[i] * bits))), 1);
}}

static void $_token($_bag *bag, uint64_t key) {{
    $_ngram(bag, key, 0);
    if (bag->previous) $_ngram(bag, $_mixed($_mixed(bag->previous) + key), 0);
    bag->previous = key;
}}

static void $_take($_bag *bag, long point) {{
    if ({_within(ngrams.WIDE_ASCII)}) point -= {ngrams.WIDE_OFFSET:#x};
    if ({_within(*ngrams.INVISIBLE)}) return;
    const long folded = point < {ngrams.N_FOLDED:#x} ? bag->folding[point]
        : point == {ngrams.WIDE_SPACE:#x} ? {ngrams.SPACE} : -point;
    if (folded > {ngrams.NOTHING}) {{
        if (!bag->run) bag->run = ' ';
        bag->word = $_mixed(bag->word + (uint64_t)folded);
        $_extend(bag, (uint64_t)folded);
    }} else if (folded < {ngrams.NOTHING} && bag->run) {{
        $_extend(bag, ' ');
        $_token(bag, bag->word);
        bag->word = bag->run = 0;
    }}
    if (folded < 0) $_token(bag, $_mixed((uint64_t)-folded));
}}

static void $_scan($_bag *bag, const unsigned char *text) {{
    do {{
        long point = *text++;
        int more = (point >= 0xC0) + (point >= 0xE0) + (point >= 0xF0);
        if (more) point &= 0x3F >> more;
        while (more-- && (*text & 0xC0) == 0x80) point = (point << 6) | (*text++ & 0x3F);
        long i = 0, end = point < 0x80 ? 0 : bag->n_cases;
        while (i < end) {{ /* Find the first pair that starts with this character or a later one. */
            const long middle = (i + end) / 2;
            if (bag->cases[2 * middle] < point) i = middle + 1;
            else end = middle;
        }}
        if (bag->cases[2 * i] != point) $_take(bag, point);
        for (; bag->cases[2 * i] == point; i++) $_take(bag, bag->cases[2 * i + 1]);
    }} while (text[-1]);
}}"""


def text_lines(
    source: CFile, record: Record, slots: Mapping[int, int], dtype: np.dtype[Any]
) -> list[str]:
    """Return statements that fill the text's inputs in x, from `categories` and `codes`."""
    lines, prefix, real, wide = [], source.prefix, c_type(record.dtype), c_type(dtype)
    sqrt = "sqrt" + "f" * (wide == "float")
    for (column, projection), pairs in projection_groups(record.features).items():
        source.define("scanner", _SCANNER.replace("double", wide).replace("$", prefix))
        n_buckets, width = projection.weights.shape
        cases = _case_pairs() if projection.normalises else []
        tables = [
            source.array("gains", projection.gains.astype(np.float32)),
            source.integers("table", projection.weights.ravel().tolist(), "signed char"),
            source.integers("folding", ngrams.folding().tolist(), "short"),
            source.integers("cases", chain(*cases, (-1, -1)), "int32_t"),
        ]
        fields = f"{', '.join(tables)}, {len(cases)}, {n_buckets}, {width}, seen, sums, 0, 0, 0, 0"
        scales = source.array("text", projection.scales.astype(dtype))
        centres = source.array("text", projection.centres.astype(dtype))
        cell = f'codes[{slots[column]}] == {MISSING_CODE} ? "" : categories[{slots[column]}]'
        body = [
            f"unsigned char seen[{n_buckets // 8}] = {{0}};",
            f"{wide} sums[{width}] = {{0}};",
            f"{prefix}_bag bag = {{{fields}}};",
            f"{prefix}_scan(&bag, (const unsigned char *)({cell}));",
            f"const {wide} length = bag.squares > 0 ? {sqrt}(bag.squares) : 1;",
            loop("j", width, f"sums[j] = sums[j] / length * {scales}[j] - {centres}[j];"),
            *(f"x[{position}] = ({real})sums[{component}];" for position, component in pairs),
        ]
        lines.append(block("", body).lstrip())
    return lines


def _case_pairs() -> list[tuple[int, int]]:
    """Pair each character of NFKC with those that it is normalised to: ß with s, and s again."""
    usual = (c for c in map(chr, range(0x80, _LAST_CASED)) if is_normalized("NFKC", c))
    pairs = ((c, ngrams.normalised(c)) for c in usual)
    return [(ord(c), ord(own)) for c, folded in pairs if folded != c for own in folded]
