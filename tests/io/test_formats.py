"""Files that need more than their usual decoder, and those that stay unread."""

import pickle
import struct

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from flashcaps import _native
from helpers import fail, idx_bytes, patterns, run, score_table, succeed, write_npz

IMAGES, LABELS = patterns(12, side=28)


def read(path):
    return _native.read_image(str(path)).numpy()


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_packed_tiff(tmp_path, bits):
    values = np.random.default_rng(0).integers(1 << bits, size=(5, 7), dtype=np.uint16)
    rows = np.packbits((values[..., None] >> np.arange(bits)[::-1] & 1).reshape(5, -1), axis=1).tobytes()
    tags = {256: 7, 257: 5, 258: bits, 259: 1, 262: 1, 273: 8, 274: 3, 277: 1, 278: 5, 279: len(rows)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(rows))
    (tmp_path / "a.tif").write_bytes(header + rows + struct.pack("<H", len(tags)) + entries + bytes(4))
    np.testing.assert_array_equal(read(tmp_path / "a.tif")[..., 0], np.rot90(values, 2))


@pytest.mark.parametrize(("dtype", "bands"), [("u1", 3), (">u2", 5), ("f4", 4)])
def test_tiles_of_separate_bands(tmp_path, dtype, bands):
    planes = np.random.default_rng(0).integers(250, size=(bands, 37, 21)).astype(dtype)
    options = {"tile": (16, 16), "planarconfig": "separate", "compression": "zlib", "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", planes, byteorder=">" if dtype[0] == ">" else "<", **options)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), planes.transpose(1, 2, 0))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, progressive):
    Image.fromarray(patterns(1, side=90, channels=3)[0][0]).save(tmp_path / "a.jpg", progressive=progressive)
    whole, expected = (tmp_path / "a.jpg").read_bytes(), read(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes(whole[:-2])
    np.testing.assert_array_equal(read(tmp_path / "a.jpg"), expected)
    (tmp_path / "a.jpg").write_bytes(whole[:-200])
    with pytest.raises(ValueError, match="truncated"):
        read(tmp_path / "a.jpg")


def test_mpo_gives_its_first_picture(fashion_run, tmp_path):
    first, second = (Image.fromarray(image.squeeze()) for image in IMAGES[:2])
    first.save(tmp_path / "a.mpo", save_all=True, append_images=[second])
    first.save(tmp_path / "b.jpg")
    np.testing.assert_allclose(*score_table(succeed("predict", fashion_run, tmp_path)), atol=1e-6)


def test_a_decoder_s_own_reason_is_given(fashion_run, tmp_path):
    Image.fromarray(IMAGES[0].squeeze()).save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes().replace(b"\xff\xc0", b"\xff\xc5"))
    assert "Unsupported JPEG process" in fail("predict", fashion_run, tmp_path / "a.jpg")


def emnist(root):
    (root / "emnist-digits-train-images-idx3-ubyte").write_bytes(idx_bytes(IMAGES[..., 0].transpose(0, 2, 1)))
    (root / "emnist-digits-train-labels-idx1-ubyte").write_bytes(idx_bytes(LABELS))
    return root


def transposed_pickle(root):
    planes = np.ascontiguousarray(IMAGES.repeat(3, 3).transpose(0, 3, 1, 2))
    (root / "a.pkl").write_bytes(pickle.dumps({"images": planes.transpose(0, 2, 3, 1), "labels": LABELS}, 5))
    return root / "a.pkl"


def hdf5(root):
    with h5py.File(root / "a.h5", "w") as file:
        file.create_dataset("train/images", data=(IMAGES * np.uint16(257)).astype(">u2"), compression="gzip")
        file["train/labels"] = [str(label) for label in LABELS]
        file["version"] = 3
    return root / "a.h5"


def test_names_a_plug_in_of_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("images", data=IMAGES, compression="lzf")
        file["labels"] = LABELS
    assert 'plug-in "lzf", which is not read; save it again from h5py' in fail("inspect", tmp_path / "a.h5")


def hdf5_pair(root):
    for key, values in {"x": IMAGES, "y": LABELS}.items():
        with h5py.File(root / f"scans_split_train_{key}.h5", "w") as file:
            file[key] = values
    return root


@pytest.mark.parametrize("write", [emnist, transposed_pickle, hdf5, hdf5_pair])
def test_same_pixels_as_plain_arrays(fashion_run, tmp_path, write):
    (tmp_path / "data").mkdir()
    found = []
    for data in (write(tmp_path / "data"), write_npz(tmp_path / "plain.npz", x=IMAGES, y=LABELS)):
        succeed("embed", fashion_run, "--data", data, "--out", tmp_path / "rows.npy")
        found.append((np.load(tmp_path / "rows.npy"), succeed("inspect", data)["class_counts"]))
    np.testing.assert_allclose(found[0][0], found[1][0], atol=1e-5)
    assert found[0][1] == found[1][1]


def test_says_how_to_convert_what_stays_unread(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train-0.parquet").write_bytes(b"PAR1")
    assert all("read_parquet" in fail("inspect", tmp_path / name) for name in ("data", "data/train-0.parquet"))
    savemat(tmp_path / "a.mat", {"data": {"images": IMAGES, "labels": LABELS}})
    assert "'-struct'" in fail("inspect", tmp_path / "a.mat")
    for name in ("scans/a/1.dcm", "scans/b/IM0001"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(bytes(128) + b"DICM" + bytes(40))
    assert "none of the 2 images can be read" in fail("inspect", tmp_path / "scans")
    assert "dcmj2pnm" in run("inspect", tmp_path / "scans").stderr
    (tmp_path / "a.h5").write_bytes(hdf5(tmp_path).read_bytes()[:3000])
    assert "truncated" in fail("inspect", tmp_path / "a.h5")
