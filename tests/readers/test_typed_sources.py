"""Workbooks, Parquet files, data frames and dicts, whose cells have types."""

import io
import json
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from steepest import fit_table, load, save
from steepest.options.reading import ReadOptions
from steepest.readers.cell_text import format_cells
from steepest.readers.columnar import read_parquet

Y = [1.5, 2, 7, 4]


def build_workbook(cells, *merged_ranges, epoch=None, **overrides):
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    for row in [("x", "y"), *zip(cells, Y, strict=True)]:
        book.active.append(row)
    for cell_range in merged_ranges:
        book.active.merge_cells(cell_range)
    for address, value in overrides.items():
        book.active[address] = value
    book.save(content := io.BytesIO())
    return content.getvalue()


def build_parquet(table, **options):
    pq.write_table(pa.table(table), content := io.BytesIO(), **options)
    return content.getvalue()


@pytest.mark.parametrize("epoch", [None, CALENDAR_MAC_1904])
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([time(8), time(0), "-", time(10)], [8, 0, 6, 10]),
        ([timedelta(hours=130), time(1, 30), "n/a", timedelta(hours=-2.5)], [130, 1.5, 43, -2.5]),
        (
            [date(2024, 1, 1), datetime(2024, 1, 2, 12), "#SPILL!", date(2024, 1, 4)],
            [0, 1.5, 1.5, 3],
        ),
        ([1.125, "#NAME?", "-", 2.375], [1.125, 1.75, 1.75, 2.375]),
        ([1.125, "2,5", "3,25", 4], [1.125, 2.5, 3.25, 4]),
    ],
)
def test_workbook_cells_keep_their_values(load_table, cells, values, epoch):
    assert_allclose(load_table(build_workbook(cells, epoch=epoch)).X[:, 0], values)


def test_merged_cell_fills_its_range(load_table):
    content = build_workbook([5, 0, 0, 9], "A2:B2", "A3:A4", A3=6, C1="z", C2=1, C3=2, C4=4, C5=3)
    encoded = load_table(content)
    assert_array_equal(encoded.X[:, 0], [5, 6, 6, 9])
    assert_array_equal(encoded.y, [5, *Y[1:]])


@pytest.mark.parametrize("address", ["XFD1048576", "CA1000000", "XFD5000"])
def test_far_cell_is_named_unless_it_is_empty(load_table, address):
    with pytest.raises(ValueError, match=f"extends to {address}"):
        load_table(build_workbook(range(4), **{address: "x"}))
    assert_array_equal(load_table(build_workbook(range(4), **{address: None})).X[:, 0], range(4))


MONTHS = pd.period_range("2024-01", periods=4, freq="M")
COLUMNS = {
    "periods": (MONTHS, [0, 31, 60, 91]),
    "period objects": (MONTHS.astype(object), [0, 31, 60, 91]),
    "NumPy months": (np.arange("2024-01", "2024-05", dtype="M8[M]"), [0, 31, 60, 91]),
    "dates and timestamps": (
        np.array([date(2024, 1, 1), datetime(2024, 1, 1, 6), pd.NaT, pd.Timestamp("2024-01-03")]),
        [0, 0.25, 0.75, 2],
    ),
    "masked": (np.ma.masked_equal([1, -99, 2, 6], -99), [1, 3, 2, 6]),
    "nullable": (pd.array([1, None, 2, 6], "Int8"), [1, 3, 2, 6]),
    "sparse": (pd.arrays.SparseArray([1, np.nan, 2, 6]), [1, 3, 2, 6]),
    "objects": (np.array([np.int8(1), pd.NA, Decimal(2), 6.0]), [1, 3, 2, 6]),
    "long integers": (np.array([1, 2**70, 2, 6]), [1, 2.0**70, 2, 6]),
    "big-endian": (np.array([1, 3, 2, 6], ">i4"), [1, 3, 2, 6]),
    "extended precision": (np.array([1, 3, 2, 6], np.longdouble), [1, 3, 2, 6]),
    "half precision": (np.array([1, 3, 2, 6], np.float16), [1, 3, 2, 6]),
    "text": (np.array(["1.125", "NA", "2.250", "3.000"]), [1.125, 2.125, 2.25, 3]),
}


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
@pytest.mark.parametrize(("column", "values"), COLUMNS.values(), ids=COLUMNS)
def test_typed_columns_keep_their_values(load_table, container, column, values):
    if container is pd.DataFrame and column.dtype == "M8[M]":
        column = column.astype("M8[s]")
    assert_allclose(load_table(container({"x": column, "y": Y})).X[:, 0], values)


