"""The same images, however they are kept, give the same scores."""

import bz2
import gzip
import pickle
import shutil
import struct

import numpy as np
import pytest
from safetensors.torch import load_file
from scipy.io import savemat

from helpers import NARROW, fail, patterns, run, score_table, succeed, write_folders, write_idx, write_npz

IMAGES, LABELS = patterns(24, classes=3, side=32, channels=3)
PLANES = IMAGES.transpose(0, 3, 1, 2)
ROWS = PLANES.reshape(24, -1)
COLUMNS = IMAGES.transpose(1, 2, 3, 0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("model")
    data = write_npz(root / "other.npz", x=255 - IMAGES[::-1], y=LABELS)
    succeed("train", "--data", data, "--out", root / "run", "--steps", 3, "--val-fraction", 0, *NARROW)
    return root / "run"


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    return succeed("eval", model, "--data", write_idx(tmp_path_factory.mktemp("idx"), IMAGES, LABELS))


def folders(name="{label}/{index}.png"):
    def write(root):
        write_folders(root, IMAGES, LABELS, name)
        return root

    return write


def archive(kind, inner=None):
    def write(root):
        (inner or folders())(root / "wrapper" / "photos")
        return shutil.make_archive(root / "photos", kind, root / "wrapper")

    return write


def npz(**arrays):
    return lambda root: write_npz(root / "data.npz", **arrays)


def npy_pair(root, images=IMAGES):
    np.save(root / "images.npy", images)
    np.save(root / "labels.npy", LABELS)
    return root / "images.npy"


def npy_each(root):
    for index, label in enumerate(LABELS):
        (root / str(label)).mkdir(exist_ok=True)
        np.save(root / f"{label}/{index}.npy", PLANES[index])
    return root


def mat(name="data.mat", compress=False, **arrays):
    def write(root):
        savemat(root / name, arrays, do_compression=compress)
        return root / name

    return write


def cifar_binary(name, label_bytes):
    def write(root):
        root.mkdir(parents=True, exist_ok=True)
        labels = np.stack([7 + 0 * LABELS, LABELS][-label_bytes:], 1).astype(np.uint8)
        (root / name).write_bytes(np.hstack([labels, ROWS]).tobytes())
        return root

    return write


def python2_batch(rows, labels):
    """The opcodes with which Python 2 wrote CIFAR: strings are bytes, and memos count from 1."""
    return (
        b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\nq\x04K\x00\x85U\x01b"
        b"\x87Rq\x05(K\x01M" + struct.pack("<H", len(rows)) + b"M\x00\x0c\x86cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87R"
        b"q\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + struct.pack("<I", rows.size)
        + rows.tobytes()
        + b"tbU\x06labelsq\x08]q\x09("
        + b"".join(b"K" + bytes([label]) for label in labels)
        + b"eu."
    )


def cifar_python2(root):
    for number, part in enumerate((slice(10), slice(10, None)), 1):
        (root / f"data_batch_{number}").write_bytes(python2_batch(ROWS[part], LABELS[part]))
    return root


def pickled(protocol, name="data.pkl", pack=bytes):
    def write(root):
        (root / name).write_bytes(pack(pickle.dumps({b"data": ROWS, b"labels": list(LABELS), "mean": 0.5}, protocol)))
        return root / name

    return write


def path_table(root):
    paths = write_folders(root, IMAGES, LABELS, "all/{index}.png")
    (root / "list.csv").write_text("path,label\n" + "".join(f"{p},{y}\n" for p, y in zip(paths, LABELS, strict=True)))
    return root / "list.csv"


def competition(root):
    write_folders(root, IMAGES, LABELS, "train/{index}.png")
    write_folders(root, IMAGES[:2], LABELS[:2], "test/{index}.png")
    (root / "train.csv").write_text("id,label\n" + "".join(f"{index},{label}\n" for index, label in enumerate(LABELS)))
    (root / "test.csv").write_text("id\n0\n1\n")
    return root


LAYOUTS = {
    "folders": folders(),
    "nested folders": folders("{label}/day {index}/a.png"),
    "split folders": folders("Training/{label}/{index}.png"),
    "Tiny ImageNet": folders("train/{label}/images/{index}.png"),
    "npy in folders": npy_each,
    **{kind: archive(kind) for kind in ("zip", "tar", "gztar", "bztar", "xztar")},
    "Keras": npz(x_train=IMAGES, y_train=LABELS),
    "MedMNIST": npz(train_images=IMAGES, train_labels=LABELS[:, None]),
    "unnamed": npz(arr_0=PLANES, arr_1=LABELS),
    "ImageNet32": npz(data=ROWS, labels=LABELS, mean=ROWS.mean(0)),
    "one-hot": npz(x=IMAGES, y=np.eye(3)[LABELS]),
    "text labels": npz(x=IMAGES, y=LABELS.astype(str)),
    "floats to 1": npz(x=IMAGES / 255, y=LABELS.astype(np.float16)),
    "floats to 255": npz(x=IMAGES.astype(np.float16), y=LABELS),
    "wide integers": npz(x=IMAGES.astype(np.int64), y=LABELS),
    "big-endian": npz(x=(IMAGES.astype(int) * 257).astype(">u2"), y=LABELS.astype(">i2")),
    "npy": npy_pair,
    "npy folder": lambda root: npy_pair(root, np.asfortranarray(IMAGES)).parent,
    "mat": mat(images=COLUMNS, labels=LABELS),
    "compressed mat": mat(compress=True, XTrain=IMAGES.astype(float), YTrain=LABELS[:, None], note="text"),
    "CIFAR-10": cifar_binary("data_batch_1.bin", 1),
    "CIFAR-100": archive("gztar", cifar_binary("train.bin", 2)),
    "CIFAR in Python 2": cifar_python2,
    **{f"pickle {protocol}": pickled(protocol) for protocol in (2, 3, 4, 5)},
    "gzipped pickle": pickled(4, "data.pkl.gz", gzip.compress),
    "bzipped pickle": pickled(4, "data.pkl.bz2", bz2.compress),
    "CSV of paths": path_table,
    "CSV of names": competition,
}


def assert_same_score(score, expected):
    """The ROC AUC depends on the order of all scores, and so on nearly every pixel."""
    assert score["confusion_matrix"] == expected["confusion_matrix"]
    assert score["per_class"] == expected["per_class"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_same_score(model, expected, tmp_path, layout):
    assert_same_score(succeed("eval", model, "--data", LAYOUTS[layout](tmp_path)), expected)


def test_the_python2_batch_is_a_real_pickle():
    assert (pickle.loads(python2_batch(ROWS, LABELS), encoding="bytes")[b"data"] == ROWS).all()


@pytest.mark.parametrize(("axes", "pixels"), [("nchw", ROWS), ("nhwc", IMAGES.reshape(24, -1))])
@pytest.mark.parametrize("header", ["", "label," + ",".join(f"pixel{i}" for i in range(3072))], ids=["bare", "named"])
def test_pixel_table(model, expected, tmp_path, axes, pixels, header):
    np.savetxt(tmp_path / "pixels.csv", np.column_stack([LABELS, pixels]), "%d", ",", header=header, comments="")
    assert "--set axes=" in fail("inspect", tmp_path / "pixels.csv")
    assert_same_score(succeed("eval", model, "--data", tmp_path / "pixels.csv", "--set", f"axes={axes}"), expected)


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
def test_large_images_train_the_same_weights_from_files_and_arrays(tmp_path, resize):
    images, labels = patterns(12, classes=2, side=90, channels=3)
    images, labels = images[np.argsort(labels, stable=True), :70], np.sort(labels)
    write_folders(tmp_path / "files", images, labels)
    for data in (tmp_path / "files", write_npz(tmp_path / "array.npz", x=images, y=labels)):
        succeed("train", "--data", data, "--out", f"{data}.run", "--steps", 2, "--set", f"resize={resize}", *NARROW)
    first, second = (tmp_path / f"{name}.run/last.safetensors" for name in ("files", "array.npz"))
    one, other = load_file(first), load_file(second)
    assert [name for name in one if not one[name].equal(other[name])] == ["provenance.names"]
    of_files, of_array = (succeed("predict", first, tmp_path / name) for name in ("files", "array.npz"))
    assert (score_table(of_files) == score_table(of_array)).all()


@pytest.mark.parametrize("images", [IMAGES, PLANES, IMAGES / 255, IMAGES[0], PLANES[0]], ids=lambda x: str(x.shape))
def test_predicts_arrays_as_files(model, tmp_path, images):
    write_folders(tmp_path / "files", IMAGES, LABELS, "{index:02}.png")
    np.save(tmp_path / "query.npy", images)
    predictions = succeed("predict", model, tmp_path / "query.npy")
    expected = score_table(succeed("predict", model, tmp_path / "files"))[: 24 if images.ndim == 4 else 1]
    np.testing.assert_allclose(score_table(predictions), expected, atol=1e-5)
    assert predictions[-1]["path"].endswith("query.npy[23]" if images.ndim == 4 else "query.npy")


def test_svhn_calls_ten_zero(tmp_path):
    for split in ("train", "test", "extra"):
        savemat(tmp_path / f"{split}_32x32.mat", {"X": COLUMNS, "y": np.array([10, 1, 1], np.uint8)[LABELS, None]})
    summary = succeed("inspect", tmp_path)
    assert (summary["classes"], summary["class_counts"]) == (["0", "1"], {"train": [8, 16], "test": [8, 16]})


def test_cifar_names_its_classes(tmp_path):
    binary = cifar_binary("data_batch_1.bin", 1)(tmp_path / "binary")
    (binary / "batches.meta.txt").write_text("ship\ncat\ndog\n\n")
    (cifar_python2(tmp_path) / "batches.meta").write_bytes(pickle.dumps({b"label_names": [b"ship", b"cat", b"dog"]}, 2))
    assert succeed("inspect", binary)["classes"] == succeed("inspect", tmp_path)["classes"] == ["ship", "cat", "dog"]


def test_tiny_imagenet_lists_its_validation_labels(tmp_path):
    write_folders(tmp_path, IMAGES, LABELS, "train/n{label}/images/{index}.JPEG")
    for split in ("val", "test"):
        write_folders(tmp_path, IMAGES[:3], LABELS[:3], split + "/images/{index}.JPEG")
    (tmp_path / "val/val_annotations.txt").write_text("0.JPEG\tn2\t0\t9\n1.JPEG\tn2\t0\t9\n2.JPEG\tn0\t0\t9\n")
    assert succeed("inspect", tmp_path)["class_counts"] == {"train": [8, 8, 8], "val": [1, 0, 2]}
    assert "3 images, such as test/images/0.JPEG" in run("inspect", tmp_path).stderr


def test_arrays_without_a_split_s_name_are_for_training(tmp_path):
    data = write_npz(tmp_path / "data.npz", X=IMAGES, y=LABELS, groups=LABELS, X_test=IMAGES[:3], y_test=LABELS[:3])
    summary = succeed("inspect", data)
    assert (summary["splits"], summary["groups"]) == ({"train": 24, "test": 3}, 3)


@pytest.mark.parametrize(("name", "save"), [("{}/{}.npy", np.save), ("kmnist-{}-{}.npz", np.savez)])
def test_a_file_for_each_array(tmp_path, name, save):
    for split, count in (("train", 24), ("test", 3)):
        for key, array in (("imgs", IMAGES), ("labels", LABELS)):
            (tmp_path / name.format(split, key)).parent.mkdir(exist_ok=True)
            save(tmp_path / name.format(split, key), array[:count])
    assert succeed("inspect", tmp_path)["splits"] == {"train": 24, "test": 3}


def test_predicts_rows_as_long_as_the_training_images(tmp_path):
    rows = IMAGES[..., 0].reshape(24, -1)
    data = write_npz(tmp_path / "data.npz", x=rows, y=LABELS)
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, "--image-size", 16, *NARROW)
    np.save(tmp_path / "query.npy", rows[:5])
    assert len(succeed("predict", tmp_path / "run", tmp_path / "query.npy")) == 5


def test_a_model_remembers_keys_and_axes(tmp_path):
    data = write_npz(tmp_path / "odd.npz", scan=IMAGES.transpose(2, 0, 3, 1), mask=IMAGES, finding=LABELS)
    assert "finding [24]" in fail("inspect", data)
    keys = ["--set", "images_key=scan", "--set", "labels_key=finding", "--set", "axes=wnch"]
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, *keys, *NARROW)
    usual = write_npz(tmp_path / "usual.npz", x=IMAGES, y=LABELS)
    assert succeed("eval", tmp_path / "run", "--data", data) == succeed("eval", tmp_path / "run", "--data", usual)


