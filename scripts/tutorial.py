"""Runs the commands of the tutorial and the guides on flower photographs, and checks the output that the pages show.

Figures may differ, since they depend on the machine. This downloads the pretrained backbone.
"""

import argparse
import base64
import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from selenium import webdriver

ROOT = Path(__file__).resolve().parent.parent
# The guides use the run that the tutorial trains.
PAGES = [ROOT / f"docs/{name}.md" for name in ("tutorial", "photographs", "upkeep", "routing", "paper", "deploying")]
PICTURES = ROOT / "docs/images"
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


def open_browser() -> webdriver.Firefox:
    """Headless, and without a network."""
    driver = shutil.which("geckodriver") or sys.exit("run this with: scripts/env --with test")
    prefix = Path(driver).parent.parent
    options = webdriver.FirefoxOptions()
    options.binary_location = f"{prefix}/bin/FirefoxApp/firefox"
    options.add_argument("--headless")
    options.enable_bidi = True
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    environment = os.environ | {"LD_LIBRARY_PATH": f"{prefix}/lib", "LD_PRELOAD": ""}
    return webdriver.Firefox(options, webdriver.FirefoxService(driver, env=environment))


def picture_of(firefox: webdriver.Firefox, page: Path, below: str) -> Image.Image:
    """Of the page, down to the element that the selector `below` finds."""
    firefox.get(page.as_uri())
    window = firefox.current_window_handle
    firefox.execute_script("document.documentElement.style.overflow = 'hidden'")
    firefox.browsing_context.set_viewport(window, viewport={"width": 1200, "height": 1600})
    height = int(firefox.find_element("css selector", below).rect["y"])
    return Image.open(io.BytesIO(firefox.get_screenshot_as_png())).convert("RGB").crop((0, 0, 1200, height))


def save_pictures(work: Path, flowers: Path) -> None:
    report, review = work / "runs/flowers/report.html", work / "review.html"
    # The pages give absolute paths, which are of no use to a reader.
    report.write_text(report.read_text().replace(str(flowers.resolve()), "flowers"))
    review.write_text(review.read_text().replace(f"{work}/", ""))
    with open_browser() as firefox:
        picture_of(firefox, report, "#more-labels").save(PICTURES / "report.png")
        picture_of(firefox, review, "#strip").save(PICTURES / "review.jpg", quality=85)
        contents = json.loads(firefox.execute_script("return document.getElementById('contents').textContent"))
    card = contents["cards"][0]
    in_review = [card["path"], *(base64.b64decode(contents["rows"][row][0]).decode() for row in card["nearest"])]
    with (work / "runs/flowers/split.csv").open() as table:
        unseen = [row["path"] for row in csv.DictReader(table) if row["split"] == "test"]
    in_maps = unseen[:: len(unseen) // 6][:6]
    command = ["flashcaps", "explain", "runs/flowers", *(f"flowers/{path}" for path in in_maps), "--out", "maps.png"]
    subprocess.run(command, cwd=work, check=True)
    column, pitch = np.asarray(Image.open(work / "maps.png").convert("RGB")), 228
    Image.fromarray(np.hstack(np.split(column[: 6 * pitch], 3))).save(PICTURES / "maps.jpg", quality=85)

    names = [Path(path).name for path in in_maps + in_review]
    lines = [line for line in (flowers / "LICENSE.txt").read_text().splitlines() if any(of in line for of in names)]
    (PICTURES / "README.md").write_text(
        "# Credits\n\n`maps.jpg` and `review.jpg` show these photographs, resized and with our maps drawn over them. "
        "They are under\n[CC BY 2.0](https://creativecommons.org/licenses/by/2.0/).\n\n"
        + "".join(f"- {line.partition(' CC-BY by ')[2]}\n" for line in lines)
    )


def lay_out(work: Path, flowers: Path) -> None:
    (work / "flowers").symlink_to(flowers.resolve())
    (work / "examples").symlink_to(ROOT / "examples")
    (work / "new.jpg").symlink_to(min((work / "flowers/tulips").iterdir()))
    for kind in filter(Path.is_dir, flowers.iterdir()):
        files = sorted(kind.iterdir())
        folders = {f"labelled/{kind.name}": files[:40], f"grown/{kind.name}": files[:50], "inbox": files[50:]}
        for folder, own in folders.items():
            if folder == "labelled/tulips":
                continue
            (work / folder).mkdir(parents=True, exist_ok=True)
            for file in own:
                shutil.copy(file, work / folder)


def without_figures(text: str) -> str:
    return re.sub(r"[\d. -]+", " ", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowers", type=Path, help="with a folder for each of five kinds")
    parser.add_argument("--write", action="store_true", help="put the output into the pages, and renew their pictures")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        lay_out(work, arguments.flowers)
        for page in PAGES:
            text = with_output(page.read_text(), work)
            if arguments.write:
                page.write_text(text)
            elif without_figures(text) != without_figures(page.read_text()):
                sys.exit(f"the output in {page.name} has changed; run this again with --write, and read the difference")
        if arguments.write:
            save_pictures(work, arguments.flowers)


if __name__ == "__main__":
    main()
