"""Judges each claim by pairs of equally long runs that differ in the thing claimed."""

import math
from collections import Counter
from dataclasses import dataclass

from records import Recipe, column_prefix
from tables import DATA_NAMES, PAIRS_BY_HALVES, markdown_table

NEIGHBOURS = ("probes", "capsules", "knn_accuracy")
HOLDS, REVERSED, INSIDE_NOISE, NOT_MEASURED = "holds", "reversed", "inside the noise", "not measured"


@dataclass
class Comparison:
    """The recipe GROUP-DATA-`better` is said to beat GROUP-DATA-`control`."""

    group: str
    data: str
    better: str
    control: str
    field: tuple[str, ...] = ()

    def sides(self, recipes: dict[str, Recipe]) -> tuple[Recipe, Recipe]:
        better, control = (recipes[column_prefix(self.group, self.data) + row] for row in (self.better, self.control))
        if better.length != control.length:
            raise SystemExit(f"{better.name} and {control.name} differ in their steps or batches")
        return better, control

    def published_difference(self, recipes: dict[str, Recipe]) -> str:
        key = "published_pairs" if self.field == PAIRS_BY_HALVES else "published"
        better, control = (side.settings.get(key) for side in self.sides(recipes))
        return f"{100 * (better - control):+.2f}" if better and control else ""

    def judge(self, recipes: dict[str, Recipe]) -> tuple[str, str, str]:
        """The difference, the least that counts, and the verdict."""
        sides = self.sides(recipes)
        better, control = (side.figure(*self.field) for side in sides)
        if not (better.runs and control.runs):
            return "", "", NOT_MEASURED
        difference = better.mean - control.mean
        prefix = column_prefix(self.group, self.data)
        column = [one for one in recipes.values() if one.name.startswith(prefix) and one.length == sides[0].length]
        noises = [recipe.figure(*self.field).noise for recipe in column]
        noise = max((noise for noise in noises if noise is not None), default=None)
        if noise is None:
            return f"{difference:+.2f}", NOT_MEASURED, NOT_MEASURED
        least = 2 * noise * math.sqrt(1 / len(better.runs) + 1 / len(control.runs))
        verdict = INSIDE_NOISE if abs(difference) <= least else HOLDS if difference > 0 else REVERSED
        return f"{difference:+.2f}", f"{least:.2f}", verdict


GREY = ["mnist", "fashion-mnist"]
CIFAR = ["cifar10", "cifar100"]
FEW_LABELS = ["500", "5000"]
ZS_DATA = ["cifar10", *GREY, "svhn"]
CLAIMS = {
    "Attention helps": [
        Comparison("zs", "cifar10", "bam-relu", "capsnet"),
        Comparison("zs", "cifar10", "cbam-relu", "capsnet"),
        *(Comparison("zs", data, "transfer-cbam", "transfer") for data in ZS_DATA),
    ],
    "ELU helps": [Comparison("zs", "cifar10", row, f"{row}-relu") for row in ("bam", "cbam", "scratch")],
    "Transfer helps": [Comparison("zs", data, "transfer", "scratch") for data in ZS_DATA],
    "Variational routing beats classic routing": [Comparison("bxsc", data, "vb-capsnet", "capsnet") for data in GREY],
    "Capsules beat CNNs on pairs": [
        Comparison("bxsc", data, capsules, cnn, PAIRS_BY_HALVES)
        for data in GREY
        for capsules in ("capsnet", "vb-capsnet")
        for cnn in ("cnn", "resnet18", "inception-v3")
    ],
    "The autoencoder beats `capsnet`": [Comparison("bxsc", data, "infomax-long", "capsnet-long") for data in CIFAR],
    "Its information terms help, against our own control": [
        *(Comparison("bxsc", data, "infomax-long", "no-information-long") for data in CIFAR),
        *(Comparison("few-labels", data, "paper", "no-information") for data in FEW_LABELS),
    ],
    "The local term helps search": [
        Comparison("infomax-capsnet", "cifar10", "global2-local1", "global1-local0", NEIGHBOURS)
    ],
}
# The recipes that are each paper's best networks.
BEST_NETWORKS = {
    "Zhu and Song's whole network has its accuracy": [
        "attention-capsnet-cifar10",
        *(f"zs-{data}-transfer-cbam-long" for data in ZS_DATA[1:]),
    ],
    "The variational network has its accuracy": [f"bxsc-{data}-vb-capsnet-long" for data in GREY],
    "The autoencoder has its accuracy": [f"bxsc-{data}-infomax-long" for data in CIFAR],
}
HEADS = [
    Comparison("head", "cifar10", "capsules", "linear"),
    Comparison("head", "cifar10", "capsules", "one-iteration"),
    Comparison("head", "cifar10", "positions", "linear"),
]
GENERATED = ["affnist", "multimnist", "eth80"]


def comparison_table(comparisons: list[Comparison], recipes: dict[str, Recipe]) -> str:
    return markdown_table(
        ["Data", "This", "Against", "Difference", "Noise", "Verdict"],
        [[DATA_NAMES[one.data], f"`{one.better}`", f"`{one.control}`", *one.judge(recipes)] for one in comparisons],
    )


def span(differences: list[str]) -> str:
    known = sorted(filter(None, differences), key=float)
    return " to ".join(dict.fromkeys(known[:1] + known[-1:]))


def tally(verdicts: list[str]) -> str:
    if len(set(verdicts)) == 1:
        return verdicts[0].capitalize()
    return "; ".join(f"{verdict} in {count}" for verdict, count in Counter(verdicts).most_common()).capitalize()


def reaches_published(recipe: Recipe) -> str:
    figure = recipe.figure()
    if not figure.runs:
        return NOT_MEASURED
    shortfall = 100 * recipe.settings["published"] - figure.mean
    return HOLDS if shortfall <= 0 else INSIDE_NOISE if shortfall <= 2 * figure.sampling_error else "falls short"


def summary_table(recipes: dict[str, Recipe]) -> str:
    rows = []
    for claim, comparisons in CLAIMS.items():
        ours, _, verdicts = map(list, zip(*(one.judge(recipes) for one in comparisons), strict=True))
        rows.append(
            [claim, span([one.published_difference(recipes) for one in comparisons]), span(ours), tally(verdicts)]
        )
    for claim, names in BEST_NETWORKS.items():
        best = [recipes[name] for name in names]
        figures = (
            ", ".join(cells) for cells in zip(*((one.published(), one.figure().text()) for one in best), strict=True)
        )
        rows.append([claim, *figures, tally([reaches_published(one) for one in best])])
    return markdown_table(["Claim", "Their figure", "Ours", "Verdict"], rows)


def claim_sections(recipes: dict[str, Recipe]) -> str:
    return "\n\n".join(f"**{claim}**\n\n{comparison_table(ones, recipes)}" for claim, ones in CLAIMS.items())


def generated_verdicts(recipes: dict[str, Recipe], pairs: list[tuple[str, str]]) -> str:
    """Each pair of rows, the one said to be better first, judged on every kind of generated data."""

    def cell(comparison: Comparison) -> str:
        difference, least, verdict = comparison.judge(recipes)
        return verdict if verdict == NOT_MEASURED else f"{difference} ({least}), {verdict}"

    return markdown_table(
        ["This", "Against", *(DATA_NAMES[data] for data in GENERATED)],
        [
            [f"`{better}`", f"`{control}`", *(cell(Comparison("", data, better, control)) for data in GENERATED)]
            for better, control in pairs
        ],
    )
