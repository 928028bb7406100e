"""Regenerate descent.gif and report.png: `python docs/images/draw.py`. It needs Chromium."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
from playwright.sync_api import sync_playwright

from steepest import SGDRegressor, minimize, plot

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
SALES_PATH = OUTPUT_DIRECTORY.parents[1] / "examples" / "sales.csv"


def compute_himmelblau(point):
    x, y = point
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


x, y = np.loadtxt(SALES_PATH, delimiter=",", skiprows=1, unpack=True)
model = SGDRegressor("mse", penalty=None, batch_size="full", standardize=True, tol=None)
model.set_params(learning_rate="constant", eta0=0.05, max_iter=70).fit(x[:, None], y)
initial_points = {
    "sgd": [-0.4, -0.5],
    "momentum": [0.2, -1.4],
    "adam": [-0.9, -1.5],
    "rmsprop": [0, -0.3],
}
learning_rates = {"sgd": 0.006, "momentum": 0.0012, "adam": 0.18, "rmsprop": 0.08}
results = {
    name: minimize(
        compute_himmelblau, initial_points[name], optimizer=name, learning_rate=rate, max_iter=70
    )
    for name, rate in learning_rates.items()
}

figure, (fit_axes, contour_axes) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
plot.line(model, x, y, names=["products sold"], ax=fit_axes)
fit_axes.set(title="Fit a model", ylabel="revenue")
limits = (-5.5, 8.5), (-5, 4.6)
plot.contours(results, compute_himmelblau, limits=limits, arrows=False, ax=contour_axes)
contour_axes.set(title="Minimise any function")
plot.animate(figure, frames=45, fps=9).save(OUTPUT_DIRECTORY / "descent.gif", dpi=90)

with TemporaryDirectory() as directory, sync_playwright() as playwright:
    flags = "--target Revenue_Generation --loss mse --batch-size full --learning-rate 0.001"
    arguments = [*flags.split(), "--epochs", "100", "--report", path := Path(directory, "r.html")]
    command = [sys.executable, "-m", "steepest", "fit", SALES_PATH.name, *arguments]
    subprocess.run(command, cwd=SALES_PATH.parent, check=True)
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
    )
    page = browser.new_page(viewport={"width": 1100, "height": 1150})
    page.goto(path.as_uri())
    page.screenshot(path=OUTPUT_DIRECTORY / "report.png")
