"""The tables of what benchmarks/photographs.py and benchmarks/maps.py have recorded."""

import json
from collections.abc import Callable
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
