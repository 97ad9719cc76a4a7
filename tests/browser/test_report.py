import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from spcmon.report.page import render
from spcmon.runtime.choices import Choices
from spcmon.runtime.replay import make_plan, watch
from spcmon.tables import read_run

MARKUP = "<b>Oven</b> & </script>"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    values = np.random.default_rng(0).normal(size=(900, 6))
    values[500:, :5] += 6
    values[400:, 5] += np.arange(500) % 20 - 9.5
    times = pd.date_range("2026-03-13", periods=900, freq="s")
    with read_run(pd.DataFrame(values, times, [MARKUP, *"bcde", "saw"])) as run:
        page = render(watch(run, make_plan(Choices(baseline=300, arl0=1e8))))
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(page, "utf-8")
    return path.as_uri()


def test_the_timeline_leads_to_a_chart_with_its_episode_named(page, report):
    page.goto(report)
    expect(page.locator("h1")).to_contain_text("on 6 channels")
    lane = page.locator(".lane", has_text=MARKUP)
    lane.click()
    channel = page.locator(lane.get_attribute("href"))
    expect(channel.locator("h3")).to_contain_text(MARKUP)
    expect(channel.locator(".annotation", has_text="Shift up").first).to_be_in_viewport()
    expect(channel.locator("table")).to_contain_text("Usual causes")


def test_printing_draws_the_figures_that_were_never_scrolled_to(page, report):
    page.goto(report)
    expect(page.locator(".chart .scatterlayer").first).to_be_attached()
    figures = page.locator("[data-figure]").count()
    assert page.locator(".js-plotly-plot").count() < figures
    assert page.pdf().startswith(b"%PDF")
    expect(page.locator(".js-plotly-plot")).to_have_count(figures)
    expect(page.locator("#categories .shape .js-line").first).to_be_attached()


def test_it_fits_a_phone(page, report):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(report)
    page.locator(".chart").first.scroll_into_view_if_needed()
    expect(page.locator(".chart .scatterlayer").first).to_be_attached()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
