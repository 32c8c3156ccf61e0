"""An outside C++ program, against an installed copy."""

import subprocess
from pathlib import Path

import pytest

import flashcaps
from helpers import EXAMPLES, sample_images, succeed, write_folders


def output_of(*words):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
def test_find_package_serves_the_example(fashion_run, data, tmp_path):
    output_of("cmake", "--install", Path(flashcaps.__file__).parent.parent, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    output_of("cmake", "-S", EXAMPLES / "cpp", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}", "-GNinja")
    output_of("cmake", "--build", tmp_path / "build")
    assert str(prefix) in output_of("ldd", tmp_path / "build/classify")

    images, labels = sample_images("t10k")
    paths = [tmp_path / path for path in write_folders(tmp_path, images[:8], labels[:8])]
    lines = output_of(tmp_path / "build/classify", fashion_run, *paths).splitlines()
    for line, ours in zip(lines, succeed("predict", fashion_run, *paths), strict=True):
        label, score, probability, unknown = line.split("\t")
        assert float(probability) == pytest.approx(ours["probabilities"][label], abs=1e-4)
        assert int(unknown) == ours["unknown"]
        assert (label, float(score)) == (ours["label"], pytest.approx(ours["scores"][label], abs=1e-5))

    shipped = ["--weights", "tiny-imagenet", "--steps", 1, "--limit", 20]
    output_of(prefix / "bin/flashcaps", "train", "--data", data, "--out", tmp_path / "run", *shipped)
