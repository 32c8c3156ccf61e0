"""Datasets, Pillow images, pandas tables and Hugging Face data sets."""

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import flashcaps
from helpers import SAMPLE, patterns, score_table, succeed, write_folders

IMAGES, LABELS = patterns(120, channels=3)
NAMES = ["ant", "bee", "cat", "dog"]
WORDS = [NAMES[label] for label in LABELS]
SMALL = {"model": "cnn", "width": 4, "steps": 10, "batch_size": 32}


class Photos(torch.utils.data.Dataset):
    classes = NAMES

    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return self.transform(IMAGES[index]), torch.tensor(LABELS[index])


def as_table(folder):
    return pd.DataFrame({"label": WORDS, "file": [folder / path for path in write_folders(folder, IMAGES, WORDS)]})


def as_hugging_face(folder):
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)})
    data = datasets.Dataset.from_dict({"img": list(map(Image.fromarray, IMAGES)), "label": LABELS}, features)
    data.to_parquet(folder / "data.parquet")
    return datasets.Dataset.from_parquet(str(folder / "data.parquet"), cache_dir=folder)


FORMS = {
    "pillow-dataset": lambda _: Photos(Image.fromarray),
    "tensor-dataset": lambda _: torch.utils.data.Subset(
        Photos(lambda x: torch.tensor(x).permute(2, 0, 1) / 255), range(120)
    ),
    "pandas": as_table,
    "parquet": as_hugging_face,
    "pillow": lambda _: (list(map(Image.fromarray, IMAGES)), WORDS),
}


@pytest.fixture(scope="module")
def of_arrays(tmp_path_factory):
    return flashcaps.load(flashcaps.train((IMAGES, WORDS), out=tmp_path_factory.mktemp("run"), **SMALL)["run"])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_arrays_do(of_arrays, tmp_path, form):
    data = FORMS[form](tmp_path)
    expected = score_table(of_arrays.predict(IMAGES))
    model = flashcaps.load(flashcaps.train(data, out=tmp_path / "run", **SMALL)["run"])
    assert model.classes == NAMES
    np.testing.assert_allclose(score_table(model.predict(data[0] if form == "pillow" else data)), expected, atol=1e-4)
    own, usual = (flashcaps.evaluate(of_arrays, x, split="all") for x in (data, (IMAGES, WORDS)))
    assert own["confusion_matrix"] == usual["confusion_matrix"]


def test_splits_come_from_a_dict(tmp_path):
    splits = as_hugging_face(tmp_path).train_test_split(20, seed=0)
    flashcaps.train(splits, out=tmp_path / "run", **SMALL)
    scores = flashcaps.evaluate(tmp_path / "run", splits)
    assert (scores["split"], scores["count"]) == ("test", 20)


def test_a_tables_other_columns_serve_as_in_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(
        {"scan": write_folders(tmp_path, IMAGES, WORDS), "finding": WORDS, "patient": np.arange(120) // 6}
    )
    flashcaps.train(table, out="run", images_key="scan", labels_key="finding", **SMALL)
    assert pd.read_csv("run/split.csv").groupby("group")["split"].nunique().max() == 1


def test_images_alone_may_differ_in_size(tmp_path):
    images = [Image.fromarray(image[: 12 + index % 4]) for index, image in enumerate(IMAGES[:40])]
    flashcaps.train(images, out=tmp_path, model="infomax-capsnet", width=4, code_dims=16, steps=1, decoder=False)
    assert flashcaps.load(tmp_path).embed(images).shape == (40, 16)


def test_a_long_dataset_keeps_its_numbers(of_arrays):
    data = torch.utils.data.TensorDataset(torch.zeros(513, 3, 16, 16))
    assert [row["path"] for row in of_arrays.predict(data)] == [f"input[{index}]" for index in range(513)]


def test_evaluate_is_the_command(fashion_run):
    assert flashcaps.evaluate(fashion_run, SAMPLE, limit=50) == succeed(
        "eval", fashion_run, "--data", SAMPLE, "--limit", 50
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((IMAGES, LABELS[:7]), "^images holds 120 images, but labels holds 7"),
        ({"x_train": IMAGES, "y_train": LABELS + 0.5}, r"data\['y_train'\]\[0\] is 0.5"),
        ([(b"no image", "a"), (b"nor this", "b")], r"data\[0\]"),
        ([(Image.new("L", (9, 9)), "a"), (Image.new("L", (9, 9)), None)], r"data\[1\],? has no label"),
        (pd.DataFrame({"path": ["gone.png"], "label": ["a"]}), r"data\[0\] has no image.*gone.png"),
        ([], "data has no images"),
    ],
)
def test_errors_name_the_argument(data, cause, tmp_path):
    with pytest.raises(ValueError, match=cause) as error:
        flashcaps.train(data, out=tmp_path, **SMALL)
    assert "cache" not in str(error.value)


class Items(list):
    classes = NAMES


def test_items_name_their_image_and_their_classes(of_arrays):
    items = Items({"mask": 0 * x[..., 0], "image": x, "target": int(y)} for x, y in zip(IMAGES, LABELS, strict=True))
    expected = flashcaps.evaluate(of_arrays, (IMAGES, WORDS), split="all")["confusion_matrix"]
    assert (
        flashcaps.evaluate(of_arrays, torch.utils.data.ConcatDataset([items]), split="all")["confusion_matrix"]
        == expected
    )
    with pytest.raises(ValueError, match="label 4 is no index"):
        flashcaps.evaluate(of_arrays, Items([(IMAGES[0], 4)]))


def test_paths_may_be_an_array(of_arrays, tmp_path):
    paths = as_table(tmp_path)["file"].astype(str)
    assert of_arrays.predict(paths.to_numpy()) == of_arrays.predict(list(paths))


def test_only_true_ends_a_run(tmp_path):
    answers = {"loss": 0.7, "true": np.True_}
    steps = [
        flashcaps.train((IMAGES, WORDS), out=tmp_path / name, on_epoch=lambda _, x=x: x, **SMALL)["steps"]
        for name, x in answers.items()
    ]
    assert steps[0] == 10 > steps[1]
