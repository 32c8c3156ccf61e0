"""Our figures beside the published ones, as Markdown."""

import statistics
from collections.abc import Callable, Sequence

from records import Figure, Recipe, column_prefix

DATA_NAMES = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "mnist": "MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "svhn": "SVHN",
    "affnist": "Affine digits",
    "multimnist": "Overlapping digits",
    "eth80": "New viewpoints",
    "500": "CIFAR-10 with 500 labels",
    "5000": "CIFAR-10 with 5,000 labels",
}
PAIRS_BY_HALVES = ("pairs", "halves", "accuracy")
CIFAR10_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
# BXSC's table 5.
PUBLISHED_BY_CLASS = {
    "capsnet": [73, 76, 71, 45, 66, 55, 58, 77, 59, 71],
    "infomax-capsnet": [81, 87, 74, 54, 76, 60, 64, 80, 67, 77],
}


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def beside(figure: Figure, published: str, digits: int = 2) -> str:
    return figure.text(digits) + (f" ({published})" if published else "")


def accuracy_cell(recipe: Recipe) -> str:
    return beside(recipe.figure(), recipe.published())


def pairs_cell(recipe: Recipe) -> str:
    others = (recipe.figure("pairs", *reading, "accuracy").text(1) for reading in ([], ["whole_map"]))
    return "; ".join([beside(recipe.figure(*PAIRS_BY_HALVES), recipe.published("published_pairs"), 1), *others])


def their_split_cell(recipe: Recipe) -> str:
    """On the validation and the test images together."""
    parts = [recipe.figure("validation", "accuracy"), recipe.figure()]
    held_out = next((record["validation"]["count"] for record in recipe.records if "validation" in record), 0)
    counts = [held_out, parts[1].count]
    runs = [statistics.fmean(run, counts) for run in zip(*(part.runs for part in parts), strict=False)]
    return f"{accuracy_cell(recipe)}; {Figure(runs, sum(counts)).text()}"


def validation_accuracies(recipes: dict[str, Recipe], group: str, data: Sequence[str], row: str) -> str:
    """Of the recipes GROUP-DATA-`row`, beside the published test accuracies."""
    chosen = [recipes[column_prefix(group, name) + row] for name in data]
    cells = [beside(recipe.figure("validation", "accuracy"), recipe.published()) for recipe in chosen]
    return markdown_table(["Row", *(DATA_NAMES[name] for name in data)], [[f"`{row}`, on validation images", *cells]])


def equal_runs(
    recipes: dict[str, Recipe],
    group: str,
    data: Sequence[str],
    rows: dict[str, str],
    cell: Callable[[Recipe], str] = accuracy_cell,
) -> str:
    """The recipes GROUP-DATA-ROW, with a column for each data set. `rows` has each one's description."""
    header = ["Row", "Network"]
    lines = [[f"`{row}`", description] for row, description in rows.items()]
    for name in data:
        column = [recipes.get(column_prefix(group, name) + row) for row in rows]
        lengths = {recipe.length for recipe in column if recipe}
        if len(lengths) != 1:
            raise SystemExit(f"the recipes {column_prefix(group, name)}* differ in their steps or batches")
        header.append(f"{DATA_NAMES[name]}, {lengths.pop()}")
        for line, recipe in zip(lines, column, strict=True):
            line.append(cell(recipe) if recipe else "")
    return markdown_table(header, lines)


def long_runs(recipes: list[Recipe]) -> str:
    def row(recipe: Recipe) -> list[str]:
        cells = [f"`{recipe.name}`", accuracy_cell(recipe)]
        if not recipe.records:
            return [*cells, "", "", "", ""]
        slowest = max(recipe.records, key=lambda record: float(record["seconds"]))
        return [
            *cells,
            "mirror" if recipe.settings.get("mirror") else "none",
            f"{slowest['steps']:,}",
            f"{slowest['seconds'] / 60:.0f} min",
            f"{slowest['hardware']}, {slowest['precision']}",
        ]

    header = ["Recipe", "Accuracy", "Test-time augmentation", "Steps", "Time", "On"]
    return markdown_table(header, [row(recipe) for recipe in recipes])


def long_pairs(recipes: list[Recipe]) -> str:
    return markdown_table(["Recipe", "Pairs"], [[f"`{one.name}`", pairs_cell(one)] for one in recipes])


def by_class(recipes: list[Recipe]) -> str:
    def cell(figure: Figure, published: int) -> str:
        return f"{figure.mean:.1f} ({published})" if figure.runs else f"({published})"

    rows = []
    for recipe in recipes:
        figures = [recipe.figure("class_accuracy", name) for name in CIFAR10_CLASSES]
        label = f"`{recipe.name}`" + (", a short run" if recipe.settings.get("short_run") else "")
        rows.append([label, *map(cell, figures, PUBLISHED_BY_CLASS[recipe.settings["model"]])])
    return markdown_table(["Recipe", *CIFAR10_CLASSES], rows)


def probes(recipes: dict[str, Recipe], prefix: str, rows: dict[str, str]) -> str:
    lines = []
    for row, description in rows.items():
        recipe = recipes[prefix + row]
        fields = [["linear_accuracy"], ["knn_accuracy"], ["capsules", "knn_accuracy"]]
        figures = [recipe.figure("probes", *field).text(1) for field in fields]
        lines.append([f"`{row}`", description, ", ".join({f"{one['steps']:,}": 0 for one in recipe.records}), *figures])
    return markdown_table(
        ["Recipe", "Is", "Steps", "Linear probe", "Nine neighbours", "Those by the routed capsules"], lines
    )
