"""The tables of the records in results/photographs."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean

from records import Json
from tables import markdown_table

SETS = {
    "waste": "Waste",
    "mri": "MRI",
    "solar": "Solar cells",
    "hands": "Hands",
    "steel": "Steel",
    "eth80": "ETH-80",
}
SMALL_SETS = {"cifar": "CIFAR-10", "fashion": "Fashion-MNIST", "mnist": "MNIST"}
# By record: its title, and the format of its score.
TASK_SETS = {
    "anomalies-tiles": ("Anomalies on tiles, AUC", ".3f"),
    "anomalies-solar": ("On solar cells", ".3f"),
    "masks-camvid": ("Masks of CamVid, mean IoU", ".3f"),
    "masks-cracks": ("Of cracks", ".3f"),
    "masks-retinas": ("Of retinas", ".3f"),
    "numbers-ages": ("Ages, mean error in years", ".2f"),
    "numbers-houses": ("Prices of houses, in dollars", ",.0f"),
    "numbers-counts": ("Counts, in objects", ".2f"),
}
PROMISES = {"false_alarms": "{:.1%} false alarms", "coverage": "{:.1%} coverage"}


class Photographs:
    def __init__(self, folder: Path) -> None:
        self._records = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}

    def _runs(self, protocol: str, name: str) -> list[Json]:
        runs: list[Json] = self._records.get(f"{protocol}-{name}", {}).get("runs", [])
        return runs

    def _row(self, title: str, protocol: str, field: str, show: Callable[[float], str] = "{:.1%}".format) -> list[str]:
        found = [[run[field] for run in self._runs(protocol, name) if field in run] for name in SETS]
        means = [mean(values) if values else None for values in found]
        known = [value for value in means if value is not None]
        cells = [*means, mean(known) if len(known) == len(SETS) else None]
        return [title, *("not measured" if value is None else show(value).removesuffix("%") for value in cells)]

    def _table(self, corner: str, rows: list[list[str]]) -> str:
        return markdown_table([corner, *SETS.values(), "Mean"], rows)

    def headline(self) -> str:
        rows = {
            "script": "The script",
            "linear": "A linear head on four depths",
            "accuracy": "With routing, the default",
        }
        return self._table("200 training images", [self._row(title, "usual", field) for field, title in rows.items()])

    def other_runs(self) -> str:
        rows = [
            ("5 images a class, the script", "few", "script"),
            ("5 images a class, the default", "few", "accuracy"),
            ("200 images a class, the script", "many", "script"),
            ("200 images a class, the default", "many", "accuracy"),
            ("One split of 200, the script", "latency", "script"),
            ("That split, `--latency 4.2ms`", "latency", "accuracy"),
            ("That split on 400 test images, the default", "fp32", "without_flags"),
            ("The same, `--precision fp32`", "fp32", "accuracy"),
            ("The same, `--time 10m`", "time", "accuracy"),
        ]
        return self._table("Accuracy", [self._row(*row) for row in rows])

    def trust(self) -> str:
        rows = [
            self._row("Calibration error", "usual", "calibration_error", "{:.3f}".format),
            self._row("Its own test images that pass as known, %", "usual", "own_unknown", lambda x: f"{1 - x:.1%}"),
            self._row("Images of the other sets that are unknown, %", "usual", "others_unknown"),
        ]
        return self._table("200 training images", rows)

    def intervals(self) -> str:
        runs = [run for name in SETS for run in self._runs("intervals", name)]
        bounds = [run["cross_validation"]["accuracy_interval"] for run in runs]
        below = sum(run["accuracy"] < low for run, (low, _) in zip(runs, bounds, strict=True))
        above = sum(run["accuracy"] > high for run, (_, high) in zip(runs, bounds, strict=True))
        return f"{len(runs) - below - above} of {len(runs)} runs; in {above} it was above, and in {below} below"

    def faults(self) -> str:
        runs = self._records.get("maps", {}).get("tiles")
        if not runs:
            return "a share that is not measured"
        each = ", ".join(f"{run['found']:.0%}" for run in runs)
        found = mean(run["found"] for run in runs)
        return f"{found:.0%} of {runs[0]['count']} faulty tiles ({each} by split; chance is {runs[0]['chance']:.0%})"

    def hiding(self) -> str:
        sets = self._records.get("maps", {}).get("hiding", {})
        rows = [
            [title, *(f"{of[field]:.3f}" for of in sets.values())]
            for field, title in (("brightest", "The brightest tenth"), ("random", "A random tenth"))
        ]
        return markdown_table(["Hidden patches", *(SETS[name] for name in sets)], rows)

    def _present(self, names: Iterable[str], prefix: str = "") -> dict[str, Json]:
        return {name: self._records[prefix + name] for name in names if prefix + name in self._records}

    def small_images(self) -> str:
        rows = [
            [
                f"{run['count']:,} of {SMALL_SETS[name]}",
                *(f"{100 * run[way]['accuracy']:.1f} in {run[way]['seconds']:.0f} s" for way in ("default", "scratch")),
            ]
            for name, record in self._present(SMALL_SETS, "small-").items()
            for run in record["runs"]
        ]
        return markdown_table(["Training images", "From the backbone", "From scratch"], rows)

    def upkeep(self) -> str:
        sorting, labelling = (self._records.get(name, {}) for name in ("precision", "labelling"))
        rows = [
            [
                title,
                *(f"{100 * sorting[name][field]:.1f}" for field in ("precision", "share")),
                *(f"{100 * mean(run[way] for run in labelling[name]):.1f}" for way in ("review", "random")),
            ]
            for name, title in SETS.items()
            if name in sorting and name in labelling
        ]
        header = ["Set", "Right with `--precision 95%`", "Share sorted", "Labelled by `review`", "Labelled at random"]
        return markdown_table(header, rows)

    def update(self) -> str:
        cpus = {"update": "With all of the CPU's instructions", "update-avx2": "Held to AVX2"}
        rows = [
            [
                cpus[name],
                *(f"{record[field]:.1f} s" for field in ("first_seconds", "update_seconds")),
                *(f"{100 * record[field]:.1f}" for field in ("update", "fresh")),
            ]
            for name, record in self._present(cpus).items()
        ]
        header = ["1,000 photographs gain 100 and a class", "First run", "Update", "Its accuracy", "A fresh run's"]
        return markdown_table(header, rows)

    def tasks(self) -> str:
        rows = []
        for name, record in self._present(TASK_SETS).items():
            title, form = TASK_SETS[name]
            ours = record["default"]
            rows.append(
                [
                    title,
                    str(record["training_images"]),
                    *(format(record[way]["score"], form) for way in ("script", "unrouted", "default")),
                    f"{ours['training_seconds']:.0f} s",
                    f"{record['script']['milliseconds'] / ours['milliseconds']:.1f}×",
                    "".join(text.format(ours["eval"][key]) for key, text in PROMISES.items() if key in ours["eval"]),
                ]
            )
        header = [
            "Set",
            "Images",
            "The script",
            "Unrouted",
            "The default",
            "Training",
            "Predicting, against the script",
        ]
        return markdown_table([*header, "On new images"], rows)
