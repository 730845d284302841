import warnings

import pytest

from densekit import DensekitWarning
from densekit.tables import read_table, table
from densekit.tables.io.formats import delimited


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.fixture
def read_aloud(read):
    """Gives the frame, and the text of all its warnings."""

    def read_aloud(content, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DensekitWarning)
            frame = read(content, **options)
        return frame, " ".join(str(warning.message) for warning in caught)

    return read_aloud


@pytest.fixture
def as_if_large(monkeypatch):
    """polars then splits all but the shortest files."""
    monkeypatch.setattr(delimited, "SMALL_BYTES", 600)
    monkeypatch.setattr(table, "TOP_ROWS", 12)
