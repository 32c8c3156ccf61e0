"""The tables of the records in results/signals."""

import json
from pathlib import Path
from statistics import mean

from records import Json
from tables import markdown_table

DESIGNED_ON = ("ACSF1", "ArrowHead", "JapaneseVowels", "OSULeaf", "PickupGestureWiimoteZ")


class Signals:
    def __init__(self, folder: Path) -> None:
        self._runs: dict[str, list[Json]] = {
            path.stem: json.loads(path.read_text())["runs"] for path in sorted(folder.glob("*.json"))
        }

    def archive(self) -> str:
        def row(title: str, runs: list[Json]) -> list[str]:
            rivals = [run["minirocket"] for run in runs]
            scores = [(rivals, "accuracy"), (runs, "linear"), (runs, "accuracy")]
            times = [(rivals, "seconds"), (rivals, "seconds_without_imports"), (runs, "seconds")]
            return [
                title,
                *(f"{100 * mean(run[field] for run in of):.1f}" for of, field in scores),
                *(f"{mean(run[field] for run in of):.1f} s" for of, field in times),
            ]

        sets = {name: runs for name, runs in self._runs.items() if name != "bearings"}
        rows = [row(name, sets[name]) for name in sorted(sets, key=lambda name: name not in DESIGNED_ON)]
        rows += [row("Mean", [run for runs in sets.values() for run in runs])] if sets else []
        times = ["MiniRocket's time", "Without its start", "Our time"]
        return markdown_table(["Set", "MiniRocket", "The linear head", "The default", *times], rows)

    def bearings(self) -> str:
        runs = self._runs.get("bearings", [])
        rows = [
            ["Windows", *(str(run["count"]) for run in runs)],
            ["The linear head", *(f"{100 * run['linear']:.1f}" for run in runs)],
            ["The default", *(f"{100 * run['accuracy']:.1f}" for run in runs)],
            ["Time", *(f"{run['seconds']:.0f} s" for run in runs)],
        ]
        return markdown_table(["Tested on", *(f"Load {load}" for load in range(len(runs)))], rows)