def test_polars_128_bit_integers_are_numbers(load_table):
    frame = pl.DataFrame(
        {"x": pl.Series([1, None, 2, 6], dtype=pl.Int128), "y": pl.Series(Y, strict=False)}
    )
    assert_array_equal(load_table(frame).X[:, 0], [1, 3, 2, 6])


@pytest.mark.parametrize(
    ("column", "term"),
    [
        (pd.Categorical([1, 1, "4+", "4+"]), "x=4+"),
        (pd.cut([1, 2, 7, 8], [0, 5, 10]), "x=(5, 10]"),
        (pd.arrays.IntervalArray.from_tuples([(0, 5), (0, 5), (5, 10), (5, 10)]), "x=(5, 10]"),
        (["EU", "EU", "NA", "NA"], "x=NA"),
        (pd.Categorical([1e10, 1e10, 12345678901.0, 12345678901.0]), "x=12345678901"),
    ],
)
def test_typed_categories_keep_their_levels(load_table, column, term):
    encoded = load_table(pd.DataFrame({"x": column, "y": Y}))
    assert encoded.encoding.terms == [term]
    assert_array_equal(encoded.X[:, 0], [0, 0, 1, 1])


@pytest.mark.parametrize(
    "column", [np.array([1j, 1j, 2, 2]), [["a"], ["a"], ["a", "b"], ["a", "b"]]]
)
def test_other_types_must_be_ignored_or_declared(load_table, column):
    table = {"x": column, "z": range(4), "y": Y}
    with pytest.raises(ValueError, match=r"'x' holds .* --ignore"):
        load_table(table)
    assert load_table(table, ignore="x").encoding.terms == ["z"]
    assert len(load_table(table, categorical="x").encoding.terms) == 2


def test_parquet_from_pandas_has_periods_and_no_index(load_table):
    frame = pd.DataFrame({"x": MONTHS, "y": Y}, index=[0.5, 3, 0.5, 9])
    assert_array_equal(load_table(frame.to_parquet()).X.T, [[0, 31, 60, 91]])


def test_level_na_is_missing_unless_model_has_it(write_file):
    y, path = [1.0, 1, 5, 5, 9, 9], write_file("x,z\nNA,0\n")
    typed = fit_table({"x": ["EU", "EU", "NA", "NA", None, None], "y": y}, "y")
    assert_allclose(typed.predict(path), 5)
    untyped = fit_table({"x": ["EU", "EU", "US", "US", None, None], "y": y}, "y")
    assert_allclose(untyped.predict({"x": "NA"}), 9)


