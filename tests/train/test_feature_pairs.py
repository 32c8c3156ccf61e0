"""Each two features, on 30 images, work together or are refused before any work."""

import itertools
import shutil
import zlib
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import flashcaps
from helpers import patterns, run, scenes, succeed, write_folders

FEATURES = ["weights", "folds", "resume", "several labels", "groups", "threshold", "time", "export"]


class Stop(Exception):
    pass


def stop(_metrics):
    raise Stop


def write_table(folder, features, pretrained):
    """Returns the table, and the images."""
    side = 72 if pretrained else 16
    images, labels = patterns(30, classes=2, side=side)
    if "several labels" in features:
        images, present = scenes(30, side)
        labels = ["|".join(np.array(list("abcd"))[row > 0]) for row in present]
    table = pd.DataFrame({"path": write_folders(folder, images, range(30), "{index}.png"), "label": labels})
    if "groups" in features:
        table["patient"] = np.arange(30) // 4 * 2 + np.arange(30) % 2
    table.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv", images


def train(data, out, features, settings):
    """Returns the folder of one finished run, or None if it was refused."""
    try:
        result = flashcaps.train(data, out=out, on_epoch=stop if "resume" in features else None, **settings)
    except Stop:
        result = flashcaps.train(resume=out, quiet=True)
    except ValueError:
        assert not out.exists()
        return None
    if "folds" not in features:
        return out
    assert pd.read_csv(result["predictions"])["path"].is_unique
    return Path(result["folds"][-1]["run"])


@pytest.mark.slow
@pytest.mark.parametrize("features", list(itertools.combinations(FEATURES, 2)), ids=" and ".join)
def test_two_features_together(backbone, tmp_path, features):
    random = np.random.default_rng(zlib.crc32(repr(features).encode()))
    pretrained = random.random() < 0.5
    data, images = write_table(tmp_path / "data", features, pretrained)
    settings = {"quiet": True, "val_fraction": 0.25, "split_seed": random.integers(100)}
    settings |= {} if pretrained else {"model": "cnn", "width": 4}
    if "export" in features:  # The file is in fp32, and rounding to integers may tip a tie.
        settings["precision"] = "fp32"
    if "weights" in features:
        flashcaps.train(data, out=tmp_path / "first", steps=4, limit=random.choice([12, 30]), **settings)
        settings["weights"] = tmp_path / "first"
    settings |= {"time": "0.5s"} if "time" in features else {"steps": 4}
    settings |= {"folds": random.integers(2, 5)} if "folds" in features else {"test_fraction": 0.2}
    model = train(data, tmp_path / "run", features, settings)
    if model is None:
        assert "weights" in features
        return

    sides = pd.read_csv(model / "split.csv")
    if "groups" in features:
        assert sides.groupby("group")["split"].nunique().max() == 1
    if "weights" in features:
        learnt = pd.read_csv(tmp_path / "first/split.csv").query("split == 'train'")["path"]
        assert set(sides[sides["path"].isin(learnt)]["split"]) <= {"train"}
    if "threshold" in features:
        before = shutil.copy(model / "best.safetensors", tmp_path)
        done = run("threshold", model, "--data", data, "--sensitivity", 0.5)
        is_unchanged = Path(before).read_bytes() == (model / "best.safetensors").read_bytes()
        assert (done.returncode, is_unchanged) in [(0, False), (1, True)], done.stderr

    score = flashcaps.evaluate(model, data, predictions=True)
    assert (score["split"], score["count"]) == ("test", (sides["split"] == "test").sum())
    predicted = flashcaps.load(model).predict([data.parent / path for path in score["predictions"]["path"]])
    answers = ["|".join(sorted(row.get("labels", [row["label"]]))) for row in predicted]
    assert answers == score["predictions"]["prediction"]
    if "export" in features:
        succeed("export", model, "--out", tmp_path / "model.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        _, channels, side, _ = session.get_inputs()[0].shape
        fitted = images[:, :side, :side].repeat(channels, 3)
        outputs = session.run(None, {"images": fitted.transpose(0, 3, 1, 2) / np.float32(255)})
        found = dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))
        chosen = found.get("labels", found["scores"] == found["scores"].max(1, keepdims=True))
        loaded = flashcaps.load(model)
        assert [set(np.array(loaded.classes)[row]) for row in chosen] == [
            set(row.get("labels", [row["label"]])) for row in loaded.predict(fitted)
        ]
