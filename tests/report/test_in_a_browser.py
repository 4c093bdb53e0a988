"""The page as Chromium shows it."""

import os
import sys
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys

from samples.study import FAULTS, write_study
from tests import internals
from tests.browser import chromium, show
from tests.places.datasets import encoded
from tests.support import needs_program, run

pytestmark = [needs_program("chromium"), needs_program("chromedriver")]

ODD_NAMES = ["<img src=x onerror=alert(1)>.png", "<script>document.title='x'<.png", '{{ 7 }} &amp; "é" <!--.png']
# The least contrast of any text with what lies behind it, by the formula of WCAG 2.
LEAST_CONTRAST = """
const parts = (colour) => colour.match(/[\\d.]+/g).map(Number);
const linear = (part) => (part /= 255) <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4;
const light = (colour) => [0.2126, 0.7152, 0.0722].reduce((sum, w, at) => sum + w * linear(parts(colour)[at]), 0.05);
const behind = (n, own = getComputedStyle(n).backgroundColor) => parts(own)[3] === 0 ? behind(n.parentNode) : own;
const texts = [...document.querySelectorAll("body *")].filter((node) => node.textContent.trim());
const ratios = texts.map((n) => light(getComputedStyle(n).color) / light(behind(n)));
return [Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio))), light(behind(document.body))];
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_study(folder / "study", [*range(12), *FAULTS], side=48)
    run("resize", "study", "-r", "-o", "out", "--spacing", 10, "--report", "run.html", cwd=folder, status=1)
    return folder / "run.html"


def column(browser, number):
    return [cell.text for cell in browser.find_elements("css selector", f"td:nth-child({number})")]


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [360, 1280])
def test_it_fits_the_screen_and_can_be_read(browser, page, width, scheme):
    show(browser, page, width, 800, scheme)
    assert browser.find_element("tag name", "h1").text == "4 cases need a look"
    assert (
        browser.find_element("tag name", "pre").text
        == "resizecli resize study -r -o out --spacing 10 --report run.html"
    )
    assert browser.find_element("css selector", "#flagged .tag").rect["y"] < 800
    assert browser.execute_script("return document.documentElement.scrollWidth") == width
    contrast, lightness = browser.execute_script(LEAST_CONTRAST)
    assert contrast > 4.5
    assert (lightness > 0.5) == (scheme == "light")
    assert (
        browser.execute_script("return document.images[0].decode().then(() => document.images[0].naturalWidth)") > 600
    )
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []


def test_the_table_is_sorted_and_filtered_with_the_keyboard_alone(browser, page):
    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()
        return browser.find_element("id", "range").text

    show(browser, page)
    assert press(Keys.TAB * 4, Keys.ENTER, Keys.TAB * 4, Keys.ENTER) == "26 to 32 of 32"  # the link to it, then Next
    press(Keys.TAB * 8, Keys.ENTER)
    assert column(browser, 1)[:2] == ["study/images/case_101_0000.nii.gz", "study/labels/case_101.nii.gz"]
    press(Keys.ENTER)
    assert browser.find_element("css selector", "[aria-sort=descending]").text == "Spacing before"
    assert column(browser, 7)[0].endswith("× 13.33 mm")
    press(Keys.TAB, Keys.ENTER)
    assert column(browser, 8)[0] == "10 × 10 × 10 mm"  # The file that failed has none, and comes last.
    browser.find_element("id", "filter").send_keys("LABELS 48x48")
    assert press() == "1 to 16 of 16"
    assert press(Keys.TAB, Keys.SPACE) == "1 to 2 of 2"
    assert {text.partition(":")[0] for text in column(browser, 2)} == {"Empty mask", "Mask off its scan"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such names")
def test_names_stay_text(browser, command):
    Path("in<").mkdir()
    for name in (*ODD_NAMES, os.fsdecode(b"caf\xe9\n.png")):
        Path("in<", name).write_bytes(encoded(0) if "img" in name else b"damaged")
    command("resize in< -o out --scale 2 --report run.html --exclude </pre><b>", status=1)
    show(browser, Path("run.html"))
    names = {f"in</{name}" for name in (*ODD_NAMES, r"caf\xe9\n.png")}
    assert {each.get_property("textContent") for each in browser.find_elements("tag name", "h3")} == names
    assert set(column(browser, 1)) == names
    assert browser.find_element("tag name", "pre").text.endswith("--exclude '</pre><b>'")
    assert browser.get_log("browser") == []


def test_100_000_files_give_a_small_page(browser, command):
    Path("a.png").write_bytes(encoded(0, shape=(256, 784, 3)))  # No picture takes more room than noise does.
    (record,) = command("resize a.png -o b.png --scale 1 --json").records
    names = (f"photos/{os.urandom(16).hex()}/{os.urandom(16).hex()}.png" for _ in range(100_000))
    odd = record | {"notes": ["odd"], "note_codes": ["odd"]}
    internals.write_report("run.html", (((record if at % 100 else odd), name) for at, name in enumerate(names)))
    assert 12e6 < Path("run.html").stat().st_size < 20e6
    show(browser, Path("run.html"))
    assert browser.find_element("id", "range").text == "1 to 25 of 100,000"
    assert browser.execute_script("return document.querySelectorAll('*').length") < 6000
