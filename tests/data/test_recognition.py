"""Which of several readings of a folder is taken, and that none is guessed."""

import json
import random
import re
import shlex
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from helpers import TINY, fail, patterns, run, settings, succeed

IMAGES, _ = patterns(60)
ABC = ["a", "b", "c"]


def write(root, name, count=30):
    """`name` takes an image's number and its class. Returns the paths."""
    paths = [name(index, ABC[index % 3]) for index in range(count)]
    for index, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[index % 60].squeeze()).save(root / path)
    return paths


def table(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in [header, *rows] if line))


def read(*arguments):
    summary = succeed("inspect", *arguments)
    return summary["classes"], summary["splits"]


def choices(data):
    """What each of the error's own suggestions reads."""
    found = []
    for path, setting in re.findall(
        r"(?:give (\S+) as the data(?:, with )?|pass )(--set \S+=[\w-]+)?", fail("inspect", data)
    ):
        found.append(read(path or data, *shlex.split(setting))[0])
    return found


@pytest.mark.parametrize(
    "name",
    [
        lambda i, c: f"fold_{i % 4}/{c}/{i}.png",
        lambda i, c: f"scans_part_{i % 2}/{c}/{i}.png",
        lambda i, c: f"patient{i // 5}/{c}/{i}.png",
        lambda i, c: f"train/batch {i % 2}/{c}/{i}.png",
        lambda i, c: f"{c}/patient{i % 4}/{i}.png",
        lambda i, c: f"{c}/{2020 + i % 2}/{i}.png",
        lambda i, c: f"src/package/data/{c}/images/{i}.png",
    ],
    ids=["folds", "parts", "patients-above", "within-a-split", "patients-below", "years", "deep"],
)
def test_finds_the_level_of_the_classes(tmp_path, name):
    write(tmp_path, name)
    assert read(tmp_path) == (ABC, {"train": 30})


def test_patients_above_the_classes_are_groups(tmp_path):
    write(tmp_path, lambda i, c: f"patient{i // 3}/{c}/{i}.png")
    assert succeed("inspect", tmp_path)["groups"] == 10


@pytest.mark.parametrize(
    "mask", ["{c}/images/{i}_mask.png", "{c}/masks/{i}.png", "{c}/images/maps/{i}-map.png", "{c}/images/{i}_mask_1.bmp"]
)
def test_masks_are_left_out(tmp_path, mask):
    write(tmp_path, lambda i, c: f"{c}/images/{i}.png")
    write(tmp_path, lambda i, c: mask.format(i=i, c=c))
    assert read(tmp_path) == (ABC, {"train": 30})
    assert "are masks of others" in run("inspect", tmp_path).stderr


def test_a_class_may_be_called_mask(tmp_path):
    write(tmp_path, lambda i, c: f"{['mask', 'no_mask'][i % 2]}/{i // 2}.png")
    assert read(tmp_path) == (["mask", "no_mask"], {"train": 30})


def test_a_wrapping_beside_examples(tmp_path):
    write(tmp_path, lambda i, c: f"Signs/{c}/{i}.png")
    write(tmp_path, lambda i, c: f"Examples/{i}.png", 3)
    assert read(tmp_path) == (ABC, {"train": 30})
    assert read(tmp_path, *settings(layout="folders"))[0] == ["Examples", "Signs"]
    (tmp_path / "Examples").rename(tmp_path / "Rare")
    assert choices(tmp_path) == [["Rare", "Signs"], ABC]


def test_two_levels_of_words_are_the_user_s_choice(tmp_path):
    write(tmp_path, lambda i, c: f"{['indoor', 'outdoor'][i % 2]}/{c}/{i}.png")
    assert choices(tmp_path) == [["indoor", "outdoor"], ABC]


def test_parts_are_no_classes(tmp_path):
    write(tmp_path, lambda i, c: f"part_{i % 2}/{i}.png")
    assert "only store them" in fail("inspect", tmp_path)
    assert read(tmp_path, *settings(layout="folders"))[0] == ["part_0", "part_1"]


def test_a_table_that_disagrees_is_the_user_s_choice(tmp_path):
    paths = write(tmp_path, lambda i, c: f"{c}/{i}.png")
    table(tmp_path / "notes/ratings.csv", "file,label", [f"{path},{i % 2}" for i, path in enumerate(paths)])
    assert choices(tmp_path) == [ABC, ["0", "1"]]


