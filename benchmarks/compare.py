"""Times each workload in flashcaps, in the baseline and in stock PyTorch, and prints a Markdown table."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

ROWS = [
    *((name, "fp32") for name in ("dynamic10", "dynamic100", "vb", "em")),
    *(
        (name, precision)
        for name in ("conv3x3", "conv9x9", "capsnet", "attention-capsnet", "deep-capsnet")
        for precision in ("fp32", "bf16")
    ),
]


def seconds(workload: str, precision: str) -> list[float]:
    """Of ours, the baseline and stock. Each has a process of its own, since their allocators differ."""
    arguments = [workload, "--precision", precision]
    baseline = [sys.executable, str(Path(__file__).with_name("baseline.py")), *arguments]
    ours = json.loads(subprocess.check_output(["flashcaps", "bench", *arguments, "--json"]))
    others = [json.loads(subprocess.check_output(command)) for command in (baseline, [*baseline, "--stock"])]
    own, tuned, stock = (result["seconds"] for result in ours + others)
    return [own, min(tuned, stock), stock]  # Should stock ever be the faster, it is the baseline.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sorted({name for name, _ in ROWS}))
    parser.add_argument("--precision", choices=["fp32", "bf16"], help="only this; most CPUs merely emulate bf16")
    parser.add_argument("--rounds", type=int, default=1, help="report the best of this many: other load only adds time")
    args = parser.parse_args()
    print("| Workload | Precision | flashcaps | Baseline | Stock | Against the baseline | Against stock |")
    print("| --- " * 7 + "|")
    for workload, precision in ROWS:
        if args.only not in (None, workload) or args.precision not in (None, precision):
            continue
        rounds = [seconds(workload, precision) for _ in range(args.rounds)]
        ours, baseline, stock = (1e3 * min(times) for times in zip(*rounds, strict=True))
        print(
            f"| `{workload}` | {precision} | {ours:.1f} ms | {baseline:.0f} ms | {stock:.0f} ms "
            f"| {baseline / ours:.1f}× | {stock / ours:.1f}× |",
            flush=True,
        )


if __name__ == "__main__":
    main()
