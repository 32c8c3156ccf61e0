"""Writes the results page: the text of page.md, with tables made from the recipes and their records."""

import argparse
import re
from pathlib import Path
from string import Template

import claims
import tables
from photograph_tables import Photographs
from records import Recipe, read_recipes
from signal_tables import Signals

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

ZS_ROWS = {
    "capsnet": "`capsnet`, ReLU",
    "bam-relu": "+ BAM, ReLU",
    "bam": "+ BAM, ELU",
    "cbam-relu": "+ CBAM, ReLU",
    "cbam": "+ CBAM, ELU",
    "scratch-relu": "The extractor from scratch, ReLU",
    "scratch": "The extractor from scratch, ELU",
    "transfer": "The extractor, transferred",
    "transfer-cbam": "That, + CBAM",
}
ROUTING_ROWS = {
    "cnn": "Three convolutions",
    "resnet18": "ResNet-18",
    "inception-v3": "Inception-v3",
    "capsnet": "Dynamic routing",
    "vb-capsnet": "Variational routing",
}
INFORMATION_ROWS = {
    "capsnet": "`capsnet`",
    "infomax": "`infomax-capsnet`",
    "no-information": "That, without the global and local terms",
}
LONG_INFORMATION_ROWS = {f"{row}-long": description for row, description in INFORMATION_ROWS.items()}
FEW_LABELS_ROWS = {"paper": "The paper's form", "no-information": INFORMATION_ROWS["no-information"]}
UNLABELLED_HELP_ROWS = {
    "500-and-unlabelled": "500 labelled images, and 49,500 without labels",
    "500-alone": "Those 500 alone",
}
HEAD_ROWS = {
    "capsules": "Three routing iterations from the pooled map",
    "one-iteration": "Uniform routing from the pooled map",
    "positions": "Three iterations over positions, the default",
    "linear": "A linear layer",
}
GENERATED_ROWS = {
    "linear": "A linear layer on the pooled map",
    "pooled": "Dynamic routing from the pooled map",
    "uniform": "Uniform routing over positions",
    "dynamic": "Dynamic routing over positions, the default",
    "self": "Self-routing over positions",
    "inverted": "Inverted routing over positions",
    "variational": "Variational routing over positions",
}
GENERATED_PAIRS = [*((row, "linear") for row in GENERATED_ROWS if row != "linear"), ("dynamic", "uniform")]
UNLABELLED_ROWS = {"unlabelled": "The default", "untrained": "That, but only batch norm's statistics move"}
SEARCH_ROWS = {
    "global2-local1": "Global and local weights (2, 1)",
    "global1-local0": "(1, 0)",
    "global0-local1": "(0, 1)",
}


def page(recipes: dict[str, Recipe], photographs: Photographs, signals: Signals) -> str:
    ours = [recipe for name, recipe in recipes.items() if name.startswith("deep-capsnet-")]
    generated = [
        recipe
        for name, recipe in recipes.items()
        if name.split("-")[0] in claims.GENERATED and not recipe.settings.get("short_run")
    ]
    papers = [
        recipe
        for recipe in recipes.values()
        if recipe.records
        and recipe not in ours + generated
        and not recipe.settings.get("short_run")
        and not recipe.name.startswith(("bxsc-cifar", "few-labels-", "infomax-capsnet-cifar10-"))
    ]
    by_class = ["bxsc-cifar10-capsnet-long", "bxsc-cifar10-infomax-long"]
    return Template((HERE / "page.md").read_text()).substitute(
        photographs=photographs.headline(),
        other_runs=photographs.other_runs(),
        trust=photographs.trust(),
        intervals=photographs.intervals(),
        faults=photographs.faults(),
        hiding=photographs.hiding(),
        small_images=photographs.small_images(),
        upkeep=photographs.upkeep(),
        update=photographs.update(),
        tasks=photographs.tasks(),
        signals=signals.archive(),
        bearings=signals.bearings(),
        deep_capsnet=tables.long_runs(ours),
        heads=tables.equal_runs(recipes, "head", ["cifar10"], HEAD_ROWS),
        head_verdicts=claims.comparison_table(claims.HEADS, recipes),
        generated=tables.equal_runs(recipes, "", claims.GENERATED, GENERATED_ROWS),
        generated_verdicts=claims.generated_verdicts(recipes, GENERATED_PAIRS),
        generated_long=tables.long_runs(generated),
        long_runs=tables.long_runs(papers),
        long_pairs=tables.long_pairs([recipe for recipe in papers if "published_pairs" in recipe.settings]),
        claims=claims.summary_table(recipes),
        comparisons=claims.claim_sections(recipes),
        zs=tables.equal_runs(recipes, "zs", claims.ZS_DATA, ZS_ROWS),
        zs_validation=tables.validation_accuracies(recipes, "zs", claims.ZS_DATA, "capsnet"),
        singles=tables.equal_runs(recipes, "bxsc", claims.GREY, ROUTING_ROWS, tables.their_split_cell),
        pairs=tables.equal_runs(recipes, "bxsc", claims.GREY, ROUTING_ROWS, tables.pairs_cell),
        information=tables.equal_runs(recipes, "bxsc", claims.CIFAR, LONG_INFORMATION_ROWS),
        small_margin=tables.equal_runs(recipes, "bxsc", claims.CIFAR, INFORMATION_ROWS),
        few_labels=tables.equal_runs(recipes, "few-labels", claims.FEW_LABELS, FEW_LABELS_ROWS),
        by_class=tables.by_class([recipes[name] for name in by_class]),
        unlabelled=tables.probes(recipes, "infomax-capsnet-cifar10-", UNLABELLED_ROWS),
        unlabelled_help=tables.equal_runs(recipes, "infomax-capsnet", ["cifar10"], UNLABELLED_HELP_ROWS),
        search=tables.probes(recipes, "infomax-capsnet-cifar10-", SEARCH_ROWS),
    )


# The README's rows: the recipe, and what it is.
HEADLINES = {
    "deep-capsnet-cifar10": "`deep-capsnet` on CIFAR-10, with mirrored predictions",
    "deep-capsnet-cifar100": "`deep-capsnet` on CIFAR-100, with mirrored predictions",
    "capsnet-fashion-mnist": "`capsnet` on Fashion-MNIST",
    "vb-capsnet-deep-mnist": "`vb-capsnet` on MNIST, with a deeper stem",
}


def with_table(readme: str, table: str) -> str:
    """In place of the one that has the same first heading."""
    return re.sub(rf"(?m)^\| {table.split(' | ')[0].removeprefix('| ')} \|.*(\n\|.*)*", table, readme)


def headlines(recipes: dict[str, Recipe]) -> str:
    header = ["Trained on one or two CPU cores", "Time", "Test accuracy, %", "Published"]
    rows = [
        [
            title,
            f"{max(record['seconds'] for record in recipe.records) / 60:.0f} min",
            recipe.figure().text(),
            recipe.published(),
        ]
        for name, title in HEADLINES.items()
        for recipe in [recipes[name]]
    ]
    return tables.markdown_table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "results")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--readme", type=Path, help="a file whose tables of accuracies are written again")
    arguments = parser.parse_args()
    recipes = read_recipes(ROOT / "recipes", arguments.results)
    photographs = Photographs(arguments.results / "photographs")
    arguments.out.write_text(page(recipes, photographs, Signals(arguments.results / "signals")))
    if arguments.readme:
        for table in (photographs.headline(), headlines(recipes)):
            arguments.readme.write_text(with_table(arguments.readme.read_text(), table))
