"""The compiled scanner and chunked reading, compared with the csv module and `float`."""

import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from steepest.features.column_parser import ColumnParser
from steepest.options.reading import ReadOptions
from steepest.readers.delimited import find_regular_records, get_original_cells
from steepest.readers.scanning import Scanner
from steepest.readers.sources import open_source
from steepest.readers.text import find_line_ends

pytestmark = pytest.mark.usefixtures("small_blocks")


def scan_text(text, numeric_mask, delimiter=",", decimal="."):
    scanner = Scanner(delimiter, decimal, np.array(numeric_mask, bool))
    return scanner.scan_block(np.frombuffer(text.encode(), np.uint8))


def test_scanned_numbers_are_bit_identical_to_float():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-8, 17, 20_000)
    styles = rng.choice([".0f", ".1f", ".4f", ".9f", ".14f", ".15g", ".17g", "+.3e"], len(values))
    cells = [
        *map(format, values, styles, strict=True),
        "-0",
        ".5",
        "5.",
        "-.25",
        " 7 ",
        "007",
        "9" * 15,
        "1" * 40,
    ]
    result = scan_text("\n".join(cells), [True])
    assert result.buffer.tobytes() == np.array([float(cell) for cell in cells]).tobytes()


@pytest.mark.parametrize(
    "text",
    ["1,2\n3\n", "1,2\n3,4,5\n", "1,2\n\n3,4\n", "1,2\n , \n3,4\n", '1,"a\nb"\n', "1,2\r3,4"],
)
def test_irregular_lines_fall_back_to_arrow(text):
    assert scan_text(text, [True, False]) is None


@pytest.mark.parametrize("invalid_cell", ["-", ".", "1.2.3", "1-2", "--1", "$5", "1 2"])
def test_column_with_invalid_cell_is_returned_as_text(invalid_cell):
    result = scan_text(f"1,2\n3,{invalid_cell}\nNA,4\n", [True, True])
    assert result.columns[1].to_pylist() == ["2", invalid_cell, "4"]
    assert_array_equal(result.columns[0], [1, 3, np.nan])


def generate_file(seed):
    rng = np.random.default_rng(seed)
    delimiter, decimal = [",.", ";,", "\t.", "|.", ",,"][seed % 5]
    words = ["a", "b;c", 'say "hi"', "", "é,|", " x ", '5" nail', "007", "two\nlines"]
    words = words[: len(words) - bool(seed % 3)]
    numbers = (rng.normal(size=(300, 2)) * 100).round(3)
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    formatted = [["NA" if x != x else str(x).replace(".", decimal) for x in row] for row in numbers]
    rows = [[x, str(rng.choice(words)), z] for x, z in formatted]
    text = io.StringIO()
    ending, quoting = ["\n", "\r\n"][seed % 2], int(seed % 4 == 0)
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([["x", "word", "z"], *rows])
    content = ("Title\n" + text.getvalue()).rstrip("\r\n" * (seed % 7 == 0))
    content = content.encode(["utf-8", "utf-8-sig", "utf-16"][seed // 3 % 3])
    return gzip.compress(content) if seed % 6 == 1 else content, rows, numbers, seed % 3 != 0


@pytest.mark.parametrize("seed", range(30))
def test_large_file_is_read_in_chunks(write_file, seed):
    content, rows, numbers, is_simple = generate_file(seed)
    with open_source(write_file(content), ReadOptions()) as source:
        chunks = list(source.iter_chunks([]))
    assert all(chunk.buffer is not None for chunk in chunks) == is_simple
    parsed = [
        [ColumnParser(chunk, name).parse_values().values for name in "xz"] for chunk in chunks
    ]
    assert_array_equal(np.hstack(parsed).T, numbers)
    words = [word for chunk in chunks for word in chunk.cells["word"].to_pylist()]
    assert words == [row[1] for row in rows]
    assert len(chunks) > 3
    original = pa.concat_tables(map(get_original_cells, chunks)).to_pylist()
    assert [list(row.values()) for row in original] == rows


def test_quote_inside_cell_does_not_open_quoted_field(write_file):
    text = "x,size\n" + '1,5" nail\n2,"two\nlines"\n' * 150
    with open_source(write_file(text), ReadOptions()) as source:
        sizes = [
            cell for chunk in source.iter_chunks([]) for cell in chunk.cells["size"].to_pylist()
        ]
    assert sizes == ['5" nail', "two\nlines"] * 150


def test_regular_record_ends_match_csv_module():
    rng, regular_count = np.random.default_rng(0), 0
    for _ in range(1000):
        text = "".join(rng.choice(list('"",a\n'), rng.integers(1, 12))) + "\n"
        reader = csv.reader(io.StringIO(text + "end\n"))
        expected = [reader.line_num - 1 for _ in reader][:-1]
        actual = find_regular_records(text.encode(), find_line_ends(text.encode()), ",", 99)
        assert actual.tolist() in (expected, [])
        regular_count += len(actual) > 0
    assert regular_count > 250


@pytest.mark.parametrize(
    ("last_rows", "message"),
    [("1,2,3\n", "line 602 has 3 cells"), ('1,"2\n3\n', "line 602 opens a quote")],
)
def test_invalid_line_in_later_chunk_is_located(write_file, last_rows, message):
    path = write_file("x,y\n" + "1.5,2\n" * 600 + last_rows)
    with open_source(path, ReadOptions()) as source, pytest.raises(ValueError, match=message):
        list(source.iter_chunks([]))


def test_scanned_columns_become_row_major_with_imputed_values(load_table):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(200, 5)).round(2)
    cells[7, 3] = np.nan
    text = "a,y,b,c,d\n" + "\n".join(",".join(map(str, row)) for row in cells)
    encoded = load_table(text, ignore="b")
    cells[7, 3] = np.nanmean(cells[:, 3])
    assert encoded.X.flags.c_contiguous
    np.testing.assert_allclose(encoded.X, cells[:, [0, 3, 4]], rtol=1e-13)
    assert_array_equal(encoded.y, cells[:, 1])


def test_result_is_independent_of_thread_count(load_table):
    cells = np.random.default_rng(0).integers(-999, 999, (12_000, 3)) / 8
    text = "a,b,y\n" + "\n".join(",".join(map(str, row)) for row in cells)
    for threads in 1, 3:
        assert_array_equal(load_table(text, threads=threads).X, cells[:, :2])
    with pytest.raises(ValueError, match="line 12003, column 'a'"):
        load_table(text + "\n1,lots,1\nmany,1,1", threads=3)


def test_text_column_before_numeric_columns_does_not_overwrite_them(load_table):
    days = np.arange(200)
    dates = np.datetime64("2024-01-01") + days
    text = "day,x,y\n" + "\n".join(f"{d},{i * i},{i % 7}" for i, d in zip(days, dates, strict=True))
    assert_array_equal(load_table(text).X, np.column_stack([days, days**2]))


@pytest.mark.parametrize(
    ("last_cell", "value"), [("1.5", 1.5), ("1,5", 1.5), ("$7", 7), ("-", 499.5)]
)
def test_new_number_format_after_first_block_is_parsed_exactly(load_column, last_cell, value):
    assert_array_equal(load_column([*range(1000), last_cell], ";").X[:, 0], [*range(1000), value])


def test_invalid_encoding_in_scanned_cell_names_option(load_table):
    with pytest.raises(ValueError, match="--encoding cp1252"):
        load_table(("x,y\n" + "a,1\nb,2\n" * 400 + "é,2\n").encode("cp1252"))
