"""Irregular rows and quotes, and the extent of a table: its header, its data and what follows."""

import csv
import io
import re
from functools import partial

import numpy as np
import pytest
import xlsxwriter

HEADER = ["kind", "area", "price"]
ROWS = [[["barn", "flat", "villa"][i // 8], f"{20 + i * 7 % 11}.5", f"{60 + i}"] for i in range(24)]
SURVEY = [["Basic", "No"], ["Premium", "Yes"], ["Family", "Yes"]] * 8


def format_rows(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def format_workbook(rows):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"strings_to_numbers": True}) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    return content.getvalue()


def get_first_cells(table):
    return [row[0] for row in table.rows]


@pytest.fixture(params=[format_rows, format_workbook])
def format_table(request):
    return request.param


@pytest.mark.parametrize(
    "second_table",
    [
        [["Budget", 2024, 2025], ["barn", 500, 520], ["flat", 700, 750]],
        [["Budget"], [], ["region", "planned"], ["north", 500]],
        [["a", "b", "c", "d"], ["barn", 1, 2, 3]],
        [HEADER, *ROWS[:2]],
        [["Budget", "Jan 2024", "Feb 2024"], ["barn", 500, 520]],
        [["Budget", 2024], ["barn", 500]],
    ],
    ids=["years", "titled and narrow", "wide", "same header", "months", "one year"],
)
def test_second_table_error_suggests_options_that_read_each(read_cells, format_table, second_table):
    content = format_table([HEADER, *ROWS, [], *second_table])
    with pytest.raises(ValueError, match="27 starts a second table") as error:
        read_cells(content)
    last_line, header_line = map(int, re.findall(r"-line (\d+)", str(error.value)))
    assert get_first_cells(read_cells(content, last_line=last_line)) == [row[0] for row in ROWS]
    assert get_first_cells(read_cells(content, header_line=header_line))[-1] == second_table[-1][0]


def test_later_last_line_reads_across_a_gap(read_cells):
    content = format_rows([HEADER, *ROWS, [], ["castle", 2024, 2025], ROWS[0]])
    assert len(read_cells(content, last_line=99).rows) == 26


@pytest.mark.usefixtures("small_blocks")
def test_second_table_is_found_at_every_offset_from_a_block_boundary(read_cells):
    for row_count in range(130, 200, 3):
        rows = [HEADER, *(ROWS * 9)[:row_count], [], ["Plan", 2024, 2025], *ROWS * 3]
        with pytest.raises(ValueError, match=f"line {row_count + 3} starts a second table"):
            read_cells(format_rows(rows))


def test_groups_between_empty_rows_are_one_table(read_cells, format_table):
    groups = [*ROWS[:8], [], *ROWS[8:16], [], [], *ROWS[16:], [], ["castle", 900, 1950]]
    assert len(read_cells(format_table([HEADER, *groups])).rows) == 25
    groups = [*[["Basic", "No"]] * 20, [], *[["Enterprise", "Perhaps"]] * 3]
    assert len(read_cells(format_table([["plan", "renews"], *groups])).rows) == 23


@pytest.mark.parametrize(
    ("header", "descriptions", "rows"),
    [
        (HEADER, [["", "m2", ""]], ROWS),
        (HEADER, [["[-]", "1/s", "[1000 $]"], ["----"] * 3], ROWS),
        (HEADER, [["Kind of house", "Floor area in 2024", "Price"], ["-", "(m²)", "$"]], ROWS),
        (["Q1", "Q2"], [["Which plan?", "Renew?"], ["{id: QID1}", "{id: QID2}"]], SURVEY),
    ],
)
def test_description_rows_are_skipped(read_cells, format_table, header, descriptions, rows):
    table = read_cells(content := format_table([header, *descriptions, *rows]))
    assert (table.names, get_first_cells(table)) == (header, [row[0] for row in rows])
    assert table.locations[0].endswith(f" {2 + len(descriptions)}")
    assert "--data-line 2" in table.notes
    assert len(read_cells(content, data_line=2).rows) == len(descriptions) + len(rows)


@pytest.mark.parametrize(
    ("first_row", "rows"),
    [
        (["barn", "unknown", "unknown"], ROWS),
        (["castle", "n/a", "-"], ROWS),
        (["castle", "<0.5", "$7"], ROWS),
        (["Enterprise", "Yes"], SURVEY),
        (["Free", "Eh"], SURVEY),
    ],
)
def test_unusual_first_row_is_data(read_cells, first_row, rows):
    assert (
        read_cells(format_rows([HEADER[: len(first_row)], first_row, *rows])).rows[0] == first_row
    )


def test_file_without_header_keeps_first_row(read_cells, format_table):
    table = read_cells(format_table([["", 1.5, ""], *ROWS]), header=False)
    assert (table.names, len(table.rows)) == (["column1", "column2", "column3"], 25)
    table = read_cells(format_table([["Houses"], ["# a", "b", "c"], *ROWS]), header=False)
    assert len(table.rows) == 24
    assert len(read_cells(format_table(ROWS), header=False, data_line=3, last_line=7).rows) == 5


@pytest.mark.parametrize(
    "options",
    [
        {"header": False, "header_line": 1},
        {"data_line": 1},
        {"header_line": 3, "data_line": 2},
        {"data_line": 5, "last_line": 4},
    ],
)
def test_contradictory_lines_are_rejected(read_cells, options):
    with pytest.raises(ValueError, match="-line"):
        read_cells(format_rows([HEADER, *ROWS]), **options)


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
@pytest.mark.parametrize("row_name", ['"{}"', '"house {}"', "house{}"])
def test_header_that_is_one_cell_short_is_above_row_names(read_cells, delimiter, row_name):
    rows = [[row_name.format(number), *row] for number, row in enumerate(ROWS, start=1)]
    table = read_cells(format_rows([[f'"{name}"' for name in HEADER], *rows], delimiter))
    assert (table.names, [row[1:] for row in table.rows]) == (["Unnamed 1", *HEADER], ROWS)


@pytest.mark.parametrize("delimiter", "\t;|")
def test_delimiter_wins_over_commas_in_every_row(read_cells, delimiter):
    rows = [[f"{kind}, north", area, price] for kind, area, price in ROWS]
    assert read_cells(format_rows([["place", 2023, 2024], *rows], delimiter)).rows == rows
    rows = [[f"{kind}{delimiter}north", area, price] for kind, area, price in ROWS]
    assert read_cells(format_rows([["place", 2023, 2024], *rows])).rows == rows


def test_aligned_cells_may_contain_single_spaces(read_cells):
    header, rows = ["kind", "floor area", "price"], [["big barn", "1", "2"], *ROWS]
    table = read_cells("".join("  {:<10}{:>12}{:>9} \n".format(*row) for row in [header, *rows]))
    assert (table.names, table.rows) == (header, rows)
    assert read_cells(format_rows([["plan", "renews"], *SURVEY], "   ")).rows == SURVEY


@pytest.mark.parametrize("preamble", ["% a, b, c\n" * 80, "TOA5,station,1000,1,v2\n"])
def test_preamble_as_wide_as_the_table_is_skipped(read_cells, preamble):
    table = read_cells(preamble + format_rows([HEADER, *ROWS]))
    assert (table.names, table.rows) == (HEADER, ROWS)


def test_single_column_is_not_split_at_spaces(read_cells):
    assert read_cells("full name\nAnn Lee\nBo Chen\n").names == ["full name"]
    assert read_cells("floor area\n50 m2\n", numeric_names=("floor area",)).names == ["floor area"]


def test_header_may_start_like_parquet(read_cells):
    assert read_cells("PAR1,PAR2\n1,2\n").names == ["PAR1", "PAR2"]


def test_short_rows_are_padded_even_if_they_are_the_majority(read_cells):
    rows = [row if index % 3 == 1 else row[:2] for index, row in enumerate(ROWS)]
    table = read_cells(content := format_rows([HEADER, *rows]))
    assert table.rows == [[*row, ""][:3] for row in rows]
    assert "16 rows with too few cells, first on line 2" in table.notes
    assert read_cells(content, skip_ragged=True).rows == ROWS[1::3]


@pytest.mark.parametrize("ending", ["Source: me\n", "barn,2", "20.5,61\n", "barn,1,2,3\n"])
def test_skip_ragged_resolves_the_errors_that_suggest_it(read_cells, ending):
    with pytest.raises(ValueError, match=r"line 26 .*--skip-ragged"):
        read_cells(content := format_rows([HEADER, *ROWS]) + ending)
    assert read_cells(content, skip_ragged=True).rows == ROWS


@pytest.mark.parametrize("seed", range(40))
def test_stray_quotes_merge_no_rows(read_cells, request, seed):
    rng = np.random.default_rng(seed)
    if seed % 2:
        request.getfixturevalue("small_blocks")
    rows, column = [list(row) for row in ROWS * (1 + seed % 2 * 7)], seed % 4
    remarks = [f"remark {number}" for number in range(len(rows))]
    for index in rng.choice(len(rows), rng.integers(1, 5), replace=False):
        remarks[index] = str(rng.choice(['"as new', '"', '5"', 'a 5" nail']))
    for row, remark in zip([header := list(HEADER), *rows], ["remark", *remarks], strict=True):
        row.insert(column, remark)
    assert read_cells(format_rows([header, *rows], ",\t"[seed // 4 % 2])).rows == rows


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.usefixtures("small_blocks")
def test_quoted_cells_round_trip_with_their_line_numbers(read_cells, seed):
    rng = np.random.default_rng(seed)
    texts = ["plain", "a, b", 'the "loft", top', "1 Main St, Apt 2\nTown, State", "a\n\nb", '5"']
    rows = [[kind, str(rng.choice(texts)), price] for kind, _, price in ROWS * 6]
    dialect = {"doublequote": False, "escapechar": "\\", "quoting": 1} if seed % 3 == 0 else {}
    delimiter, ending = [",", ", ", "  "][seed // 3 % 3], ["\n", "\r\n", "\r"][seed // 9 % 3]
    lines = []
    for row in HEADER, *rows:
        csv.writer(text := io.StringIO(), delimiter="|", **({"quoting": 1} | dialect)).writerow(row)
        lines.append(text.getvalue().rstrip().replace("|", delimiter) + ending)
    table = read_cells("".join(lines))
    assert [[cell.strip(' "') for cell in row] for row in table.rows] == [
        [cell.strip('"') for cell in row] for row in rows
    ]
    expected = 2 + np.cumsum([0, *(1 + row[1].count("\n") for row in rows[:-1])])
    assert table.locations == [f"line {number}" for number in expected]


def test_backslash_before_closing_quote_is_text(read_cells):
    rows = [["C:\\data\\", "1"], ["D:\\a, b\\", "2"]]
    assert read_cells('path,size\n"C:\\data\\",1\n"D:\\a, b\\",2\n').rows == rows


def test_parser_is_independent_of_the_csv_field_limit(read_cells, request):
    request.addfinalizer(partial(csv.field_size_limit, csv.field_size_limit(10)))
    assert len(read_cells(f"a,b\n1,{'x' * 200_000}\n2\n").rows[0][1]) == 200_000
    assert csv.field_size_limit() == 10
