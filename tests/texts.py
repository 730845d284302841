"""Made-up reviews whose words decide a target."""

import numpy as np
import pandas as pd

GOOD = ["superb", "délicieux", "отлично", "好吃", "wonderful", "👍"]
BAD = ["awful", "dégoûtant", "ужасно", "难吃", "dreadful", "👎"]
_SYLLABLES = ["ka", "lo", "mi", "ne", "su", "ra", "ti", "bo", "ve", "du"]


def reviews(n_rows, seed=0):
    """Return a frame of "review" and "size", and each review's mood: -1 or 1."""
    rng = np.random.default_rng(seed)
    mood = rng.choice([-1, 1], n_rows)
    filler = rng.choice(_SYLLABLES, (n_rows, 6, 2))
    texts = [
        " ".join(rng.permutation([*map("".join, words), rng.choice(GOOD if own > 0 else BAD)]))
        for words, own in zip(filler, mood, strict=True)
    ]
    return pd.DataFrame({"review": texts, "size": rng.normal(size=n_rows)}), mood


def job_titles(n_rows, seed=0):
    """Return titles that repeat, many of them seldom, and each one's grade."""
    rng = np.random.default_rng(seed)
    grade, field = rng.integers(3, size=n_rows), rng.zipf(1.5, n_rows) % 100
    ranks = np.array(["Junior", "Senior", "Chief"])[grade]
    fields = [_SYLLABLES[n // 10] + _SYLLABLES[n % 10] for n in field]
    return [f"{rank} {own} officer" for rank, own in zip(ranks, fields, strict=True)], grade
