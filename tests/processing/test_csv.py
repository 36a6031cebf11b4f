"""The CSV reader alone: valid text loses no row wherever it is cut, and broken text is named by its line."""

import csv
import gzip
import io
import random

import pytest

from heartline.common.errors import InputError
from heartline.processing.readers import blocks, tables
from heartline.processing.readers.columns import Columns
from heartline.processing.readers.files import File
from heartline.processing.readers.header import FileLayout
from heartline.processing.readers.rows import OpenQuoteError, parse_block

COLUMNS = Columns("notes", {name: (name,) for name in "abc"})
LAYOUT = FileLayout(",", ["a", "b", "c"], {"first": 0, "last": 2})


def read(path):
    found = tables.read_blocks([File(path.name, str(path), path.stat().st_size)], COLUMNS)
    return [list(row.values()) for block in found for row in block.to_pylist()]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 97)
    monkeypatch.setattr(blocks, "LONGEST_ROW", 150)
    monkeypatch.setattr(tables, "PIECE_BYTES", 701)


@pytest.mark.parametrize("seed", range(60))
def test_what_python_writes_is_read_back_with_its_lines(tmp_path, small_blocks, seed):
    chance = random.Random(seed)
    separator, ending = chance.choice(",;\t|"), chance.choice(["\n", "\r\n"])
    odd = ['"', '""', separator, "\n", "\r\n", " ", "é", f"\n1{separator}2{separator}3\n", f'{separator}"']
    share, text, expected = chance.choice([0, 0.02, 0.6]), io.StringIO(newline=""), []
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerow("abc")
    for number in range(150):
        parts = [
            [chance.choice(odd) if chance.random() < share else "x" for _ in range(chance.randrange(5))] for _ in "ab"
        ]
        row = [*map("".join, parts), str(number)]
        chance.shuffle(row)
        expected.append([text.getvalue().count("\n") + 1, *row])
        writer.writerow(row)
    data = text.getvalue().encode(chance.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    path = tmp_path / chance.choice(["t.csv", "t.csv", "t.csv.gz"])
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    assert read(path) == expected


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
@pytest.mark.parametrize("bad", ['1,"x,1\n', '1,x,"1\n', '1,"x,1\n2,y,2\n3,"z",3\n'])
@pytest.mark.parametrize("below", [0, 200])
def test_a_quote_that_never_closes_stops_with_its_line(tmp_path, small_blocks, name, bad, below):
    data = ("a,b,c\n" + "1,2,3\n" * 300 + bad + "1,2,3\n" * below).encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    with pytest.raises(InputError, match="line 302, has a quote that never closes"):
        read(tmp_path / name)


def test_each_line_is_a_row_torn_or_blank():
    rows = parse_block(b'1,5" tube,1\n\n2,2\n3,"a\n1,2,3\n",3\n , ,\n4,\xb5,4,,\n"5\n5",5\n6,"Big" Jim,6', LAYOUT)
    assert rows.table.to_pydict() == {"origin": [1, 4, 8, 11], "first": list("1346"), "last": list("1346")}
    assert ([line for line, _ in rows.torn], rows.lines, rows.rows_in_texts) == ([3, 9], 11, 1)


def test_only_tab_separated_text_may_go_without_quoting():
    text = b'1,"x,1\n2,y,2\n'
    with pytest.raises(OpenQuoteError):
        parse_block(text, LAYOUT)
    assert len(parse_block(text.replace(b",", b"\t"), FileLayout("\t", LAYOUT.header, LAYOUT.positions)).table) == 2


def test_a_file_that_shrinks_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c\n1,2,3\n")
    with pytest.raises(InputError, match=r"t\.csv shrank"):
        list(tables.read_blocks([File("t.csv", str(tmp_path / "t.csv"), 5000)], COLUMNS))
