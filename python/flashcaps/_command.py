"""The command, within a Python process."""

import os
import signal
import sys
from typing import NoReturn

from flashcaps._libraries import native
from flashcaps._onnx import export_onnx
from flashcaps._ranks import join_ranks, leave_ranks


def main() -> NoReturn:
    """Run the command on `sys.argv`, and exit. A script that ends with this lends it its routing rules."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.flush()
    code = native().run_command([os.fsencode(word) for word in sys.argv[1:]], export_onnx, join_ranks)
    leave_ranks()
    sys.exit(code)
