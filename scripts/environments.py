"""Creates the conda environments that the project's files describe, without a conda client.

    python scripts/environments.py NAME      prints the prefix of environments/NAME.yml ("main": environment.yml)

Each is a folder of the cache, named after its definition, so that checkouts share one only when they agree on it.
"""

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(
    os.environ.get("FLASHCAPS_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flashcaps"
)
REQUIREMENTS = ["py-rattler>=0.30,<0.31", "pyyaml>=6,<7"]
# conda-forge's libvips asks for these, which bring a gigabyte of others. They serve modules that flashcaps never calls.
UNUSED_PACKAGES = ["imagemagick", "poppler", "openslide", "libjxl"]
# Those modules, which could no longer load, and 600 MB for other languages and other ways to link.
UNUSED_FILES = [
    *(f"lib/vips-modules-*/vips-{module}.so" for module in ("magick", "poppler", "openslide", "jxl")),
    *("*/sysroot/usr/lib64/locale/*.tmpl", "libexec/gcc/**/cc1obj*", "libexec/gcc/**/lto1", "lib/gcc/**/lib*san.a"),
    *("lib/libmkl_*ilp64*", "lib/libmkl_tbb_thread*", "lib/libarcher*", "lib/libompd*", "bin/ccmake", "bin/cpack"),
    *(f"share/{folder}/**/*.*" for folder in ("gir-1.0", "locale", "man", "info")),
]
# A wheel that is imported before PyTorch would otherwise load the system's C++ library, which may be too old for it.
LOAD_LIBSTDCXX = 'import ctypes, sys; ctypes.CDLL(sys.base_prefix + "/lib/libstdc++.so.6")\n'


def definition_of(name: str) -> Path:
    return ROOT / ("environment.yml" if name == "main" else f"environments/{name}.yml")


def prefix_of(name: str) -> Path:
    return CACHE / f"{name}-{hashlib.sha256(definition_of(name).read_bytes()).hexdigest()[:12]}"


async def install(definition: dict[str, Any], prefix: Path) -> None:
    import rattler

    channels = [os.environ.get("FLASHCAPS_CHANNEL", "conda-forge")]
    machine = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    if "glibc" in definition:
        glibc = rattler.PackageName("__glibc")
        machine = [package for package in machine if package.name != glibc]
        machine.append(
            rattler.GenericVirtualPackage(glibc, rattler.Version(definition["glibc"]), rattler.BuildString("0"))
        )

    def name_in(spec: str) -> str:
        return spec.replace("=", " ").replace(">", " ").split()[0]

    with tempfile.TemporaryDirectory(dir=CACHE) as downloads:
        gateway = rattler.Gateway(cache_dir=Path(downloads))

        async def solve(specs: list[str], constraints: list[str]) -> dict[str, Any]:
            records = await rattler.solve(channels, specs, gateway, virtual_packages=machine, constraints=constraints)
            return {record.name.normalized: record for record in records}

        specs = [spec for spec in definition.get("dependencies", []) if isinstance(spec, str)]
        solved = await solve(specs, definition.get("constraints", []))
        skipped = {*UNUSED_PACKAGES, *definition.get("without", [])}
        names = list(map(name_in, specs))
        for name in names:
            names += (set(map(name_in, solved[name].depends)) & solved.keys()) - skipped - set(names)
        records = [solved[name] for name in names]
        records += [(await solve([spec], []))[name_in(spec)] for spec in definition.get("alone", [])]
        await rattler.install(
            records, prefix, Path(downloads), show_progress=False, alternative_target_prefix=definition.get("runs_in")
        )
        for record in records:
            for folder in Path(downloads).glob(f"{record.name.normalized}-{record.version}-*/info/licenses"):
                shutil.copytree(folder, prefix / "licences" / record.name.normalized, dirs_exist_ok=True)
    for file in [file for pattern in UNUSED_FILES for file in prefix.glob(pattern) if not file.is_dir()]:
        file.unlink()


def ensure(name: str) -> Path:
    """The environment's prefix. Its pip packages go into the main environment, whose Python runs everything."""
    import yaml

    definition = yaml.safe_load(definition_of(name).read_text())
    prefix = prefix_of(name)
    CACHE.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            print(f"flashcaps: installing {definition_of(name).name} into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(install(definition, prefix))
            (prefix / ".complete").touch()
        pip = [str(prefix_of("main") / "bin/python"), "-I", "-m", "pip", "install", "--quiet", "--no-cache-dir"]
        for entry in definition.get("dependencies", []):
            if isinstance(entry, dict):
                subprocess.run([*pip, "--root-user-action=ignore", *entry["pip"]], check=True, stdout=sys.stderr)
    return prefix


def main(name: str) -> None:
    ready = prefix_of("main") / f".has-{prefix_of(name).name}"
    if not (ready.exists() and prefix_of(name).exists()):
        # The installer's own packages get a virtual environment, so that the user's Python stays as it is.
        with tempfile.TemporaryDirectory() as installer:
            for command in (
                [sys.executable, "-m", "venv", installer],
                [f"{installer}/bin/pip", "install", "--quiet", *REQUIREMENTS],
                [f"{installer}/bin/python", "-Ec", f"import environments; environments.ensure({name!r})"],
            ):
                if subprocess.run(command, cwd=ROOT / "scripts", stdout=sys.stderr).returncode != 0:
                    sys.exit(f"flashcaps: could not install {definition_of(name).name}; the reason is above")
        ready.touch()
    for packages in prefix_of("main").glob("lib/python3.??/site-packages"):
        if not (packages / "libstdcxx.pth").exists():
            (packages / "libstdcxx.pth").write_text(LOAD_LIBSTDCXX)
    print(prefix_of(name))


if __name__ == "__main__":
    main(sys.argv[1])
