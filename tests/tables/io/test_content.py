import bz2
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import pytest
from polars.testing import assert_frame_equal
from saved_tables import as_csv, as_parquet, as_workbook, cells, orders, quick

from densekit.errors import InputError
from densekit.tables.io.files import ReadOptions, read_chunks

ORDERS = orders()
CSV = as_csv(cells(ORDERS))
CLUTTER = {"__MACOSX/._orders.csv": b"\0\5", ".DS_Store": b"\0", "README.txt": b"Our orders"}


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


PACKERS = {
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda table: zipped(CLUTTER | {"data/orders.csv": table}),
    "tar": lambda table: tarred(CLUTTER | {"./orders.csv": table}),
    "tar.gz": lambda table: tarred({"orders": table}, "w:gz"),
}


@pytest.mark.parametrize("packer", quick(PACKERS, 2))
@pytest.mark.parametrize(
    "table", [CSV, as_parquet(ORDERS), as_workbook(s=cells(ORDERS))], ids=["csv", "parquet", "xlsx"]
)
def test_a_packed_table_is_read(read, packer, table):
    assert_frame_equal(read(PACKERS[packer](table)), ORDERS)


@pytest.mark.parametrize("packer", ["zip", "tar.gz"])
def test_an_archive_is_read_in_chunks(tmp_path, packer):
    table = as_csv([["n", "text"], *([n, "word " * 9] for n in range(20_000))])
    (path := tmp_path / "table").write_bytes(PACKERS[packer](table))
    chunks = list(read_chunks(path, ReadOptions(), lambda _: False, 1))
    assert len(chunks) > 1
    assert [int(n) for chunk in chunks for n in chunk.frame["n"]] == list(range(20_000))


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_names_its_files(read, pack):
    with pytest.raises(InputError, match=r'holds "train\.csv", "test\.csv"\. Unpack it'):
        read(pack({"train.csv": CSV, "test.csv": CSV} | CLUTTER))
    with pytest.raises(InputError, match=r"/a\.csv, row 3: there are 3 cells"):
        read(pack({"a.csv": b"a,b\n1,2\n3,4,5\n6,7\n"}))


def test_a_tar_file_is_held_to_the_limit_on_its_size(read):
    member = tarfile.TarInfo("a.csv")
    member.size = 10**9
    with pytest.raises(InputError, match="unpacks to 1,000 MB"):
        read(gzip.compress(member.tobuf() + CSV))


@pytest.mark.parametrize("packer", PACKERS)
def test_a_cut_archive_is_refused(read, packer):
    with pytest.raises(InputError, match="Check that it is whole"):
        read((content := PACKERS[packer](CSV * 9))[: len(content) // 2])


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"% a, b\r\n\r\n@RELATION x\r\n@data\r\n1,2\r\n", "ARFF"),
        (ORDERS.write_ipc(None).getvalue(), "Feather"),
        (pickle.dumps({"a": [1, 2]}), "pickle"),
        (gzip.compress(b"X\n\0\0\0\3"), "RDS"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><table>", "HTML"),
        (b"SQLite format 3\0\x10\0", "SQLite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_named(read, content, name):
    with pytest.raises(InputError, match=f"{name}.* is not read"):
        read(content)


@pytest.mark.parametrize("heading", ["% done", "<10", "X", "PAR1", "BZh"])
def test_a_heading_is_not_taken_for_a_format(read, heading):
    assert read(f"{heading},b\n1.5,2\n2.5,7\n").shape == (2, 2)
