import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steepest import fit_table

NUMBERS = [
    (["1,234.5", "12,345,678", "-.5"], [1234.5, 12345678, -0.5]),
    (["1.234,5", "1.000.000", "0,25"], [1234.5, 1e6, 0.25]),
    (["1\u00a0234,5", "1\u202f000", "3"], [1234.5, 1000, 3]),
    (["1'234.5", "1\u2019000", "3"], [1234.5, 1000, 3]),
    (["12,34,567", "1,00,000", "3"], [1234567, 100000, 3]),
    (["$1,200.50", "-$3", "$-4", "($5)", "0"], [1200.5, -3, -4, -5, 0]),
    (["1,5 €", "20 €", "-3 €"], [1.5, 20, -3]),
    (["5%", "7.5 %", "-1%"], [0.05, 0.075, -0.01]),
    (["5 kg", "7kg", "9 kg"], [5, 7, 9]),
    (["\u22122.5", "3-", "(4)", "+5"], [-2.5, -3, -4, 5]),
    (["\uff11\uff12", "1E+03", "2.5e-1"], [12, 1000, 0.25]),
    (["1.234", "2.500", "3.000"], [1.234, 2.5, 3]),
]


@pytest.mark.parametrize(("cells", "values"), NUMBERS)
def test_formatted_numbers_are_parsed(load_column, cells, values):
    assert_array_equal(load_column(cells).X[:, 0], values)


@pytest.mark.parametrize(
    "marker", ["", " ", "NA", " ?", "***", "n/a", "NaN", "-", "None", "#DIV/0!"]
)
def test_missing_number_is_imputed_with_mean(load_column, marker):
    encoded = load_column([1, marker, 2, 6])
    assert_array_equal(encoded.X[:, 0], [1, 3, 2, 6])
    assert encoded.imputed_counts == {"x": 1}


@pytest.mark.parametrize(("cell", "marker"), [("-200,0", "-200"), ("-9,5", "-9.5"), ("tbd", "tbd")])
def test_missing_option_adds_markers(load_column, cell, marker):
    assert_array_equal(load_column(["1,5", cell, "2,5"], missing=(marker,)).X[:, 0], [1.5, 2, 2.5])


@pytest.mark.parametrize(("last_cell", "value"), [("1.5", 1.5), ("1,5", 1.5), (" ? ", 19_999.5)])
def test_new_format_after_many_integers_is_parsed_exactly(load_column, last_cell, value):
    assert_array_equal(
        load_column([*range(40_000), last_cell], ";").X[:, 0], [*range(40_000), value]
    )


@pytest.mark.parametrize("invalid_cell", ["about 5", "<5", "5k", "5%", "1,2,3", "0x10"])
def test_invalid_cell_in_numeric_column_raises(load_column, invalid_cell):
    with pytest.raises(ValueError, match=f"line 602, column 'x': '{invalid_cell}'.*--missing"):
        load_column([*range(600), invalid_cell, 5])


def test_frequent_word_in_numeric_column_raises(load_column):
    with pytest.raises(ValueError, match="'unknown' is not a number"):
        load_column(["unknown"] * 50 + list(range(10)))


def test_partly_numeric_codes_become_text_with_note(load_column):
    encoded = load_column([*range(60), *(f"PC {i}" for i in range(30))] * 5)
    assert "as text" in encoded.notes[0]
    assert encoded.X.shape[1] == 89


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999", "∞"])
def test_infinity_raises(load_column, cell):
    with pytest.raises(ValueError, match=r"line 3, column 'x'.*infinite"):
        load_column([1.5, cell, 3])


def test_number_whose_square_overflows_raises(load_column):
    with pytest.raises(ValueError, match=r"line 4, column 'x': '-1e\+200' is too large"):
        load_column([1.5, "", -1e200])


def test_infinity_may_be_declared_missing(load_column):
    assert_array_equal(load_column([1, "inf", 3], missing=("inf",)).X[:, 0], [1, 2, 3])


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", "\t"), ("1,234", ";"), ("1.234", ";")])
def test_ambiguous_number_requires_decimal_option(load_column, cell, delimiter):
    with pytest.raises(ValueError, match=f"line 3, column 'x': '{cell}'.*--decimal"):
        load_column([5, cell], delimiter)
    for mark in ".,":
        assert load_column([5, cell], delimiter, decimal=mark).X[1, 0] == (
            1.234 if mark in cell else 1234
        )


