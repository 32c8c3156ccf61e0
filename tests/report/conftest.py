import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def browser(downloads):
    """Headless Firefox, cut off from every network."""
    driver = shutil.which("geckodriver")
    assert driver, "run the tests with: scripts/env --with test pytest"
    prefix = Path(driver).parent.parent
    options = webdriver.FirefoxOptions()
    options.binary_location = f"{prefix}/bin/FirefoxApp/firefox"
    options.add_argument("--headless")
    options.enable_bidi = True
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    # conda-forge's Firefox does not know where its GTK is.
    environment = os.environ | {"LD_LIBRARY_PATH": f"{prefix}/lib", "LD_PRELOAD": ""}
    with webdriver.Firefox(options, webdriver.FirefoxService(driver, env=environment)) as firefox:
        yield firefox


@pytest.fixture
def show(browser, tmp_path_factory):
    """Opens a copy of a page, alone in a folder, at a width. Checks what must hold for every page."""

    def show(page, width=1280):
        folder = tmp_path_factory.mktemp("page")
        browser.get(shutil.copyfile(page, folder / "page.html").as_uri())
        # A window cannot be as narrow as a phone, but its view can.
        browser.browsing_context.set_viewport(browser.current_window_handle, viewport={"width": width, "height": 900})
        facts = browser.execute_script("""return {
            width: innerWidth,
            overflow: document.documentElement.scrollWidth > innerWidth,
            fetched: performance.getEntriesByType("resource").length,
            broken: [...document.images].filter(image => !image.naturalWidth || !image.src.startsWith("data:")).length,
            active: document.querySelectorAll("script, iframe, a, link, [onerror], [onmouseover]").length}""")
        assert facts == {"width": width, "overflow": False, "fetched": 0, "broken": 0, "active": 0}
        return browser

    return show
