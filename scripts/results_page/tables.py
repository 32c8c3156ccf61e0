"""Our figures beside the published ones, as Markdown."""

from collections.abc import Sequence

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
}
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


def pairs_cell(recipe: Recipe) -> str:
    windows, whole = recipe.figure("pairs", "accuracy"), recipe.figure("pairs", "whole_map", "accuracy")
    return beside(windows, recipe.published("published_pairs"), 1) + (f"; {whole.text(1)}" if whole.runs else "")


def length(recipe: Recipe) -> str:
    settings = recipe.settings
    steps = f"{settings['epochs']} epochs" if "epochs" in settings else f"{settings['steps']} steps"
    return steps + (f" of {settings['batch_size']}" if "batch_size" in settings else "")


def short_runs(
    recipes: dict[str, Recipe], group: str, data: Sequence[str], rows: dict[str, str], pairs: bool = False
) -> str:
    """The recipes GROUP-DATA-ROW, with a column for each data set. `rows` has each one's description."""
    header = ["Row", "Network"]
    lines = [[f"`{row}`", description] for row, description in rows.items()]
    for name in data:
        column = [recipes.get(column_prefix(group, name) + row) for row in rows]
        lengths = {length(recipe) for recipe in column if recipe}
        if len(lengths) != 1:
            raise SystemExit(f"the recipes {column_prefix(group, name)}* differ in their steps or batches")
        header.append(f"{DATA_NAMES[name]}, {lengths.pop()}")
        for line, recipe in zip(lines, column, strict=True):
            if recipe is None:
                line.append("")
            else:
                line.append(pairs_cell(recipe) if pairs else beside(recipe.figure(), recipe.published()))
    return markdown_table(header, lines)


def long_runs(recipes: list[Recipe]) -> str:
    def row(recipe: Recipe) -> list[str]:
        cells = [f"`{recipe.name}`", beside(recipe.figure(), recipe.published())]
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
    rows = [[f"`{one.name}`", pairs_cell(one), one.figure("pairs", "halves", "accuracy").text(1)] for one in recipes]
    return markdown_table(["Recipe", "Pairs", "By halves"], rows)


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
        figures = [recipe.figure("probes", field).text(1) for field in ("linear_accuracy", "knn_accuracy")]
        lines.append([f"`{row}`", description, ", ".join({f"{one['steps']:,}": 0 for one in recipe.records}), *figures])
    return markdown_table(["Recipe", "Is", "Steps", "Linear probe", "Nine neighbours"], lines)
