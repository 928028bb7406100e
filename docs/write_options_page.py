"""Write docs/options.md from the option schema: `python docs/write_options_page.py`."""

from pathlib import Path

from steepest.options.exports import ExportOptions
from steepest.options.functions import MinimizeOptions
from steepest.options.kmeans import KMeansOptions
from steepest.options.linear import LinearOptions
from steepest.options.reading import ReadOptions
from steepest.options.tables import TableFitOptions

INTRODUCTION = """# Options

`fit_table` and `cluster_table` take each flag as a keyword, with underscores for hyphens. The last
column gives the flag's default where it differs from the parameter's. Flags that name columns and
files are under [each command](command-line.md). `python docs/write_options_page.py` writes this
page from the option schema.
"""
SECTIONS = {
    "Linear models: `SGDRegressor`, `SGDClassifier` and `steepest fit`": (LinearOptions, True),
    "Only `steepest fit`": (TableFitOptions, False),
    "k-means: `MiniBatchKMeans` and `steepest cluster`": (KMeansOptions, True),
    "Functions: `minimize` and `maximize`": (MinimizeOptions, True),
    "Reading a table": (ReadOptions, False),
    "`export_model` and `steepest export`": (ExportOptions, False),
}
# Parameters whose name or default in the estimators differs from the option's.
ESTIMATOR_FORMS = {
    "seed": "`random_state=None`",
    "n_init": "`n_init='auto'`",
    "loss": "`loss='squared_error'`, or `'hinge'` to classify",
}


def format_row(record, option, has_parameter):
    schema, flag = record.get_schema(), option.flag
    names = {name: f"`{name}`" for name in schema}
    cells = [
        f"`{option.flag_name} {flag.metavar or ''}".rstrip() + "`" if flag else "",
        option.description.format_map(names),
        str(option.domain),
        (flag and flag.default) or ("" if has_parameter else str(option.default or "")),
    ]
    if has_parameter:
        cells.insert(0, ESTIMATOR_FORMS.get(option.name, f"`{option.name}={option.default!r}`"))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def format_page():
    lines = [INTRODUCTION]
    for title, (record, has_parameter) in SECTIONS.items():
        headings = ["Parameter"] * has_parameter + ["Flag", "Meaning", "Values", "Flag's default"]
        lines += [f"## {title}\n", f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
        lines += [
            format_row(record, option, has_parameter) for option in record.get_schema().values()
        ]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("options.md").write_text(format_page(), "utf-8")
