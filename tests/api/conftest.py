import numpy as np
import pytest

from helpers import SHIRT_NAMES, TINY, sample_images, succeed, write_npz


@pytest.fixture(scope="session")
def shirts(tmp_path_factory):
    """Two classes that are hard to tell apart, with a validation and a test split."""
    images, labels = map(np.concatenate, zip(sample_images("train"), sample_images("t10k"), strict=True))
    images, labels = images[labels % 6 == 0], SHIRT_NAMES[labels[labels % 6 == 0] // 6]
    order = np.random.default_rng(0).permutation(len(labels))
    parts = dict(zip(("train", "val", "test"), np.split(order, [200, 300]), strict=True))
    arrays = {f"{kind}_{split}": x[at] for kind, x in {"x": images, "y": labels}.items() for split, at in parts.items()}
    return write_npz(tmp_path_factory.mktemp("data") / "shirts.npz", **arrays)


@pytest.fixture(scope="session")
def shirt_run(shirts, tmp_path_factory):
    return succeed("train", "--data", shirts, "--out", tmp_path_factory.mktemp("run"), "--steps", 40, *TINY)["run"]
