"""The page in Chromium. It must raise no error, and request nothing but its own server."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from steepest.explore.session import Session
from steepest.explore.tables import Table

expect.set_options(timeout=60_000)  # a first request may compile a kernel


@pytest.fixture(scope="module")
def shared_page(browser):
    page = browser.new_page(has_touch=True)
    yield page
    page.close()


@pytest.fixture
def open_page(shared_page, port):
    page, errors = shared_page, []

    def check_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            errors.append(request.url)

    def check_message(message):
        if "status of 400" not in message.text:
            errors.append(message.text)

    listeners = {"pageerror": lambda e: errors.append(e), "request": check_request}
    listeners["console"] = check_message
    for event, listener in listeners.items():
        page.on(event, listener)

    def load_query(query, width=1280, port=port):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"http://127.0.0.1:{port}/?{query}")
        return wait_until_drawn(page)

    yield load_query
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert not errors


def wait_until_drawn(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    return page


def read_rows(page, selector):
    return [" ".join(row.split()) for row in page.locator(f"{selector} tr").all_inner_texts()]


def read_start(page):
    return np.array(wait_until_drawn(page).input_value("[name=start]").split(","), float)


def test_keyboard_steps_through_updates_and_moves_the_start(open_page):
    page = open_page("batch_size=2&shuffle=off&learning_rate=0.001&update=0")
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "next":
            break
    page.keyboard.press("Enter")
    assert read_rows(page, ".equations tbody") == [
        "w 0 − 0.001 × (−31000) = 31",  # noqa: RUF001
        "b 0 − 0.001 × (−2400) = 2.4",  # noqa: RUF001
    ]
    assert read_rows(page, ".rows tbody") == [
        "1 10 1000 0 −20000 −2000",  # noqa: RUF001
        "2 15 1400 0 −42000 −2800",  # noqa: RUF001
    ]
    page.keyboard.press("Enter")
    assert page.locator("#data-plot .annotation").all_text_contents() == ["3", "4"]
    assert page.get_attribute("#data-plot .batch", "d").count("M") == 2
    for key in ["Tab"] * 5 + ["ArrowRight", "ArrowRight", "ArrowDown"]:
        page.keyboard.press(key)
    assert read_start(page) == pytest.approx([8, -60])
    page.press("#rate-slider", "ArrowLeft")
    expect(page.locator(".equations")).to_contain_text("0.00089")


def test_click_sets_the_start_and_the_url_restores_the_pins(open_page):
    page = open_page("view=formula&formula=x^2%2B2y^2&window=-4,4,-3,3&learning_rate=0.1")
    page.click("#pin")
    box = page.locator("#objective-plot > svg > rect").bounding_box()
    page.mouse.click(box["x"] + 0.75 * box["width"], box["y"] + box["height"] / 6)
    assert read_start(page) == pytest.approx([2, 2], abs=0.03)
    page.select_option("[name=optimizer]", "momentum")
    wait_until_drawn(page).click("#previous")
    expect(page).to_have_url(re.compile("start=.*optimizer=momentum&update=29&pin="))
    expected = page.inner_html("#results")
    page.reload()
    assert wait_until_drawn(page).inner_html("#results") == expected
    assert page.locator(".pinned").count() == 2
    page.click("#pins button")
    assert page.locator(".pinned").count() == 0


def test_pin_is_converted_when_the_columns_are_standardised(open_page):
    page = open_page("standardize=on")
    expected = page.get_attribute("#objective-plot .path", "d")
    page.click("#pin")
    assert page.get_attribute("#objective-plot .pinned", "d") == expected
    page.uncheck("[name=standardize]")
    pinned = wait_until_drawn(page).get_attribute("#objective-plot .pinned", "d")
    minimum = page.get_attribute("#objective-plot path[d*='m-5 -5']", "d")
    assert pinned.rpartition("L")[2] == minimum[1:].partition("m")[0]


def test_divergence_and_bad_formulas_get_messages(open_page):
    page = open_page("learning_rate=1e20&batch_size=1")
    expect(page.get_by_role("status")).to_contain_text("Diverged")
    page.click("#remedy")
    expect(page.get_by_role("status")).to_contain_text("Its minimum is 12915")
    page = open_page("formula=x^")
    expect(page.get_by_role("status")).to_contain_text("The formula ends where it needs")
    assert page.input_value("[name=formula]") == "x^"
    page.fill("[name=formula]", "(t - 1)^2")
    page.keyboard.press("Enter")
    expect(page.locator("#loss-plot h2")).to_contain_text("f(t)")


def test_every_formula_example_makes_progress(open_page):
    page = open_page("view=formula")
    for title in page.locator("#example option").all_inner_texts()[1:]:
        page.select_option("#example", title)
        assert wait_until_drawn(page).get_attribute("#status", "class") != "failure"
        assert page.input_value("#example") == title
        assert "outside" not in page.inner_text("#objective-plot figcaption")


@pytest.mark.parametrize("view", ["formula", "regression", "classification", "k-means"])
def test_phone_has_no_overflow_and_a_tap_moves_the_start(open_page, view):
    page = open_page(f"view={view}", width=360)
    start = read_start(page)
    page.locator("svg[role=application]:visible").tap()
    assert np.count_nonzero(read_start(page) != start) == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_names_and_labels_stay_text(open_page, start_server):
    markup = "<img src=x><b>&amp;"
    columns = {f"{markup}1": np.arange(6.0), f"{markup}2": np.array([3.0, 1, 4, 1, 5, 9])}
    table = Table(markup, columns, markup, np.arange(6.0) % 2, ("a", markup), (markup,))
    page = open_page("", port=start_server(Session(table)).getsockname()[1])
    for selector in (
        "#settings",
        "#data-plot figcaption",
        "#data-plot > svg",
        "#arithmetic",
        "#notes",
    ):
        expect(page.locator(selector)).to_contain_text(markup)
    assert page.locator("img, b").count() == 0