def test_typed_targets_keep_their_classes(tmp_path):
    x = np.arange(12) % 6
    regions = {"x": x, "y": ["APAC", "APAC", "EU", "EU", "NA", "NA"] * 2}
    assert fit_table(regions, "y", test=regions).test.confusion["NA"]["NA"] == 4
    assert fit_table({"x": x, "y": pd.Categorical(x // 2)}, "y").classes == ("0", "1", "2")
    save(fit_table({"x": x, "y": x > 2}, "y"), tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict({"x": x}), x > 2, strict=True)


def test_missing_option_matches_typed_dates(load_table):
    dates = [date(2024, 1, 1), date(9999, 12, 31), date(2024, 1, 2), date(2024, 1, 6)]
    assert_allclose(load_table({"x": dates, "y": Y}, missing="9999-12-31").X[:, 0], [0, 2, 1, 5])


def test_rows_may_be_dicts_or_a_series():
    days = pd.date_range("2024-01-01", periods=4)
    frame = pd.DataFrame({"day": days, "size": [1.0, 3, 2, 8], "y": [1.0, 4, 4, 11]})
    model = fit_table(frame.to_dict("records"), "y")
    assert_allclose(model.predict(frame.to_dict("records")), frame.y)
    assert_allclose(model.predict(frame.iloc[1]), 4)
    for day in date(2024, 1, 2), days[1], np.datetime64("2024-01-02"):
        assert_allclose(model.predict({"day": day, "size": np.float32(3)}), 4)


def test_int96_timestamps_do_not_overflow(load_table):
    days = np.array(["1500-01-01", "2000-01-01", "2024-01-01", "9999-12-31"], "M8[D]")
    table = {"x": days.astype("M8[us]"), "y": Y}
    content = build_parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_array_equal(load_table(content).X[:, 0], (days - days[0]).astype(int))


def test_parquet_checksum_is_verified(load_table):
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    content = build_parquet({"x": range(4), "y": Y}, write_page_checksum=True, **plain)
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        load_table(content.replace(np.float64(7).tobytes(), np.float64(8).tobytes()))


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_parquet_chunks_of_long_text_fit_memory_limit(write_file, use_dictionary):
    table = {"body": ["lorem ipsum " * 1000] * 2000, "y": range(2000)}
    path = write_file(build_parquet(table, use_dictionary=use_dictionary))
    sizes = [chunk.cells.nbytes for chunk in read_parquet(path, ReadOptions(memory="16MB"), [])]
    assert sum(sizes) > 24e6 > 12 * max(sizes)
    chunks = read_parquet(path, ReadOptions(ignore="Body"), [])
    assert sum(chunk.cells["body"].nbytes for chunk in chunks) == 0


VECTORS = np.random.default_rng(0).normal(size=(300, 3))
VECTOR_FRAME = pd.DataFrame({"e": VECTORS.tolist(), "y": VECTORS @ [1, 2, 3]})
VECTOR_SOURCES = {
    "pandas": VECTOR_FRAME.assign(e=list(VECTORS)),
    "polars": pl.DataFrame({"e": VECTORS, "y": VECTOR_FRAME.y.to_numpy()}),
    "dict": {"e": VECTORS, "y": VECTOR_FRAME.y},
    "parquet": VECTOR_FRAME.to_parquet(),
    "csv": VECTOR_FRAME.to_csv(index=False),
    "json lines": "\n".join(map(json.dumps, VECTOR_FRAME.to_dict("records"))),
}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("source", VECTOR_SOURCES.values(), ids=VECTOR_SOURCES)
def test_list_column_becomes_numeric_columns(load_table, source):
    encoded = load_table(source)
    assert encoded.encoding.terms == ["e[0]", "e[1]", "e[2]"]
    assert_array_equal(encoded.X, VECTORS)


def test_prediction_needs_lists_of_training_length(tmp_path):
    save(fit_table(VECTOR_FRAME, "y", holdout=0.2), tmp_path / "model")
    model = load(tmp_path / "model")
    assert_allclose(model.predict({"id": 7, "E": [1, 1, 2]}), 9)
    with pytest.warns(UserWarning, match="Filled 3 missing"):
        model.predict({"e": [None]})
    with pytest.raises(ValueError, match=r"row 2, column 'e': the list has 2 numbers.* have 3"):
        model.predict([{"e": [1, 2, 3]}, {"e": [1, 2]}])


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (pa.array([123456789012345.0]), "123456789012345"),
        (pa.array([12345678901.25]), "12345678901.25"),
        (pa.array([1e300]), "1e+300"),
        (pa.array([2**63 + 1], pa.uint64()), "9223372036854775809"),
        (pa.array([timedelta(hours=30, seconds=1.5)], pa.duration("ns")), "30:00:01.5"),
        (pa.array([timedelta(minutes=-10)], pa.duration("s")), "-0:10:00"),
        (pa.array([uuid.UUID(int=5).bytes], pa.binary(16)).cast(pa.uuid()), str(uuid.UUID(int=5))),
        (pa.array([1], pa.duration("ns")), "0:00:00.000000001"),
        (pa.array([Decimal("0.0000000100")]), "0.0000000100"),
        (pa.array([b"\xff\x00"]), "ff00"),
        (pa.array([[1.5, None]]), "[1.5, null]"),
        (pa.array([datetime(2024, 1, 2)]), "2024-01-02"),
    ],
)
def test_typed_cells_are_formatted_without_loss(array, text):
    column = pa.chunked_array([array, pa.nulls(1, array.type)])
    assert format_cells(column).to_pylist() == [text, None]


@pytest.mark.parametrize("chunk_count", [1, 2])
def test_dictionary_column_encodes_as_its_text(load_table, chunk_count):
    """The dictionary has a null, an unused level, a blank, and levels that trimming merges."""
    levels = pa.array(["unused", "b", " b", None, "a", "", "c"])
    codes = np.random.default_rng(0).integers(0, len(levels), 60)
    column = pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes == 0), levels)
    chunks = [column] if chunk_count == 1 else [column[:25], column[25:]]
    actual, expected = (
        load_table(pa.table({"x": cells, "y": np.arange(60.0)}))
        for cells in (pa.chunked_array(chunks), column.dictionary_decode())
    )
    assert actual.encoding.terms == expected.encoding.terms
    assert len(actual.encoding.terms) == 3
    assert_array_equal(actual.X, expected.X)
