from pathlib import Path

import matplotlib
import pandas as pd
import pytest

from steepest import write_report

matplotlib.use("agg")


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a report, which must log no error, make no request and decode every image."""
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or errors.append(r.url))

    def write_and_open(*arguments, **options):
        write_report(tmp_path / "report.html", *arguments, **options)
        page.goto((tmp_path / "report.html").as_uri())
        page.evaluate("Promise.all([...document.images].map((image) => image.decode()))")
        return page

    yield write_and_open
    page.close()
    assert not errors


@pytest.fixture(scope="session")
def sales_file():
    return Path(__file__).parents[2] / "examples" / "sales.csv"


@pytest.fixture(scope="session")
def sales(sales_file):
    table = pd.read_csv(sales_file)
    return table[["Product_Sell"]], table["Revenue_Generation"]


@pytest.fixture(scope="session")
def batch_options():
    """The `fit_table` options of the documented full-batch example."""
    return {"loss": "mse", "batch_size": "full", "learning_rate": 0.001, "epochs": 100}