def test_a_table_that_agrees_gives_the_folders_its_groups(tmp_path):
    paths = write(tmp_path, lambda i, c: f"{c}/{i}.png")
    table(
        tmp_path / "info.csv",
        "file,kind,sex,slide",
        [f"{path},{i % 3},{i % 2},{i % 15}" for i, path in enumerate(paths)],
    )
    summary = succeed("inspect", tmp_path)
    assert (summary["classes"], summary["groups"]) == (ABC, 15)


@pytest.mark.parametrize("header", ["name dx sex", ""], ids=["named", "numbered"])
def test_lists_the_columns_that_could_be_labels(tmp_path, header):
    write(tmp_path, lambda i, c: f"data/images/{i}.png")
    write(tmp_path, lambda i, c: "doc/overview.png", 1)
    table(tmp_path / "data/list.txt", header, [f"images/{i}.png   {ABC[i % 3]}  {'fm'[i % 2]}" for i in range(30)])
    assert choices(tmp_path) == [ABC, ["f", "m"]]


def test_two_data_sets_are_the_user_s_choice(tmp_path):
    for count in (2, 3):
        (tmp_path / str(count)).mkdir()
        np.savez(tmp_path / f"{count}/data.npz", x=IMAGES, y=np.arange(60) % count)
    assert choices(tmp_path) == [["0", "1"], ["0", "1", "2"]]


FORMS = {
    "metadata.jsonl": ("", lambda name, c: json.dumps({"size": 3, "label": c, "file_name": name})),
    "_classes.csv": ("filename, a, b, c", lambda name, c: name + "".join(f", {int(c == of)}" for of in ABC)),
    "list.txt": ("", lambda name, c: f"{name} {c}"),
    "first.txt": ("# label, then path", lambda name, c: f"{c}  {name}"),
    "labels.csv": ("id;class", lambda name, c: f"{name[:-4]};{c}"),
}


@pytest.mark.parametrize("file", FORMS)
def test_a_table_in_each_split(tmp_path, file):
    header, row = FORMS[file]
    for split, count in {"Training": 12, "valid": 6, "test": 3}.items():
        write(tmp_path, lambda i, c, split=split: unicodedata.normalize("NFD", f"{split}/café {i}.png"), count)
        table(tmp_path / split / file, header, [row(f"café {i}.png", ABC[i % 3]) for i in range(count)])
    summary = succeed("inspect", tmp_path)
    assert (summary["classes"], summary["class_counts"]) == (ABC, {"train": [4] * 3, "val": [2] * 3, "test": [1] * 3})


def test_pixels_in_one_cell(tmp_path):
    uses = ["Training"] * 6 + ["PublicTest"] * 2 + ["PrivateTest"]
    rows = [f"{i % 2},{' '.join(map(str, IMAGES[i].ravel()))},{use}" for i, use in enumerate(uses)]
    table(tmp_path / "faces.csv", "emotion,pixels,Usage", rows)
    assert choices(tmp_path / "faces.csv") == [["0", "1"]]
    summary = succeed("inspect", tmp_path, *settings(labels_key="emotion"))
    assert (summary["splits"], summary["shapes"]) == ({"train": 6, "val": 2, "test": 1}, {"16x16x1": 9})


def labelled(root, labels):
    write(root, lambda i, c: f"{i}.png", len(labels))
    table(root / "labels.csv", "path,label", [f'{i}.png,"{label}"' for i, label in enumerate(labels)])
    return root


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["3", "3.0", "\uff13", "03", "3,0", "1.0e+01"], ["3", "10"]),
        (["007", "008"], ["007", "008"]),
        (["1", "1,000"], ["1", "1,000"]),
        (["1", "1.000"], ["1", "1.000"]),
        (["1.0", "1", "1.1", "1.10"], ["1", "1.0", "1.1", "1.10"]),
        (["hot dog", "dog"], ["dog", "hot dog"]),
    ],
)
def test_which_labels_are_one_class(tmp_path, labels, classes):
    assert read(labelled(tmp_path, labels))[0] == classes


def test_two_labels_between_a_space_are_no_class(tmp_path):
    assert '"cat dog" looks like several' in fail("inspect", labelled(tmp_path, ["cat", "dog", "cat dog"]))


