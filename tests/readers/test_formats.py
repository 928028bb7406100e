"""Every kind of source gives the matrix that the same table gives as CSV."""

import gzip
import io
import json
import os
import sys
import tempfile
import threading
from datetime import date, time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

from steepest import fit_table

FRAME = pd.DataFrame(
    {
        "size": [1.5, -2, None, 40, 5, 1.23456789012e-7],
        "city": ["Zürich", "Köln", "Zürich", "Köln", "Zürich", "Zürich"],
        "day": [date(2024, 1, day) for day in (1, 2, 4, 8, 16, 31)],
        "open": [True, False, True, True, False, True],
        "y": [10.25, 1200, 30, 45.5, 50, 7],
    }
)
TERMS = ["size", "city=Köln", "day", "open=false"]
X = np.column_stack(
    [
        FRAME["size"].fillna(FRAME["size"].mean()),
        FRAME.city == "Köln",
        [0, 1, 3, 7, 15, 30],
        ~FRAME.open,
    ]
)
ROWS = [list(FRAME), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]
JSON_LINES = "".join(
    json.dumps(dict(zip(ROWS[0], r, strict=True)), default=str) + "\n" for r in ROWS[1:]
)
JSON_ARRAY = json.dumps(list(map(json.loads, JSON_LINES.splitlines())), indent=1)


def build_workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return content.getvalue()


def assert_matches_frame(encoded):
    assert encoded.encoding.terms == TERMS
    assert_allclose(encoded.X, X, rtol=1e-14)
    assert_array_equal(encoded.y, FRAME.y)


SOURCES = {
    "csv": FRAME.to_csv(index=False),
    "parquet": FRAME.to_parquet(),
    "json lines": JSON_LINES,
    "json lines, gzipped": gzip.compress(JSON_LINES.encode()),
    "json lines from windows": JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "json lines with a missing-value marker": JSON_LINES.replace("null", '"NA"'),
    "json lines with an absent key": JSON_LINES.replace('"size": null, ', ""),
    "json array": JSON_ARRAY,
    "xlsx": build_workbook(data=ROWS),
    "xlsx with a title": build_workbook(
        empty=[], data=[[], ["Sales"], [], *ROWS[:3], [], *ROWS[3:]]
    ),
    "xlsx with a missing-value marker": build_workbook(
        data=[["NA" if c is None else c for c in r] for r in ROWS]
    ),
    "xlsx with totals": build_workbook(data=[*ROWS, ["Total", None, None, None, 1342.75]]),
    "pandas": FRAME.set_axis(list("uvwxyz")),
    "pandas with other types": FRAME.astype({"city": "category", "size": "Float64"}),
    "pandas with mixed objects": FRAME.assign(size=FRAME["size"].astype(object).fillna("?")),
    "polars": pl.from_pandas(FRAME),
    "polars with categories": pl.from_pandas(FRAME).cast({"city": pl.Categorical}),
    "arrow": pa.table(FRAME),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_format_gives_same_matrix(load_table, source):
    assert_matches_frame(load_table(source))


def test_sheet_is_selected_by_name_or_number(load_table):
    content = build_workbook(Notes=[["a", "y"], [1, 2], [2, 5], [4, 3]], Data=ROWS)
    assert "--sheet chooses 'Data'" in load_table(content).notes[0]
    assert_matches_frame(load_table(content, sheet="data"))
    assert_matches_frame(load_table(content, sheet=2))
    with pytest.raises(ValueError, match=r"no sheet is named 'Dat'\. Did you mean 'Data'"):
        load_table(content, sheet="Dat")


def test_cover_sheet_is_skipped_and_errors_name_sheet(write_file):
    path = write_file(build_workbook(Cover=[["Made by us"], ["in 2024"]], Data=ROWS), "book.xlsx")
    with pytest.raises(ValueError, match=r"book\.xlsx, sheet 'Data': --target.*'size'"):
        fit_table(path, "sizes")


def test_numeric_categorical_dtype_stays_categorical(load_table):
    frame = pd.DataFrame({"zone": pd.Categorical([1, 2, 1, 3, 2, 1, 3]), "y": range(7)})
    assert load_table(frame).encoding.terms == ["zone=2", "zone=3"]


def test_json_key_on_single_line_is_omitted(load_table):
    assert_matches_frame(load_table(JSON_LINES.replace("{", '{"remark": "checked", ', 1)))


def test_workbook_time_of_day_is_converted_to_hours(load_table):
    rows = [["at", "y"], [time(6, 30), 1], [time(18), 2], [time(0, 15), 4]]
    assert_allclose(load_table(build_workbook(data=rows)).X[:, 0], [6.5, 18, 0.25])


def test_nested_json_keys_become_columns(load_table):
    lines = [json.dumps({"a": {"b": i * i}, "tags": [i % 2], "y": i}) for i in range(6)]
    assert load_table("\n".join(lines)).encoding.terms == ["a.b", "tags=[1]"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            build_workbook(data=[["Title"], ["x", "y"], [1, 2], ["lots", 3], [4, 5], [6, 8]]),
            "row 4, c",
        ),
        (build_workbook(data=[]), "no table"),
        (build_workbook(data=ROWS[:1]), "no rows"),
        (build_workbook(data=ROWS)[:-200], "damaged"),
        (JSON_LINES + '\n{"size": 1, \n', "line 8 is not one whole JSON object"),
        (
            JSON_LINES + "\n" + JSON_LINES.replace("40", '"lots"').replace('lots".0', 'lots"'),
            "line 11, c",
        ),
        ("// exported\n" + JSON_LINES, "line 1 is not one whole JSON object"),
        (JSON_ARRAY[:-40], "JSON array is truncated"),
        ("1 1:2\n# note\n0 1:3 2:x\n", "line 3.*'2:x' is not an index"),
        ("1 1:2\n0 1:3 7\n", "line 2.*'7' is not an index"),
        ("1 1:2\n0 1:nan\n", "line 2.*finite"),
        ("1 1:2\n0 99999999999:1\n", "line 2.*not an index"),
        ("1 1:2\n0 2:1 2:3\n", "line 2.*twice"),
    ],
    ids=range(13),
)
def test_invalid_file_raises_with_location(load_table, content, message):
    with pytest.raises(ValueError, match=message):
        load_table(content, target=None if content[0] == "1" else "y")


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.usefixtures("small_blocks")
def test_libsvm_round_trips_scikit_learn_output(load_table, zero_based):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(200, 9)).round(4) * (rng.random((200, 9)) < 0.2)
    y, content = rng.normal(size=200).round(3), io.BytesIO()
    dump_svmlight_file(dense, y, content, zero_based=zero_based, comment="a", query_id=range(200))
    encoded = load_table(content.getvalue(), target=None)
    assert encoded.encoding.terms == [str(index + (not zero_based)) for index in range(9)]
    assert_allclose(encoded.X.toarray(), dense, rtol=1e-15)
    assert_allclose(encoded.y, y, rtol=1e-15)


