"""Runs the commands of docs/tutorial.md on a folder of flower photographs, and checks the output that the page shows.

Figures may differ, since they depend on the machine. This downloads the pretrained backbone.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/tutorial.md"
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

    return re.sub(r"```console\n\$ ([^\n]*)\n.*?```", run, page, flags=re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowers", type=Path, help="with a folder for each of five kinds")
    parser.add_argument("--write", action="store_true", help="put the output into the page")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "flowers").symlink_to(arguments.flowers.resolve())
        (work / "examples").symlink_to(ROOT / "examples")
        (work / "new.jpg").symlink_to(min((work / "flowers/tulips").iterdir()))
        page = with_output(PAGE.read_text(), work)
    if arguments.write:
        PAGE.write_text(page)
    elif re.sub(r"[\d. ]+", " ", page) != re.sub(r"[\d. ]+", " ", PAGE.read_text()):
        sys.exit("the output has changed; run this again with --write, and read the difference")


if __name__ == "__main__":
    main()
