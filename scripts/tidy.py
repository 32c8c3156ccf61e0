"""Runs clang-tidy on the files whose inputs have changed since they last passed.

A unit that includes LibTorch takes about a minute, so each pass is remembered by a hash of the file, the project's
headers that it reaches, the checks and the environment.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ["FLASHCAPS_CACHE"]) / "tidy"


def reached_files(source: Path) -> list[Path]:
    reached = [source]
    for file in reached:
        for name in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
            candidates = (folder / name for folder in (file.parent, ROOT / "src", ROOT / "include"))
            reached += [path for path in candidates if path.exists() and path not in reached]
    return reached


def clang_flags(command: str) -> list[str]:
    """The flags that matter to parsing. GCC's precompiled header is of no use to Clang."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-I", "-D", "-std="))]
    flags += [f"-isystem{words[at + 1]}" for at, word in enumerate(words) if word == "-isystem"]
    # Clang is in an environment of its own, without a C++ library.
    prefix = os.environ["CONDA_PREFIX"]
    flags += [
        f"--gcc-toolchain={prefix}",
        f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot",
        f"-isystem{prefix}/include",
    ]
    # Highway would otherwise have each kernel parsed once for every instruction set.
    return [*flags, "-DHWY_COMPILE_ONLY_STATIC"]


def passes(source: Path, flags: list[str]) -> bool:
    inputs = [
        ROOT / ".clang-tidy",
        ROOT / "environment.yml",
        ROOT / "environments/lint.yml",
        Path(__file__),
        *reached_files(source),
    ]
    mark = PASSED / hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    if mark.exists():
        return True
    result = subprocess.run(
        ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", source, "--", *flags],
        capture_output=True,
        text=True,
    )
    print(f"clang-tidy {source.relative_to(ROOT)}", flush=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
        return False
    mark.touch()
    return True


def main(build: Path) -> None:
    PASSED.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    flags = {}
    for entry in entries:
        source = Path(entry["file"])
        if source.suffix == ".cxx" or (source.suffix == ".cpp" and not source.is_relative_to(build)):
            flags[source] = clang_flags(entry["command"])
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        failures = list(pool.map(passes, flags, flags.values())).count(False)
    print(f"clang-tidy: {len(flags) - failures} of {len(flags)} units pass")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