def test_equal_numbers_are_one_class_across_sources(tmp_path):
    write(tmp_path / "padded", lambda i, c: f"{i % 3:05}/{i}.png")
    succeed("train", "--data", tmp_path / "padded", "--out", tmp_path / "run", "--steps", 1, *TINY)
    other = labelled(tmp_path / "other", ["2.0", "0.0", "2.0"])
    score = succeed("eval", tmp_path / "run", "--data", other, "--split", "all")
    assert [of["count"] for of in score["per_class"]] == [1, 0, 2]


@pytest.mark.parametrize(("labels", "splits"), [([0, 1], {"train": 60}), ([-1, 1], {"train": 60, "test": 4})])
def test_hidden_test_labels(tmp_path, labels, splits):
    np.savez(tmp_path / "data.npz", x_train=IMAGES, y_train=labels * 30, x_test=IMAGES[:4], y_test=[-1] * 4)
    assert read(tmp_path / "data.npz") == (list(map(str, labels)), splits)


def test_the_banner_counts_the_classes(tmp_path):
    write(tmp_path / "data", lambda i, c: f"{c}/{i}.png", 32)
    arguments = ["--data", tmp_path / "data", "--out", tmp_path / "run", "--steps", 1, "--val-fraction", 0, *TINY]
    assert "a (11), b (11), c (10)" in run("train", *arguments).stderr


def sound_data(root, kind):
    if kind == "arrays":
        root.mkdir()
        np.savez(root / "data.npz", x=IMAGES, y=np.array(ABC * 20))
        return []
    name = {"folders": "{c}/{i}.png", "wrapped": "set/{c}/{i}.png", "splits": "{s}/{c}/{i}.png", "table": "all/{i}.png"}
    paths = write(root, lambda i, c: name[kind].format(i=i, c=c, s=["train", "test"][i % 2]), 60)
    if kind == "table":
        table(root / "truth.csv", "path,label", [f"{path},{ABC[i % 3]}" for i, path in enumerate(paths)])
    return paths


@pytest.mark.parametrize("kind", ["folders", "wrapped", "splits", "table", "arrays"])
def test_strays_never_change_the_classes_in_silence(tmp_path, kind):
    paths = sound_data(tmp_path / "sound", kind)
    unchanged = 0
    for seed in range(12):
        draw = random.Random(f"{kind}{seed}")
        root = shutil.copytree(tmp_path / "sound", tmp_path / str(seed))
        for _ in range(draw.randint(1, 3)):
            place = draw.choice([root, root, *sorted(path for path in root.rglob("*") if path.is_dir())])
            name = draw.choice(["figures", "docs/img", "misc", "old stuff", "zq", "results", "a2/b"])
            stray = draw.choice(["pictures", "pictures", "loose", "scores", "listing", "array", "notes"])
            if stray in ("pictures", "loose"):
                folder = place / name if stray == "pictures" else place
                write(folder, lambda i, c: f"stray{i}.png", draw.randint(1, 4))
            elif stray == "array":
                np.savez(place / "features.npz", x=np.ones((5, 16)), y=np.arange(5) % 2)
            else:
                rows = {"scores": ["1,0.5", "2,0.7"], "notes": ["some words"] * 3}.get(stray)
                rows = rows or [f"{root / path},{draw.choice('xy')}" for path in paths]
                table(place / f"{name}.{draw.choice(['csv', 'txt'])}", "", rows)
        result = run("inspect", root, "--json")
        if result.returncode != 0:
            assert "it is not clear what the classes" in result.stderr, (seed, result.stderr)
            continue
        classes = json.loads(result.stdout)["classes"]
        assert set(ABC) <= set(classes), seed
        warned = " ".join(line for line in result.stderr.splitlines() if "count as classes" in line)
        assert all(extra in warned for extra in set(classes) - set(ABC)), (seed, classes, result.stderr)
        unchanged += classes == ABC
    assert unchanged >= 4


@pytest.mark.parametrize("cell", ["", "NaN", "#N/A"])
def test_a_spoilt_flag_is_named(tmp_path, cell):
    rows = "".join(f"{at}.png,{at % 2},{cell if at == 5 else 1 - at % 2}\n" for at in range(20))
    (tmp_path / "flags.csv").write_text("filename,cat,dog\n" + rows)
    assert "line 7, has neither 0 nor 1 in the column dog" in fail("inspect", tmp_path / "flags.csv")


def test_a_header_alone(tmp_path):
    (tmp_path / "flags.csv").write_text("filename,cat,dog\n")
    assert "found no rows" in fail("inspect", tmp_path / "flags.csv")
