"""`plot.effects`, and the report's plots of effects."""

import re

import numpy as np
import pandas as pd
import pytest

from steepest import fit_table, load, plot, save, write_report

PAIRS = [("x", "shop"), ("x", "z")]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((400, 2)), columns=["x", "z"])
    frame["shop"] = rng.choice([*"abc"], 400)
    return frame.assign(y=np.sin(6 * frame.x) + frame.z + 0.1 * rng.normal(size=400))


@pytest.fixture(scope="module")
def fit(frame):
    return fit_table(frame, "y", splines="x", interactions=PAIRS)


def test_every_effect_is_drawn_from_a_saved_model(fit, tmp_path):
    save(fit, tmp_path / "model.safetensors")
    spline, slope, levels, lines, surface = plot.effects(load(tmp_path / "model.safetensors"))
    x, y = spline.lines[-1].get_data()
    assert y == pytest.approx(np.sin(6 * np.array(x)), abs=0.15)
    assert len(spline.collections) == 1  # the band
    assert np.polyfit(*slope.lines[-1].get_data(), 1)[0] == pytest.approx(fit.coefficients["z"])
    assert len(levels.get_yticklabels()) == len(lines.get_legend().get_texts()) == 3
    assert (surface.get_xlabel(), surface.get_ylabel()) == ("x", "z")


def test_linear_model_has_bands_from_its_standard_errors(frame):
    fit = fit_table(frame, "y", standard_errors="classical")
    ax = plot.effects(fit, "z")
    x, y = ax.collections[0].get_paths()[0].vertices.T
    expected = 2 * 1.96 * fit.standard_errors["z"] * (x.max() - frame.z.mean())
    assert np.ptp(y[x == x.max()]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="no effect is named 'w'"):
        plot.effects(fit, ["z", "w"])


def test_report_draws_every_effect(fit, tmp_path):
    write_report(tmp_path / "report.html", fit)
    page = (tmp_path / "report.html").read_text("utf-8")
    section = page.partition('id="effect-plots"')[2].partition("</section>")[0]
    assert sorted(re.findall('alt="(.*?)"', section)) == ["shop", "x", "x:shop", "x:z", "z"]