def test_libsvm_accepts_comments_whitespace_and_unsorted_indices(load_table):
    encoded = load_table(
        "-1\r\n+1\t7:2  3:.5 # out of order\r\n\r\n -1 2000000000:1e1 \r\n", target=None
    )
    assert encoded.encoding.terms == ["3", "7", "2000000000"]
    assert_array_equal(encoded.X.toarray(), [[0, 0, 0], [0.5, 2, 0], [0, 0, 10]])
    assert encoded.target.classes == ("-1", "1")


def test_files_with_different_formats_and_names_are_concatenated(load_table, write_file, tmp_path):
    german = FRAME[2:4].assign(day=["04.01.2024", "08.01.2024"]).iloc[:, ::-1]
    write_file(FRAME[:2].to_parquet(), "part 1")
    write_file(german.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=","), "part 2")
    write_file(",".join(FRAME), "part 3")
    write_file(build_workbook(data=[ROWS[0], *ROWS[5:]]), "part 4")
    assert_matches_frame(load_table([tmp_path / "part *"], date_order="dmy"))


def test_each_file_uses_its_own_decimal_mark(load_table, write_file):
    files = [write_file("x;y\n1,234;1\n0,5;2\n", "a"), write_file('x,y\n"1,234",3\n0.5,4\n', "b")]
    assert_array_equal(load_table(files).X[:, 0], [1.234, 0.5, 1234, 0.5])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("z,y\n1,2\n", "b.csv has no column 'x', but .*a.csv has"),
        ("x,z,y\n1,2,3\n", "a.csv has no column 'z', but .*b.csv has"),
        ("y,x\n1,2\n3,lots\n", "b.csv: line 3, column 'x': 'lots'"),
    ],
)
def test_error_among_several_files_names_file(load_table, write_file, second, message):
    with pytest.raises(ValueError, match=message):
        load_table([write_file("x,y\n1,2\n3,5\n4,4\n", "a.csv"), write_file(second, "b.csv")])


@pytest.mark.parametrize("name", ["csv", "parquet", "xlsx", "json lines, gzipped"])
def test_standard_input_accepts_any_format_and_removes_temporary_file(
    load_table, monkeypatch, tmp_path, name
):
    content = SOURCES[name].encode() if name == "csv" else SOURCES[name]
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert_matches_frame(load_table(["-"]))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_read_like_file(load_table, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[SOURCES["csv"].encode()], daemon=True)
    writer.start()
    assert_matches_frame(load_table(pipe))


@pytest.mark.parametrize("source", [np.zeros((3, 2)), None, 5])
def test_unsupported_source_type_raises_type_error(load_table, source):
    with pytest.raises(TypeError, match="pandas, Polars or Arrow"):
        load_table(source)