def changed(array, index, value):
    array = array.astype(type(value))
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": changed(IMAGES, (5, 0, 0, 0), np.nan)}, "data.npz:x[5] holds NaN"),
        ({"y": changed(LABELS, 3, np.nan)}, "data.npz:y[3] is NaN"),
        ({"y": changed(LABELS, 3, 0.5)}, "not a whole number"),
        ({"y": changed(np.eye(3)[LABELS], (0, 1), 1.0)}, "several labels"),
        ({"y": changed(LABELS, 3, np.nan).astype(str)}, "missing value"),
        ({"y": LABELS.astype(object)}, "holds objects"),
        ({"y": LABELS[:7]}, "24 images, but data.npz:y holds 7"),
        ({"x": IMAGES.astype(complex)}, "real numbers"),
        ({"x": np.zeros((24, 20, 30, 40), np.uint8)}, "--set axes="),
        ({"x": np.zeros((24, 200))}, "200 values an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_names_what_is_wrong_with_an_array(tmp_path, arrays, cause):
    assert cause in fail("inspect", npz(**{"x": IMAGES, "y": LABELS} | arrays)(tmp_path))


@pytest.mark.parametrize("layout", ["Keras", "npy", "mat", "compressed mat", "pickle 4", "zip", "gztar", "xztar"])
def test_refuses_a_truncated_file(tmp_path, layout):
    path = tmp_path / LAYOUTS[layout](tmp_path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "truncated" in fail("inspect", path)


def test_a_pickle_never_runs(tmp_path):
    class Command:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "data.pkl").write_bytes(pickle.dumps({"data": Command()}))
    assert 'asks to run "_io.open"' in fail("inspect", tmp_path / "data.pkl")
    assert not (tmp_path / "ran").exists()
