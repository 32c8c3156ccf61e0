"""Runs the commands of the tutorial and the guides on flower photographs, and checks the output that the pages show.

Figures may differ, since they depend on the machine. This downloads the pretrained backbone.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from selenium import webdriver

ROOT = Path(__file__).resolve().parent.parent
# The guides use the run that the tutorial trains.
PAGES = [ROOT / f"docs/{name}.md" for name in ("tutorial", "photographs", "routing", "paper", "deploying")]
PICTURE = ROOT / "docs/images/report.png"
# Lines that depend on the machine, its speed or its caches.
PASSING = re.compile(
    r"^(warning: .*LICENSE|device|step|epoch|image|reading|report image|MiB|downloading|computing)\b.*\n", re.MULTILINE
)


def with_output(page: str, work: Path) -> str:
    def run(block: re.Match[str]) -> str:
        done = subprocess.run(
            block[1], shell=True, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if done.returncode != 0:
            sys.exit(f"{block[1]} failed:\n{done.stdout}")
        return f"```console\n$ {block[1]}\n{PASSING.sub('', done.stdout)}```"

    return re.sub(r"```console\n\$ ((?:[^\n]*\\\n)*[^\n]*)\n.*?```", run, page, flags=re.DOTALL)


def save_picture(report: Path, flowers: Path) -> None:
    """Saves the report's scores and learning curves, as headless Firefox shows them without a network."""
    # The page gives the data's absolute path, which is of no use to a reader.
    report.write_text(report.read_text().replace(str(flowers.resolve()), "flowers"))
    driver = shutil.which("geckodriver") or sys.exit("run this with: scripts/env --with test")
    prefix = Path(driver).parent.parent
    options = webdriver.FirefoxOptions()
    options.binary_location = f"{prefix}/bin/FirefoxApp/firefox"
    options.add_argument("--headless")
    options.enable_bidi = True
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    environment = os.environ | {"LD_LIBRARY_PATH": f"{prefix}/lib", "LD_PRELOAD": ""}
    with webdriver.Firefox(options, webdriver.FirefoxService(driver, env=environment)) as firefox:
        firefox.get(report.as_uri())
        window = firefox.current_window_handle
        firefox.browsing_context.set_viewport(window, viewport={"width": 1200, "height": 900})
        height = int(firefox.find_elements("tag name", "h2")[1].rect["y"])
        firefox.execute_script("document.documentElement.style.overflow = 'hidden'")
        firefox.browsing_context.set_viewport(window, viewport={"width": 1200, "height": height})
        firefox.save_screenshot(PICTURE)


def without_figures(text: str) -> str:
    return re.sub(r"[\d. -]+", " ", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowers", type=Path, help="with a folder for each of five kinds")
    parser.add_argument(
        "--write", action="store_true", help="put the output into the pages, and renew the report's picture"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "flowers").symlink_to(arguments.flowers.resolve())
        (work / "examples").symlink_to(ROOT / "examples")
        (work / "new.jpg").symlink_to(min((work / "flowers/tulips").iterdir()))
        for page in PAGES:
            text = with_output(page.read_text(), work)
            if arguments.write:
                page.write_text(text)
            elif without_figures(text) != without_figures(page.read_text()):
                sys.exit(f"the output in {page.name} has changed; run this again with --write, and read the difference")
        if arguments.write:
            save_picture(work / "runs/flowers/report.html", arguments.flowers)


if __name__ == "__main__":
    main()
