"""Each data set here has classes that one warp turns into each other, and the others leave alone."""

import numpy as np

from helpers import run, settings, succeed, write_idx

# Not square, so that a warp which mixed up the axes' scales would show.
ROWS, COLUMNS = np.mgrid[-11.5:12, -15.5:16]


def accuracies(folder, drawings):
    """{warp: {strength: accuracy}} of a CNN that has learnt to tell the drawings apart."""
    labels = np.arange(100, dtype=np.int32) % len(drawings)
    noise = np.random.default_rng(0).uniform(0, 30, (100, *ROWS.shape))
    data = write_idx(folder / "data", (220 * np.array(drawings)[labels] + noise).astype(np.uint8), labels)
    chosen = settings(model="cnn", width=8, steps=80, batch_size=16, shift=0.3, val_fraction=0)
    succeed("train", "--data", data, "--out", folder / "run", *chosen)
    arguments = ["eval", folder / "run", "--data", data, "--split", "all", "--robustness"]
    result = succeed(*arguments)["robustness"]
    assert succeed(*arguments, "--batch-size", 7)["robustness"] == result
    assert all(f"\n{warp} " in run(*arguments, "--limit", 2).stdout for warp in ("rotate", "shear"))
    return {warp: {row["strength"]: row["accuracy"] for row in series} for warp, series in result.items()}


def stripes(degrees):
    return np.sin(ROWS * np.cos(np.radians(degrees)) + COLUMNS * np.sin(np.radians(degrees))) / 2 + 0.5


def test_rotating_and_shearing_turn_stripes(tmp_path):
    scores = accuracies(tmp_path, [stripes(degrees) for degrees in (0, 45, 90, 135)])
    assert scores["rotate"][10] > 0.9
    assert scores["rotate"][45] < 0.1
    # Level stripes alone are unmoved by a shear, and a slanted one stays nearest its class in one direction.
    assert scores["shear"][10] > 0.9
    assert 0.25 <= scores["shear"][50] < 0.7
    assert min(scores["shift"][0.1], scores["scale"][0.9], scores["scale"][1.2]) > 0.9


def test_scaling_alone_changes_a_disc(tmp_path):
    scores = accuracies(tmp_path, [np.hypot(ROWS, COLUMNS) < radius for radius in (4, 6.5)])
    assert scores["scale"][0.6] == scores["scale"][1.5] == 0.5
    assert min(*scores["rotate"].values(), scores["shift"][0.2], scores["scale"][0.9]) > 0.9
