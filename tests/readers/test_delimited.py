import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
from compression import zstd

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steepest.readers import text as text_module

CLEAN = """\
Größe,city,y
1.5,Zürich,10.25
-2,Köln,1200
3.25,Zürich,30
40,Köln,45.5
5,Zürich,50
"""
HEADER, *ROWS = CLEAN.splitlines()
X = [[1.5, 0], [-2, 1], [3.25, 0], [40, 1], [5, 0]]
Y = [10.25, 1200, 30, 45.5, 50]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

DIALECTS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
    "zstandard": zstd.compress(CLEAN.encode()),
    "two gzip members": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "utf-32": CLEAN.encode("utf-32"),
    "single spaces": CLEAN.replace(",", " "),
    "aligned columns": "".join(
        "{:>7}  {:<8}\t{:<9}\n".format(*line.split(",")) for line in CLEAN.splitlines()
    ),
    "aligned decimal commas": EUROPEAN.replace(";", "   "),
    "header in a comment": "# by NumPy, version 2\n# " + CLEAN.replace(",", " "),
    "many comments": "".join(f"# setting {i}, default, off\n" for i in range(900)) + CLEAN,
    "comments without a space": "#version,2,3\n" + CLEAN,
    "comment among rows": CLEAN.replace("40,", "# restarted\n40,"),
    "units": CLEAN.replace("y\n", "y\nm²,,EUR\n"),
    "footnotes": CLEAN + "\nSource: a survey\nPrices, in euros\n",
    "padded footnotes": CLEAN + ",,\nSource: a survey,,\n",
    "concatenated files": CLEAN.replace("40,", f"\ufeff{HEADER}\n40,"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "windows-1252": EUROPEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308", 2),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales, by city; final\n\n" + CLEAN,
    "titles over decimal commas": "Sales, by city, final\nMade by Ann, Bo, Cy\n" + EUROPEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-31,\nRows,5,\n\n" + CLEAN,
    "delimiter line": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "empty last columns": CLEAN.replace("\n", ",,\n"),
    "delimiter after rows only": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "delimiter after header only": "\n".join([HEADER + ",", *ROWS]),
    "spaces around cells": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quotes after spaces": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "letter case": CLEAN.replace("Zürich", "ZÜRICH", 1).replace(",y", ",Y"),
    "full-width letters": CLEAN.replace("Zürich", "\uff3aürich", 1),
    "totals": CLEAN + "47.75,Total,1335.75\n",
    "totals and averages": CLEAN + "47.75,Total,1335.75\n9.55,Average:,267.15\n",
    "two totals": CLEAN + "47.75,Subtotal,1335.75\n47.75,Grand total,1335.75\n",
    "comments with delimiters": "# Made by a logger, v2, 2024\n# a, b, c\n" + CLEAN,
}


@pytest.mark.parametrize("content", DIALECTS.values(), ids=DIALECTS)
def test_dialect_gives_same_matrix_as_clean_file(load_table, content):
    encoded = load_table(content)
    assert encoded.encoding.terms == ["Größe", "city=Köln"]
    assert_array_equal(encoded.X, X)
    assert_array_equal(encoded.y, Y)
    assert encoded.skipped_rows == 0


def to_parquet(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


INVALID_FILES = {
    "empty": ("", "is empty"),
    "blank": (" \n\n", "is empty"),
    "header only": ("x,y", "no rows"),
    "header and delimiters": ("x,y\n,\n,\n", "no rows"),
    "one column": ("x~y\n1~2\n3~4\n", "--delimiter"),
    "no header": ("1,2\n3,4\n5,7\n", "looks like data"),
    "long row": (CLEAN + "\n1,Köln,3,4\n", "line 8 has 4 cells.*--skip-ragged"),
    "short header": ("x,y\n1,5,2\n1,7,4\n", "line 2 has 3 cells"),
    "footer": (CLEAN + "Source: me\n", "line 7 has 1 cell,"),
    "open quote": ('y,x\n1,a\n2,"b\nc', "line 3 opens a quote"),
    "workbook": (b"PK\x03\x04rest", "workbook"),
    "binary": (bytes(range(8)) * 40, "--encoding"),
    "truncated gzip": (gzip.compress(CLEAN.encode())[:-12], "truncated"),
    "truncated bzip2": (bz2.compress(CLEAN.encode())[:-12], "truncated"),
    "truncated xz": (lzma.compress(CLEAN.encode())[:-12], "truncated"),
    "truncated zstandard": (zstd.compress(CLEAN.encode())[:-12], "truncated"),
    "truncated row": (CLEAN + "6,Köln", "line 7 .* truncated"),
    "shifted row": (CLEAN + "Köln,6\n", "line 7 has 2 cells"),
    "truncated parquet": (to_parquet(pa.table({"x": [1], "y": [2]}))[:-9], "truncated"),
    "empty parquet": (to_parquet(pa.table({"x": [1], "y": [2]}).slice(0, 0)), "no rows"),
    "lists": (to_parquet(pa.table({"x": [[1], [2, 3]], "y": [2, 3]})), "'x' holds list.*--ignore"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_raises_with_cause(load_table, content, message):
    with pytest.raises(ValueError, match=message):
        load_table(content)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN + "Source: me\n", {"skip_ragged": True}),
        (CLEAN.replace(",", " "), {"delimiter": " "}),
        (CLEAN.replace(",", "\t"), {"delimiter": "tab"}),
        (CLEAN.encode("mac_roman"), {"encoding": "mac-roman"}),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-be"), {"encoding": "utf-16"}),
        (CLEAN.replace("y\n", "y\n1,2,3\n"), {"data_line": 3}),
        (CLEAN + "6,Köln,60\n", {"last_line": 6}),
        ("a,b,c\n" + CLEAN, {"header_line": 2}),
    ],
)
def test_option_overrides_detection(load_table, content, options):
    encoded = load_table(content, **options)
    assert encoded.encoding.terms == ["Größe", "city=Köln"]
    assert_array_equal(encoded.X, X)


