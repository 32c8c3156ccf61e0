"""Stopped folders of folds resume, and still hold each image out once. Never regenerate these files."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from helpers import sample_images, succeed, write_npz


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("folds-v*")), ids=lambda path: path.name)
def test_folds_resume(stored, tmp_path):
    images, labels = sample_images("train")
    data = write_npz(tmp_path / "sample.npz", x=images[:60], y=labels[:60] % 2)
    run = shutil.copytree(stored, tmp_path / "run")
    result = succeed("train", "--resume", run, "--data", data)
    assert sorted(pd.read_csv(result["predictions"])["path"]) == sorted(f"sample.npz:x[{at}]" for at in range(60))
    assert len(result["folds"]) == 4
    assert (run / "fold-2/split.csv").read_text() == (stored / "fold-2/split.csv").read_text()
