"""A worksheet writer that never evaluates text, and stores each formula with its value."""

import math
from collections.abc import Sequence

from xlsxwriter import Workbook
from xlsxwriter.utility import xl_range_abs, xl_rowcol_to_cell

from steepest.formatting import escape_control_characters

type Properties = dict[str, object]  # XlsxWriter's options for a format, axis or series

BLACK, ORANGE, BLUE, GREY = "#1f2933", "#d55e00", "#0072b2", "#9aa5b1"
STYLES: dict[str, Properties] = {
    "plain": {},
    "title": {"bold": True, "font_size": 15, "font_color": BLACK},
    "note": {"font_color": "#52606d"},
    "bold": {"bold": True},
    "left": {"align": "left"},
    "right": {"align": "right"},
    "warning": {"bold": True, "font_color": ORANGE},
    "corner": {"bold": True, "bottom": 1, "bg_color": "#eef2f6", "text_wrap": True},
    "input": {"bg_color": "#fff3bf", "font_color": "#0000ff", "border": 1, "border_color": GREY},
    "number": {"num_format": "#,##0.000000"},
}
STYLES["bold number"] = STYLES["number"] | {"bold": True}
STYLES["header"] = STYLES["corner"] | {"align": "right"}
COLUMN_WIDTH = 21  # characters
CHART_HEIGHT = 19  # rows
CHART_SPACING = 530  # pixels between the left edges of adjacent charts


class Sheet:
    """One worksheet, with zero-based row and column indices."""

    def __init__(self, book: Workbook, name: str) -> None:
        self.book, self.name, self.worksheet = book, name, book.add_worksheet(name)
        self.styles = {name: book.add_format(style) for name, style in STYLES.items()}
        self.worksheet.hide_gridlines(2)
        self.worksheet.set_column(0, 0, COLUMN_WIDTH + 7)
        self.worksheet.set_column(1, 70, COLUMN_WIDTH)
        self.worksheet.set_landscape()
        self.worksheet.fit_to_pages(1, 0)

    def write_title(self, title: str, *notes: str) -> None:
        self.write_text(0, 0, title, "title")
        self.worksheet.set_row(0, 24)
        for row, note in enumerate(notes, 1):
            self.write_text(row, 0, note, "note")

    def write_text(self, row: int, column: int, text: str, style: str = "plain") -> None:
        text = escape_control_characters(text)[:500]
        text += " " * text.endswith("</r>")  # XlsxWriter treats <r>...</r> as rich-text markup
        self.worksheet.write_string(row, column, text, self.styles[style])

    def write_header(self, row: int, titles: Sequence[str]) -> None:
        for column, title in enumerate(titles):
            self.write_text(row, column, title, "header" if column else "corner")
        line_count = min(4, 1 + max(map(len, titles)) // (COLUMN_WIDTH - 4))
        self.worksheet.set_row(row, 15 * line_count + 2)

    def write_number(self, row: int, column: int, value: float, style: str = "plain") -> None:
        self.worksheet.write_number(row, column, value, self.styles[style])

    def write_formula(
        self, row: int, column: int, formula: str, value: float | str, style: str = "number"
    ) -> str:
        """Return the cell's absolute address. `value` is for viewers that do not recalculate."""
        if not isinstance(value, str):
            value = float(value) if math.isfinite(value) else "#NUM!"
        self.worksheet.write_formula(row, column, f"={formula}", self.styles[style], value)
        return str(xl_rowcol_to_cell(row, column, True, True))

    def write_input(self, row: int, column: int, name: str, value: float) -> None:
        self.write_number(row, column, value, "input")
        self.define_name(name, row, column)

    def define_name(self, name: str, row: int, column: int, *shape: int) -> None:
        self.book.define_name(name, f"={format_range(self.name, row, column, *shape)}")

    def add_chart(
        self, row: int, left: int, title: str, x: Properties, y: Properties, *series: Properties
    ) -> None:
        """Add a scatter chart with the axes `x` and `y`, `left` pixels from the sheet's edge."""
        chart = self.book.add_chart({"type": "scatter"})
        for properties in series:
            chart.add_series(properties)
        axis: Properties = {"major_gridlines": {"visible": True, "line": {"color": "#e4e7eb"}}}
        axis |= {"label_position": "low", "num_format": "General", "name_font": {"bold": False}}
        chart.set_title({"name": title, "name_font": {"size": 12}})
        chart.set_x_axis(axis | x)
        chart.set_y_axis(axis | y)
        chart.set_legend({"position": "bottom", "none": len(series) == 1})
        chart.set_size({"width": 520, "height": 340})
        self.worksheet.insert_chart(row, 0, chart, {"x_offset": left})

    def add_scientific_format(self) -> None:
        """Use an exponent for the magnitudes that six fixed decimals cannot display."""
        criteria = "=IF(ISNUMBER(B1),AND(B1<>0,OR(ABS(B1)>=1E9,ABS(B1)<0.001)),FALSE)"
        scientific = self.book.add_format({"num_format": "0.000000E+00"})
        last_cell = self.worksheet.dim_rowmax, self.worksheet.dim_colmax
        rule = {"type": "formula", "criteria": criteria, "format": scientific}
        self.worksheet.conditional_format(0, 1, *last_cell, rule)


def format_range(sheet_name: str, row: int, column: int, height: int = 1, width: int = 1) -> str:
    return f"'{sheet_name}'!{xl_range_abs(row, column, row + height - 1, column + width - 1)}"


def build_line_series(name: str, x: str, y: str, color: str) -> Properties:
    line = {"color": color, "width": 2}
    return {"name": name, "categories": x, "values": y, "line": line, "marker": {"type": "none"}}


def build_marker_series(name: str, x: str, y: str, color: str, size: int) -> Properties:
    marker = {"type": "circle", "size": size, "fill": {"color": color}, "border": {"color": color}}
    return {"name": name, "categories": x, "values": y, "marker": marker}