def test_error_location_is_physical_line_number(load_table):
    text = 'Title\n\nx,note,y\n1,"two\nlines",1\n\n,,\n2,a,\n3,a,2\nlots,a,3\n5,a,4\n'
    with pytest.raises(ValueError, match="line 10, column 'x': 'lots'"):
        load_table(text)


def test_header_with_several_unnamed_columns_is_detected(load_table):
    encoded = load_table(",,x,y\na,1,2,3\nb,2,4,5\na,3,1,8\nb,4,9,1\n")
    assert_array_equal(encoded.y, [3, 5, 8, 1])


def test_very_long_cell_is_read(load_table):
    encoded = load_table(f"x,note,y\n1,{'a' * 200_000},2\n2,b,4\n3,b,7\n", ignore=["note"])
    assert_array_equal(encoded.X[:, 0], [1, 2, 3])


def test_duplicate_column_names_are_made_distinct(load_table):
    assert load_table("x,x,y\n1,2,3\n4,6,5\n7,1,9\n").encoding.terms == ["x", "x (column 2)"]


def test_sample_ending_inside_character_is_detected_as_utf8(load_table, monkeypatch):
    text = "x,y\n" + "€€€€€€,1\n€,2\n€,4\n" * 40
    for size in range(200, 204):
        monkeypatch.setattr(text_module, "BLOCK_BYTES", size)
        assert load_table(text).encoding.terms == ["x=€€€€€€"]


def test_invalid_encoding_after_sample_names_option(load_table, monkeypatch):
    monkeypatch.setattr(text_module, "BLOCK_BYTES", 200)
    content = ("x,y\n" + "a,1\nb,2\nb,3\n" * 40 + "é,2\n").encode("cp1252")
    with pytest.raises(ValueError, match="--encoding cp1252"):
        load_table(content)
    assert load_table(content, encoding="cp1252").encoding.terms == ["x=a", "x=é"]


def test_parquet_types_are_preserved(load_table):
    days = np.array([0, 1, 31, 366])
    timestamps = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(days + 0.5, "D")
    table = pa.table(
        {
            "count": pa.array([1, None, 3, 8], pa.uint8()),
            "money": pa.array(["1.10", "2.25", "0.00", "4.00"]).cast(pa.decimal128(5, 2)),
            "day": np.datetime64("1960-01-01") + days,
            "stamp": timestamps,
            "wait": pa.array([0, 1800, 3600, 7200], pa.duration("s")),
            "flag": [True, False, False, False],
            "kind": pa.array(["a", "b", "a", "b"]).dictionary_encode(),
            "nothing": [None] * 4,
            "y": [1.0, 2.0, 4.0, 3.0],
        }
    )
    encoded = load_table(to_parquet(table))
    assert encoded.encoding.terms == [
        "count",
        "money",
        "day",
        "stamp",
        "wait",
        "flag=true",
        "kind=b",
    ]
    numbers = [[1, 4, 3, 8], [1.1, 2.25, 0, 4], days, days, [0, 0.5, 1, 2]]
    assert_allclose(encoded.X.T, [*numbers, [1, 0, 0, 0], [0, 1, 0, 1]], atol=1e-9)


@pytest.mark.parametrize("seed", range(25))
def test_csv_module_dialects_round_trip(load_table, seed):
    rng = np.random.default_rng(seed)
    delimiter, decimal = [",.", ";,", ";.", "\t.", "\t,", "|.", ",,"][seed % 7]
    words = rng.permutation(["a, b", 'say "hi"', "x;y", "two\nlines", "é'; --", "p|q"])[:2]
    numbers = (rng.normal(size=(30, 2)) * 10.0 ** rng.integers(0, 7, 2)).round(2)
    is_second = np.arange(30) % 3 == 0
    translation = str.maketrans(",.", ".,") if decimal == "," else {}
    style = rng.choice([".2f", ",.2f"])
    text = io.StringIO()
    ending, quoting = rng.choice(["\n", "\r\n"]), int(rng.integers(2))
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerow(["x", "word", "y"])
    for row, second in zip(numbers, is_second, strict=True):
        x, y = (format(number, style).translate(translation) for number in row)
        writer.writerow([x, words[int(second)], y])
    encoded = load_table(text.getvalue().encode(rng.choice(["utf-8", "utf-16", "cp1252"])))
    assert encoded.encoding.terms == ["x", f"word={words[1]}"]
    assert_array_equal(encoded.X, np.column_stack([numbers[:, 0], is_second]))
    assert_array_equal(encoded.y, numbers[:, 1])


def test_last_row_labelled_average_is_kept(load_table):
    assert len(load_table(CLEAN + "6,Average,60\n").X) == 6


def test_header_may_start_with_hash(load_table):
    assert load_table("# x,y\n1,2\n2,5\n4,6\n").encoding.terms == ["# x"]
