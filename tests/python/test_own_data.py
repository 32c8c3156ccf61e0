"""Datasets, Pillow images, pandas tables and Hugging Face data sets."""

import re
import shutil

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


def labels_of(data, out):
    flashcaps.train(data, out=out, **SMALL | {"steps": 1})
    return list(pd.read_csv(out / "split.csv", keep_default_na=False)["label"][:3])


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ([[0], [1, 2], [0, 1]], ["ant", "bee|cat", "ant|bee"]),
        ([[0, 1], [1, 2], [2, 3]], ["ant|bee", "bee|cat", "cat|dog"]),
        ([[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0]], ["ant", "bee|cat", ""]),
        ([[3], [0], [1]], ["dog", "ant", "bee"]),
    ],
)
def test_the_whole_column_tells_indices_from_zeros_and_ones(tmp_path, kind, lists, expected):
    items = [(image, kind(lists[at % 3])) for at, image in enumerate(IMAGES[:30])]
    assert labels_of(Items(items), tmp_path / "named") == expected
    numbered = ["|".join(str(NAMES.index(name)) for name in cell.split("|") if name) for cell in expected]
    assert [str(cell) for cell in labels_of(items, tmp_path / "numbered")] == numbered


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ((IMAGES[0], 1, "patient 7"), r"data\[0\] has more than an image and a label"),
        ((IMAGES[0], [0.2, 0.8, 0, 0]), "has the label 0.[28]"),
        ((IMAGES[0], [1, 1, 0]), "neither indices of classes, nor a 0 or 1 for each of 4"),
        ((IMAGES[0], IMAGES[0, ..., 0]), "such as a mask"),
    ],
)
def test_what_an_item_holds_is_not_dropped_or_guessed(of_arrays, item, cause):
    with pytest.raises(ValueError, match=cause):
        flashcaps.evaluate(of_arrays, Items([item] * 3))
    assert len(of_arrays.predict(torch.utils.data.Subset([item] * 3, range(3)))) == 3


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([("carp", "Cyprinus carpio"), ("pike",), ("perch", "bass")], ["carp", "pike", "perch"]),
        (["crane", "stork", "crane"], ["crane (0)", "stork", "crane (2)"]),
        (["hot", "dog", "hot dog"], ["hot", "dog", "hot dog"]),
    ],
)
def test_each_class_of_a_dataset_is_one_class(tmp_path, classes, expected):
    items = Items((image, at % 3) for at, image in enumerate(IMAGES[:30]))
    items.classes = classes
    assert labels_of(items, tmp_path) == expected


@pytest.mark.parametrize("name", ["patient", "lesion_id", None])
@pytest.mark.parametrize("form", ["table", "series", "arrays"])
def test_a_tables_index_of_patients_gives_the_groups(tmp_path, name, form):
    table = as_table(tmp_path).set_index(pd.Index([f"P{at // 6}" for at in range(120)], name=name))
    data = {"table": table, "series": (table["file"], table["label"]), "arrays": (IMAGES, table["label"])}[form]
    flashcaps.train(data, out=tmp_path / "run", **SMALL)
    assert pd.read_csv(tmp_path / "run/split.csv")["group"].nunique() == 20


def test_images_and_labels_may_be_a_list(of_arrays):
    expected = flashcaps.evaluate(of_arrays, (IMAGES, WORDS))
    assert flashcaps.evaluate(of_arrays, [IMAGES, WORDS]) == expected
    assert flashcaps.evaluate(of_arrays, [list(map(Image.fromarray, IMAGES)), WORDS]) == expected


@pytest.mark.parametrize("shape", [(12, 500), (300, 1, 1)])
def test_what_may_be_a_signal_is_not_squeezed_into_a_square(tmp_path, shape):
    data = np.random.default_rng(0).random((20, *shape)), np.arange(20) % 2
    with pytest.raises(ValueError, match="as signals are") as error:
        flashcaps.train(data, out=tmp_path, steps=1, width=4)
    flashcaps.train(
        data, out=tmp_path, steps=1, width=4, image_size=re.search(r"--image-size (\S+)", str(error.value))[1]
    )
    assert max(shape) in flashcaps.load(tmp_path).module().input_shape


@pytest.mark.parametrize("shape", [(1, 1024), (1, 1, 300)])
def test_a_single_row_is_a_signal(tmp_path, shape):
    flashcaps.train((np.random.default_rng(0).random((20, *shape)), np.arange(20) % 2), out=tmp_path, filters=128)
    assert flashcaps.load(tmp_path).module().input_shape == (1, 1, max(shape))


class LargePhotos(Photos):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return self.transform(Image.fromarray(IMAGES[index]).resize((1200, 1000))), LABELS[index]


@pytest.mark.parametrize("transform", [lambda x: x, lambda x: np.asarray(x).transpose(2, 0, 1)], ids=["pillow", "chw"])
def test_large_photographs_are_kept_small_and_resume(tmp_path, monkeypatch, transform):
    monkeypatch.setenv("FLASHCAPS_DATA", str(tmp_path / "cache"))
    data = LargePhotos(transform)
    flashcaps.train(data, out=tmp_path / "run", image_size=96, test_fraction=0.25, **SMALL)
    assert sum(x.stat().st_size for x in (tmp_path / "cache").rglob("*.*") if x.is_file()) < 16 * 96 * 96 * 3 * 1.1
    shutil.rmtree(tmp_path / "cache")
    assert flashcaps.train(data, resume=tmp_path / "run")["steps"] == 10
    assert flashcaps.evaluate(tmp_path / "run", data)["count"] == 4
    scored = flashcaps.evaluate(tmp_path / "run", data, split="all", predictions=True)["predictions"]
    predicted = flashcaps.load(tmp_path / "run").predict(data)
    assert [row["path"] for row in predicted] == [f"input[{at}]" for at in range(16)]
    assert [row["probabilities"]["ant"] for row in predicted] == pytest.approx(scored["p_ant"], abs=1e-4)


def test_large_photographs_are_predicted_a_few_at_a_time():
    pieces = [len(piece) for piece, _ in flashcaps._model._pieces(LargePhotos(lambda x: x))]
    assert (sum(pieces), max(pieces)) == (16, 10)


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
