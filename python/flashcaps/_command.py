"""The command, within a Python process."""

import os
import signal
import sys
from typing import NoReturn

from flashcaps._libraries import native
from flashcaps._onnx import export_onnx
from flashcaps._onnx_check import check_onnx
from flashcaps._ranks import join_ranks, leave_ranks


def run_command(arguments: list[str]) -> int:
    """Returns the exit code."""
    sys.stdout.flush()
    return int(native().run_command([os.fsencode(word) for word in arguments], export_onnx, check_onnx, join_ranks))


def main() -> NoReturn:
    """Run the command on `sys.argv`, and exit. A script that ends with this lends it its routing rules."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    code = run_command(sys.argv[1:])
    leave_ranks(code)
    sys.exit(code)
