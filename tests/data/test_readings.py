"""A reading is said, can be refuted, and can be given outright. Every piece of advice is followed."""

import json
import re
import shlex
import shutil
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image

from helpers import TINY, fail, rows, run, settings, succeed

PETS = ["cat", "dog", "fox"]


def photo(seed):
    return np.random.default_rng(seed).integers(0, 256, (16, 16), dtype=np.uint8)


def mask(seed):
    return np.pad(np.full((8, 8), 1 + seed % 200, np.uint8), 4)


def write(root, name, count=60, draw=photo, first=0):
    """`name` is a format of an image's number `i` and its class `c`, or a function of both."""
    name = name if callable(name) else lambda i, c, form=name: form.format(i=i, c=c)
    for i in range(first, first + count):
        path = root / name(i, PETS[i % 3])
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw(i)).save(path)
    return root


def table(path, header, row, numbers=range(60)):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in [header, *(row(i, PETS[i % 3]) for i in numbers)] if line))


def read(*arguments):
    summary = succeed("inspect", *arguments)
    return summary["classes"], summary["splits"]


def follow(data, message):
    """What each piece of advice in the message reads."""
    word = r"(?:'[^']*'|[^\s'])+?"
    advice = re.findall(
        rf"(?:give ({word}) as the data(?:, with)?|pass(?= --))((?: --set {word}(?=[.,]?(?: |$)))*)", message
    )
    assert advice, message
    return [succeed("inspect", *(shlex.split(path) or [data]), *shlex.split(given)) for path, given in advice]


