import re
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from spcmon.ui.accounts import Accounts
from spcmon.ui.process import Dashboard
from tests.servers import program
from tests.ui.rig import PASSWORD, running_plant

X_RANGE = "document.querySelector('#zoomable .js-plotly-plot').layout.xaxis.range"


@contextmanager
def served(plant):
    with Dashboard(plant.config) as dashboard:
        dashboard.start(plant.monitor.store)
        plant.url = dashboard.url
        yield plant


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    with running_plant(tmp_path_factory.mktemp("plant")) as plant, served(plant):
        yield plant


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def updates(page, plant, channel, count):
    """Sends a sample before each of so many refreshes of the page."""
    for value in plant.noise(count) + 6:
        plant.send(channel, [value])
        with page.expect_response(lambda response: "_dash-update" in response.url):
            pass


def test_an_alarm_raised_with_no_browser_open_is_explained_recorded_and_shelved(plant, page):
    plant.shifted("bore")
    page.goto(f"{plant.url}?q=bore")
    expect(page.locator(".tile.unacknowledged")).to_contain_text("Shift up")
    page.locator(".banner a").first.click()
    expect(page.locator("#explanation")).to_contain_text("above baseline since")
    expect(page.locator("#window")).to_contain_text("Shift up")
    expect(page.locator("#bits")).to_contain_text("Template")

    page.get_by_label("Action taken").press_sequentially("Changed the ins")
    updates(page, plant, "bore", 5)
    page.keyboard.type("ert")
    button(page, "Record").click()
    expect(page.locator("#trail")).to_contain_text("Changed the insert")

    page.get_by_role("link", name="Shelve…").click()
    page.get_by_label("Reason").fill("waiting for the gauge")
    page.keyboard.press("Enter")
    expect(page.locator("#subtitle")).to_contain_text("Shelved until")
    expect(page.locator("dialog")).to_have_count(0)


def test_a_zoom_survives_updates_and_a_reload_and_becomes_the_baseline(plant, page):
    plant.send("depth", plant.noise(550))
    page.goto(f"{plant.url}channel?name=depth&window=1+min")
    expect(page.locator("#zoomable")).to_contain_text("Mean")
    box = page.locator("#zoomable .nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 60, steps=4)
    page.mouse.up()
    expect(page.get_by_text("Paused")).to_be_visible()
    zoomed = [end[:19].replace("T", " ") for end in page.evaluate(X_RANGE)]
    updates(page, plant, "depth", 5)
    assert [end[:19].replace("T", " ") for end in page.evaluate(X_RANGE)] == zoomed
    page.reload()
    expect(page.locator("#zoomable")).to_contain_text("Mean")
    assert [end[:19].replace("T", " ") for end in page.evaluate(X_RANGE)] == zoomed

    page.get_by_role("link", name="Re-baseline from this span").click()
    expect(page.locator("#preview")).to_contain_text("This span")
    page.get_by_label("Reason").fill("new fixture")
    button(page, "Re-baseline").click()
    expect(page.locator("#toast")).to_contain_text(re.compile(r"now these 2[34]\d points"))
    expect(page.get_by_role("link", name="Pause")).to_be_visible()


def test_selected_alarms_are_acknowledged_in_bulk_and_a_row_opens_by_keyboard(plant, page):
    names = ["cell 1", "cell 2", "cell <img src=x>"]
    for name in names:
        plant.shifted(name)
    page.goto(f"{plant.url}alarms")
    page.get_by_label("Search").fill("cell")
    rows = page.locator(".ag-row")
    expect(rows).to_have_count(3)
    for name in names[:2]:
        rows.filter(has_text=name).get_by_role("checkbox").check()
    plant.shifted("cell 4")
    expect(rows).to_have_count(4)
    button(page, "Acknowledge selected").click()
    expect(page.locator("#toast")).to_have_text("Acknowledged 2 alarms.")
    assert [plant.alarm(name).state for name in names] == [*["acknowledged"] * 2, "unacknowledged"]
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert len(download.value.path().read_text("utf-8").splitlines()) == 5
    page.get_by_role("gridcell", name=names[2]).press("Enter")
    expect(page.locator("h1")).to_have_text("cell <img src=x>: Shift up")


def test_the_andon_sounds_once_for_raise_acknowledge_and_clear(plant, page):
    page.add_init_script("window.beeps = 0; OscillatorNode.prototype.stop = () => beeps++")
    page.goto(f"{plant.url}andon")
    button(page, "Sound is off").click()
    page.wait_for_function("() => beeps === 1")
    plant.shifted("torque")
    expect(page.locator(".andon")).to_contain_text("torque: Shift up")
    button(page, "Acknowledge").click()
    expect(page.locator(".banner")).not_to_contain_text("torque")
    plant.send("torque", plant.noise(200))
    expect(page.locator(".tile", has_text="torque")).to_contain_text("Normal")
    assert page.evaluate("beeps") == 1 + 3


def test_the_page_says_it_is_stale_while_an_update_is_late_and_then_recovers(plant, page):
    plant.healthy("flow")
    plant.send("flow", np.full(30, 5.0), good=False)
    page.goto(f"{plant.url}?q=flow")
    expect(page.locator(".tile.bad")).to_contain_text("Bad data")
    delayed = []
    page.route("**/_dash-update-component*", lambda route: delayed.append(route), times=1)
    expect(page.locator("#offline")).to_contain_text("This page is stale")
    delayed[0].continue_()
    expect(page.locator("#offline")).to_be_hidden()


def test_roles_over_tls_under_a_prefix_and_a_stopped_monitor(tmp_path, page):
    pair = {"certificate": tmp_path / "cert.pem", "key": tmp_path / "key.pem"}
    request = [program("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=localhost"]
    request += ["-newkey", "rsa:2048", "-out", pair["certificate"], "-keyout", pair["key"]]
    subprocess.run(request, check=True, capture_output=True)

    def sign_in(name):
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(PASSWORD)
        button(page, "Sign in").click()

    with running_plant(tmp_path, pair | {"path_prefix": "/spc"}) as plant, served(plant):
        for role in ("viewer", "operator"):
            Accounts.of(plant.config).add(role, role, PASSWORD)
        plant.shifted("bore")
        page.goto(f"{plant.url}health")
        sign_in("viewer")
        expect(page.locator("h1")).to_have_text("Health")
        expect(page.locator(".banner")).to_contain_text("bore: Shift up")
        expect(button(page, "Acknowledge")).to_have_count(0)
        button(page, "Sign out").click()
        sign_in("operator")
        button(page, "Acknowledge").click()
        expect(page.locator(".banner")).to_contain_text("No unacknowledged alarms")
        assert plant.reader.audit(trigger="acknowledge")[0].who == "operator"
        plant.monitor.stop()
        expect(page.locator(".stopped")).to_contain_text("the monitor has not run")
        page.goto("about:blank")
