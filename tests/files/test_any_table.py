"""Gaps, status words and odd names anywhere, in every format: no cell is lost."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from quadpca import read_vectors

NAMES = [
    "NO",
    "Na",
    "flow, in",
    'pipe 5"',
    "T;°C",
    "=x",
    "a:b",
    "x..y",
    "None",
    "naïve",
    "2nd",
    "#1",
]
WORDS = ["No Data", "Bad Input", "I/O Timeout", "Pending", "--"]
WRITERS = {
    "x.csv": lambda frame, path: frame.to_csv(path, index=False),
    "quoted.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=1, na_rep="NA"),
    "german.csv": lambda frame, path: frame.map(
        lambda cell: str(cell).replace(".", ",") if isinstance(cell, float) else cell, "ignore"
    ).to_csv(path, index=False, sep=";"),
    "x.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", lineterminator="\r\n"),
    "x.txt": lambda frame, path: frame.to_csv(path, index=False, sep=" ", na_rep="nan"),
    "x.xlsx": lambda frame, path: frame.set_axis(
        [name.replace("=", "'=") for name in frame], axis=1
    ).to_excel(path, index=False),
    "x.jsonl": lambda frame, path: path.write_text(
        "\n".join(map(json.dumps, frame.to_dict("records")))
    ),
    "x.parquet": lambda frame, path: frame.to_parquet(path),
    "x.feather": lambda frame, path: frame.to_feather(path),
}


def draw(rng, with_words):
    """A frame as a logger might write it, its values, its ids, and its status word."""
    n, d = rng.choice([3, 12, 40, 260]), rng.integers(2, 7)
    values = rng.integers(-9999, 9999, (n, d)) / 100 + 0.0025
    gaps = rng.random((n, d)) < rng.choice([0, 0.1, 0.6])
    first = rng.choice([0, rng.integers(n)])
    gaps[first : first + rng.integers(n), rng.random(d) < 0.7] = True
    gaps[rng.integers(n, size=d), np.arange(d)] = False
    values = np.where(gaps, np.nan, values.round(4))
    frame = pd.DataFrame(values, columns=rng.choice(NAMES, d, replace=False))
    word = rng.choice(WORDS) if with_words and gaps.any() and rng.random() < 0.5 else None
    if word:
        frame = frame.astype(object).mask(gaps, word)
    ids = [f"2024-03-01 {i // 60:02}:{i % 60:02}" for i in range(n)]
    frame.insert(rng.integers(d + 1), "when", ids)
    if rng.random() < 0.5:
        frame.insert(rng.integers(d + 2), "site", np.resize(["north, upper", "south"], n))
    return frame, values, ids, word


@pytest.mark.filterwarnings("ignore::quadpca.LeftOutWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_every_cell_comes_back_or_is_named(tmp_path, name):
    for seed in range(4 if name == "x.xlsx" else 12):
        rng = np.random.default_rng([seed, len(name)])
        frame, values, ids, word = draw(rng, not name.endswith(("parquet", "feather")))
        WRITERS[name](frame, tmp_path / name)
        if word:
            with pytest.raises(ValueError, match=f'line .* has {str(word)!r}.*`na="{word}"`'):
                read_vectors(tmp_path / name)
        vectors = read_vectors(tmp_path / name, na=word)
        assert_array_equal(vectors, values)
        assert vectors.ids.tolist() == ids
        assert [name.lstrip("'") for name in vectors.plan.columns] == list(frame)
