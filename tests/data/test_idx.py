import gzip

import numpy as np
import pytest

from helpers import SAMPLE, fail, idx_bytes, patterns, succeed, write_idx

IMAGES, LABELS = patterns(12)


def test_describes_the_sample():
    summary = succeed("inspect", SAMPLE)
    assert summary["splits"] == {"train": 1600, "test": 400}
    assert summary["classes"][:2] == ["T-shirt/top", "Trouser"]


@pytest.mark.parametrize(
    ("name", "pack"), [("train-{}.idx{}-ubyte", bytes), ("raw/train-{}-idx{}-ubyte.gz", gzip.compress)]
)
def test_reads_the_usual_spellings(tmp_path, name, pack):
    for kind, dims, array in (("images", 3, IMAGES), ("labels", 1, LABELS)):
        path = tmp_path / "saved" / name.format(kind, dims)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pack(idx_bytes(array)))
    saved, clean = (
        succeed("inspect", data) for data in (tmp_path / "saved", write_idx(tmp_path / "a", IMAGES, LABELS))
    )
    assert {key for key in clean if saved[key] != clean[key]} <= {"reading", "examples"}  # These name the files.


def test_labels_need_not_start_at_zero(tmp_path):
    assert succeed("inspect", write_idx(tmp_path, IMAGES, 9 + LABELS))["classes"] == ["9", "10", "11", "12"]


def test_class_names_as_windows_saves_them(tmp_path):
    (write_idx(tmp_path, IMAGES, LABELS) / "classes.txt").write_bytes("\ufeffé\r\nb \r\nc\r\nd\r\n\r\n".encode())
    assert succeed("inspect", tmp_path)["classes"] == ["é", "b", "c", "d"]


def with_wrong_checksum(packed):
    return packed[:-8] + bytes([packed[-8] ^ 1]) + packed[-7:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (idx_bytes(IMAGES)[:-1], "truncated"),
        (gzip.compress(idx_bytes(IMAGES))[:-4], "truncated"),
        (with_wrong_checksum(gzip.compress(idx_bytes(IMAGES))), "corrupt"),
        (idx_bytes(IMAGES) + b"x", "more data than its header"),
        (b"<html>Not Found</html>", "not an IDX file"),
        (b"\0\0\x08\x03" + b"\x7f" * 12, "impossible shape"),
        (idx_bytes(IMAGES[:5]), "5 images, but"),
        (idx_bytes(np.full(IMAGES.shape, np.nan, np.float32)), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_names_what_is_wrong(tmp_path, content, cause):
    (write_idx(tmp_path, IMAGES, LABELS) / "train-images-idx3-ubyte").write_bytes(content)
    assert cause in fail("inspect", tmp_path)


def test_names_what_is_missing(tmp_path):
    assert "No such file" in fail("inspect", tmp_path / "nowhere")
    assert "found no data set" in fail("inspect", tmp_path)
    (write_idx(tmp_path, IMAGES, LABELS) / "train-labels-idx1-ubyte").unlink()
    assert "no labels file" in fail("inspect", tmp_path)