def test_the_banner_and_inspect_say_the_reading(tmp_path):
    data = write(tmp_path / "data", lambda i, c: f"{'train' if i < 45 else 'test'}/{c}/{i}.png")
    trained = run("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, *TINY)
    for said in (run("inspect", data).stdout, trained.stderr):
        assert "in train/CLASS/* (train) and test/CLASS/* (test); their labels come from the folder CLASS." in said
        examples = re.findall(r"(\w+)/(\w+)/\d+\.png is (\w+), in (\w+)", said)
        assert sorted(label for _, _, label, _ in examples) == PETS
        assert all((split, folder) == (role, label) for split, folder, label, role in examples)


def by_column(root, header, label, count=60):
    table(root / "labels.csv", header, lambda i, c: f"{i}.png,{label(i, c)}", range(count))
    return write(root, "{i}.png", count)


def see_through(root, pixels):
    return write(root, "{c}/{i}.png", 12, lambda i: np.dstack([*pixels(i)]).astype(np.uint8))


def garbled_zip(root):
    with zipfile.ZipFile(root / "data.zip", "w") as archive:
        for path in write(root / "plain", "{c}/{i}.png").glob("*/*"):
            archive.write(path, path.relative_to(root / "plain"))
    (root / "data.zip").write_bytes((root / "data.zip").read_bytes().replace(b"cat/", "käs/".encode("cp1252")))
    return root / "data.zip"


REFUTED = {
    "named like a split": lambda root: write(write(root, "{c}/{i}.png"), "test/{i}.png", 20, first=60),
    "named like the other classes": lambda root: write(write(root, "{c}/{i}.png"), "all/{c}/{i}.png"),
    "hold the same pictures": lambda root: write(write(root, "raw/{i}.png"), "sorted/copy {i}.png"),
    "seems to hold masks": lambda root: write(write(root, "{c}/{i}.png"), "outlines/{i}.png", draw=mask),
    "look like people": lambda root: write(root, lambda i, c: f"P{i // 3:03}/{i}.png"),
    "look measured": lambda root: by_column(root, "path,label", lambda i, c: 18 + i * 7 % 45),
    "or cases": lambda root: write(root, lambda i, c: f"{1 + i // 3}/{i}.png"),
    "class unlabeled": lambda root: write(write(root, "{c}/{i}.png"), "unlabeled/{i}.png", 20, first=60),
    "made of other": lambda root: by_column(
        root, "path,label", lambda i, c: c + " and ant" * (i < 6) if i < 50 else "ant"
    ),
    '"hond"': lambda root: by_column(root, "path,label", lambda i, c: c.replace("dog", "hond" if i == 1 else "hound")),
    '"dog."': lambda root: by_column(root, "path,label", lambda i, c: c + "." * (i == 1)),
    '"Dog"': lambda root: by_column(root, "path,label", lambda i, c: c.title() if i == 1 else c),
    '"dogg"': lambda root: by_column(root, "path,label", lambda i, c: c + "g" * (i == 1)),
    "several labels in one": lambda root: by_column(root, "path,label", lambda i, c: c + "&fox" * (i % 6 == 0)),
    "marked as transparency": lambda root: see_through(root, lambda i: [photo(i)] * 3 + [40 + photo(i + 99) // 2]),
    "nothing to see": lambda root: see_through(root, lambda i: [np.full((16, 16), 255), 255 * (photo(i) > 99)]),
    "not UTF-8": garbled_zip,
}


@pytest.mark.parametrize("cause", REFUTED)
def test_a_refuted_reading_names_its_cause_and_can_be_confirmed(tmp_path, cause):
    data = REFUTED[cause](tmp_path)
    message = fail("inspect", data)
    assert cause in message
    assert all(len(summary["classes"]) > 1 or summary["task"] == "numbers" for summary in follow(data, message))


def test_fractions_are_numbers_and_never_silently_classes(tmp_path):
    data = by_column(tmp_path, "path,target", lambda i, c: 0.5 + i % 25)
    assert succeed("inspect", data)["task"] == "numbers"
    assert "numbers from 0.5" in fail("inspect", data, "--set", "task=label")


def test_what_only_looks_odd_stands(tmp_path):
    numbered = write(tmp_path / "numbered", lambda i, c: f"{i % 30}/{i}.png", 180)
    assert len(read(numbered)[0]) == 30
    blood = by_column(tmp_path / "blood", "path,label", lambda i, c: "AB-" if i == 0 else ["AB+", "O+"][i % 2])
    assert read(blood)[0] == ["AB+", "AB-", "O+"]
    cut_out = see_through(tmp_path / "cut", lambda i: [photo(i), 255 * (mask(0) > 0)])
    assert read(cut_out)[0] == PETS
    drawings = write(tmp_path / "drawings", lambda i, c: f"{c}/{i // 3}.png", draw=mask)
    assert read(drawings) == (PETS, {"train": 60})


def test_a_band_that_is_saved_as_the_advice_says_is_kept(tmp_path):
    for i in range(6):
        (tmp_path / PETS[i % 3]).mkdir(exist_ok=True)
        bands = np.dstack([photo(i)] * 3 + [40 + photo(i + 9) // 2])
        tifffile.imwrite(tmp_path / PETS[i % 3] / f"{i}.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    assert succeed("inspect", tmp_path)["shapes"] == {"16x16x4": 6}


def test_some_pictures_in_two_classes_and_classes_of_two_names_are_mentioned(tmp_path):
    write(write(tmp_path, "{c}/{i}.png"), "cat dog/{i}.png", 12, first=58)
    said = run("inspect", tmp_path).stderr
    assert "2 pictures are in two classes" in said
    assert "--set label_separator=space" in said
    summary = succeed("inspect", tmp_path, *settings(label_separator="space"))
    assert (summary["classes"], summary["class_counts"]["train"]) == (PETS, [32, 32, 20])


@pytest.mark.parametrize("name", ["{c}/{i}.png", "{c}/{i}_lesion.png", "{c}/drawn/{i}.bmp", "{c}/truth{i}.png"])
def test_masks_are_known_by_their_pixels(tmp_path, name):
    write(write(tmp_path, "{c}/{i}.tif"), name, draw=mask)
    assert read(tmp_path) == (PETS, {"train": 60})


def test_a_set_of_masks_is_named_as_such(tmp_path):
    for split, first in {"train": 0, "val": 20}.items():
        write(write(tmp_path, split + "/{i}.png", 20, first=first), split + "annot/{i}.png", 20, mask, first)
    assert succeed("inspect", tmp_path)["task"] == "masks"
    assert "a set of images with masks, such as trainannot/*.png" in fail("inspect", tmp_path, "--set", "task=label")


@pytest.mark.parametrize(
    "name",
    [
        lambda i, c: f"{c[0]}/{c}/{i}.png",
        lambda i, c: f"px{28 + i % 2}/{'train' if i < 45 else 'test'}/{c}/{i}.png",
        lambda i, c: f"scans/{c}_{i}.png",
        lambda i, c: f"scans/{i}_{c}_left.png",
    ],
    ids=["initials", "sizes", "words-first", "second-field"],
)
def test_one_step_leads_to_the_classes(tmp_path, name):
    write(tmp_path, name)
    assert PETS in [summary["classes"] for summary in follow(tmp_path, fail("inspect", tmp_path))]


def test_each_of_several_tables_can_be_chosen(tmp_path):
    write(tmp_path, "images/{i}.png")
    for kind, label in {"kind": lambda i, c: c, "side": lambda i, c: "lr"[i % 2]}.items():
        for split, numbers in {"train": range(40), "test": range(40, 60)}.items():
            table(tmp_path / f"{kind}_{split}.txt", "", lambda i, c, label=label: f"{i} {label(i, c)}", numbers)
    assert [summary["classes"] for summary in follow(tmp_path, fail("inspect", tmp_path))] == [PETS, ["l", "r"]]


def test_a_faulty_table_never_hands_over_to_folders_that_differ(tmp_path):
    write(tmp_path, lambda i, c: f"{['north', 'south'][i % 2]}/{i}.png")
    table(tmp_path / "truth.csv", "file,label", lambda i, c: f"{i}.png,{c}{',' * 2 * (i == 7)}{'x' * (i == 7)}")
    assert "truth.csv, line 9, has 4 cells" in fail("inspect", tmp_path)
    table(tmp_path / "truth.csv", "file,label", lambda i, c: f"{i}.png,{i % 2}{',,x' * (i == 7)}")
    assert read(tmp_path)[0] == ["north", "south"]


def test_a_target_does_not_displace_columns_of_zeros_and_ones(tmp_path):
    header = "path,Cross,Ring,Target"
    by_column(tmp_path, header, lambda i, c: ",".join(str(int(i % 3 == at)) for at in range(3)))
    assert read(tmp_path)[0] == ["Cross", "Ring", "Target"]
    by_column(tmp_path, header, lambda i, c: ",".join(str(int(i % step == 0)) for step in (2, 3, 5)))
    found = [summary["classes"] for summary in follow(tmp_path, fail("inspect", tmp_path))]
    assert found == [["Cross", "Ring", "Target"], ["0", "1"]]


def split_of(i):
    return "train" if i < 45 else "test"


SPLIT_TABLES = {
    "works.csv": ("name,label,split", lambda i, c: f"{i}.png,{c},{split_of(i)}"),
    "flags.csv": ("file,label,is_train", lambda i, c: f"{c}/{i}.png,{c},{i < 45}"),
    "parts.csv": ("file,is_test", lambda i, c: f"{i}.png,{int(i >= 45)}"),
    "subsets.csv": ("file,subset", lambda i, c: f"{i}.png,{int(i >= 45)}"),
    "test.txt": ("", lambda i, c: f"{c}/{i}.png" * (i >= 45)),
    "sets.txt": ("", lambda i, c: f"{c}/{i} {split_of(i)}"),
    "partition.txt": ("", lambda i, c: f"{i}.png {2 * (i >= 45)}"),
    "train_test_split.txt": ("", lambda i, c: f"{i + 1} {int(i < 45)}"),
}


@pytest.mark.parametrize("file", [*SPLIT_TABLES, "a list for each", "below the classes"])
def test_the_owners_split_is_kept(tmp_path, file):
    write(tmp_path, (lambda i, c: f"{c}/{split_of(i)}/{i}.png") if file == "below the classes" else "{c}/{i}.png")
    if file in SPLIT_TABLES:
        table(tmp_path / file, *SPLIT_TABLES[file])
    if file == "train_test_split.txt":
        table(tmp_path / "images.txt", "", lambda i, c: f"{i + 1} {c}/{i}.png")
    if file == "a list for each":
        table(tmp_path / "meta/train.txt", "", lambda i, c: f"{c}/{i}", range(45))
        table(tmp_path / "meta/test.txt", "", lambda i, c: f"{c}/{i}", range(45, 60))
    assert read(tmp_path) == read(tmp_path, *settings(layout="folders")) == (PETS, {"train": 45, "test": 15})


def test_a_flat_test_folder_takes_its_labels_from_a_table(tmp_path):
    write(write(tmp_path, "train/{c}/{i}.png", 45), "test/all/{i}.png", 15, first=45)
    assert read(tmp_path) == (PETS, {"train": 45})
    table(tmp_path / "test.csv", "Width,Kind,Path", lambda i, c: f"16,{c},test/all/{i}.png", range(45, 60))
    assert read(tmp_path) == (PETS, {"train": 45, "test": 15})


@pytest.mark.parametrize(
    "content",
    [
        lambda labels: labels,
        lambda labels: [{"class": label, "id": 7, "file": name} for name, label in labels.items()],
        lambda labels: {"labels": [[name, label] for name, label in labels.items()]},
        lambda labels: {name: {"label": {"choices": [label]}} for name, label in labels.items()},
        lambda labels: {name: [{"name": label}] for name, label in labels.items()},
        lambda labels: {name: str({"choices": [label]}) for name, label in labels.items()},
    ],
    ids=["by-name", "records", "pairs", "wrapped", "objects", "printed-by-python"],
)
def test_json(tmp_path, content):
    write(tmp_path, "images/{i}.png")
    (tmp_path / "notes.json").write_text(json.dumps(content({f"{i}.png": PETS[i % 3] for i in range(60)}), indent=1))
    assert succeed("inspect", tmp_path)["class_counts"] == {"train": [20, 20, 20]}


@pytest.mark.parametrize("names", [["big red fox", "cat", "old dog"], ["grey fox", "red deer", "red fox"]])
@pytest.mark.parametrize("row", ["{i} {label}", "{i:03}.png {label}", "{label} images/{i:03}.png"])
def test_a_list_whose_labels_have_spaces(tmp_path, names, row):
    write(tmp_path, "images/{i:03}.png")
    table(tmp_path / "list.txt", "", lambda i, c: row.format(i=i, label=names[i % 3]))
    assert read(tmp_path) == (names, {"train": 60})


def test_patterns_give_labels_and_groups_and_the_model_remembers_them(tmp_path):
    data = write(tmp_path / "data", lambda i, c: f"all/p{i // 6}-{c}.{i}.png")
    patterns = settings(label_pattern=r"-(\w+)\.\d", group_pattern=r"/(p\d+)")
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, "--test-fraction", 0.3, *patterns, *TINY)
    listing = rows(tmp_path / "run/split.csv")
    assert all(f"/{row['group']}-{row['label']}." in "/" + row["path"] for row in listing)
    assert len({(row["group"], row["split"]) for row in listing}) == 10
    scores = succeed("eval", tmp_path / "run", "--data", data)
    assert np.sum(scores["confusion_matrix"]) == sum(row["split"] == "test" for row in listing)
    succeed("train", "--data", data, "--weights", tmp_path / "run", "--out", tmp_path / "later", "--steps", 1)
    later = rows(tmp_path / "later/split.csv")
    assert [(row["label"], row["group"]) for row in later] == [(row["label"], row["group"]) for row in listing]
    folders = write(tmp_path / "folders", "{c}/{i}.png", 6, first=60)
    assert np.sum(succeed("eval", tmp_path / "run", "--data", folders)["confusion_matrix"]) == 6


@pytest.mark.parametrize(
    ("given", "code", "cause"),
    [
        ({"label_pattern": "(cat"}, 2, "not a regular expression"),
        ({"label_pattern": "cat"}, 2, "needs round brackets"),
        ({"label_pattern": "(bird)"}, 1, "finds nothing in any path, such as cat/0.png"),
        ({"group_pattern": "(cat|dog)"}, 1, "finds no group in fox/"),
    ],
)
def test_a_faulty_pattern(tmp_path, given, code, cause):
    assert cause in fail("inspect", write(tmp_path, "{c}/{i}.png", 6), *settings(**given), code=code)


@pytest.mark.parametrize("names", [PETS, ["=1+1", "-1", "@home"], ["a", "b", "a b"], ["a|b", "[c]", "d, e"]])
def test_the_table_reads_as_the_data_did(tmp_path, names):
    data = write(tmp_path / "data", lambda i, c: f"{split_of(i)}/{names[i % 3]}/p{i // 3}/{i}.png")
    (tmp_path / "notes").mkdir()
    file = tmp_path / "notes/mine.csv"
    before, after = succeed("inspect", data, "--table", file), succeed("inspect", file)
    assert [after[key] for key in ("classes", "class_counts", "groups")] == [sorted(names), before["class_counts"], 20]
    assert not any(cell.startswith(("=", "-", "@")) for row in rows(file) for cell in row.values())
    assert "may hold your corrections" in fail("inspect", data, "--table", file)


def test_the_table_of_unlabelled_images_can_be_filled_in(tmp_path):
    write(tmp_path, "{i}.png")
    command = re.search(r"flashcaps (inspect .*)\.$", fail("inspect", tmp_path))[1]
    succeed(*shlex.split(command))
    text = (tmp_path / "labels.csv").read_text()
    (tmp_path / "labels.csv").write_text(re.sub(r"(\d+).png,", lambda m: m[0] + PETS[int(m[1]) % 3], text))
    assert read(tmp_path) == (PETS, {"train": 60})


def test_only_files_make_a_table(tmp_path):
    archive = shutil.make_archive(tmp_path / "data", "zip", write(tmp_path / "data", "{c}/{i}.png", 6))
    assert "unpack it" in fail("inspect", archive, "--table", tmp_path / "a.csv")
    np.savez(tmp_path / "data.npz", x=[photo(0), photo(1)], y=[0, 1])
    assert "a table lists files" in fail("inspect", tmp_path / "data.npz", "--table", tmp_path / "a.csv")
