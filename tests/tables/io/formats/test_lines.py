import pytest

from densekit.errors import InputError
from densekit.tables import as_frame
from densekit.tables.io.content import line_chunks
from densekit.tables.io.files import ReadOptions, read_chunks
from densekit.tables.io.formats import delimited

ROWS = "".join(f"York,{n}\n" for n in range(900)).encode()


@pytest.mark.parametrize("town", ["MÃ¼nchen", "M\ufffdnchen", "Oâ€™Hare", "ÐœÐ¾ÑÐºÐ²Ð°"])
def test_damaged_text_is_warned_of(read_aloud, town):
    frame, said = read_aloud(b"town,n\n" + ROWS + f"{town},1\n".encode())
    assert frame.height == 901 and f'"{town}" looks damaged by a wrong encoding' in said


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_accents_are_not_damage(read_aloud, encoding):
    towns = ["SÃO PAULO", "Âge", "Älmhult", "«été»", "„Gruß“", "café\u00a0»", "ÅÄÖ", "l’été…»"]
    text = "town,n\n" + "".join(f"{town},1\n" for town in towns)
    frame, said = read_aloud(text.encode(encoding))
    assert (frame["town"].to_list(), said) == (towns, "")


def test_an_error_about_damaged_text_names_the_encoding(read):
    with pytest.raises(InputError, match=r"(?s)is not a number.*wrong encoding"):
        read("a,b\n1,5\n2,6\n3,7 â‚¬\n")
    with pytest.raises(InputError, match='"GrÃ¶ÃŸe" looks damaged by a wrong encoding'):
        as_frame({"GrÃ¶ÃŸe": [1]}).require("Größe", "to predict")


@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
@pytest.mark.parametrize("size", [None, 1])
def test_a_file_in_two_encodings_is_refused(tmp_path, monkeypatch, encodings, size):
    monkeypatch.setattr(delimited, "SMALL_BYTES", 1000)
    first, last = ("München,1\n".encode(encoding) for encoding in encodings)
    (path := tmp_path / "joined.csv").write_bytes(b"town,n\n" + first + ROWS + last)
    with pytest.raises(InputError, match="encoding"):
        list(read_chunks(path, ReadOptions(), lambda _: False, size))


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_chunks_hold_whole_lines(ending, size):
    text = ending.join(b"x" * n for n in range(12))
    chunks = list(line_chunks((text[n : n + size] for n in range(0, len(text), size)), size))
    assert [line for chunk in chunks for line in chunk.splitlines()] == text.splitlines()
    assert b"".join(chunks) == text


@pytest.mark.parametrize("above", ["# exported today", "// exported today", "```json"])
def test_json_lines_below_a_comment_are_not_read_as_csv(read_aloud, above):
    with pytest.raises(InputError, match="line 1: this is not JSON"):
        read_aloud(f"{above}\n".encode() + b'{"a":1,"b":2}\n' * 5)
