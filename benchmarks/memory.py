"""Measures the operators' peak memory in a forward and backward, and prints a Markdown table."""

import ctypes
import re
from pathlib import Path

import torch
from torch import Tensor

import flashcaps
from baseline import Operator, conv_inputs, matrix_inputs, operator_step, outputs_of, routing_inputs, rules
from routing_sweep import NAMED, inputs_of

MIB = 1 << 20


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def report(name: str, operator: Operator, inputs: list[Tensor]) -> None:
    with torch.no_grad():
        results = sum(x.nbytes for x in (*inputs, *outputs_of(operator, inputs)))
    step = operator_step(operator, inputs)
    step()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_mib("VmRSS")
    step()
    beyond = resident_mib("VmHWM") - before - results / MIB
    print(f"| {name} | {sum(x.nbytes for x in inputs) / MIB:.0f} MiB | {beyond:.0f} MiB |", flush=True)


def convolution(stride: int, padding: int) -> Operator:
    return lambda *tensors: torch.ops.flashcaps._conv2d(*tensors, stride, padding, 2)


def release_freed_blocks() -> None:
    """Those of 64 KiB and more then go back to the system, so that resident memory is memory in use."""
    m_mmap_threshold = -3
    ctypes.CDLL(None).mallopt(m_mmap_threshold, 1 << 16)


def main() -> None:
    release_freed_blocks()
    print("| Operator | Inputs | Beyond inputs, output and gradients |\n| --- | --- | --- |")
    for parents in (10, 100):
        report(f"`dynamic{parents}`", flashcaps.dynamic_routing, routing_inputs(parents))
    for rule, shape in NAMED[-2:]:
        for whose, module in (("", flashcaps), (", the baseline", rules)):
            report(f"`{rule}`{whose}", getattr(module, rule), inputs_of(rule, shape))
    report("`vb`", flashcaps.vb_routing, matrix_inputs("vb"))
    report("`em`", flashcaps.em_routing, matrix_inputs("em"))
    for kernel, stride, padding, batch, side in ((3, 1, 1, 64, 16), (9, 2, 0, 128, 20)):
        for count, size in ((batch, side), (10 * batch, side), (8, 224)):
            inputs = conv_inputs(count, 256, size, 256, kernel, torch.channels_last, bf16=False)
            report(f"`conv{kernel}x{kernel}`, batch {count}, {size}×{size}", convolution(stride, padding), inputs)


if __name__ == "__main__":
    main()
