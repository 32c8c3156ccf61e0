"""Numbers, masks and anomalies, each once through all that a task has."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score, mean_absolute_error, r2_score, roc_auc_score

import flashcaps
from flashcaps._onnx import export_onnx
from helpers import fail, rows, run, succeed, write_npz

pytestmark = pytest.mark.usefixtures("backbone")
SMALL = {
    "numbers": ["--image-size", 56],
    "masks": ["--image-size", 56, "--steps", 120],
    "anomalies": ["--image-size", 56],
}


def scene(seed, squares, size=(56, 56)):
    """Noise with bright squares, and their mask."""
    random = np.random.default_rng(seed)
    image, mask = random.integers(0, 90, (*size, 3), np.uint8), np.zeros(size, np.uint8)
    for cell in random.permutation((size[0] // 14) * (size[1] // 14))[:squares]:
        top, left = 14 * np.array(divmod(cell, size[1] // 14)) + random.integers(0, 4, 2)
        mask[top : top + 10, left : left + 10] = 1
    image[mask > 0] += 160
    return image, mask


def put(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path)


def write_numbers(root):
    lines = ["path,count,depth,split"]
    for at in range(160):
        put(root / f"{at}.png", scene(at, at % 12)[0])
        lines.append(f"{at}.png,{at % 12},{'' if at % 7 == 0 else -1.5 * (at % 12)},{'train' if at < 100 else 'test'}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root


def write_masks(root, paint=lambda mask: mask, size=(60, 70), count=16):
    for at in range(count):
        image, mask = scene(at, 5, size)
        split = "train" if at < count - 4 else "test"
        put(root / f"{split}/images/{at}.png", image)
        put(root / f"{split}/masks/{at}.png", paint(mask))
    return root


def write_anomalies(root):
    for at in range(100):
        image, mask = scene(at, at >= 80)
        put(root / f"{'train' if at < 40 else 'test'}/{'dent' if at >= 80 else 'good'}/{at:03}.png", image)
        if at >= 80:
            put(root / f"ground_truth/dent/{at:03}_mask.png", 255 * mask)
    return root


WRITERS = {"numbers": write_numbers, "masks": write_masks, "anomalies": write_anomalies}


def train(task, data, out, *flags):
    return succeed("train", "--data", data, "--out", out, "--set", f"task={task}", *SMALL[task], *flags)


def exported(model, file):
    images = torch.from_numpy(np.array(Image.open(file).resize((56, 56)))).permute(2, 0, 1)[None] / 255
    session = onnxruntime.InferenceSession(export_onnx(model))
    found = session.run(None, {"images": images.repeat(3, 1, 1, 1).numpy()})
    return images, {output.name: values[0] for output, values in zip(session.get_outputs(), found, strict=True)}


def test_numbers(tmp_path):
    data, model = write_numbers(tmp_path / "data"), tmp_path / "run"
    held_out = train("numbers", data, model, "--precision", "fp32")["scores"]
    assert (held_out["folds"], held_out["count"]) == (5, 100)
    assert held_out["coverage"] == pytest.approx(0.91, abs=0.02)

    scored = succeed("eval", model, "--data", data, "--predictions", tmp_path / "p.csv")
    predicted = flashcaps.load(model).predict([data / f"{at}.png" for at in range(100, 160)])
    truth = np.arange(100, 160) % 12
    for row, scale, known in zip(
        scored["per_output"], (1, -1.5), (truth >= 0, np.arange(100, 160) % 7 > 0), strict=True
    ):
        values = np.array([of["values"][row["output"]] for of in predicted])[known]
        low, high = np.array([of["intervals"][row["output"]] for of in predicted])[known].T
        wanted = scale * truth[known]
        assert row["mean_error"] == pytest.approx(mean_absolute_error(wanted, values), abs=1e-4)
        assert row["r2"] == pytest.approx(r2_score(wanted, values), abs=1e-4)
        assert row["coverage"] == pytest.approx(np.mean((low <= wanted) & (wanted <= high)))
        assert row["r2_interval"][1] > row["r2"] > row["r2_interval"][0] > 0.9
        assert row["coverage"] > 0.75
    assert float(rows(tmp_path / "p.csv")[0]["count"]) == pytest.approx(predicted[0]["values"]["count"], abs=1e-4)
    assert run("predict", model, data / "1.png", "--csv").stdout.startswith("path,count,count_low,count_high,depth,")

    maps = succeed("explain", model, data / "0.png", data / "11.png", "--label", "count", "--out", tmp_path / "m.png")
    assert np.sum(maps[1]["map"]) > 2 * np.sum(maps[0]["map"])
    assert "Predicted against true" in (model / "report.html").read_text()
    outputs = exported(model, data / "100.png")[1]
    assert outputs["values"] == pytest.approx(list(predicted[0]["values"].values()), abs=0.01)
    assert outputs["intervals"] == pytest.approx(np.array(list(predicted[0]["intervals"].values())), abs=0.01)


def test_masks(tmp_path):
    data, model = (
        write_masks(tmp_path / "data", lambda mask: np.where(np.arange(70) < 3, 255, 2 * mask).astype("u1")),
        tmp_path / "run",
    )
    train("masks", data, model, "--precision", "fp32")
    scored = succeed("eval", model, "--data", data)
    listed = succeed("predict", model, data / "test/images", "--masks", tmp_path / "out")
    predicted = np.stack([Image.open(row["mask"]) for row in listed])
    truth = np.stack([Image.open(data / f"test/masks/{at}.png") for at in range(12, 16)])
    assert np.array_equal(predicted, [row["mask"] for row in flashcaps.load(model).predict(data / "test/images")])
    pairs = truth[truth != 255], predicted[truth != 255]
    assert [row["output"] for row in scored["per_output"]] == ["0", "2"]
    assert [row["iou"] for row in scored["per_output"]] == pytest.approx(jaccard_score(*pairs, average=None))
    assert scored["mean_dice"] == pytest.approx(f1_score(*pairs, average="macro"))
    # The squares are far smaller than a patch, so only the pixels can give their edges.
    assert scored["mean_iou"] > 0.8
    assert "Worst masks" in (model / "report.html").read_text()
    images, outputs = exported(model, data / "test/images/12.png")
    assert np.mean(2 * outputs["mask"] == flashcaps.load(model).predict(images)[0]["mask"]) > 0.999

    succeed("predict", model, data / "test/images", "--masks", tmp_path / "out")
    before = (data / "test/masks/12.png").read_bytes()
    assert "not replaced" in fail("predict", model, data / "test/images", "--masks", data / "test/masks")
    assert (data / "test/masks/12.png").read_bytes() == before
    twice = succeed(
        "predict", model, data / "test/images/12.png", data / "test/images/12.png", "--masks", tmp_path / "two"
    )
    assert [row["mask"].rpartition("/")[2] for row in twice] == ["12.png", "12 (2).png"]


def with_palette(mask):
    image = Image.fromarray(3 * mask)
    image.putpalette([0, 0, 0, 9, 9, 9, 200, 0, 0, 0, 0, 0])  # Two entries share a colour.
    return image


@pytest.mark.parametrize(
    "paint",
    [
        with_palette,
        lambda mask: np.array([[0, 0, 0], [200, 10, 30]], np.uint8)[mask],
        lambda mask: 1000 * mask.astype(np.uint16),
        lambda mask: 255 * mask,
    ],
    ids=["palette", "colours", "deep", "white"],
)
def test_predicted_masks_have_the_users_values(tmp_path, paint):
    data = write_masks(tmp_path / "data", paint)
    succeed("train", "--data", data, "--out", tmp_path / "run", "--image-size", 56, "--steps", 60)
    succeed("predict", tmp_path / "run", data / "test/images/12.png", "--masks", tmp_path / "out")
    ours, theirs = Image.open(tmp_path / "out/12.png"), Image.open(data / "test/masks/12.png")
    assert (ours.mode, ours.size) == (theirs.mode, theirs.size)
    assert np.mean(np.array(ours) == np.array(theirs)) > 0.9
    assert (ours.getpalette() or [])[:12] == (theirs.getpalette() or [])


def test_large_images_are_tiled(tmp_path):
    data = write_masks(tmp_path / "data", size=(120, 170), count=10)
    train("masks", data, tmp_path / "run", "--set", "tile=56")
    split_of = {(row["group"], row["split"]) for row in rows(tmp_path / "run/split.csv")}
    assert len(split_of) == 6
    predicted = np.stack([row["mask"] for row in flashcaps.load(tmp_path / "run").predict(data / "test/images")])
    truth = np.stack([Image.open(data / f"test/masks/{at}.png") for at in range(6, 10)])
    scored = succeed("eval", tmp_path / "run", "--data", data)
    assert scored["mean_iou"] == pytest.approx(
        jaccard_score(truth.ravel(), predicted.ravel(), average="macro"), abs=1e-3
    )
    assert scored["mean_iou"] > 0.75


def test_anomalies(tmp_path):
    data, model = write_anomalies(tmp_path / "data"), tmp_path / "run"
    held_out = succeed("train", "--data", data, "--out", model, "--image-size", 56, "--precision", "fp32")["scores"]
    assert (held_out["task"], held_out["count"], held_out["false_alarms"]) == ("anomalies", 40, 1 / 40)
    scored, predicted = succeed("eval", model, "--data", data), succeed("predict", model, data / "test")
    is_faulty = np.array(["dent" in row["path"] for row in predicted])
    assert scored["roc_auc"] == pytest.approx(roc_auc_score(is_faulty, [row["anomaly_score"] for row in predicted]))
    assert scored["false_alarms"] == np.mean(np.array([row["anomalous"] for row in predicted])[~is_faulty]) < 0.15
    assert min(scored["roc_auc"], scored["pixel_auc"], scored["detected"]) > 0.9
    assert scored["detected_interval"][0] < 0.9

    across, down = succeed("explain", model, data / "test/dent/080.png", "--out", tmp_path / "m.png")[0]["peak"]
    assert scene(80, 1)[1][int(56 * down), int(56 * across)] == 1
    outputs = exported(model, data / "test/dent/080.png")[1]
    assert outputs["anomaly_score"] == pytest.approx(predicted[0]["anomaly_score"], rel=0.01)
    assert outputs["anomalous"]
    succeed(
        "train", "--data", data / "test", "--out", tmp_path / "mixed", "--set", "task=anomalies", "--image-size", 56
    )
    assert {row["split"] for row in rows(tmp_path / "mixed/split.csv") if row["label"] == "anomalous"} == {"test"}
    assert succeed("eval", tmp_path / "mixed", "--data", data / "test")["count"] == 28
    assert (tmp_path / "mixed/best.safetensors").stat().st_size == pytest.approx(
        (model / "best.safetensors").stat().st_size, rel=0.01
    )


@pytest.mark.parametrize("task", WRITERS)
def test_with_its_neighbours(tmp_path, photos, task):
    data = WRITERS[task](tmp_path / "data")
    short = ["--steps", 12] if task == "masks" else []
    first = train(task, data, tmp_path / "run", *short)
    assert succeed("train", "--resume", tmp_path / "run")["scores"] == first["scores"]
    assert (
        succeed("report", tmp_path / "run", "--split", "test", "--out", tmp_path / "test.html")["metric"] != "accuracy"
    )
    again = succeed(
        "train",
        "--data",
        data,
        "--set",
        f"task={task}",
        "--weights",
        tmp_path / "run",
        "--out",
        tmp_path / "next",
        *short,
    )
    assert again["scores"]["task"] == task
    assert succeed("train", "--data", photos, "--weights", tmp_path / "run", "--out", tmp_path / "classes")[
        "cross_validation"
    ]

    folds = train(task, data, tmp_path / "cv", "--folds", 2, *short)
    assert (
        len(rows(tmp_path / "cv/predictions.csv"))
        == folds["pooled"]["count"]
        == succeed("inspect", data, "--set", f"task={task}")["splits"]["train"]
    )
    assert succeed("eval", tmp_path / "cv", "--data", data, "--split", "train")["count"] == folds["pooled"]["count"]
    assert succeed("eval", tmp_path / "cv", "--data", data)["folds"] == 0
    assert len(succeed("report", tmp_path / "cv", "--out", tmp_path / "cv.html")["groups"]) == 1
    for command in (["predict", photos, "--sort-into", tmp_path / "out"], ["eval", "--data", data, "--pairs"]):
        assert f"has learnt {task}" in fail(command[0], tmp_path / "run", *command[1:], code=2)
    assert "frozen" in fail("train", "--data", data, "--set", f"task={task}", "--model", "cnn", code=2)


@pytest.mark.parametrize("task", ["numbers", "masks"])
def test_a_stopped_run_goes_on_to_the_same_model(tmp_path, task):
    settings = {"data": WRITERS[task](tmp_path / "data"), "task": task, "image_size": 56, "steps": 12, "quiet": True}
    whole = flashcaps.train(out=tmp_path / "whole", **settings)
    with pytest.raises(ZeroDivisionError):
        flashcaps.train(out=tmp_path / "cut", on_epoch=lambda _: 1 / 0, **settings)
    assert flashcaps.train(resume=tmp_path / "cut", quiet=True)["scores"] == whole["scores"]


def test_the_task_is_recognised(tmp_path):
    def task_of(data, *flags):
        summary = succeed("inspect", data, *flags)
        return summary["task"], summary["classes"]

    masks = write_masks(tmp_path / "masks")
    assert task_of(masks) == task_of(masks / "train") == ("masks", ["0", "1"])
    anomalies = write_anomalies(tmp_path / "anomalies")
    assert task_of(anomalies)[0] == task_of(anomalies / "train")[0] == "anomalies"
    assert task_of(anomalies / "test")[0] == "label"

    data = write_numbers(tmp_path / "numbers")
    assert task_of(data, "--set", "task=numbers", "--set", "labels_key=depth,count") == ("numbers", ["depth", "count"])
    (data / "labels.csv").write_text("path;weight\n" + "".join(f"{at}.png;{at},5\n" for at in range(160)))
    assert task_of(data) == ("numbers", ["weight"])
    (data / "labels.csv").write_text("path,label\n" + "".join(f"{at}.png,{7 * (at // 2)}\n" for at in range(160)))
    message = fail("inspect", data)
    assert "task=numbers" in message
    assert "layout=csv" in message
    assert task_of(data, "--set", "task=numbers", "--set", r"label_pattern=(\d+)\.png") == ("numbers", ["value"])
    images = np.stack([scene(at, 1)[0] for at in range(20)])
    assert task_of(write_npz(tmp_path / "a.npz", x=images, y=np.arange(40).reshape(20, 2) / 7)) == (
        "numbers",
        ["value1", "value2"],
    )


def test_faulty_targets_are_named(tmp_path):
    masks = write_masks(tmp_path / "masks")
    shutil.copytree(masks / "train/masks", masks / "train/labels")
    assert "two masks" in fail("inspect", masks, "--set", "task=masks")
    put(masks / "train/masks/3.png", np.zeros((30, 35), np.uint8))
    message = fail("inspect", masks, "--set", "task=masks", "--set", "labels_key=masks/")
    assert "train/masks/3.png is 30x35" in message

    data = write_numbers(tmp_path / "numbers")
    table = (data / "labels.csv").read_text()
    for cells, cause in (('"1,500",', "1,500"), ("many,", "many"), (",", "has no number")):
        (data / "labels.csv").write_text(table.replace("\n0.png,0,", f"\n0.png,{cells}"))
        message = fail("inspect", data, "--set", "task=numbers")
        assert cause in message
        assert "0.png" in message


@pytest.mark.parametrize("form", ["{},500.5", "{}.500,5", "{} 500", "${}", "{} kg"])
def test_a_column_of_dressed_numbers_is_not_lost_in_silence(tmp_path, form):
    for at in range(12):
        put(tmp_path / f"{at}.png", np.full((16, 16), 9 * at, np.uint8))
    lines = [f'{at}.png,{1.25 * at},"{form.format(1 + 7 * at % 11)}"' for at in range(12)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,age,price", *lines]))
    assert "write it plainly" in fail("inspect", tmp_path, "--set", "task=numbers")
    assert succeed("inspect", tmp_path, "--set", "task=numbers", "--set", "labels_key=age")["task"] == "numbers"


def test_numbers_that_mean_nothing_are_not_learnt(tmp_path):
    """A group's images are alike and share their number, so a fold that parted them would know it."""
    images = np.stack([np.roll(scene(at // 4, 6)[0], at % 4, 0) for at in range(120)])
    values = np.random.default_rng(0).normal(size=30).repeat(4)
    data = write_npz(tmp_path / "data.npz", x=images, y=values, group=np.arange(120) // 4)
    assert train("numbers", data, tmp_path / "run")["scores"]["r2"] < 0.25
    assert json.loads((tmp_path / "run/score.json").read_text())["mean_error"] > 0.5
