import shutil

import pytest
from labels import ANNA, BEN, CUP, LADDER, line, run, save
from PIL import Image
from playwright.sync_api import sync_playwright

ODD = "<img src=x onerror=alert(1)>"


def test_the_report_works_alone_in_a_browser(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    hold, odd = (ANNA, "hold", "cup", CUP), (BEN, ODD, "ladder", LADDER)
    truth = [line("<i>.jpg", hold), line("2.jpg", odd)]
    found = [line("<i>.jpg", (BEN, "hold", "cup", CUP, 0.9), (*hold, 0.5))]
    for record in truth:
        Image.new("RGB", (200, 150)).save(tmp_path / record["file_name"])
    files = save(tmp_path / "a.jsonl", truth), save(tmp_path / "p.jsonl", found)
    options = "--report", tmp_path / "out", "--images", tmp_path
    run("evaluate", "--annotations", files[0], "--predictions", files[1], *options)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address := (tmp_path / "out/report.html").as_uri())

        def texts(selector):
            return [text.strip() for text in page.locator(selector).all_inner_texts()]

        assert texts("#summary b") == ["25.00"]
        assert texts("#causes td:nth-child(-n+2)")[:4] == ["Missed", "50.00", "Person box", "25.00"]
        assert texts(".gallery figcaption") == [f"{ODD} in 2.jpg", "hold in <i>.jpg"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [480] * 4

        names = ".classes tbody tr:visible td:first-child"
        page.get_by_role("button", name="AP").dblclick()
        assert texts(names) == ["hold", ODD]
        page.locator(names).first.click()
        assert texts("#chosen") == ["hold: AP 50.00"]
        assert page.locator("#chart .curve").get_attribute("d") == "M0 100V50H100V100Z"
        page.fill("#filter", "IMG")
        assert texts(names) == [ODD]
        assert (requests, errors) == ([address], [])
