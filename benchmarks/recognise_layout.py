"""How the time to recognise a data set grows with its files, for class folders beside a table of bare names."""

import os
import subprocess
import tempfile
import time
from pathlib import Path


def seconds_for(count: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        rows = ["id,label"]
        for index in range(count):
            folder = root / f"class{index % 100}"
            folder.mkdir(exist_ok=True)
            os.close(os.open(folder / f"{index}.png", os.O_CREAT))
            rows.append(f"{index},{index % 7}")
        # The table disagrees with the folders, so the command ends after recognition and decodes nothing.
        (root / "ratings.csv").write_text("\n".join(rows))
        start = time.perf_counter()
        result = subprocess.run(["flashcaps", "inspect", root], capture_output=True, text=True)
        if "not clear what the classes" not in result.stderr:
            raise RuntimeError(result.stderr)
        return time.perf_counter() - start


def main() -> None:
    small, large = seconds_for(100_000), seconds_for(1_000_000)
    print(f"100,000 files: {small:.1f} s; 1,000,000 files: {large:.1f} s, which is {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
