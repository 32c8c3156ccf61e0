"""Judges each claim by pairs of short runs that differ in the thing claimed."""

import math
from collections import Counter
from dataclasses import dataclass

from records import Recipe, column_prefix
from tables import DATA_NAMES, markdown_table

PAIRS = ("pairs", "accuracy")
HOLDS, REVERSED, INSIDE_NOISE, NOT_MEASURED = "holds", "reversed", "inside the noise", "not measured"


@dataclass
class Comparison:
    """The recipe GROUP-DATA-`better` is said to beat GROUP-DATA-`control`."""

    group: str
    data: str
    better: str
    control: str
    field: tuple[str, ...] = ()

    def judge(self, recipes: dict[str, Recipe]) -> tuple[str, str, str]:
        """The difference, the least that counts, and the verdict."""
        prefix = column_prefix(self.group, self.data)
        better, control = (recipes[prefix + row].figure(*self.field) for row in (self.better, self.control))
        if not (better.runs and control.runs):
            return "", "", NOT_MEASURED
        difference = better.mean - control.mean
        column = [one for one in recipes.values() if one.name.startswith(prefix) and one.settings.get("short_run")]
        noises = [recipe.figure(*self.field).noise for recipe in column]
        noise = max((noise for noise in noises if noise is not None), default=None)
        if noise is None:
            return f"{difference:+.2f}", NOT_MEASURED, NOT_MEASURED
        least = 2 * noise * math.sqrt(1 / len(better.runs) + 1 / len(control.runs))
        verdict = INSIDE_NOISE if abs(difference) <= least else HOLDS if difference > 0 else REVERSED
        return f"{difference:+.2f}", f"{least:.2f}", verdict


GREY = ["mnist", "fashion-mnist"]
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
        Comparison("bxsc", data, capsules, cnn, PAIRS)
        for data in GREY
        for capsules in ("capsnet", "vb-capsnet")
        for cnn in ("cnn", "resnet18", "inception-v3")
    ],
    "Mutual information helps": [
        Comparison("bxsc", data, "infomax", "no-information") for data in ("cifar10", "cifar100")
    ],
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


def summary_table(recipes: dict[str, Recipe]) -> str:
    verdicts = [HOLDS, INSIDE_NOISE, REVERSED, NOT_MEASURED]
    rows = []
    for claim, comparisons in CLAIMS.items():
        counts = Counter(comparison.judge(recipes)[2] for comparison in comparisons)
        rows.append([claim, *(str(counts[verdict] or "") for verdict in verdicts)])
    return markdown_table(["Claim", *map(str.capitalize, verdicts)], rows)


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
