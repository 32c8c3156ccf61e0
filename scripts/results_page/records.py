"""The recipes and their recorded results."""

import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass
class Figure:
    """One kind of accuracy, in percent, over a recipe's runs."""

    runs: list[float]
    count: int  # Of the images or pairs scored.

    @property
    def mean(self) -> float:
        return statistics.mean(self.runs)

    @property
    def sampling_error(self) -> float:
        return math.sqrt(self.mean * (100 - self.mean) / self.count)

    @property
    def noise(self) -> float | None:
        """One run's standard deviation. Three seeds can agree by luck, so it is at least the test images' own."""
        if len(self.runs) < 3:
            return None
        return max(statistics.stdev(self.runs), self.sampling_error)

    def text(self, digits: int = 2) -> str:
        if not self.runs:
            return "not measured"
        return f"{self.mean:.{digits}f}" + (
            f" ± {statistics.stdev(self.runs):.{digits}f}" if len(self.runs) > 1 else ""
        )


@dataclass
class Recipe:
    name: str
    settings: Json
    records: list[Json]

    @property
    def length(self) -> str:
        """Empty for a recipe that runs by the clock."""
        length = "".join(f"{self.settings[unit]} {unit}" for unit in ("epochs", "steps") if unit in self.settings)
        return length + (f" of {self.settings['batch_size']}" if "batch_size" in self.settings else "")

    def figure(self, *path: str) -> Figure:
        """Of the field at `path` in each record, or else of the accuracy, ranked if images have several labels."""
        runs: list[float] = []
        for value in self.records:
            for key in path or ["ranked_accuracy" if "ranked_accuracy" in value else "accuracy"]:
                value = value.get(key, {})
            if isinstance(value, int | float):
                runs.append(100 * value)
        return Figure(runs, self.records[0]["count"] if runs else 0)

    def published(self, key: str = "published") -> str:
        return f"{100 * self.settings[key]:.2f}" if key in self.settings else ""


def column_prefix(group: str, data: str) -> str:
    """How the names of a table's recipes for one data set begin. Those for generated data have no group."""
    return f"{group}-{data}-" if group else f"{data}-"


def read_recipes(recipes: Path, results: Path) -> dict[str, Recipe]:
    found = {path.stem: Recipe(path.stem, json.loads(path.read_text()), []) for path in recipes.glob("*.json")}
    former_defaults = json.loads((recipes.parent / "results/notes/former_defaults.json").read_text())
    for path in sorted(results.glob("*.json")):
        record = json.loads(path.read_text())
        if record["recipe"] not in found:
            raise SystemExit(f"{path} has no recipe")
        recipe = found[record["recipe"]]
        same_steps = record["steps"] == recipe.settings.get("steps", record["steps"])
        former = former_defaults.get(record.get("commit"), {}).get(record.get("model"), {})
        if not same_steps or former | record.get("settings", recipe.settings) != recipe.settings:
            raise SystemExit(f"{path} is the result of other settings than its recipe has")
        recipe.records.append(record)
    return dict(sorted(found.items()))
