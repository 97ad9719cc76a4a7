from playwright.sync_api import expect

from tests.ui.rig import button, running_plant, served
from tests.ui.test_learning import LEARNING, new_level


def test_an_engineer_undoes_an_adaptation_approves_a_band_and_goes_back_to_learning(tmp_path, page):
    with running_plant(tmp_path, **LEARNING) as plant, served(plant):
        taken = new_level(plant, "tank")
        page.goto(f"{plant.url}categories")
        expect(page.locator("#taken")).to_contain_text(taken.adaptation.explanation)
        button(page, "Undo").click()
        expect(page.locator("#taken")).to_contain_text("Undone by local")
        page.get_by_role("link", name="Its alarm").click()
        expect(page.locator("#trail")).to_contain_text("No longer taken as normal")

        page.goto(f"{plant.url}channel?name=tank")
        expect(page.locator("#zoomable")).to_contain_text("High")
        expect(page.locator("#states")).to_contain_text("Normal categories")
        button(page, "Approve").click()
        expect(page.locator("#standing")).to_contain_text("Approved by local")
        page.get_by_role("link", name="Learn afresh").click()
        page.get_by_label("Reason").fill("a new pump")
        button(page, "Learn afresh").click()
        expect(page.locator("#toast")).to_contain_text("learns its normal afresh")
        plant.send("tank", plant.noise(100))
        expect(page.locator("#standing")).to_contain_text("Keeps learning")
        page.goto("about:blank")
