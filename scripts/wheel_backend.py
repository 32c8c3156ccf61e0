"""What pip calls to build flashcaps: scikit-build-core, with the libraries that FLASHCAPS_LIBRARIES chooses.

bundled  Fetches a compiler and the libraries, and makes a self-contained manylinux wheel. This is the default.
system   Uses those of the distribution, or of the conda environment that has this Python.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build as scikit_build
from scikit_build_core.build import (  # noqa: F401
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

import environments

Settings = dict[str, Any] | None

BASE = Path(sys.base_prefix)
IS_OUR_CONDA_ENVIRONMENT = (BASE / "conda-meta").exists() and (BASE / "include/hwy").exists()
BUNDLES = os.environ.get("FLASHCAPS_LIBRARIES", "system" if IS_OUR_CONDA_ENVIRONMENT else "bundled") != "system"
# conda-forge's builds of these two bring hundreds of megabytes with them, some of it under the GPL.
SLIM_LIBRARIES = {"pyvips-binary": ">=8.18,<8.19", "pi-heif": ">=1.4,<2"}
# PyTorch's own, and the one OpenMP that a process may have.
NOT_BUNDLED = ["libtorch*", "libc10*", "libgomp*"]


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    bundling = ["auditwheel>=6.4,<7", "patchelf", *(name + versions for name, versions in SLIM_LIBRARIES.items())]
    return [
        *scikit_build.get_requires_for_build_wheel(config_settings),
        *(environments.REQUIREMENTS if BUNDLES or not IS_OUR_CONDA_ENVIRONMENT else []),
        *(bundling if BUNDLES else []),
    ]


def files_of(package: str, pattern: str) -> list[Path]:
    return [Path(file.locate()) for file in importlib.metadata.files(package) or [] if file.match(pattern)]


def gather_licences(prefixes: list[Path], folder: Path) -> None:
    for prefix in prefixes:
        shutil.copytree(prefix / "licences", folder, dirs_exist_ok=True)
    for package in SLIM_LIBRARIES:
        (folder / package).mkdir()
        for file in files_of(package, "licenses/*"):
            shutil.copy(file, folder / package)
    shutil.copy(environments.ROOT / "cmake/bundled.md", folder / "README.md")


def give_highway_its_own_libgcc(libraries: Path, folder: Path) -> None:
    """Highway prints half floats by a function that only the libgcc of GCC 12 or later has.

    auditwheel takes that library, and symbol versions called GCC, for the system's. So our copy gets other names.
    """
    for name, copy in {"libhwy.so.1": "libhwy.so.1", "libgcc_s.so.1": "libgcc_hwy.so.1"}.items():
        (folder / copy).write_bytes((libraries / name).read_bytes().replace(b"GCC_12.0.0\0", b"OWN_12.0.0\0"))
    for arguments in (
        ["--replace-needed", "libgcc_s.so.1", "libgcc_hwy.so.1", "libhwy.so.1"],
        ["--set-soname", "libgcc_hwy.so.1", "libgcc_hwy.so.1"],
    ):
        subprocess.run(["patchelf", *arguments], cwd=folder, check=True)


def build_self_contained(wheel_directory: str, config_settings: Settings, work: Path) -> str:
    tools, libraries, cuda, licences = map(
        environments.ensure, ("wheel-tools", "wheel-libraries", "cuda", "wheel-licences")
    )
    gather_licences([libraries, licences], work / "licences")
    shutil.copytree(libraries / "share/licenses/gcc-libs", work / "licences/gcc")
    shutil.copytree(cuda / "licences/cuda-cudart-static_linux-64", work / "licences/cuda-cudart")
    (vips,), (heif,) = files_of("pyvips-binary", "libvips*.so*"), files_of("pi-heif", "libheif*.so*")
    defined = {
        "CMAKE_TOOLCHAIN_FILE": environments.ROOT / "cmake/manylinux.cmake",
        "CMAKE_CXX_COMPILER": tools / "bin/c++",
        "CMAKE_CXX_COMPILER_LAUNCHER": tools / "bin/ccache",
        "CMAKE_CUDA_COMPILER": cuda / "bin/nvcc",
        "CMAKE_PREFIX_PATH": libraries,
        "FLASHCAPS_LICENCES": work / "licences",
        "heif_LIBRARY": heif,
        **{f"{name}_LIBRARY": vips for name in ("vips", "glib", "gobject")},
    }
    for name in ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS"):  # Such as -march=native.
        os.environ.pop(name, None)
    os.environ |= {
        "PATH": f"{tools}/bin:{os.environ['PATH']}",
        "CCACHE_DIR": str(environments.CACHE / "ccache"),
        "FLASHCAPS_WHEEL_LIBRARIES": str(libraries),
    }
    settings = (config_settings or {}) | {f"cmake.define.{name}": str(value) for name, value in defined.items()}
    plain = work / scikit_build.build_wheel(str(work), settings)
    give_highway_its_own_libgcc(libraries / "lib", work)
    subprocess.run(
        [
            *(sys.executable, "-m", "auditwheel", "repair", plain, "--wheel-dir", work / "repaired", "-z", "9"),
            *("--plat", "manylinux_2_28_x86_64", "--only-plat"),
            *(f"--exclude={pattern}" for pattern in NOT_BUNDLED),
        ],
        env=os.environ | {"AUDITWHEEL_LD_LIBRARY_PATH": f"{work}:{libraries}/lib:{vips.parent}:{heif.parent}"},
        check=True,
    )
    (wheel,) = (work / "repaired").iterdir()
    shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    if BUNDLES:
        with tempfile.TemporaryDirectory() as work:
            return build_self_contained(wheel_directory, config_settings, Path(work))
    if not IS_OUR_CONDA_ENVIRONMENT and not Path("/usr/include/inja").exists():
        inja = {"cmake.define.INJA_INCLUDE_DIR": str(environments.ensure("inja") / "include")}
        config_settings = inja | (config_settings or {})
    return scikit_build.build_wheel(wheel_directory, config_settings, metadata_directory)
