"""The cache notices damage, keeps nothing twice, and stays within its size."""

import shutil

import numpy as np
import pytest

import flashcaps
from helpers import TINY, fail, patterns, succeed, write_folders, write_npz

IMAGES, LABELS = patterns(40, side=64, channels=3)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHCAPS_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_files_that_went_missing_are_unpacked_again(cache, tmp_path):
    write_folders(tmp_path / "data", IMAGES, LABELS)
    archive = shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    expected = succeed("inspect", archive)
    next(cache.rglob("0003.png")).unlink()
    assert succeed("inspect", archive) == expected


@pytest.mark.parametrize("layout", ["folders", "npz"])
def test_damaged_pixels_are_read_again(cache, fashion_run, tmp_path, layout):
    write_folders(tmp_path / "folders", IMAGES, LABELS)
    data = tmp_path / "folders" if layout == "folders" else write_npz(tmp_path / "data.npz", x=IMAGES, y=LABELS)
    succeed("embed", fashion_run, "--data", data, "--out", tmp_path / "before.npy")
    with max(cache.rglob("*"), key=lambda path: path.stat().st_size).open("r+b") as file:
        file.seek(50_000)
        file.write(bytes(9000))
    succeed("embed", fashion_run, "--data", data, "--out", tmp_path / "after.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "after.npy"), np.load(tmp_path / "before.npy"))


def test_an_array_rewritten_through_a_memory_map(cache, tmp_path):
    np.save(tmp_path / "labels.npy", LABELS)
    images = np.lib.format.open_memmap(tmp_path / "images.npy", "w+", np.uint8, IMAGES.shape)
    # The second write to a page that is still dirty changes none of the file's times.
    for value in (7, 9):
        images[:] = value
        assert succeed("inspect", tmp_path / "images.npy")["value_range"] == [value, value]


def test_arrays_are_kept_once_and_asked_for_when_gone(cache, tmp_path):
    flashcaps.train((IMAGES, LABELS), out=tmp_path / "run", model="cnn", width=4, steps=1)
    assert IMAGES.nbytes < size_of(cache) < 1.1 * IMAGES.nbytes
    shutil.rmtree(cache)
    assert "give them again" in fail("train", "--resume", tmp_path / "run")
    assert flashcaps.train((IMAGES, LABELS), resume=tmp_path / "run")["steps"] == 1


def test_another_command_does_not_evict_a_running_ones_data(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHCAPS_DATA_GIB", "0")
    other = write_npz(tmp_path / "other.npz", x=IMAGES, y=LABELS)
    kept = []

    def meanwhile(_):
        succeed("inspect", other)
        kept.append(len(list(cache.glob("arrays/*/images.npy"))))

    flashcaps.train((IMAGES, LABELS), out=tmp_path / "run", model="cnn", width=4, steps=1, on_epoch=meanwhile)
    meanwhile(None)
    assert kept == [1, 0]


def test_prunes_what_has_gone_unused_for_longest(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHCAPS_DATA_GIB", str(2.5 * IMAGES.nbytes / 2**30))
    (cache / "images").mkdir(parents=True)
    (cache / "images/mine.png").write_text("The user's own")
    for name in "abac":
        if not (tmp_path / f"{name}.npz").exists():
            write_npz(tmp_path / f"{name}.npz", x=IMAGES, y=LABELS)
        succeed("inspect", tmp_path / f"{name}.npz")
    assert sorted(path.name for path in cache.glob("unpacked/*/*/*.npz")) == ["a.npz", "c.npz"]
    monkeypatch.setenv("FLASHCAPS_DATA_GIB", "0")
    succeed("train", "--data", tmp_path / "b.npz", "--out", tmp_path / "run", "--steps", 1, *TINY)
    assert [path.name for path in cache.glob("unpacked/*/*/*.npz")] == ["b.npz"]
    assert (cache / "images/mine.png").exists()
    monkeypatch.setenv("FLASHCAPS_DATA_GIB", "20 GB")
    assert "must be a number" in fail("inspect", tmp_path / "a.npz", code=2)
