import re
from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import random_array

from densekit.engine.cpu.inference.bags import Bags, hashed, padded, product, text_blocks

SIZE = 2**18


def buckets(text):
    return set(hashed([text], np.ones(SIZE, np.float32)).indices.tolist())


def reference(text, size):
    """The rules for ASCII and for symbols, on whole tokens and in Python's own integers."""
    multiplier = 0x9E3779B97F4A7C15

    def mixed(key):
        key = key * multiplier % 2**64
        return key ^ key >> 32

    keys, runs = [], []
    for token in re.findall(r"[a-z0-9]+|\S", text.lower().replace("'", "")):
        keys.append(0)
        for character in token:
            keys[-1] = mixed(keys[-1] + ord(character))
        if token.isascii() and token.isalnum():
            runs += [f" {token} "[i : i + n] for n in (3, 4) for i in range(len(token) + 3 - n)]
    keys += [mixed(mixed(a) + b) for a, b in pairwise(keys)]
    runs = [mixed(int.from_bytes(run.encode("utf-16-be"))) for run in runs]
    return {
        (key * multiplier % 2**64 >> 40) % size // 2 * 2 + parity
        for parity, own in enumerate([keys, runs])
        for key in own
    }


@pytest.mark.parametrize("size", [64, 4096])
def test_bags_match_a_plain_reference(size):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcDE19  .!'\n好😀"), n)) for n in (*range(40), 0, 3000)]
    gains = rng.uniform(1, 9, size).astype(np.float32)
    bags = hashed(texts, gains)
    for text, (start, stop) in zip(texts, pairwise(bags.starts), strict=True):
        own = bags.indices[start:stop]
        assert sorted(own) == sorted(reference(text, size))
        np.testing.assert_allclose(
            bags.values[start:stop], gains[own] / np.hypot.reduce(gains[own]), 1e-5
        )


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("  Crème\tBRÛLÉE\n", "creme brulee"),
        ("Cre\u0300me", "Crème"),
        ("ОТЛИЧНЫЙ Фильм", "отличный фильм"),
        ("ΟΔΌΣ", "οδός"),
        ("don\u2019t", "don't"),
        ("\u1112\u1161\u11ab\u1100\u1173\u11af", "한글"),
        ("\uff76\uff9e\uff72\uff84\uff9e", "ガイド"),
        ("KIRIK İYİ", "k\u0131r\u0131k iyi"),
        ("STRASSE", "Straße"),
        ("\uff21\uff22\uff23\u3000x\uff01", "abc x!"),
        ("\ufeffso\u00adft \u2764\ufe0f", "soft \u2764"),
    ],
)
def test_case_accents_and_spacing_do_not_matter(written, plain):
    assert buckets(written) == buckets(plain) != set()


@pytest.mark.parametrize(("part", "whole"), [("好吃", "这个很好吃啊"), ("맛있", "정말 맛있어요")])
def test_words_are_found_in_scripts_without_spaces(part, whole):
    assert len(buckets(part)) == 3
    assert buckets(part) < buckets(whole)


def test_any_string_is_hashed():
    assert buckets("\ud800\0\U0010ffff")
    assert hashed([], np.ones(64, np.float32)).starts.tolist() == [0]


def test_blocks_cover_the_texts_once():
    texts = ["a" * n for n in (0, 10**6, 5, *[1000] * 600, 10**6)]
    blocks = list(text_blocks(texts))
    assert len(blocks) > 2
    assert [text for block in blocks for text in texts[block]] == texts


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_products_match_float64(dtype):
    rng = np.random.default_rng(0)
    matrix = random_array((50, 70), density=0.05, format="csr", dtype=np.float32, rng=rng)
    table = rng.integers(-127, 128, (70, 19)).astype(dtype)
    bags = Bags(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)
    expected = matrix.astype(float) @ table.astype(float)
    np.testing.assert_allclose(product(bags, padded(table))[:, :19], expected, atol=1e-3)
