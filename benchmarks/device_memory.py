"""Measures the peak memory of a step of em-capsnet on the plain operators, which the tests' stand-in accelerator runs.

Its memory is the host's, so the peak is that of the process, less what it held before. The larger size takes minutes.
"""

import tempfile
from pathlib import Path

import torch

import flashcaps
from flashcaps.check.speed import MOST_MIB, write_noise
from memory import release_freed_blocks, resident_mib


def main() -> None:
    release_freed_blocks()
    torch.ops.load_library(str(Path(flashcaps.__file__).parent.parent / "tests/libflashcaps_stand_in.so"))
    print("| 128 images of | Peak |\n| --- | --- |")
    for side in MOST_MIB:
        with tempfile.TemporaryDirectory() as name:
            data = write_noise(Path(name, "noise.npz"), (side, side), train=128)
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            before = resident_mib("VmRSS")
            settings = flashcaps.Settings(model="em-capsnet", steps=1, device="standin", val_fraction=0)
            flashcaps.train(data, out=Path(name, "run"), quiet=True, **settings)
        print(f"| {side}×{side} | {resident_mib('VmHWM') - before:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
