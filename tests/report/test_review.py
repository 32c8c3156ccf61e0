"""The review page, in a real browser."""

import json
from collections import Counter

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait

from helpers import TINY, fail, patterns, succeed, write_folders

NAMES = np.array(["=1+1", "<img src=x onerror=alert(1)>", "a, b", "größe"])


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def text_of(browser, name):
    return browser.find_element("id", name).text


def saved(browser, downloads, table):
    press(browser, "s")
    WebDriverWait(browser, 20, 0.05).until(
        lambda _: [file.name for file in downloads.iterdir() if file.stat().st_size] == ["labels.csv"]
    )
    return (downloads / "labels.csv").rename(table)


def visit(browser, page, width=1280):
    browser.get(page.as_uri())
    browser.browsing_context.set_viewport(browser.current_window_handle, viewport={"width": width, "height": 900})
    facts = browser.execute_script("""return [document.documentElement.scrollWidth > innerWidth,
        performance.getEntriesByType("resource").length, document.querySelectorAll("[onerror]").length]""")
    assert facts == [False, 0, 0]


def counts_in(table):
    summary = succeed("inspect", table)
    return dict(zip(summary["classes"], summary["class_counts"]["train"], strict=True))


@pytest.mark.usefixtures("backbone")
@pytest.mark.parametrize("width", [1280, 360])
def test_once_round_the_loop(browser, downloads, tmp_path, width):
    images, labels = patterns(80, side=72, channels=3)
    labels[5] = 2
    write_folders(tmp_path / "data", images[:60], NAMES[labels[:60]])
    write_folders(tmp_path / "inbox", images[58:], labels[58:], "<!--<script>'{index}\".png")
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "run")
    listed = succeed("review", tmp_path / "run", "--unlabeled", tmp_path / "inbox", "--out", tmp_path / "review.html")
    assert listed["suspects"][0] == {"path": f"{tmp_path}/data/a, b/0005.png", "label": "a, b", "prediction": NAMES[1]}
    assert len(listed["unlabeled"]) == 20

    visit(browser, tmp_path / "review.html", width)
    assert text_of(browser, "verdict") == f"Labelled a, b, taken for {NAMES[1]}"
    assert [caption.text for caption in browser.find_elements("css selector", "#nearest figcaption")] == [NAMES[1]] * 4
    assert browser.execute_script("return document.getElementById('map').naturalWidth") > 2
    classes = succeed("inspect", tmp_path / "run")["classes"]
    press(
        browser, str(classes.index(NAMES[1]) + 1), "t", Keys.ENTER, "d", Keys.ARROW_RIGHT, "/", 'new "one"', Keys.ENTER
    )
    press(browser, "1", Keys.ARROW_LEFT, "u")
    visit(browser, tmp_path / "review.html", width)
    assert text_of(browser, "unlabeled") == "Images to label: 3 of 20"

    table = saved(browser, downloads, tmp_path / "labels.csv")
    added = Counter([listed["unlabeled"][0]["prediction"], 'new "one"'])
    assert counts_in(table) == Counter(dict.fromkeys(NAMES, 15)) + added
    changes = succeed("train", "--data", table, "--weights", tmp_path / "run", "--out", tmp_path / "next")["changes"]
    assert (changes["new_images"], changes["new_classes"]) == (2, ['new "one"'])


def test_five_thousand_images_stay_usable(browser, downloads, tmp_path):
    images, labels = patterns(5100)
    write_folders(tmp_path / "data", images[:100], labels[:100])
    write_folders(tmp_path / "inbox", images[100:], labels[100:], "{index}.png")
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "run", "--steps", 60, *TINY)
    succeed(
        "review", tmp_path / "run", "--unlabeled", tmp_path / "inbox", "--count", 5000, "--out", tmp_path / "r.html"
    )
    visit(browser, tmp_path / "r.html")
    browser.find_element("id", "unlabeled").click()
    press(browser, *[Keys.PAGE_DOWN] * 100, Keys.ENTER, "2")
    assert text_of(browser, "status").startswith("Image 2803 of 5000")
    assert browser.execute_script("return document.querySelectorAll('*').length") < 300
    assert sum(counts_in(saved(browser, downloads, tmp_path / "labels.csv")).values()) == 102


@pytest.mark.usefixtures("backbone")
def test_several_labels_groups_and_splits_survive(browser, downloads, tmp_path):
    images, labels = patterns(64, side=72, channels=3)
    paths = write_folders(tmp_path / "data", images[:60], labels[:60], "{index}.png")
    write_folders(tmp_path / "inbox", images[60:], labels[60:], "{index}.png")
    cells = ["x", "y", "x|y", ""]
    lines = [f"{path},{cells[at % 4]},{'test' if at >= 48 else 'train'},p{at // 2}" for at, path in enumerate(paths)]
    (tmp_path / "data/labels.csv").write_text("\n".join(["path,labels,split,group", *lines]))
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "run")
    listed = succeed("review", tmp_path / "run", "--unlabeled", tmp_path / "inbox", "--out", tmp_path / "r.html")
    visit(browser, tmp_path / "r.html")
    browser.find_element("id", "unlabeled").click()
    press(browser, "1", Keys.ENTER)
    table = saved(browser, downloads, tmp_path / "labels.csv")
    summary = succeed("inspect", table)
    assert (summary["several_labels"], summary["groups"], summary["splits"]) == (True, 31, {"train": 49, "test": 12})
    toggled = set(filter(None, listed["unlabeled"][0]["prediction"].split("|"))) ^ {"x"}
    assert summary["class_counts"]["train"] == [24 + (name in toggled) for name in "xy"]
    contents = json.loads(browser.find_element("id", "contents").get_attribute("textContent"))
    assert all(contents["rows"][row][2] == "train" for row, _ in contents["neighbors"])


def test_images_in_an_array_cannot_be_listed(data, tmp_path):
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, *TINY)
    assert "a table lists files" in fail("review", tmp_path / "run", "--out", tmp_path / "r.html")
