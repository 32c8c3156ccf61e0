"""One known data set, written in random layouts with strays and damage, reads as the truth or not at all."""

import json
import random

import numpy as np
import pytest
from PIL import Image

from helpers import rows, run

COUNT = 48
CLASSES = ["ash", "red oak", "yew"]
TRUTH = {number: (CLASSES[number % 3], "train" if number < 36 else "test") for number in range(COUNT)}


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (12, 12), dtype=np.uint8)


def write_table(file, records, draw):
    """`records` are dictionaries. Their columns, form and damage are drawn."""
    columns = list(records[0])
    draw.shuffle(columns)
    if draw.random() < 0.2:
        return file.with_suffix(".jsonl").write_text(
            "\n".join(json.dumps({c: of[c] for c in columns}) for of in records)
        )
    separator = draw.choice(",;\t")
    lines = [separator.join(str(record[column]) for column in columns) for record in records]
    if draw.random() < 0.3:
        at = draw.randrange(len(lines))
        damage = [
            lines[at] + separator + "x",
            '"' + lines[at],
            lines[at].replace("ash", ""),
            lines[at].replace("yew", "yew."),
        ]
        lines[at] = draw.choice(damage)
    header = separator.join(draw.choice([str, str.upper, str.title])(column) for column in columns)
    title = draw.choice([[], [], ["Trees of the park", ""]])
    return file.with_suffix(".csv").write_text(draw.choice(["\n", "\r\n", "\n\n"]).join([*title, header, *lines]))


def write_layout(root, draw):
    """Returns each image's number by its path."""
    base = root / draw.choice(["", "trees", "project/data"])
    folders = draw.choice(
        ["{split}/{label}", "{label}/{split}", "{label}", "{split}", "images", "batch_{part}", "site {site}"]
    )
    stem = draw.choice(["{number}", "{number:04}", "img_{number}"])
    paths = {}
    for number, (label, split) in TRUTH.items():
        facts = {"number": number, "label": label, "split": split, "part": number % 2, "site": "xy"[number % 2]}
        paths[number] = base / f"{folders}/{stem}.png".format(**facts)
        save(paths[number], noise(number))
    if not ("label" in folders and "split" in folders) or draw.random() < 0.3:
        name_of = draw.choice([lambda path: path.relative_to(base), lambda path: path.name, lambda path: path.stem])
        image, label = draw.choice(["path", "filename", "id", "photo"]), draw.choice(["label", "class", "species"])
        split_as = draw.choice(["words", "flag", "files", "apart"])
        records = [{image: str(name_of(path)), label: TRUTH[number][0]} for number, path in paths.items()]
        for number, record in enumerate(records):
            record |= {"words": {"split": TRUTH[number][1]}, "flag": {"is_test": number >= 36}}.get(split_as, {})
        if split_as == "files":
            write_table(base / "train", records[:36], draw)
            write_table(base / "test", records[36:], draw)
        else:
            write_table(base / draw.choice(["labels", "truth", "index"]), records, draw)
        if split_as == "apart":
            write_table(
                base / "splits", [{image: of[image], "split": TRUTH[at][1]} for at, of in enumerate(records)], draw
            )
    return {path: number for number, path in paths.items()}


def add_strays(root, paths, draw):
    for stray in draw.sample(["figures", "masks", "notes", "scores", "loose"], draw.randint(0, 3)):
        if stray == "masks":
            ending = draw.choice([".bmp", "_mask.png", "_outline.png"])
            for path in paths:
                save(path.with_name(path.stem + ending), np.pad(np.full((6, 6), 255, np.uint8), 3))
        elif stray in ("figures", "loose"):
            for number in range(draw.randint(1, 3)):
                save(
                    root / (draw.choice(["docs", "examples"]) if stray == "figures" else "") / f"fig{number}.png",
                    noise(99 + number),
                )
        else:
            (root / f"{stray}.txt").write_text(
                "epoch loss\n1 0.5\n2 0.25\n" if stray == "scores" else "Taken in May.\n"
            )


@pytest.mark.parametrize("first_seed", range(0, 90, 30))
def test_the_truth_or_an_error(tmp_path, first_seed):
    truths = 0
    for seed in range(first_seed, first_seed + 30):
        draw, root = random.Random(seed), tmp_path / str(seed)
        numbers = write_layout(root, draw)
        add_strays(root, numbers, draw)
        result = run("inspect", root)
        if result.returncode != 0:
            assert (result.returncode, result.stderr.count("error: ")) == (1, 1), (seed, result.stderr)
            continue
        assert run("inspect", root, "--table", tmp_path / f"{seed}.csv").returncode == 0
        read = {
            numbers.get(tmp_path / row["path"]): (row["label"], row["split"]) for row in rows(tmp_path / f"{seed}.csv")
        }
        assert read == TRUTH, (seed, result.stdout, result.stderr)
        truths += 1
    assert truths >= 12