def test_mixed_decimal_marks_raise(load_column):
    with pytest.raises(ValueError, match="line 4, column 'x': '3,5'"):
        load_column(["1.5", "2.5", "3,5"])


TIMESTAMPS = pd.to_datetime(["2023-12-31 00:00", "2024-02-29 13:30", "2024-03-04 12:05"])


@pytest.mark.parametrize(
    "style",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y, %H:%M",
    ],
)
def test_timestamps_become_days_since_minimum(load_column, style):
    encoded = load_column(TIMESTAMPS.strftime(style))
    assert_allclose(encoded.X[:, 0], (TIMESTAMPS - TIMESTAMPS[0]) / pd.Timedelta(days=1), atol=1e-9)
    assert encoded.notes == ["Read 'x' as days since 2023-12-31."]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["2024-01", "2024-02", "2024-03"], [0, 31, 60]),
        (["Jan 2024", "Feb 2024", "", "Mar 2024"], [0, 31, 91 / 3, 60]),
        (["2024-01-01T06:00+06:00", "2024-01-01T00:00-1200"], [0, 0.5]),
        (["6:30", "18:00:36", "12:00 am"], [6.5, 18.01, 0]),
    ],
)
def test_months_time_zones_and_times_of_day_are_parsed(load_column, cells, values):
    assert_allclose(load_column(cells).X[:, 0], values, atol=1e-9)


def test_ambiguous_date_requires_date_order(load_column):
    cells = ["01/01/2025", "03/04/2025"]
    with pytest.raises(ValueError, match=r"line 3, column 'x': '03/04/2025'.*--date-order"):
        load_column(cells)
    assert load_column(cells, date_order="dmy").X[1, 0] == 92
    assert load_column(cells, date_order="mdy").X[1, 0] == 62


def test_invalid_date_raises(load_column):
    with pytest.raises(ValueError, match="'2023-02-29' is not a date"):
        load_column(["2023-02-27", "2023-02-28", "2023-02-29"])


def test_random_dates_match_numpy(load_column):
    days = np.random.default_rng(0).integers(-40_000, 40_000, 3000)
    assert_array_equal(load_column(days.astype("datetime64[D]")).X[:, 0], days - days.min())


def test_letter_case_is_ignored_unless_declared_categorical(load_column):
    cells = ["AA", "AA", "AA", "Aa", "Aa", "b", "b"]
    assert load_column(cells).encoding.terms == ["x=b"]
    assert "letter case" in load_column(cells).notes[0]
    assert load_column(cells, categorical=("X",)).encoding.terms == ["x=Aa", "x=b"]


def test_declared_categories_keep_original_text(load_column):
    assert load_column(["01", "1", "1", "01", "1"], categorical=("x",)).encoding.terms == ["x=01"]


@pytest.mark.parametrize("suffix", ["", ".0"])
def test_packed_dates_are_parsed(load_column, suffix):
    encoded = load_column([f"20231231{suffix}", "", f"20240101{suffix}", f"20240301{suffix}"])
    assert_allclose(encoded.X[:, 0], [0, 62 / 3, 1, 61])
    assert encoded.notes == ["Read 'x' as days since 2023-12-31."]


@pytest.mark.usefixtures("small_blocks")
def test_one_invalid_packed_date_keeps_column_numeric(load_column):
    cells = [20240101 + n % 28 for n in range(500)] + [20245000]
    assert_array_equal(load_column(cells).X[:, 0], cells)


def test_prediction_parses_eight_digit_numbers_as_in_training():
    days, amounts = [20231230, 20231231, 20240101, 20240103], [1, 7, 2, 4]
    table = pd.DataFrame({"day": days, "amount": amounts, "y": [1.0, 8, 4, 8]})
    new_rows = {"day": [20240105, 20240106], "amount": [20240101, 20240102]}
    with pytest.warns(UserWarning, match="'amount' far outside"):
        assert_allclose(fit_table(table, "y").predict(new_rows), [20240107, 20240109])


def test_single_quotes_are_removed_from_names(load_table):
    assert load_table("'x'\t'y'\n1\t2\n2\t5\n4\t6\n").encoding.terms == ["x"]
